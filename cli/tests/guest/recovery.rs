//! One `unbind` puts the machine back, whatever has happened before.

use std::{
    fs,
    path::{Path, PathBuf},
};

use vroom_guest::{Machine, disk, kill_at, shell, wait_until};

use crate::{A, B, common::*, hold_group, machine_state};

const JOURNAL: &str = "/run/vroom/bound.json";
const VFIO: &str = "--user nobody";
const PHYS: &str = "--backend phys";

/// A guest with one CPU, for tests that trace a program. Every system call stops a traced program
/// twice, and with two emulated CPUs, waking the second CPU at each stop is slow.
fn machine_for_tracing() -> Machine {
    Machine::default().options(&["--cpus", "1"]).drive()
}

/// Kills a command before and after each of its changes to the machine, and checks that `unbind`
/// recovers. The command must make exactly `changes` changes.
fn kill_everywhere(set_up: Option<&str>, arguments: &str, changes: usize) {
    disk(0, 1);
    let before = machine_state();
    for point in 0.. {
        set_up.map(json);
        let was_killed = kill_at(point, &mut command(arguments));
        json(&format!("unbind {A}"));
        assert_eq!(machine_state(), before, "after `{arguments}` was killed at point {point}");
        if !was_killed {
            return assert_eq!(point, 2 * changes, "{arguments}");
        }
    }
}

#[test]
fn bind_can_be_killed_anywhere() {
    machine_for_tracing().run(|| {
        kill_everywhere(None, &format!("bind {A} {VFIO} --memory 16m"), 7);
        kill_everywhere(None, &format!("bind {A} {PHYS} --memory 16m"), 6);
    });
}

#[test]
fn unbind_can_be_killed_anywhere() {
    machine_for_tracing().run(|| {
        // These hugepages belong to someone else, so repeating an undo step must not free them.
        shell("echo 3 >/proc/sys/vm/nr_hugepages");
        for (how, changes) in [(VFIO, 7), (PHYS, 6)] {
            let bind = format!("bind {A} {how} --memory 16m");
            kill_everywhere(Some(&bind), &format!("unbind {A}"), changes);
        }
    });
}

fn run_that_binds(workload: &str, device: &str) -> String {
    fs::write("/run/p.yaml", format!("version: 1\nworkloads: {{{workload}}}")).unwrap();
    format!("run /run/p.yaml --device {device} --bind --out /run/out")
}

#[test]
fn a_run_can_be_killed_anywhere_on_vfio() {
    machine_for_tracing().run(|| {
        kill_everywhere(None, &run_that_binds("number_ios: 1, backend: vfio", A), 8);
    });
}

#[test]
fn a_run_can_be_killed_anywhere_on_phys() {
    machine_for_tracing().run(|| {
        kill_everywhere(None, &run_that_binds("number_ios: 1, backend: phys", A), 12);
    });
}

