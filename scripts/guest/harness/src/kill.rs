//! Kills a program at an exact point among the changes that it makes to the machine.
//!
//! The program is traced, so it needs no hook of its own, and no change can be left out by mistake.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    fs, io, mem,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
    ptr,
};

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
    assert!(crate::is_guest(), "programs that change the machine run only in the guest");
    command.stdout(Stdio::null()).stderr(Stdio::inherit());
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| trace(libc::PTRACE_TRACEME, 0, 0, ptr::null_mut())) };
    #[expect(clippy::zombie_processes, reason = "`next_stop` reaps it")]
    let mut child = command.spawn().unwrap();
    let pid = child.id() as i32;
    next_stop(pid);
    let options = (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL) as usize;
    trace(libc::PTRACE_SETOPTIONS, pid, 0, ptr::without_provenance_mut(options)).unwrap();

    let (mut points, mut is_in_change, mut signal) = (0.., false, 0);
    loop {
        trace(libc::PTRACE_SYSCALL, pid, 0, ptr::without_provenance_mut(signal)).unwrap();
        let status = next_stop(pid);
        if !libc::WIFSTOPPED(status) {
            assert_eq!(status, 0, "the program failed before point {point}");
            return false;
        }
        let is_system_call = libc::WSTOPSIG(status) == libc::SIGTRAP | 0x80;
        signal = if is_system_call { 0 } else { libc::WSTOPSIG(status) as usize };
        if !is_system_call {
            continue;
        }
        is_in_change = enters_a_change(pid).unwrap_or(is_in_change);
        if is_in_change && points.next() == Some(point) {
            child.kill().unwrap();
            while libc::WIFSTOPPED(next_stop(pid)) {}
            return true;
        }
    }
}

/// None if the process is leaving a system call.
fn enters_a_change(pid: i32) -> Option<bool> {
    // SAFETY: the structure has only numbers.
    let mut call: libc::ptrace_syscall_info = unsafe { mem::zeroed() };
    trace(libc::PTRACE_GET_SYSCALL_INFO, pid, size_of_val(&call), (&raw mut call).cast()).unwrap();
    (call.op == libc::PTRACE_SYSCALL_INFO_ENTRY).then(|| {
        // SAFETY: `op` says that this is the union's member.
        let entry = unsafe { call.u.entry };
        let is_sysfs = || {
            let file = fs::read_link(format!("/proc/{pid}/fd/{}", entry.args[0]));
            file.is_ok_and(|file| file.starts_with("/sys"))
        };
        let number = entry.nr as libc::c_long;
        CHANGES.contains(&number) || number == libc::SYS_write && is_sysfs()
    })
}

fn trace(request: libc::c_uint, pid: i32, size: usize, data: *mut c_void) -> io::Result<()> {
    // SAFETY: the only request here that writes to `data` is given its size.
    match unsafe { libc::ptrace(request, pid, size, data) } {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn next_stop(pid: i32) -> i32 {
    let mut status = 0;
    // SAFETY: the pointer is to a live number.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    status
}
