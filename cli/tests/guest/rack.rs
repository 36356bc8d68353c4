//! A run on eight drives, three of which fail.

use std::{fs, os::unix::fs::FileExt, thread, time::Duration};

use serde_json::Value;
use vroom_guest::{Machine, address, disk, provoking, shell, wait_until};

use crate::{common::*, machine_state};

const ABSENT: usize = 1;
const WITH_BAD_SECTOR: usize = 3;
const UNPLUGGED: usize = 6;

/// A profile whose first read hits the bad sector, on the drive that has one.
const PROFILE: &str = "version: 1\nrepeat: 5\ntarget: {completion: interrupt, timeout: 10s}
workloads: {name: reads, rw: read, offset: 2000k, iodepth: 1, runtime: 2s, expect: {max_regression: 100%}}";

fn arguments(drives: impl Iterator<Item = usize>, more: &str) -> String {
    let devices: String =
        drives.map(|index| format!(" --device {} --destroy S{index}", address(index))).collect();
    format!("run /run/profile.yaml --bind -o json {more}{devices}")
}

/// Makes a PCI function stop responding, as if it had been pulled out, and then removes it through
/// sysfs. The removal blocks until no process has the function open.
fn unplug(index: usize) {
    const COMMAND_REGISTER: u64 = 4;
    let function = format!("/sys/bus/pci/devices/{}", address(index));
    let config = fs::File::options().write(true).open(format!("{function}/config")).unwrap();
    config.write_all_at(&[0, 0], COMMAND_REGISTER).unwrap();
    fs::write(format!("{function}/remove"), "1").unwrap();
}

#[test]
fn five_drives_are_judged_although_one_is_absent_one_errs_and_one_is_unplugged() {
    let machine = (0..8).fold(Machine::default(), |machine, index| match index {
        WITH_BAD_SECTOR => machine.controller("").namespace_with_bad_sector(4000),
        _ => machine.controller("").throttled_namespace(16 << 20, "iops-total=50"),
    });
    machine.run(|| {
        let wait_for_disks = || (0..8).for_each(|index| drop(disk(index, 1)));
        wait_for_disks();
        let before = machine_state();
        fs::write("/run/profile.yaml", PROFILE).unwrap();
        let sound = (0..8).filter(|&index| index != WITH_BAD_SECTOR);
        vroomctl(&arguments(sound.rev(), "--out /run/baseline")).succeeds();

        fs::write(format!("/sys/bus/pci/devices/{}/remove", address(ABSENT)), "1").unwrap();
        // One drive is absent, so one `--destroy` serial number may match no drive. `TYPO` is a
        // second such number, so the run is refused.
        vroomctl(&arguments(0..8, "--out /run/out --destroy TYPO"))
            .exits(3, &["the consent to write names"]);
        let run =
            command(&arguments(0..8, "--out /run/out --baseline /run/baseline")).spawn().unwrap();
        // Wait for two repeats, so that the unplugging happens during I/O. After the first repeat,
        // the drives are reopened without the drive that had an error. After the second, the I/O
        // continues at once.
        wait_until("two repeats are saved", || {
            let saved = fs::read("/run/out/results.json").unwrap_or_default();
            serde_json::from_slice::<Value>(&saved)
                .is_ok_and(|saved| saved["cases"][0]["samples"][1].is_object())
        });
        thread::sleep(Duration::from_millis(300));
        // The unplugged controller cannot reach memory, so it fails the command that is in flight.
        let events = ["pci_nvme_err_addr_read", "pci_nvme_err_addr_write", "pci_nvme_err_cfs"];
        let output = provoking(&events, || {
            unplug(UNPLUGGED);
            run.wait_with_output().unwrap()
        });
        let results = Run::from(output).exits(1, &[&address(ABSENT)]).json();

        let case = &results["cases"][0];
        let junit = fs::read_to_string("/run/out/junit.xml").unwrap();
        assert!(junit.contains(r#"tests="8" failures="0" errors="3""#), "{junit}");
        for index in 0..8 {
            let is_bad = [ABSENT, WITH_BAD_SECTOR, UNPLUGGED].contains(&index);
            let drive = &case["drives"][index];
            println!("{}: {} {}", drive["device"], drive["verdict"], drive["failure"]);
            assert_eq!(
                drive["verdict"],
                if is_bad { "error" } else { "passed" },
                "{}",
                case["checks"]
            );
            let is_comparison = |check: &Value| {
                check["change"]["drive"] == index && check["change"]["tolerance"] == 100.0
            };
            assert_eq!(list(case, "/checks").iter().any(is_comparison), !is_bad);
            for report in ["drives.csv", "summary.md", "report.html"] {
                let text = fs::read_to_string(format!("/run/out/{report}")).unwrap();
                assert!(text.contains(&address(index)), "{report} lacks drive {index}");
            }
        }
        assert_eq!(list(case, "/samples").len(), 5);
        assert!(results["failure"].is_null(), "{}", results["failure"]);

        shell("echo 1 >/sys/bus/pci/rescan");
        wait_for_disks();
        assert_eq!(machine_state(), before);
    });
}