#[test]
fn unbind_converges_from_what_others_have_left() {
    Machine::default().drive().drive().run(|| {
        disk(0, 1);
        disk(1, 1);
        let before = machine_state();
        let in_sysfs = |script: &str| shell(&format!("cd /sys/bus/pci/devices/{A}; {script}"));
        let bind = format!("bind {A} {PHYS} --memory 16m");
        let unbind = format!("unbind {A}");
        let detach = format!("echo {A} >driver/unbind");

        // The user has returned the drive to the kernel by hand, still in identity mode. `unbind`
        // must not detach it while it is mounted.
        json(&bind);
        in_sysfs(&format!(
            "{detach}; echo >driver_override; echo {A} >/sys/bus/pci/drivers/nvme/bind"
        ));
        shell(&format!("mkfs.ext4 -q {0}; mount {0} /mnt", disk(0, 1)));
        vroomctl(&unbind).exits(3, &["mounted on /mnt", "translation stays off"]);
        shell("touch /mnt/file; umount /mnt");
        json(&unbind);
        assert_eq!(machine_state(), before);

        for name in ["", "vfio-pci", "none"] {
            in_sysfs(&format!("{detach}; echo {name} >driver_override"));
            assert_eq!(json(&unbind)["drives"][0]["driver"], "nvme");
            disk(0, 1);
            assert_eq!(machine_state(), before);
        }

        // `unbind` must work when /run is full, even while the journal still has to record another
        // bound drive.
        shell("mount -t tmpfs -o size=64k,mode=755 small /run/vroom");
        let with_small_run = machine_state();
        json(&format!("bind {B} --memory 16m"));
        json(&bind);
        shell("cat /dev/zero >/run/vroom/filler || :");
        json(&unbind);
        json(&format!("unbind {B}"));
        assert_eq!(machine_state(), with_small_run);
        shell("umount /run/vroom");

        for (how, damage) in [
            (PHYS, ": >bound.json"),
            (VFIO, "echo { >bound.json"),
            (PHYS, "rm bound.json"),
            (VFIO, "rm -r ../vroom"),
        ] {
            json(&format!("bind {A} {how} --memory 16m --destroy S0"));
            shell(&format!("cd /run/vroom; {damage}"));
            assert_eq!(json("list")["drives"][0]["writable"], false);
            vroomctl(&unbind)
                .exits(3, &["damaged or deleted", "8 hugepages of 2m", "nr_hugepages"]);
            shell("echo 0 >/proc/sys/vm/nr_hugepages");
            disk(0, 1);
            assert_eq!(machine_state(), before, "after {how} and {damage}");
        }

        // SPDK clears `driver_override`, and driverctl leaves a file. `unbind` must not report
        // either tool's hugepages as left over from `bind`.
        shell("echo 2 >/proc/sys/vm/nr_hugepages; mkdir -p /etc/driverctl.d");
        let to_vfio = format!(
            "{detach}; echo vfio-pci >driver_override; echo {A} >/sys/bus/pci/drivers/vfio-pci/bind"
        );
        for mark in ["echo >driver_override".into(), format!("touch /etc/driverctl.d/pci-{A}")] {
            in_sysfs(&format!("{to_vfio}; {mark}"));
            assert_eq!(json(&unbind)["drives"][0]["driver"], "nvme");
        }
    });
}

#[test]
fn a_killed_run_leaves_nothing_behind_for_the_next() {
    Machine::default().drive().drive().run(|| {
        let node = disk(0, 1);
        disk(1, 1);
        let before = machine_state();
        let mut killed =
            command(&run_that_binds("runtime: 1h, rate_iops: 10", &node)).spawn().unwrap();
        wait_until("it is bound", || {
            fs::read_to_string(JOURNAL).is_ok_and(|journal| journal.contains("S0"))
        });
        vroomctl(&run_that_binds("number_ios: 1", A)).exits(3, &["another run has reserved"]);
        vroom_guest::kill(&mut killed);

        // The killed run has left drive A bound. While another process holds A, a run that needs A
        // waits, and a run on another drive does not.
        let holder = hold_group(A);
        vroomctl(&run_that_binds("number_ios: 1", B)).exits(0, &["stays bound", "is held by"]);
        let waiting = command(&run_that_binds("number_ios: 1", A)).spawn().unwrap();
        wait_until("it waits for the holder", || has_open(&waiting, &format!("lease-{A}")));
        signal(waiting, "TERM").exits(130, &[]);
        drop(holder);
        vroomctl(&run_that_binds("number_ios: 1", &node)).exits(0, &["killed run"]);
        assert_eq!(machine_state(), before);

        // A run must not undo a binding that the user made with `vroomctl bind`.
        json(&format!("bind {A}"));
        vroomctl(&run_that_binds("number_ios: 1", A)).exits(3, &["already bound"]);
        json(&format!("unbind {A}"));

        let writing = "engine: libaio, rw: write, runtime: 1h, numjobs: 2, rate_iops: 50";
        let mut killed =
            command(&format!("{} --destroy S0", run_that_binds(writing, A))).spawn().unwrap();
        let stat = format!("/sys/block/{}/stat", &disk(0, 1)["/dev/".len()..]);
        let writes =
            || fs::read_to_string(&stat).unwrap().split_whitespace().nth(4).unwrap().to_owned();
        wait_until("fio writes", || writes() != "0");
        let is_fio = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "fio\n")
        };
        let fios: Vec<_> = (fs::read_dir("/proc").unwrap().flatten())
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(is_fio)
            .collect();
        // Our exclusive claim on the disk is the descriptor that is read-only. fio's own
        // descriptors for the disk are writable, and their count varies.
        let is_claim = |fd: PathBuf| {
            fd.read_link().is_ok_and(|file| file == Path::new(&disk(0, 1)))
                && fd.symlink_metadata().is_ok_and(|link| link.permissions().readonly())
        };
        assert!(descriptors(fios[0]).any(is_claim), "fio has not inherited our claim");
        vroom_guest::kill(&mut killed);
        wait_until("fio has ended", || fios.iter().all(|&fio| descriptors(fio).count() == 0));
    });
}
