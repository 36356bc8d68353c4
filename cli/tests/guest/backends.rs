//! Every backend with every page size.

use std::{collections::HashSet, fs, thread, time::Duration};

use vroom::Drive;
use vroom_guest::{Machine, address, disk, shell};

use crate::{A, B, ONE_GIGANTIC_PAGE, common::*, machine_state};

const PAGE_SIZES: [(&str, u64); 3] = [("4k", 4 << 10), ("2m", 2 << 20), ("1g", 1 << 30)];

/// Runs `vroomctl bind` with the flags in `bind`, and then a verifying benchmark with the flags in
/// `bench`. Checks that the benchmark used `backend` and pages of `page_bytes`.
fn verify(bind: &str, bench: &str, backend: &str, page_bytes: u64) {
    json(&format!("bind {A} --destroy S0 {bind}"));
    let workload = "--rw randrw --verify --numjobs 2 --number-ios 300 --bs 24k --buffer-size 6m";
    let result = json(&format!("bench {A} {workload} {bench}"));
    let target = &result["targets"][0];
    assert!(target["backend"] == backend && target["page_size"] == page_bytes, "{target}");
    assert!(result["verified_bytes"] == result["write"]["bytes"] && result["verified_bytes"] != 0);
    json(&format!("unbind {A}"));
}

#[test]
fn all_eight_pairs_verify() {
    Machine::default().options(&ONE_GIGANTIC_PAGE).drive().run(|| {
        disk(0, 1);
        let before = machine_state();
        for backend in ["vfio", "iommufd", "phys"] {
            for (size, bytes) in PAGE_SIZES {
                let pair = format!("--backend {backend} --page-size {size}");
                match (backend, size) {
                    ("phys", "4k") => {
                        drop(vroomctl(&format!("bind {A} {pair}")).exits(2, &["2m or 1g"]))
                    }
                    _ => verify(&pair, &pair, backend, bytes),
                }
            }
        }
        verify("", "", "iommufd", 2 << 20);
        verify("--backend phys --page-size 1g", "", "phys", 1 << 30);
        assert_eq!(machine_state(), before);
    });
}

#[test]
fn a_48_bit_intel_iommu() {
    Machine::default()
        .options(&["--iommu", "intel48"])
        .drive()
        .run(|| verify("", "", "iommufd", 2 << 20));
}

#[test]
fn an_amd_iommu() {
    let machine = Machine::default().options(&["--iommu", "amd"]).drive();
    machine.run(|| verify("", "--backend vfio", "vfio", 2 << 20));
}

#[test]
fn no_iommu() {
    Machine::default().options(&["--iommu", "none"]).drive().run(|| {
        vroomctl("doctor").exits(3, &[]).prints(&["intel_iommu=on"]);
        vroomctl(&format!("doctor {A} --backend phys")).succeeds();
        vroomctl(&format!("bind {A}")).exits(3, &["not behind an IOMMU", "--backend phys"]);
        vroomctl(&format!("bind {A} --backend phys --dry-run")).prints(&["overwrite any memory"]);
        verify("--backend phys", "", "phys", 2 << 20);
    });
}

#[test]
fn debians_own_kernel_needs_modules_and_has_no_iommufd() {
    Machine::default().options(&["--stock-kernel"]).drive().run(|| {
        disk(0, 1);
        let before = machine_state();
        vroomctl(&format!("bind {A} --dry-run")).succeeds().prints(&["load the vfio-pci module"]);
        vroomctl(&format!("bind {A} --backend iommufd"))
            .exits(3, &["no IOMMUFD", "--backend vfio"]);
        verify("", "", "vfio", 2 << 20);
        verify("--backend phys", "", "phys", 2 << 20);
        assert_eq!(machine_state(), before);
    });
}

