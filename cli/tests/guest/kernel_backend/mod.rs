//! Tests of I/O on a drive that stays bound to the kernel's driver.

mod beliefs;
mod commands;
mod interference;

use vroom_guest::{Machine, disk, shell};

use crate::{A, B, common::*};

const FEW: &str = "--number-ios 200";
/// The indices of the guest's NVMe controllers in
/// [`the_kernel_and_vroom_do_not_surprise_each_other`].
const PLAIN: usize = 0;
const SLOW: usize = 1;
const ZONED: usize = 2;

fn a_fresh_machine_needs_one_command(node: &str) {
    let generic = node.replace("nvme", "ng");
    for name in [node, &generic, A] {
        let result = json(&format!("bench {name} {FEW}"));
        assert_eq!(
            (&result["targets"][0]["backend"], number(&result, "/read/ios")),
            (&"kernel".into(), 200.0)
        );
        assert!(warns(&result, "kernel backend") && !warns(&result, "others were using"));
    }
    // These commands refuse a drive that is not bound. Otherwise, forgetting to run `bind` would
    // silently change what they measure.
    for command in [
        format!("run smoke --device {A} --dry-run"),
        format!("iotlb {A}"),
        format!("protection {A}"),
    ] {
        vroomctl(&command).exits(3, &["driver holds", "bind"]);
    }
    vroomctl(&format!("bench {A} --data-pointer sgl")).exits(2, &["the kernel chooses"]);
    vroomctl(&format!("bind {A} --backend kernel")).exits(2, &["without binding"]);
    let no_pages =
        vroomctl(&format!("bench {A} --page-size 2m {FEW}")).exits(3, &["more hugepages"]);
    let advice = no_pages.stderr.split_once("fix: ").unwrap().1.replace("sudo ", "");
    shell(advice.split_once(", or").unwrap().0);
    json(&format!("bench {A} --page-size 2m {FEW}"));
    shell("echo 0 >/proc/sys/vm/nr_hugepages");
    // Linux 6.1 cannot turn io_uring off.
    if vroom_guest::debian_kernel().as_deref() != Some("stock") {
        shell("echo 2 >/proc/sys/kernel/io_uring_disabled");
        vroomctl(&format!("bench {A}")).exits(3, &["io_uring is disabled", "sysctl"]);
        shell("echo 0 >/proc/sys/kernel/io_uring_disabled");
    }
}

fn writes_reach_the_block_device_and_its_partition_table(node: &str, other: &str) {
    // The kernel has a copy of the old content in its page cache.
    shell(&format!(
        "head -c 3M /dev/urandom >/run/data; echo ,1M | sfdisk -q {other}; head -c 4M {node} >/dev/null"
    ));
    vroomctl(&format!("write {node} --offset 0 --input /run/data")).exits(3, &["--destroy"]);
    json(&format!("write {node} --offset 0 --input /run/data --destroy S0"));
    shell(&format!(
        "cmp -n 3M /run/data {node}; dd if=/run/data of={node} bs=1M seek=4 conv=fsync status=none"
    ));
    json(&format!("read {node} --offset 4m --length 3m --output /run/back"));
    shell("cmp /run/data /run/back");

    json(&format!("copy {other} {node} --verify --destroy S0"));
    shell(&format!("test -b {node}p1"));
    json(&format!("zero {node} --offset 0 --length 64k --destroy S0"));
    shell(&format!("test ! -e {node}p1"));
    json(&format!("trim {node} --offset 1m --length 1m --destroy S0"));
    json(&format!("flush {node}"));
    json(&format!("passthru io {node} --opcode 2 --namespace-id 1 --data-len 512 --read"));
    // These I/Os are larger than the kernel accepts in one command.
    json(&format!(
        "bench {node} --rw randwrite --bs 2m --iodepth 2 --number-ios 4 --verify --completion interrupt --destroy S0"
    ));
}

fn a_mounted_drive_is_read_and_never_written(node: &str, other: &str) {
    shell(&format!(
        "mkfs.ext4 -qF -E lazy_itable_init=0,lazy_journal_init=0 {node}; mkdir /run/mnt; mount -o ro {node} /run/mnt"
    ));
    let before = shell(&format!("head -c 8M {node} | md5sum"));
    let result = json(&format!("bench {node} {FEW}"));
    assert!(
        warns(&result, "mounted on /run/mnt") && list(&result, "/targets/0/used_by").len() == 1
    );
    vroomctl(&format!("read {node} --length 4k --output /run/back")).exits(0, &["may be torn"]);

    let profile = |rest: &str| {
        let text =
            format!("version: 1\nname: p\ntarget: {{device: {node}, backend: kernel}}\n{rest}\n");
        std::fs::write("/run/p.yaml", text).unwrap();
        vroomctl("run /run/p.yaml --out /run/out --destroy S0")
    };
    profile("workloads: [{name: w, number_ios: 50}]").prints(&["others were using"]).succeeds();
    let engine = fio_engine();
    let fio = format!(
        "fio --ioengine=external:{} --filename={node} --name=j --size=64k --destroy=S0",
        engine.display()
    );
    assert!(shell(&format!("{fio} 2>&1")).contains("kernel backend"));
    assert!(
        shell(&format!("! {fio} --rw=write --allow_mounted_write=1 2>&1")).contains("is mounted")
    );
    for refused in [
        profile("features: {write_cache: off}\nworkloads: [{name: w, number_ios: 50}]"),
        profile("workloads: [{name: w, rw: write, number_ios: 50}]"),
        vroomctl(&format!("bench {node} --rw write {FEW} --destroy S0")),
        vroomctl(&format!("write {node} --offset 0 --input /run/data --destroy S0")),
        vroomctl(&format!("trim {node} --all --destroy S0")),
        vroomctl(&format!("zero {node} --all --destroy S0")),
        vroomctl(&format!("copy {other} {node} --destroy S0")),
        vroomctl(&format!("copy {node} {other} --destroy S1")),
        vroomctl(&format!("passthru io {node} --opcode 8 --namespace-id 1 --destroy S0")),
    ] {
        refused.exits(3, &["is mounted on /run/mnt"]);
    }
    assert_eq!(shell(&format!("umount /run/mnt; head -c 8M {node} | md5sum")), before);
}

