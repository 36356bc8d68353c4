//! The everyday commands, on QEMU's controller.

use std::fs;

use vroom_guest::{Machine, disk, shell};

use crate::{A, B, common::*};

#[test]
fn a_piped_file_system_mounts_and_a_format_touches_one_namespace() {
    let machine = Machine::default()
        .controller("mdts=5")
        .namespace(32 << 20, "nsid=1")
        .namespace(16 << 20, "nsid=2");
    machine.run(|| {
        disk(0, 2);
        shell("mkdir /run/files; head -c 3M /dev/urandom >/run/files/noise; mkfs.ext4 -q -d /run/files /run/image 24M");
        json(&format!("bind {A} --destroy S0"));
        shell(&format!("cat /run/image | {VROOMCTL} write {A},ns=1 --offset 0"));

        assert_eq!(json(&format!("format {A},ns=2 --block-size 4k"))["namespaces"][0]["block_size"], 4096);
        vroomctl(&format!("bench {A},ns=2 --bs 512")).exits(2, &["block size, 4096"]);
        assert_eq!(json(&format!("bench {A},ns=2 --rw randwrite --number-ios 100 --verify"))["verified_bytes"], 409_600);
        shell(&format!("{VROOMCTL} write {A},ns=2 --offset 1001 --input /run/files/noise"));
        shell(&format!("{VROOMCTL} read {A},ns=2 --offset 1001 --length 3m | cmp - /run/files/noise"));
        assert_eq!(json(&format!("regs {A}"))["registers"][0]["fields"][0]["value"], 2047);
        json(&format!("unbind {A}"));

let first = disk(0, 1);
let second = disk(0, 2);
        assert_eq!(shell(&format!("blockdev --getss {first} {second}")), "512\n4096");
        shell(&format!("cmp -i 1001:0 -n 3M {second} /run/files/noise; cmp -n 24M {first} /run/image"));
        shell(&format!("fsck.ext4 -fn {first}; mount {first} /mnt; cmp /mnt/noise /run/files/noise"));

        // Reading disturbs no mounted drive, and nothing overrides the refusal to write to one.
        let identify = json(&format!("passthru admin {first} -O 6 --cdw10 1 -l 4096 -r"));
        assert!(identify["data"].as_str().unwrap()[8..].starts_with("5330") && json(&format!("log smart {first}"))["temperature"] == 323);
        for command in ["format", "passthru admin -O 0x80 -n 2", "feature set"] {
            let rest = if command == "feature set" { "0xc0 1" } else { "" };
            vroomctl(&format!("{command} {second} {rest} --destroy S0")).exits(3, &["mounted on /mnt"]);
        }
        vroomctl(&format!("read emu --length 512 --output {second}")).exits(3, &["is a disk"]);
        vroomctl(&format!("self-test {first}")).exits(3, &["does not support self-tests"]);
        shell("cp /mnt/noise /mnt/copy; sync; umount /mnt");
        json(&format!("format {second} --block-size 512 --destroy S0"));
        assert_eq!(shell(&format!("blockdev --getss {second}")), "512");
    });
}

#[test]
fn no_destructive_command_runs_without_that_drives_serial() {
    let machine = Machine::default().drive().drive();
    let outcome =
        machine.trace("pci_nvme_write").trace("pci_nvme_dsm").trace("pci_nvme_format*").run(|| {
            shell(
                &format!(
                    "yes | head -c 1M | dd of={} oflag=direct bs=1M iflag=fullblock; : {}",
                    disk(0, 1),
                    disk(1, 1)
                )
                .replace("yes |", "(yes || :) |"),
            );
            shell("head -c 4096 /dev/urandom >/run/data");
            let refused = |commands: &[&str]| {
                for (command, consent) in
                    commands.iter().flat_map(|command| [(command, ""), (command, "--destroy S1")])
                {
                    let cause = if command.starts_with("sanitize") { "" } else { "S0" };
                    vroomctl(&format!("{} {consent}", command.replace("DEVICE", A)))
                        .exits(3, &[cause]);
                }
            };
            let admin = [
                "format DEVICE",
                "sanitize DEVICE",
                "passthru admin DEVICE -O 0x80 -n 1",
                "passthru admin DEVICE -O 0xc0",
                "feature set DEVICE 0x84 1",
            ];
            refused(&admin);
            refused(&["run smoke --device DEVICE --bind --out /run/out"]);
            json(&format!("bind {A} {B}"));
            refused(&admin);
            refused(&[
                "write DEVICE --offset 0 --input /run/data",
                "trim DEVICE --all",
                "zero DEVICE --all",
                "passthru io DEVICE -O 1 -l 512 -i /run/data",
                "passthru io DEVICE -O 8",
                "iotlb DEVICE --rw write",
                "protection DEVICE --rw write",
                "run smoke --device DEVICE --out /run/out",
                "copy 0000:00:11.0 DEVICE",
            ]);
            assert!(
                json(&format!("passthru io {A} -O 2 --cdw12 15 -l 8k -r"))["data"]
                    == "790a".repeat(4096)
            );
            assert!(!fs::exists("/run/out").unwrap());
        });
    let mut expected = b"y\n".repeat(1 << 19);
    expected.resize(64 << 20, 0);
    assert!(fs::read(outcome.image(0)).unwrap() == expected);
    let ours = &outcome.trace[outcome.trace.rfind("pci_nvme_write").unwrap()..];
    assert!(
        outcome.count("pci_nvme_write") <= 8
            && !ours.contains("pci_nvme_dsm")
            && !ours.contains("pci_nvme_format")
    );
}