#[test]
fn the_iommu_really_uses_the_chosen_page_size() {
    const LARGE_PAGE: u64 = 1 << 7;
    let machine = (0..6).fold(Machine::default(), |machine, _| {
        machine.controller("").namespace_on("driver=null-co,size=1G", "")
    });
    let outcome = machine.options(&ONE_GIGANTIC_PAGE).trace("vtd_iotlb_page_update").run(|| {
        shell("echo always >/sys/kernel/mm/transparent_hugepage/enabled");
        for index in 0..6 {
            let backend = ["vfio", "iommufd"][index / 3];
            let size = PAGE_SIZES[index % 3].0;
            let target = format!("{} --backend {backend} --page-size {size}", address(index));
            json(&format!("bind {target}"));
            // At depth 1 the buffers are used strictly in turn, so each page is touched.
            json(&format!(
                "bench {target} --buffer-size 64m --bs 64k --iodepth 1 --number-ios 1024"
            ));
            json(&format!("unbind {}", address(index)));
        }
    });
    for index in 0..6 {
        // A trace line looks like this: "IOTLB page update sid 0x80 iova 0x100000000 slpte
        // 0x1e00083 domain 0x4"
        let fills = outcome
            .trace
            .lines()
            .filter(|line| line.contains(&format!("sid {:#x} ", (0x10 + index) << 3)));
        let field = |line: &str, name: &str| {
            let value = line.split_once(name).unwrap().1.split(' ').next().unwrap();
            u64::from_str_radix(value, 16).unwrap()
        };
        // The kernel's own driver uses only IOVAs below 4 GiB.
        let ours = fills.filter(|line| field(line, "iova 0x") >= 1 << 32);
        let pages: HashSet<_> = ours.map(|line| field(line, "slpte 0x")).collect();
        let large = pages.iter().filter(|&entry| entry & LARGE_PAGE != 0).count();
        println!("drive {index}: {} pages, {large} of them large", pages.len());
        match index % 3 {
            0 => assert!(pages.len() >= 16_384 && large == 0),
            1 => assert!((33..=35).contains(&large) && large == pages.len()),
            _ => assert!(large == 1 && pages.len() == 1),
        }
    }
}

#[test]
fn a_killed_phys_process_leaves_the_drive_no_way_into_others_memory() {
    let slow = "driver=null-co,size=1G,read-zeroes=on,throttling.iops-total=4";
    Machine::default().controller("").namespace_on(slow, "").drive().run(|| {
        disk(0, 1);
        disk(1, 1);
        let before = machine_state();
        json(&format!("bind {B} --memory 4m"));
        json(&format!("bind {A} --backend phys --memory 4m"));
        let next_owner = Drive::open(
            &B.parse()
                .map(|target| vroom::Target { page_size: "2m".parse().unwrap(), ..target })
                .unwrap(),
        )
        .unwrap();
        let kill_with_reads_in_flight = || {
            let victim = start_bench(&format!("{A} --runtime 1h --iodepth 16"));
            thread::sleep(Duration::from_millis(500));
            vroom_guest::announce_kill();
            assert_eq!(signal(victim, "KILL").status, None);
        };

        kill_with_reads_in_flight();
        // The kernel unpins a dead process's pages a moment later.
        thread::sleep(Duration::from_millis(500));
        let mut pages: Vec<_> = std::iter::from_fn(|| next_owner.allocate(2 << 20).ok()).collect();
        pages.iter_mut().for_each(|page| page.fill(0xa5));
        assert!(!pages.is_empty() && shell("grep HugePages_Free /proc/meminfo").ends_with(" 0"));
        // Wait out the sixteen reads that were in flight, which complete at four a second.
        thread::sleep(Duration::from_secs(5));
        let changed =
            pages.iter().flat_map(|page| page.iter()).filter(|&&byte| byte != 0xa5).count();
        assert_eq!(changed, 0, "bytes of the next owner's memory were overwritten");

        // No hugepage is free, so this works only if vroomctl reclaims the dead process's pages.
        assert_eq!(json(&format!("bench {A} --number-ios 2"))["read"]["ios"], 2);
        drop((pages, next_owner));
        kill_with_reads_in_flight();
        json(&format!("unbind {A} {B}"));
        vroom_guest::wait_until("every page is back", || machine_state() == before);
    });
}

