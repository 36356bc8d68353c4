//! Media errors and stalls, from QEMU's block layer.

use vroom_guest::Machine;

use crate::{A, B, common::*};

#[test]
fn a_media_error_names_its_block_and_a_stall_is_never_hung_on() {
    let machine = Machine::default().controller("").namespace_with_bad_sector(4000);
    let machine =
        machine.controller("").namespace_on("driver=null-co,size=1G,latency-ns=6000000000", "");
    let outcome = machine.trace("pci_nvme_admin_cmd").run(|| {
        json(&format!("bind {A} {B}"));
        let failed =
            vroomctl(&format!("bench {A} --rw read --bs 512 --offset 2000k --iodepth 1 -o json"));
        let result = failed
            .exits(
                1,
                &["at block 4000 (byte 2048000)", "unrecovered read error (NVMe status 0x281)"],
            )
            .json();
        assert!(result["errors"] == 1 && result["retries"] == 5 && result["read"]["ios"] == 0);

        // QEMU ignores Abort, and completes its commands in flight before it resets.
        let stalled =
            vroomctl(&format!("bench {B} --iodepth 2 --number-ios 2 --command-timeout 2s -o json"));
        let result = stalled.json();
        assert!(
            matches!(stalled.status, Some(0 | 1))
                && number(&result, "/read/ios") + number(&result, "/errors") == 2.0
        );
        assert!(
            number(&result, "/targets/0/timeouts") >= 1.0 && warns(&result, "timeout"),
            "{result}"
        );
        println!(
            "{} errors, {} retries, {} resets",
            result["errors"], result["retries"], result["resets"]
        );
        assert_eq!(json(&format!("bench {B} --number-ios 1"))["read"]["ios"], 1);
    });
    assert!(outcome.trace.contains("NVME_ADM_CMD_ABORT"));
}
