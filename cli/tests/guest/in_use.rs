//! Tests that we detect a drive in use, even if the use cannot be seen from the drive's path, its
//! PCI address or our own `/proc`.

use vroom_guest::{Machine, disk, shell, wait_until};

use crate::{A, B, common::*, hold_group, machine_state};

const NVME: &str = "/sys/bus/pci/drivers/nvme";

/// Checks that `list`, `doctor`, `bind` and `format` all report the drive as in use, with this
/// cause.
#[track_caller]
fn is_in_use(device: &str, cause: &str) {
    let listed = json("list");
    let drive = list(&listed, "/drives").iter().find(|drive| drive["address"] == device).unwrap();
    assert!(drive["used_by"].to_string().contains(cause), "{drive}");
    vroomctl(&format!("doctor {device}")).exits(3, &[]).prints(&[cause]);
    vroomctl(&format!("bind {device}")).exits(3, &[cause]);
    vroomctl(&format!("format {device},ns=1 --destroy S0")).exits(3, &[cause]);
}

#[test]
fn every_command_sees_a_use_that_no_path_shows() {
    let machine = Machine::default().drive().drive().trace("pci_nvme_format*");
    let outcome = machine.run(|| {
let first = disk(0, 1);
let second = disk(1, 1);
let before = machine_state();
        shell(&format!(
            "mkfs.ext4 -q {first}; mkdir /run/d
            unshare -m sh -c 'mount -t tmpfs x /run/d; cp -a {first} /run/d/n; losetup /dev/loop1 /run/d/n'
            mount /dev/loop1 /mnt; echo precious >/mnt/file"
        ));
        is_in_use(A, "lies under loop1");
        // If a loop device cannot be queried, as in a container, it may be backed by any drive.
        // The file system must be at rest, or its I/O in flight could be named as the use.
        shell("mount -o remount,ro /mnt; sync; mv /dev/loop1 /dev/away");
        is_in_use(A, "loop1 may lie on it");
        shell("mv /dev/away /dev/loop1; grep precious /mnt/file");
        // This setting (DULBE) would make reads of unwritten blocks fail.
        vroomctl(&format!("feature set {first} 5 0x10000")).exits(3, &["in use"]);
        shell("umount /mnt; losetup -d /dev/loop1");

        shell(&format!(
            "mkfs.ext4 -qF -O journal_dev -b 4096 {first}; mkfs.ext4 -qF -b 4096 -J device={first} {second}
            mount {second} /mnt"
        ));
        is_in_use(A, "is claimed");
        shell("umount /mnt");

        // B has no driver, so its serial number is unknown. Even so, B cannot be another port of A,
        // because A's CMIC says that A has only one port.
        shell(&format!("mkfs.ext4 -qF {first}; mount {first} /mnt; echo {B} >{NVME}/unbind"));
        json(&format!("bind {B} --dry-run"));
        shell(&format!("umount /mnt; echo {B} >{NVME}/bind"));
        disk(1, 1);

        let contained = |arguments: &str| -> Run {
            let mut unshare = program("unshare");
            unshare.args(["--pid", "--fork", "--mount-proc", VROOMCTL]).args(arguments.split(' '));
            unshare.output().unwrap().into()
        };
        let _outside = std::fs::File::open(&first).unwrap();
        for command in ["bind", "format --destroy S0"] {
            contained(&format!("{command} {A}")).exits(3, &["cannot tell", "on the host", "--pid=host"]);
        }
        contained("list").succeeds().prints(&["cannot tell"]);
        assert_eq!(machine_state(), before);
        json(&format!("bind {B}"));
        contained(&format!("bench {B} --rw write --number-ios 1 --destroy S1")).succeeds();
    });
    assert!(!outcome.trace.contains("pci_nvme_format"));
}

#[test]
fn a_drive_is_in_use_while_another_port_is_held_through_vfio() {
    (Machine::default().qemu("-device", "nvme-subsys,id=twin"))
        .controller("subsys=twin")
        .controller("subsys=twin,serial=S0")
        .namespace(32 << 20, "")
        .run(|| {
            let _ = (disk(0, 1), disk(1, 1));
            vroomctl(&format!("format {A}")).exits(3, &["a shared namespace"]);
            let hold = || start_bench(&format!("{B} --runtime 1h --rate-iops 10"));

            json(&format!("bind {B}"));
            let holder = hold();
            is_in_use(A, &format!("{B} is held by vroomctl (pid {})", holder.id()));
            signal(holder, "INT").exits(130, &[]);

            // Rebind B by hand. We then no longer know its serial number, just as if another tool
            // had bound it.
            shell(&format!("cd /sys/bus/pci/drivers/vfio-pci; echo {B} >unbind; echo {B} >bind"));
            let holder = hold();
            is_in_use(A, &format!("{B} may be another port"));
            signal(holder, "INT").exits(130, &[]);
            json(&format!("format {A} --destroy S0"));

            shell(&format!("echo {B} >/sys/bus/pci/drivers/vfio-pci/unbind"));
            let _open = std::fs::File::open(disk(0, 1)).unwrap();
            vroomctl(&format!("bind {B}"))
                .exits(3, &["may be another port", &format!("unbind {B}")]);
        });
}

#[test]
fn a_drive_is_in_use_while_a_virtual_function_is_held() {
    const PHYSICAL: &str = "0000:01:00.0";
    const VIRTUAL: &str = "0000:01:00.1";
    let sriov =
        "sriov_max_vfs=2,sriov_vq_flexible=4,sriov_vi_flexible=2,max_ioqpairs=8,msix_qsize=8";
    (Machine::default().qemu("-device", "pcie-root-port,id=root,addr=0x8,chassis=1"))
        .qemu("-device", "nvme-subsys,id=s")
        .controller(&format!("bus=root,addr=0,subsys=s,{sriov}"))
        .namespace(16 << 20, "")
        .run(|| {
            wait_until("the disk is there", || std::fs::exists("/dev/nvme0n1").unwrap());
            shell(&format!(
                "cd /sys/bus/pci/devices/{PHYSICAL}; echo 0 >sriov_drivers_autoprobe; echo 1 >sriov_numvfs
                cd ../{VIRTUAL}; echo vfio-pci >driver_override;
                echo {VIRTUAL} >/sys/bus/pci/drivers/vfio-pci/bind"
            ));
            vroomctl(&format!("bind {PHYSICAL}")).exits(3, &["virtual functions"]);
            let _held = hold_group(VIRTUAL);
            is_in_use(PHYSICAL, &format!("{VIRTUAL} is held by"));
        });
}
