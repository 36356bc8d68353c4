//! Tests that our commands either pass through the kernel's driver intact, or fail with an error
//! that names the real cause.

use std::fs;

use vroom_guest::{debian_kernel, disk, shell};

use super::{PLAIN, ZONED};
use crate::{behind, common::*};

/// Checks that no write is lost when the block layer has only four tags. io_uring then tries most
/// commands a second time, from a worker thread.
pub fn no_write_is_lost_while_the_kernel_is_out_of_tags() {
    let node = disk(PLAIN, 1);
    let tags = format!("{}/queue/nr_requests", node.replace("/dev", "/sys/block"));
    let before = fs::read_to_string(&tags).unwrap();
    fs::write(&tags, "4").unwrap();
    for completion in ["poll", "interrupt"] {
        let run = "--rw write --iodepth 100 --number-ios 3000 --verify --destroy S0";
        let result = json(&format!("bench {node} {run} --completion {completion}"));
        assert_eq!(number(&result, "/verified_bytes"), 3000.0 * 4096.0);
    }
    fs::write(&tags, before).unwrap();
}

/// Checks that a buffer is registered with io_uring before our probe command is sent. Linux 6.13
/// and 6.14, which Debian never shipped, fail a command that refers to an empty slot of the
/// registered buffer table.
pub fn the_probe_names_a_buffer_that_is_registered() {
    let strace = ["strace", "-e", "trace=io_uring_enter,io_uring_register"];
    let flush = format!("flush {}", disk(PLAIN, 1));
    let calls = Run::from(behind(&strace, &flush).output().unwrap()).succeeds().stderr;
    let (before_the_probe, _) = calls.split_once("io_uring_enter").unwrap();
    assert!(before_the_probe.contains("IORING_REGISTER_BUFFERS_UPDATE"), "{calls}");
}

/// Checks a report of 8,192 zones, which must be split. Behind an IOMMU, the kernel passes through
/// at most 128 KiB in one command, which is enough for 2,047 zones.
pub fn a_long_report_is_split_for_the_kernel() {
    let report = json(&format!("zone report {}", disk(ZONED, 1)));
    assert_eq!(list(&report, "/zones").len(), 8192);
}

pub fn root_is_not_told_to_use_sudo() {
    let node = disk(PLAIN, 1);
    let without_capability = ["setpriv", "--bounding-set=-sys_admin"];
    let run =
        Run::from(behind(&without_capability, &format!("log smart {node}")).output().unwrap());
    run.exits(3, &["lacks the host's CAP_SYS_ADMIN"]);

    // Skip this check on Linux 6.1, which may still pass Set Features for APST on to the drive.
    // QEMU does not support APST.
    if debian_kernel().as_deref() != Some("stock") {
        shell("head -c 256 /dev/zero >/run/table");
        vroomctl(&format!("set-feature {node} -f 0x0c -v 0 -d /run/table --destroy S0"))
            .exits(3, &["Linux lets nobody set feature 0x0c", "bind"]);
    }
}
