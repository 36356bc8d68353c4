//! The network driver against QEMU's e1000e and the kernel. All frames stay on QEMU's own hubs.

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde_json::Value;
use vroom::{
    BackendKind, PageSize,
    dma::{
        self, Domain, Host,
        backend::{Backend, HostBackend, Mapped},
        pci::Function,
    },
    net::{Card, Options, Pool},
};
use vroom_guest::{Machine, shell, wait_until};

use crate::common::*;

const LEFT: &str = "0000:00:08.0";
const RIGHT: &str = "0000:00:09.0";
/// The card whose hub QEMU records in a packet capture.
const CAPTURED: &str = "0000:00:0a.0";
const PEER: &str = "0000:00:0b.0";
/// A legacy virtio card, whose DMA bypasses the IOMMU.
const VIRTIO: &str = "virtio-net-pci,disable-modern=on";
const GENERATED: u64 = 100_000;
const PUBLIC: u8 = 0xc3;
const SECRET: u8 = 0x5a;

/// A guest whose network cards are paired on QEMU hubs. `LEFT` and `RIGHT` each share a hub with a
/// virtio card, and `CAPTURED` shares a hub with `PEER`.
fn machine(iommu: &str, capture: &Path) -> Machine {
    let mut machine = Machine::default().drive().options(&["--iommu", iommu]);
    for (port, (hub, model)) in
        [(0, "e1000e"), (1, "e1000e"), (2, "e1000e"), (2, "e1000e"), (0, VIRTIO), (1, VIRTIO)]
            .into_iter()
            .enumerate()
    {
        machine = (machine.qemu("-netdev", &format!("hubport,id=p{port},hubid={hub}")))
            .qemu("-device", &format!("{model},netdev=p{port},romfile=,addr={:#x}", 8 + port));
    }
    machine.qemu("-object", &format!("filter-dump,id=dump,netdev=p2,file={}", capture.display()))
}

/// The machine's state, without the mounts that `ip netns` makes.
fn machine_state() -> Vec<String> {
    crate::machine_state()
        .lines()
        .filter(|line| !line.contains("netns"))
        .map(String::from)
        .collect()
}

fn interface(address: &str) -> String {
    shell(&format!("ls /sys/bus/pci/devices/{address}/net"))
}

#[track_caller]
fn counts_agree(result: &Value) {
    for card in list(result, "/targets") {
        let ours = [&card["received"], &card["sent"]];
        assert_eq!(ours, [&card["card"]["received"], &card["card"]["sent"]], "{result}");
    }
}

fn kernel_talks_only_through_the_forwarder() {
    shell(
        "for side in c d; do
            name=$(ls /sys/bus/pci/devices/0000:00:0$side.0/virtio*/net)
            ip netns add $side
            ip link set $name netns $side
            ip -n $side -batch - <<<\"address add 10.0.0.$((0x$side))/24 dev $name
                link set $name up\"
        done",
    );
    let is_unreachable = || shell("! ip netns exec c ping -c 1 -W 1 10.0.0.13");
    is_unreachable();
    let forwarder = command(&format!("net fwd {LEFT} {RIGHT} -o json")).spawn().unwrap();
    let output = shell(
        "for try in {1..100}; do ip netns exec c ping -c 1 -W 1 -s 1472 10.0.0.13 && break; done
        ip netns exec c ping -q -c 3 -i 0.1 -w 60 10.0.0.13
        ip netns exec d iperf3 --server --one-off >/dev/null &
        until ip netns exec d grep -qi :1451 /proc/net/tcp{,6} -s; do sleep 0.1; done
        ip netns exec c iperf3 --client 10.0.0.13 --bytes 4M | grep receiver",
    );
    vroomctl(&format!("unbind {LEFT}")).exits(3, &["is held by"]);
    let result = signal(forwarder, "INT").succeeds().json();
    println!("{output}\nforwarded {}, dropped {}", result["sent"], result["dropped"]);
    assert!(number(&result, "/targets/1/sent") > 500.0 && result["sent"] == result["received"]);
    counts_agree(&result);
    is_unreachable();
    shell("! ip netns exec c iperf3 --client 10.0.0.13 --connect-timeout 500 2>&1");
}

