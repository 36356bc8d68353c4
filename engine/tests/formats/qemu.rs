use std::{
    fs::{self, File},
    os::unix::fs::{FileExt, OpenOptionsExt},
};

use serde_json::{Value, json};
use vroom::{
    Admin, BackendKind,
    Choice::Exactly,
    DeviceName,
    dma::{Domain, Host},
    setup::{self, BindOptions, Binding},
};
use vroom_guest::{Machine, address, disk, shell, wait_until};

use crate::{
    metadata::{BYTES, FORMATS},
    *,
};

const O_DIRECT: i32 = 0o40000;
/// The index of the first entry in `FORMATS` that the kernel's block layer cannot use. From this
/// index on, the tests do their I/O with nvme-cli instead.
const FIRST_FOR_NVME_CLI: usize = 9;
/// The bytes that one nvme-cli command moves. It is large because starting a program is slow in the
/// guest.
const NVME_CLI_BYTES: usize = 20 << 10;
const ZONED: [u32; 3] = [20, 21, 22];
/// The ID of the zoned namespace with interleaved metadata, for which the kernel has no usable
/// disk. The kernel tracks no write pointers for this namespace, so it is the only zoned namespace
/// that we may write to through the kernel backend.
const ZONED_WITHOUT_DISK: u32 = 22;
/// The error events in QEMU's trace that the tests cause on purpose, with data mismatches and
/// invalid zone operations.
const PROVOKED: [&str; 4] = [
    "pci_nvme_err_req_status",
    "pci_nvme_err_invalid_zone_state_transition",
    "pci_nvme_err_zone_is_full",
    "pci_nvme_err_insuff_active_res",
];

/// Runs `work` twice on the first controller: on the kernel backend, and then on the user-space
/// backend `bound`.
fn on_both(bound: BackendKind, work: impl Fn(u64, &Drive)) {
    let devices = [address(0).parse::<DeviceName>().unwrap()];
    work(0, &Drive::open(&devices[0].clone().into()).unwrap());
    let options =
        BindOptions { backend: Exactly(bound), memory_bytes: Some(24 << 20), ..Default::default() };
    Binding::plan(&Host::live(), &devices, &options).unwrap().apply(|_| Ok(())).unwrap();
    work(
        1,
        &Drive::open(&Target { backend: Exactly(bound), ..devices[0].clone().into() }).unwrap(),
    );
    setup::unbind(&Host::live(), &devices).unwrap();
}

fn generic_node(id: u32) -> String {
    let node = disk(0, id).replace("nvme", "ng");
    wait_until("the generic node is there", || fs::exists(&node).unwrap());
    node
}

fn nvme_cli(arguments: &str) -> Value {
    serde_json::from_str(&shell(&format!("nvme {arguments} -o json"))).unwrap()
}

/// Writes `data` at block 0, or reads `bytes` from there if `data` is `None`. The kernel generates
/// and checks the protection information, except for the formats that need nvme-cli, where the
/// controller does both.
fn through_the_kernel(index: usize, data: Option<&[u8]>, bytes: usize) -> Vec<u8> {
    let id = index as u32 + 1;
    let (block, format) = FORMATS[index];
    if index < FIRST_FOR_NVME_CLI {
        let node = disk(0, id);
        let attribute = |name| {
            fs::read_to_string(format!("/sys/block/{}/integrity/{name}", &node[5..])).unwrap()
        };
        if format.contains("pi=") && !format.contains("mset") {
            assert!(
                attribute("format").contains("DIF") && attribute("read_verify") == "1\n",
                "{format}"
            );
        }
        let file =
            File::options().read(true).write(true).custom_flags(O_DIRECT).open(node).unwrap();
        let mut aligned = Domain::without_devices().allocate(bytes).unwrap();
        match data {
            Some(data) => aligned.copy_from_slice(data),
            None => file.read_exact_at(&mut aligned, 0).unwrap(),
        }
        data.inspect(|_| file.write_all_at(&aligned, 0).unwrap());
        return aligned.to_vec();
    }

    const EACH: usize = NVME_CLI_BYTES;
    let metadata = if format.contains("ms=64") { 64 } else { 16 };
    let checks = if format.contains("pi=1") {
        0b0101
    } else if format.contains("pi=3") {
        0b0100
    } else {
        0
    };
    let blocks = EACH / block;
    let node = generic_node(id);
    let command = |lba: usize, opcode, prinfo: usize| {
        let length = blocks * (block + metadata);
        let dword_12 = prinfo << 26 | (blocks - 1);
        format!(
            "nvme io-passthru {node} -n {id} --opcode {opcode} -l {length} --cdw10 {lba} --cdw12 {dword_12} --cdw14 {lba}"
        )
    };
    let mut script = String::from("rm -f /run/out\n");
    for part in 0..bytes / EACH {
        script += &match data {
            Some(data) => {
                let extended = data[part * EACH..][..EACH]
                    .chunks(block)
                    .flat_map(|block_data| [block_data, &[0; 64][..metadata]].concat());
                fs::write(format!("/run/in{part}"), extended.collect::<Vec<_>>()).unwrap();
                command(part * blocks, 1, if checks == 0 { 0 } else { 0b1000 | checks })
                    + &format!(" -w -i /run/in{part}\n")
            }
            None => command(part * blocks, 2, checks) + " -r -b >>/run/out\n",
        };
    }
    shell(&script);
    let extended = fs::read("/run/out").unwrap_or_default();
    extended.chunks(block + metadata).flat_map(|block_data| &block_data[..block]).copied().collect()
}

