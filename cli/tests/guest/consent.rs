//! Consent to write, and mistakes that must write nothing.

use vroom_guest::{Machine, disk, shell};

use crate::{A, B, as_nobody, common::*};

const WRITE: &str = "--rw randwrite --number-ios 10";

#[test]
fn no_mistake_and_no_refusal_writes_anything() {
    let outcome = Machine::default().drive().drive().trace("pci_nvme_write").run(|| {
        disk(0, 1);
        disk(1, 1);
        let bench = |arguments: &str| vroomctl(&format!("bench {arguments} {WRITE} --destroy S0"));
        bench("0000:00:1e.0").exits(2, &["no PCI device at 0000:00:1e.0"]);
        bench("0000:00:00.0").exits(2, &["not an NVMe controller"]);
        bench("/dev/null").exits(2, &["not an NVMe drive"]);
        bench("nvme7n1").exits(2, &["no device node"]);
        bench(&format!("{A} --backend vfio"))
            .exits(3, &["nvme driver holds", &format!("vroomctl bind {A}")]);
        bench(B).exits(3, &["the serial here is S1"]);
        vroomctl("bind 0000:00:1f.2").exits(2, &["not an NVMe controller"]);
        as_nobody(&format!("bind {A}")).exits(3, &["only root", "sudo"]);
        vroomctl(&format!("bind {A} --destroy S1")).exits(3, &["the serial here is S0"]);

        json(&format!("bind {A} {B}"));
        // A bound drive has no node in /dev. A regular file created there would hide the node when
        // the drive returns to the kernel.
        vroomctl(&format!("read {A} --output /dev/nvme1n1")).exits(2, &["no such device"]);
        vroomctl(&format!("copy {A} emu,file=/dev/nvme1n1")).exits(2, &["no such device"]);
        shell("echo old >/run/file; touch /run/point; mount --bind /run/file /run/point");
        for output in ["/dev/shm/file", "/run/point"] {
            json(&format!("read {A} --length 2 --output {output}"));
        }
        assert_eq!(std::fs::read("/run/file").unwrap(), [0; 2]);
        as_nobody(&format!("bench {A}")).exits(3, &["no permission to open /dev/vfio/", "--user"]);
        as_nobody(&format!("unbind {A}")).exits(3, &["only root"]);
        bench(&format!("{A} --bs 1000")).exits(2, &["block size, 512"]);
        bench(&format!("{A} --offset 63m --size 2m")).exits(2, &["past the end"]);
        bench(&format!("{A} --iodepth 2048")).exits(2, &["at most 2047"]);
        bench(&format!("{A} --page-size 1g")).exits(3, &["hugepages of 1g", "--page-size 1g"]);
        bench(B).exits(3, &["\"S0\"", "S1"]);
        bench(&format!("{A} {B}")).exits(3, &["would destroy data on 0000:00:11.0"]);
        vroomctl(&format!("bench {A} {WRITE}"))
            .exits(3, &["QEMU NVMe Ctrl", "S0", "64 MiB", "--destroy"]);
        vroomctl(&format!("copy {A} {B} --destroy S0")).exits(3, &["the serial here is S1"]);
        vroomctl(&format!("copy {A} {B}")).exits(3, &["--destroy"]);
        on_terminal(&format!("bench {A} {WRITE}"), "S1\n")
            .exits(3, &[])
            .prints(&["not its serial"]);
    });
    assert_eq!(outcome.count("pci_nvme_write"), 0);
}

#[test]
fn consent_is_given_in_three_ways_and_ends_with_the_binding() {
    Machine::default().drive().drive().run(|| {
        shell(&format!("mkfs.ext4 -q {}; echo label:gpt | sfdisk -q {}", disk(0, 1), disk(1, 1)));
        let write = format!("bench {A} {WRITE}");
        json(&format!("bind {A} {B}"));
        vroomctl(&write).exits(3, &["ext4 file system"]);
        vroomctl(&format!("bench {B} {WRITE}")).exits(3, &["GPT partition table"]);
        assert_eq!(json(&format!("{write} --destroy S0"))["write"]["ios"], 10);
        on_terminal(&write, "S0\n").succeeds().prints(&["type its serial number", "Write:"]);
        vroomctl(&write).exits(3, &[]);

        json(&format!("bind {A} --destroy S0"));
        json(&write);
        vroomctl(&format!("bench {B} {WRITE}")).exits(3, &[]);
        json(&format!("unbind {A}"));
        json(&format!("bind {A}"));
        vroomctl(&write).exits(3, &[]);

        // Rebinding the drive by hand cancels the consent to write that `--destroy` gave. In
        // between, the drive could have been on the kernel's driver and received new data.
        json(&format!("bind {A} --destroy S0"));
        shell(&format!("cd /sys/bus/pci/drivers/vfio-pci; echo {A} >unbind; echo {A} >bind"));
        vroomctl(&write).exits(3, &["--destroy"]);
    });
}

#[test]
fn a_namespace_that_is_mounted_through_another_port_is_not_written() {
    (Machine::default().qemu("-device", "nvme-subsys,id=twin"))
        .controller("subsys=twin")
        .controller("subsys=twin,serial=S0")
        .namespace(32 << 20, "")
        .run(|| {
            let shared = disk(1, 1);
            disk(0, 1);
            vroomctl(&format!("bind {shared}")).exits(2, &["several controllers"]);
            json(&format!("bind {A} --destroy S0"));
            shell(&format!("mkfs.ext4 -q {shared}; mount {shared} /mnt"));
            vroomctl(&format!("bench {A} {WRITE} --destroy S0")).exits(3, &["mounted on /mnt"]);
            // The Error Recovery feature (DULBE) would make reads of the mounted file system's
            // unwritten blocks fail.
            let run = |features: &str| {
                let profile = format!("version: 1\n{features}\nworkloads: {{number_ios: 1}}");
                std::fs::write("/run/p.yaml", profile).unwrap();
                vroomctl(&format!("run /run/p.yaml --device {A} --out /run/out"))
            };
            let refused = run("features: {5: 0x10000}");
            assert!(
                refused.status != Some(0) && (refused.stdout + &refused.stderr).contains("on /mnt")
            );
            run("").succeeds();
            shell("umount /mnt");
            json(&format!("bench {A} {WRITE}"));
        });
}