#[test]
fn phys_names_what_stands_in_its_way() {
    Machine::default().drive().drive().run(|| {
        disk(1, 1);
        json(&format!("bind {A} --backend phys"));
        vroomctl(&format!("bench {A} --page-size 4k"))
            .exits(2, &["cannot use 4k pages", "2m or 1g"]);
        let blind = format!(
            "setpriv --bounding-set -sys_admin {VROOMCTL} bench {A} 2>&1 || echo status $?"
        );
        let refusal = shell(&blind);
        assert!(
            refusal.contains("hides physical frame numbers") && refusal.ends_with("status 3"),
            "{refusal}"
        );

        shell(&format!(
            "cd /sys/bus/pci/devices/{B}; echo uio_pci_generic >driver_override
            echo {B} >driver/unbind; echo {B} >/sys/bus/pci/drivers_probe"
        ));
        vroomctl(&format!("bench {B} --backend phys"))
            .exits(3, &["IOMMU translates", "--backend phys"]);
        vroomctl(&format!("bench {B}")).exits(3, &["bound to uio_pci_generic"]);
    });
}

#[test]
fn memory_comes_from_the_drives_numa_node() {
    let nodes = (0..2).fold(Machine::default(), |machine, node| {
        (machine.qemu("-object", &format!("memory-backend-ram,id=m{node},size=1G")))
            .qemu("-numa", &format!("node,memdev=m{node},cpus={node}"))
    });
    nodes.drive().run(|| {
        disk(0, 1);
        shell(&format!("echo 1 >/sys/bus/pci/devices/{A}/numa_node"));
        shell("echo 32 >/sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages");
        for (backend, size) in [("vfio", "4k"), ("iommufd", "2m"), ("phys", "2m")] {
            let target = format!("{A} --backend {backend} --page-size {size}");
            json(&format!("bind {target}"));
            shell(&format!("taskset -cp 0 {}; taskset -acp 0 {0}", std::process::id()));
            let bench =
                start_bench(&format!("{target} --buffer-size 8m --runtime 1h --rate-iops 10"));
            let maps = fs::read_to_string(format!("/proc/{}/numa_maps", bench.id())).unwrap();
            let dma: Vec<_> = maps.lines().filter(|line| line.contains("prefer:1")).collect();
            assert!(
                !dma.is_empty()
                    && dma.iter().all(|line| line.contains("N1=") && !line.contains("N0=")),
                "{maps}"
            );
            signal(bench, "INT");
            json(&format!("unbind {A}"));
        }
    });
}

#[test]
fn eight_drives_run_together_and_copy_across_block_sizes() {
    let machine = (0..7)
        .fold(Machine::default(), |machine, _| machine.controller("").namespace(16 << 20, ""));
    let large_blocks = "logical_block_size=4096,physical_block_size=4096";
    let outcome = machine.controller("mdts=3").namespace(16 << 20, large_blocks).run(|| {
        let all: Vec<_> = (0..8).map(address).collect();
        let devices = all.join(" ");
        let destroy = (0..8).map(|n| format!(" --destroy S{n}")).collect::<String>();
        json(&format!("bind {devices} --memory 16m{destroy}"));
        for backend in ["vfio", "iommufd"] {
            let workload = "--rw write --bs 256k --iodepth 4 --number-ios 64 --verify";
            let result = json(&format!("bench {devices} --backend {backend} {workload}"));
            assert_eq!(result["verified_bytes"], 8 * (16 << 20));
            assert!((0..8).all(|n| result["targets"][n]["write"]["ios"] == 64));
        }
        assert_eq!(json(&format!("copy {A} {} --verify", all[7]))["zero_copy"], true);
        assert_eq!(json(&format!("copy {} {B} --backend vfio", all[7]))["zero_copy"], true);
        assert_eq!(
            json(&format!("copy {A} emu,size=16m,file=/run/image --verify"))["zero_copy"],
            false
        );
        json(&format!("copy emu,file=/run/image {}", all[2]));
    });
    let image = |index| fs::read(outcome.image(index)).unwrap();
    assert!([7, 1, 2].into_iter().all(|copy| image(copy) == image(0)) && image(3) != image(0));
}