fn generator_reaches_the_capture() {
    let result = json(&format!("net gen {CAPTURED} --packets {GENERATED} --packet-bytes 100"));
    println!("generated {} packets a second", result["packets_per_second"]);
    assert!(result["sent"] == GENERATED && result["dropped"] == 0);
    // QEMU 7.2 leaves each frame's CRC out of its count of sent bytes, so accept the size with or
    // without the CRC.
    let bytes_each = number(&result, "/targets/0/card/sent_bytes") / GENERATED as f64;
    assert!([100.0, 104.0].contains(&bytes_each));
    counts_agree(&result);
}

/// A backend that, once its flag is set, unmaps new memory from the IOMMU before handing it out.
struct Forgetful(Arc<dyn HostBackend>, AtomicBool);

#[allow(unsafe_code)]
// SAFETY: DMA to an unmapped address only faults, because no later mapping reuses the address.
unsafe impl Backend for Forgetful {
    fn map(&self, bytes: usize, page_size: PageSize, node: Option<u32>) -> dma::Result<Mapped> {
        let mapped = self.0.map(bytes, page_size, node)?;
        if self.1.load(Relaxed) {
            // SAFETY: the memory has just been mapped.
            unsafe { self.0.unmap(&mapped) }?;
        }
        Ok(mapped)
    }

    unsafe fn unmap(&self, mapped: &Mapped) -> dma::Result<()> {
        // SAFETY: the inner `unmap` has the same contract as this function.
        unsafe { self.0.unmap(mapped) }
    }
}

/// Sends one frame from mapped memory, and one from memory that is not.
fn send_from_outside_the_mapping() -> vroom::Result<()> {
    let host = Host::live();
    let options = Options { ring_entries: 64, ..Options::default() };
    let space = BackendKind::Vfio.open(&host, PageSize::Size4K)?;
    #[allow(unsafe_code)]
    // SAFETY: the attached device is passed to `Card::start` below.
    let device = unsafe { space.attach(&Function::find(&host, CAPTURED.parse()?)?) }?;
    let backend = Arc::new(Forgetful(space, false.into()));
    let domain = Domain::new(backend.clone(), PageSize::Size4K);
    let mut mapped = Pool::new(&domain, &options, 128)?;
    let mut card = Card::start(device, &domain, &options, &mut mapped)?;
    wait_until("the link is up", || card.link().is_some());
    backend.1.store(true, Relaxed);
    for (mut pool, byte) in [(mapped, PUBLIC), (Pool::new(&domain, &options, 512)?, SECRET)] {
        let mut packet = pool.take(200).unwrap();
        packet.fill(byte);
        assert_eq!(card.transmit(&mut vec![packet])?, 1);
        wait_until("it is sent", || card.reclaim(&mut pool) == 63);
    }
    Ok(())
}

/// Checks that the capture has all of the generator's 100-byte frames, whole and in order, and no
/// `SECRET` data.
fn check_capture(path: &Path) {
    let capture = fs::read(path).unwrap();
    let mut next = 0u64;
    let mut rest = &capture[24..];
    let mut public = 0;
    while let Some((header, after)) = rest.split_first_chunk::<16>() {
        let frame;
        (frame, rest) = after.split_at(u32::from_le_bytes(header.as_chunks().0[2]) as usize);
        if frame.len() == 100 && frame[12..14] == [0x88, 0xb5] {
            assert!(
                frame[14..22] == next.to_be_bytes() && frame[38..] == [next as u8; 62],
                "{next}"
            );
            next += 1;
        } else if frame.len() == 200 {
            assert!(!frame.contains(&SECRET));
            public += u64::from(frame == [PUBLIC; 200]);
        }
    }
    assert_eq!((next, public), (GENERATED, 1));
}

