//! Kills a program at an exact point among the changes that it makes to the machine.
//!
//! The program is traced, so it needs no hook of its own, and no change can be left out by mistake.

use std::{
    fs,
    process::{Command, Stdio},
};

use crate::tracee::{Stop, Tracee};

/// System calls that change the machine, whatever their arguments.
const CHANGES: &[libc::c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_fchownat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
];

/// Runs a program that must succeed unless it is killed. Point 0 is just before its first change,
/// 1 just after that, and so on. A change is a write to sysfs, a mount, an unmount or a `chown`.
///
/// Returns whether it got that far, and was killed.
pub fn kill_at(point: usize, command: &mut Command) -> bool {
    let tracee = Tracee::start(command.stdout(Stdio::null()).stderr(Stdio::inherit()));
    let (mut points, mut is_in_change) = (0.., false);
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