fn a_writer_keeps_the_drive_from_being_mounted_and_outlasts_a_reset(node: &str) {
    let writer = start_bench(&format!(
        "{node} --rw randwrite --offset 8m --rate-iops 50 --runtime 10m --destroy S0"
    ));
    assert!(shell(&format!("! mount {node} /run/mnt 2>&1")).contains("busy"));
    shell(&format!("echo 1 | tee /sys/bus/pci/devices/{A}/nvme/*/reset_controller"));
    let result = signal(writer, "INT").exits(130, &[]).json();
    assert!(number(&result, "/errors") == 0.0 && number(&result, "/write/ios") > 0.0);
    shell(&format!("mount {node} /run/mnt; umount /run/mnt"));
}

#[test]
fn without_an_iommu_every_command_works_on_a_drive_that_the_kernel_holds() {
    let machine = Machine::default().options(&["--iommu", "none"]);
    machine.controller("").namespace(64 << 20, "").controller("").namespace(64 << 20, "").run(
        || {
            let node = disk(0, 1);
            let other = disk(1, 1);
            a_fresh_machine_needs_one_command(&node);
            writes_reach_the_block_device_and_its_partition_table(&node, &other);
            a_mounted_drive_is_read_and_never_written(&node, &other);
            a_writer_keeps_the_drive_from_being_mounted_and_outlasts_a_reset(&node);
        },
    );
}

#[test]
fn what_the_kernel_backend_writes_reads_back_through_vfio_and_the_reverse() {
    let shared = "subsys=s,serial=S0";
    let machine = Machine::default()
        .qemu("-device", "nvme-subsys,id=s")
        .controller(shared)
        .namespace(16 << 20, "");
    machine.controller(shared).run(|| {
        disk(0, 1);
        disk(1, 1);
        assert!(warns(&json(&format!("bench {A} {FEW}")), "2 paths"));
        let reader = start_bench(&format!("{A} --rate-iops 50 --runtime 1h"));
        shell(&format!("echo {B} >/sys/bus/pci/drivers/nvme/unbind"));
        assert!(warns(&signal(reader, "INT").json(), "change in the kernel's paths"));
        shell(&format!("echo {B} >/sys/bus/pci/drivers/nvme/bind"));
        disk(1, 1);
        shell("head -c 1M /dev/urandom >/run/first; head -c 1M /dev/urandom >/run/second");
        json(&format!("write {A} --offset 0 --input /run/first --destroy S0"));
        json(&format!("bind {A} {B}"));
        vroomctl(&format!("bench {A} --backend kernel")).exits(3, &["does not hold", "unbind"]);
        json(&format!("read {A} --length 1m --output /run/back"));
        json(&format!("write {A} --offset 0 --input /run/second --destroy S0"));
        json(&format!("unbind {A} {B}"));
        json(&format!("read {A} --length 1m --output /run/back2"));
        shell("cmp /run/first /run/back; cmp /run/second /run/back2");
    });
}

#[test]
fn the_kernel_and_vroom_do_not_surprise_each_other() {
    Machine::default()
        .drive()
        .controller("")
        .throttled_namespace(16 << 20, "iops-write=10")
        .controller("")
        .namespace(512 << 20, "zoned=on,zoned.zone_size=64K")
        .run_parts(&[
            ("killed writer", interference::the_claim_outlasts_the_writes_of_a_killed_process),
            ("short timeout", interference::a_short_timeout_needs_an_unused_drive),
            ("resets", interference::the_kernels_resets_are_counted),
            ("resets under fio", interference::a_reset_under_stock_fio_fails_its_case),
            ("format", interference::a_format_ends_a_run),
            ("partition cache", beliefs::an_open_partition_forgets_its_cache),
            ("dirty pages", beliefs::a_read_finds_what_was_not_synced),
            ("read-only", beliefs::a_read_only_disk_is_not_written),
            ("zones", beliefs::the_kernel_knows_the_write_pointers),
            ("few tags", commands::no_write_is_lost_while_the_kernel_is_out_of_tags),
            ("probe", commands::the_probe_names_a_buffer_that_is_registered),
            ("long report", commands::a_long_report_is_split_for_the_kernel),
            ("permissions", commands::root_is_not_told_to_use_sudo),
        ]);
}
