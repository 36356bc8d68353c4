//! Servers that are killed.

use std::{
    fs,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
};

use vroom_guest::{shell, wait_until};

use super::{
    Server, bind,
    load::{Block, Writer, open_direct},
    scaled, unbind,
};
use crate::{A, common::*};

pub fn a_load_outlives_its_servers() {
    for &backend in scaled(&["auto"][..], &["auto", "phys"]) {
        bind(&format!("--backend {backend} --destroy S0"));
        let mut server = Server::start(&format!("{A} --queues 2"));
        let disk = server.disk.clone();
        shell(&format!("mkfs.ext4 -qF -E nodiscard {disk} 32M; mount {disk} /mnt"));
        static PROGRESS: AtomicU64 = AtomicU64::new(0);
        static STOP: AtomicBool = AtomicBool::new(false);
        STOP.store(false, Relaxed);
        let writers =
            [1, 2, 3, 4].map(|seed| thread::spawn(move || Writer::run(seed, &PROGRESS, &STOP)));
        let go_on = || {
            let goal = PROGRESS.load(Relaxed) + 50;
            wait_until("the load goes on", || PROGRESS.load(Relaxed) > goal);
        };
        for kill in 0..scaled(2, 20) {
            go_on();
            let other = if backend == "phys" { backend } else { ["vfio", "iommufd"][kill % 2] };
            server = server.restart(&format!("{A} --backend {other}"));
        }
        go_on();
        json(&format!("log smart {A}"));
        wait_until("top shows the load", || {
            let top = json(&format!("top {A} --interval 300ms --count 1"));
            top["drives"][0]["write"]["iops"].as_f64().is_some_and(|iops| iops > 0.0)
        });
        if backend == "auto" {
            server.kill();
            for command in ["unbind", "bind", "identify", "bench", "zero --all"] {
                vroomctl(&format!("{command} {A}")).exits(3, &["in use", "waits for", "--give-up"]);
            }
            vroomctl(&format!("serve {A} --read-only")).exits(2, &["is writable"]);
            server = Server::start(A);
            go_on();
        }
        STOP.store(true, Relaxed);
        let writers = writers.map(|writer| writer.join().unwrap());
        shell("umount /mnt");
        server.stop().succeeds();

        let disk = unbind();
        shell(&format!("e2fsck -fn {disk}; mount {disk} /mnt"));
        writers.iter().for_each(Writer::check_all);
        shell("umount /mnt");
    }
}

pub fn a_server_can_die_at_odd_moments() {
    // With every tag in flight, the kernel has no command of the server's to cancel.
    let image = "emu,file=/run/odd.img,size=32m";
    // Only the read of the partition table completes. The kernel wakes a writer for 8 free tags at
    // a time, so any write that completed could leave its tag unused.
    let server = Server::start(&format!("{image},fault=stall@2+ --queues 2"));
    let (disk, mut dd) = (server.disk.clone(), program("taskset"));
    dd.args(["1", "dd", "if=/dev/zero", "bs=20M", "count=1", "oflag=direct", "status=none"]);
    let mut dd = dd.arg(format!("of={disk}")).spawn().unwrap();
    wait_until("every tag is in flight", || server.sysfs("inflight").ends_with(" 128"));
    server.kill();
    vroomctl(&format!("zero {image} --all")).exits(3, &["waits for"]);
    // This waits for the kernel's clean-up, which takes any number of control commands.
    vroomctl(&format!("serve {image} --read-only")).exits(2, &["is writable"]);

    // These are the control commands between which none, one and both of the queues are taken over.
    for command in 5..=7 {
        let mut strace = program("strace");
        strace.arg(format!("-einject=io_uring_setup:signal=KILL:when={command}"));
        let killed = strace.args(["-etrace=io_uring_setup", VROOMCTL, "serve", image]).output();
        assert!(Run::from(killed.unwrap()).stderr.contains("killed by SIGKILL"));
    }
    let server = Server::start(image);
    assert!(server.disk == disk && dd.wait().unwrap().success());
    server.stop().succeeds();
    fs::remove_file("/run/odd.img").unwrap();
}

pub fn a_drive_that_may_have_lost_writes_is_not_taken_over() {
    let image = "emu,file=/run/cut.img,size=1m";
    for (device, fault, objection) in
        [("emu", "", "dead server's memory"), (image, ",fault=power_cut@30", "has lost power")]
    {
        let server = Server::start(&format!("{device}{fault}"));
        let opened = open_direct(&server.disk);
        let written = (0..30).try_for_each(|_| opened.write_all_at(&Block::of(1).0, 0));
        assert_eq!(written.is_ok(), fault.is_empty());
        vroomctl(&format!("serve {} --give-up", server.disk)).exits(3, &["is served as"]);
        let disk = server.kill();
        let waiting = thread::spawn(move || opened.read_exact_at(&mut Block::of(0).0, 0));

        vroomctl(&format!("serve {device}")).exits(3, &[objection, &format!("--give-up {disk}")]);
        if device == image {
            vroomctl(&format!("serve {device},serial=OTHER")).exits(3, &["another drive"]);
        }
        assert!(!waiting.is_finished());
        let named = if device == image { device } else { &disk };
        vroomctl(&format!("serve {named} --give-up")).succeeds();
        assert!(waiting.join().unwrap().is_err() && !fs::exists(disk).unwrap());
    }
    json(&format!("zero {image} --all"));
}
