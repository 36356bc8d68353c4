//! Kills a program, either at once, or just before or after a chosen change that the program makes
//! to the machine.
//!
//! To find the moment to kill the program, we trace its system calls. The program therefore needs
//! no test hook, and no change can be missed.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use crate::{
    announce_kill,
    tracee::{Stop, Tracee},
};

/// System calls that change the machine, whatever their arguments.
const CHANGES: &[libc::c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
];

/// Kills a program that may be driving a controller, and waits for its end.
pub fn kill(child: &mut Child) {
    announce_kill();
    child.kill().unwrap();
    child.wait().unwrap();
}

/// Runs a program, and kills it just before the first system call of its main thread for which
/// `is_the_one` returns true. Panics if the program ends first.
pub fn kill_before(command: &mut Command, mut is_the_one: impl FnMut(libc::c_long) -> bool) {
    let tracee = Tracee::start(command.stdout(Stdio::null()).stderr(Stdio::inherit()));
    loop {
        match tracee.resume() {
            Stop::Ended(status) => panic!("the program has ended first, with {status}"),
            Stop::Entering { number, .. } if is_the_one(number) => return tracee.kill(),
            _ => {}
        }
    }
}

/// Runs a program, and kills it at `point`. Point 0 is just before its first change, point 1 just
/// after that change, and so on. A change is a write to sysfs, a mount, an unmount or a `chown`.
///
/// Returns whether the program was killed. If it ends before `point`, it must succeed.
pub fn kill_at(point: usize, command: &mut Command) -> bool {
    let tracee = Tracee::start(command.stdout(Stdio::null()).stderr(Stdio::inherit()));
    let mut points = 0..;
    let mut is_in_change = false;
    loop {
        match tracee.resume() {
            Stop::Ended(status) => {
                assert!(status.success(), "the program failed before point {point}");
                return false;
            }
            Stop::Entering { number, arguments: [descriptor, ..] } => {
                let is_sysfs = || {
                    let file = fs::read_link(format!("/proc/{}/fd/{descriptor}", tracee.pid()));
                    file.is_ok_and(|file| file.starts_with("/sys"))
                };
                is_in_change = CHANGES.contains(&number) || number == libc::SYS_write && is_sysfs();
            }
            Stop::Leaving => {}
        }
        if is_in_change && points.next() == Some(point) {
            tracee.kill();
            return true;
        }
    }
}