fn formats_agree_with_the_kernel(bound: BackendKind) {
    // Each namespace is written in three parts. The kernel writes the first part. Each of our two
    // backends then writes one further part, using every PI mode.
    let bytes = |index| if index < FIRST_FOR_NVME_CLI { BYTES } else { NVME_CLI_BYTES };
    let part = |index: usize, part: u64| noise(10 * index as u64 + part, bytes(index));
    (0..FORMATS.len())
        .for_each(|index| drop(through_the_kernel(index, Some(&part(index, 0)), bytes(index))));
    on_both(bound, |turn, drive| {
        for (index, (block, format)) in FORMATS.into_iter().enumerate() {
            println!("{format} on {:?}", drive.backend());
            let mut subject = Subject::of(drive.with_namespace(index as u32 + 1));
            let blocks = (bytes(index) / block) as u64;
            let ours = part(index, 1 + turn);
            for (namespace, range) in
                subject.modes().into_iter().zip([0..4096, 4096..8192, 8192..ours.len()])
            {
                subject.namespace = namespace;
                assert!(subject.read(0, ours.len()).unwrap() == part(index, 0));
                subject
                    .write((1 + turn) * blocks + (range.start / block) as u64, &ours[range])
                    .unwrap();
            }
            subject.catches_every_mismatch(4 * blocks);
        }
    });
    for (index, (_, format)) in FORMATS.into_iter().enumerate() {
        let all = [0, 1, 2].map(|number| part(index, number)).concat();
        assert!(through_the_kernel(index, None, all.len()) == all, "{format}");
    }
}

fn zone_reports_agree_with_nvme_cli(bound: BackendKind) {
    let last_reports = std::cell::RefCell::new(Vec::new());
    ZONED.into_iter().for_each(|id| drop(generic_node(id)));
    on_both(bound, |turn, drive| {
        last_reports.borrow_mut().clear();
        for id in ZONED.into_iter().filter(|&id| turn > 0 || id == ZONED_WITHOUT_DISK) {
            let mut subject = Subject::of(drive.with_namespace(id));
            subject.write_zone_deeply(9 * subject.namespace.zones().unwrap().zone_blocks);
            subject.mix_zone_operations(turn, 60);
            if turn == 0 {
                assert_eq!(json!(subject.zones()), zones_of_nvme_cli(id));
            }
            last_reports.borrow_mut().push(subject.zones());
        }
    });
    // The shutdown has closed the open zones, so their states may differ from our last report.
    // Compare only each zone's remaining room with that report.
    for (id, before) in ZONED.into_iter().zip(last_reports.take()) {
        let theirs = zones_of_nvme_cli(id);
        let now = Admin::open(&disk(0, id).parse().unwrap()).unwrap().zones(0, usize::MAX).unwrap();
        assert_eq!(json!(now), theirs);
        assert!(now.iter().map(|zone| zone.room()).eq(before.iter().map(|zone| zone.room())));
    }
}

fn zones_of_nvme_cli(id: u32) -> Value {
    let report = nvme_cli(&format!("zns report-zones {}", generic_node(id)));
    let zone = |zone: &Value| {
        json!({
            "slba": zone["slba"], "wp": zone["wp"], "cap": zone["cap"], "state": zone["state"],
        })
    };
    report["zone_list"].as_array().unwrap().iter().map(zone).collect()
}

