//! Tests of how vroom can disturb other users of a drive on the kernel's driver, and of how the
//! kernel can disturb vroom.

use std::{
    fs::File,
    os::unix::fs::OpenOptionsExt,
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use vroom_guest::{address, disk, provoking, shell, wait_until};

use super::{PLAIN, SLOW};
use crate::common::*;

fn is_claimed(node: &str) -> bool {
    File::options().read(true).custom_flags(libc::O_EXCL).open(node).is_err()
}

fn fio(node: &str, options: &str) -> std::process::Command {
    let mut fio = program("fio");
    fio.arg(format!("--ioengine=external:{}", fio_engine().display()));
    fio.args(format!("--name=j --thread --filename={node} {options}").split(' '));
    fio.stdout(Stdio::null());
    fio
}

pub fn the_claim_outlasts_the_writes_of_a_killed_process() {
    let node = disk(SLOW, 1);
    let content =
        || shell(&format!("dd if={node} bs=1M count=1 iflag=direct status=none | md5sum"));
    let bench = || command(&format!("bench {node} --rw write --iodepth 32 --destroy S1")).spawn();
    let engine = || fio(&node, "--rw=write --iodepth=32 --destroy=S1").spawn();
    for start in [&bench as &dyn Fn() -> std::io::Result<Child>, &engine] {
        let before = content();
        let mut writer = start().unwrap();
        wait_until("it writes", || content() != before);
        vroom_guest::kill(&mut writer);
        wait_until("the claim has ended", || !is_claimed(&node));
        let at_the_end = content();
        // The drive completes ten writes a second, so any write still in flight would change the
        // content during this sleep.
        thread::sleep(Duration::from_millis(500));
        assert_eq!(content(), at_the_end, "a write has landed after the claim had ended");
    }

    // After a normal exit, the claim is released at once.
    json(&format!("zero {node} --offset 0 --length 4k --destroy S1"));
    assert!(!is_claimed(&node));
}

pub fn a_short_timeout_needs_an_unused_drive() {
    let node = disk(PLAIN, 1);
    let bench = format!("bench {node} --number-ios 10 --command-timeout");
    json(&format!("{bench} 20s"));
    shell(&format!("mkfs.ext4 -qF {node}; mount {node} /mnt"));
    let refusal = ["below the kernel's", "mounted on /mnt"];
    vroomctl(&format!("{bench} 100ms")).exits(3, &refusal);
    vroomctl(&format!("passthru admin {node} -O 6 --cdw10 1 -l 4096 -r --timeout 100"))
        .exits(3, &refusal);
    Run::from(fio(&node, "--size=64k --command_timeout=100ms").output().unwrap())
        .exits(1, &refusal);
    json(&format!("{bench} 30s"));
    shell("umount /mnt");
}

pub fn the_kernels_resets_are_counted() {
    let reader = start_bench(&format!("{} --rate-iops 50 --runtime 1h", disk(PLAIN, 1)));
    [PLAIN, SLOW, PLAIN].into_iter().for_each(reset);
    let result = signal(reader, "INT").exits(130, &[]).json();
    assert_eq!(result["resets"], 2);
    assert!(warns(&result, "2 resets"));
}

pub fn a_reset_under_stock_fio_fails_its_case() {
    let node = disk(PLAIN, 1);
    let profile = "version: 1\nrepeat: 1\nworkloads: {engine: libaio, rate_iops: 50, runtime: 4s}";
    std::fs::write("/run/p.yaml", profile).unwrap();
    let run = command(&format!("run /run/p.yaml --device {node} --out /run/out")).spawn().unwrap();
    // fio is paused with SIGSTOP during the reset, so that the reset falls inside fio's run however
    // slow the machine is.
    let signal_fio =
        |name| shell(&format!("pkill -{name} -f '^[^ ]*fio .*--output' && echo sent || :"));
    wait_until("fio runs", || signal_fio("STOP") == "sent");
    reset(PLAIN);
    signal_fio("CONT");
    Run::from(run.wait_with_output().unwrap()).prints(&["1 reset"]).exits(4, &[]);
}

fn reset(controller: usize) {
    let address = address(controller);
    shell(&format!("echo 1 | tee /sys/bus/pci/devices/{address}/nvme/*/reset_controller"));
}

pub fn a_format_ends_a_run() {
    let node = disk(PLAIN, 1);
    let controller = shell(&format!("ls /sys/bus/pci/devices/{}/nvme", address(PLAIN)));
    let format =
        |index: u8| shell(&format!("nvme format /dev/{controller} -n 1 -l {index} --force"));
    // After a reformat to blocks an eighth of the size, every read still succeeds, but transfers
    // only an eighth of the data.
    format(4);
    let reader = start_bench(&format!("{node} --rate-iops 50 --runtime 30"));
    // If the kernel describes the buffer with an SGL, QEMU complains that the read is shorter than
    // the buffer.
    let run =
        provoking(&["pci_nvme_err_invalid_sgl_excess_length", "pci_nvme_err_req_status"], || {
            format(0);
            Run::from(reader.wait_with_output().unwrap())
        });
    let result = run.exits(1, &["was formatted, resized or removed"]).json();
    assert!(result["failure"].is_string());
}