fn bind_refuses_a_card_that_may_be_the_way_in() {
    let name = interface(LEFT);
    for (setting, undoing, cause) in [
        ("link set NAME up", "link set NAME down", "is up"),
        ("address add 10.9.0.1/24 dev NAME label NAME:x", "address flush NAME", "has an address"),
        ("link add br0 type bridge\nlink set NAME master br0", "link del br0", "belongs to br0"),
        ("netns add far\nlink set NAME netns far", "", "another network namespace"),
    ] {
        let ip = |lines: &str| shell(&format!("ip -batch - <<<'{}'", lines.replace("NAME", &name)));
        ip(setting);
        vroomctl(&format!("bind {RIGHT} {LEFT} --destroy {LEFT}")).exits(3, &[cause]);
        vroomctl(&format!("doctor {LEFT}")).exits(3, &[]).prints(&[cause]);
        vroomctl("list").succeeds().prints(&[cause]);
        ip(undoing);
    }
    shell(&format!("ip -n far link set {name} netns 1"));
    // In a new network namespace, sysfs still shows the interface, but netlink does not.
    let hidden = shell(&format!("! unshare --net {VROOMCTL} bind {LEFT} 2>&1"));
    assert!(hidden.contains("another network namespace"), "{hidden}");
    vroomctl(&format!("net gen {LEFT}")).exits(3, &["e1000e driver holds", "vroomctl bind"]);
    vroomctl(&format!("net gen {}", crate::A)).exits(2, &["not an Intel 82574L"]);
}

fn frames_come_back(flags: &str) {
    let result = json(&format!("net gen {CAPTURED} {PEER} --packets 300 --ring 64 {flags}"));
    assert!(result["received"] == 300 && result["reordered"] == 0, "{flags}: {result}");
    counts_agree(&result);
}

#[test]
fn the_card_works_behind_intels_iommu_with_every_backend_and_mode() {
    let capture = tempfile::NamedTempFile::new().unwrap();
    let machine = machine("intel", capture.path()).options(&crate::ONE_GIGANTIC_PAGE);
    let outcome = machine.trace("vtd_dmar_fault").run(|| {
        vroom_guest::disk(0, 1);
        let before = machine_state();
        let all = [LEFT, RIGHT, CAPTURED, PEER].join(" ");
        bind_refuses_a_card_that_may_be_the_way_in();
        assert_eq!(machine_state(), before);
        json(&format!("bind {all} --memory 8m"));
        assert_eq!(json("list")["cards"][0]["driver"], "vfio-pci");
        json(&format!("doctor {all}"));
        vroomctl(&format!("net fwd {LEFT} {LEFT}")).exits(2, &["named twice"]);
        kernel_talks_only_through_the_forwarder();
        generator_reaches_the_capture();
        send_from_outside_the_mapping().unwrap();
        for backend in ["vfio", "iommufd"] {
            for flags in [
                "--page-size 4k --buffer-bytes 256",
                "--page-size 2m --buffer-bytes 4096 --packet-bytes 1514",
                "--page-size 1g",
                "--protection strict",
                "--protection deferred_linear",
            ] {
                frames_come_back(&format!("--backend {backend} {flags}"));
            }
        }
        json(&format!("unbind {all}"));

        json(&format!("bind {CAPTURED} {PEER} --backend phys --memory 8m"));
        let killed = command(&format!("net gen {CAPTURED} {PEER} --rate 10 --runtime 1h")).spawn();
        let files = format!("/run/vroom/hugepages-2m/{PEER}");
        wait_until("it has memory", || fs::read_dir(&files).unwrap().next().is_some());
        signal(killed.unwrap(), "KILL");
        frames_come_back("");
        json(&format!("unbind {CAPTURED} {PEER}"));

        let profile =
            "version: 1\nworkloads: {net: gen, packets: 200, matrix: {backend: [phys, vfio]}}";
        fs::write("/run/net.yaml", profile).unwrap();
        let run = json(&format!(
            "run /run/net.yaml --bind --device {CAPTURED} --device {PEER} --out /run/out"
        ));
        assert!(
            list(&run, "/cases").iter().all(|case| case["samples"][0]["net"]["received"] == 200)
        );
        assert_eq!(machine_state(), before);
        // The kernel can use the card again.
        shell(&format!("ip link set {} up", interface(CAPTURED)));
    });
    check_capture(capture.path());
    assert!(outcome.count("vtd_dmar_fault") > 0);
}

#[test]
fn the_card_works_behind_amds_iommu() {
    let capture = tempfile::NamedTempFile::new().unwrap();
    // QEMU 7.2 traces no fault here, so only the capture shows that the access was blocked.
    machine("amd", capture.path()).run(|| {
        json(&format!("bind {LEFT} {RIGHT} {CAPTURED} --memory 8m"));
        kernel_talks_only_through_the_forwarder();
        generator_reaches_the_capture();
        send_from_outside_the_mapping().unwrap();
    });
    check_capture(capture.path());
}