fn with_formats_and_zones(machine: Machine) -> Machine {
    let sized = |block| format!("logical_block_size={block},physical_block_size={block}");
    let mut machine =
        PROVOKED.into_iter().fold(machine, Machine::expecting).controller("mdts=3,zoned.zasl=2");
    for (id, (block, format)) in (1..).zip(FORMATS) {
        machine = machine.namespace(8 << 20, &format!("nsid={id},{},{format}", sized(block)));
    }
    let zones =
        "zoned=on,zoned.zone_size=1M,zoned.zone_capacity=768K,zoned.max_open=4,zoned.max_active=6";
    machine
        .namespace(16 << 20, &format!("nsid={},{zones}", ZONED[0]))
        .namespace(16 << 20, &format!("nsid={},{zones},{},ms=8,pi=1", ZONED[1], sized(4096)))
        .namespace(
            16 << 20,
            &format!("nsid={ZONED_WITHOUT_DISK},{zones},{},ms=16,mset=1", sized(4096)),
        )
}

/// With `VROOM_TEST_FORMATS=qemu-10`, this test runs on QEMU 10 and the phys backend.
#[test]
fn formats_and_zones_agree_with_the_kernel_and_nvme_cli() {
    let (options, bound): (&[_], _) = match std::env::var_os("VROOM_TEST_FORMATS") {
        None => (&[], BackendKind::Vfio),
        Some(_) => (&["--qemu-10"], BackendKind::Phys),
    };
    with_formats_and_zones(Machine::default().options(options)).run(|| {
        formats_agree_with_the_kernel(bound);
        zone_reports_agree_with_nvme_cli(bound);
    });
}

#[test]
fn placement_agrees_with_nvme_cli_on_qemu_10() {
    let machine = (Machine::default().options(&["--qemu-10"]))
        .qemu("-device", "nvme-subsys,id=s,nqn=s,fdp=on,fdp.nruh=8,fdp.nrg=1,fdp.runs=4M")
        .controller("subsys=s,mdts=3")
        .namespace(16 << 20, "fdp.ruhs=0-3");
    machine.run(|| {
        let status = || nvme_cli(&format!("fdp status {}", generic_node(1)))["ruhss"].take();
        let room = |status: Value| {
            status
                .as_array()
                .unwrap()
                .iter()
                .map(|handle| handle["ruamw"].as_u64().unwrap())
                .collect::<Vec<_>>()
        };
        let before = room(status());
        on_both(BackendKind::Iommufd, |turn, drive| {
            let admin = Admin::from(drive.clone());
            let counts = admin.write_counts().unwrap().unwrap();
            Subject::of(drive.clone()).places_in_one_handle_alone(|| {
                room(if turn == 0 { status() } else { json!(admin.placements().unwrap()) })
            });
            assert_eq!(
                admin.write_counts().unwrap().unwrap().amplification_since(&counts),
                Some(1.0)
            );
        });
        let used: Vec<_> =
            before.iter().zip(room(status())).map(|(before, now)| before - now).collect();
        assert_eq!(used, [0, 32, 320, 0]);

        let node = generic_node(1);
        let admin = Admin::open(&address(0).parse().unwrap()).unwrap();
        admin.log_placement_events(1, &[0], true).unwrap();
        admin.update_placements(&[1]).unwrap();
        let log = |name: &str| nvme_cli(&format!("fdp {name} {node} -e 1"));
        assert_eq!(json!(admin.placements().unwrap()), status());
        let (ours, theirs) = (json!(admin.placement_configs(1).unwrap()), log("configs"));
        for key in ["fdpa", "vss", "nrg", "nruh", "nnss", "runs", "erutl"] {
            assert_eq!(ours[0][key], theirs["configs"][0][key], "{key}");
        }
        let (ours, theirs) = (json!(admin.placement_stats(1).unwrap()), log("stats"));
        for key in ["hbmw", "mbmw", "mbe"] {
            assert_eq!(theirs[key], ours[key].to_string());
        }
        let events = admin.placement_events(1, true).unwrap();
        assert_eq!(
            Vec::from_iter(events.iter().map(|event| (event.kind, event.pid, event.nsid))),
            [(0, 1, 1)]
        );
    });
}
