//! Tests of `serve` when the server or the device's users are in containers, and when the server's
//! record in `/run` is missing.

use std::{fs, os::unix::fs::FileExt};

use vroom_guest::{shell, wait_until};

use super::{
    Server, bind,
    load::{Block, open_direct},
    unbind, with_other_run,
};
use crate::{A, behind, common::*};

const HIDE_CONTROL: &str = "mount --bind /dev/null /dev/ublk-control";

fn run_with_other_run(script: &str, arguments: &str) -> Run {
    with_other_run(script, arguments).output().unwrap().into()
}

pub fn a_waiting_device_is_seen_without_its_record() {
    let record = format!("/run/vroom/served-{A}");
    bind("--destroy S0");
    let server = Server::start(A);
    let disk = server.disk.clone();
    shell(&format!(
        "mkfs.ext4 -qF -E nodiscard {disk} 8M; mount {disk} /mnt; echo kept >/mnt/file; sync -f /mnt"
    ));
    let give_up = format!("serve {disk} --give-up");
    run_with_other_run("", &give_up).exits(3, &[&format!("by pid {}", server.child.id())]);
    server.kill();

    let erase = format!("format {A} --destroy S0");
    for command in [&erase, &format!("unbind {A}")] {
        run_with_other_run("", command).exits(3, &["waits for", &format!("--give-up {disk}")]);
        run_with_other_run(HIDE_CONTROL, command).exits(3, &["cannot tell", &disk]);
    }
    let mut second = with_other_run("", &format!("serve {A} --destroy S0"));
    Server::try_start(&mut second).err().unwrap().exits(3, &["in use", "missing or damaged"]);
    // A server that sees the original /run still finds the record.
    Server::start(A).kill();

    fs::write(&record, "").unwrap();
    assert!(json("list")["drives"][0]["used_by"].to_string().contains("waits for"));
    vroomctl(&erase).exits(3, &["waits for"]);
    vroomctl(&give_up).succeeds();
    shell("umount /mnt");
    assert!(!fs::exists(&record).unwrap());

    // Running `serve --give-up` with a different /run leaves a stale record in our /run.
    let disk = Server::start(A).kill();
    run_with_other_run("", &format!("serve {disk} --give-up")).succeeds();
    assert!(fs::exists(&record).unwrap());
    let disk = unbind();
    assert!(!fs::exists(&record).unwrap());
    assert_eq!(shell(&format!("mount {disk} /mnt; cat /mnt/file; umount /mnt")), "kept");
}

pub fn a_server_keeps_no_mount_alive() {
    let image = "emu,file=/run/ns.img,size=16m";
    let started = shell(&format!(
        "unshare --mount bash -ec '
            {VROOMCTL} serve {image} >/run/ns.out 2>&1 &
            until [[ -s /run/ns.out ]]; do sleep 0.1; done
            mkfs.ext4 -qF $(</run/ns.out); mount $(</run/ns.out) /mnt; echo unsynced >/mnt/file
            echo $!'"
    ));
    shell(&format!("kill -KILL {started}"));
    // The server may stay a zombie, because there may be no parent to reap it.
    let status = || fs::read_to_string(format!("/proc/{started}/status")).unwrap_or_default();
    let is_zombie = |status: &str| status.contains("(zombie)") && status.contains("Threads:\t1\n");
    wait_until("the server has exited", || status().is_empty() || is_zombie(&status()));

    // A server that takes over a mounted device must not keep a copy of that mount either.
    let server = Server::start(image);
    assert_eq!(shell(&format!("mount {} /mnt; cat /mnt/file", server.disk)), "unsynced");
    let server = server.restart(image);
    shell(&format!("umount /mnt; e2fsck -fn {}", server.disk));
    server.stop().succeeds();
    shell("rm /run/ns.{img,out}");
}

pub fn a_hidden_user_keeps_the_device() {
    let contained = ["unshare", "--pid", "--fork", "--mount-proc"];
    let mut server = Server::try_start(&mut behind(&contained, "serve emu,size=1m")).ok().unwrap();
    let pid = shell(&format!("pgrep -P {}", server.child.id()));
    let user = open_direct(&server.disk);
    shell(&format!("kill -TERM {pid}"));
    let said = server.says();
    assert!(said.contains("until it is free"), "{said}");
    user.write_all_at(&Block::of(1).0, 0).unwrap();
    drop(user);

    // A newer ublk can tell that nobody has the device open. Linux 6.12 cannot.
    let can_tell = said.contains("hidden from here");
    if !can_tell {
        assert!(said.contains("cannot tell") && said.contains("--give-up"), "{said}");
        shell(&format!("kill -KILL {pid}"));
        vroomctl(&format!("serve {} --give-up", server.disk)).succeeds();
    }
    assert_eq!(server.child.wait().unwrap().success(), can_tell);
}
