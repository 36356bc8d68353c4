//! Stops a program's main thread before and after each of its system calls.
#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    io, mem,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitStatus},
    ptr,
};

pub(crate) enum Stop {
    Entering { number: libc::c_long, arguments: [u64; 6] },
    Leaving,
    Ended(ExitStatus),
}

pub(crate) struct Tracee(Child);

impl Tracee {
    pub fn start(command: &mut Command) -> Self {
        assert!(crate::is_guest(), "programs that touch devices run only in the guest");
        // SAFETY: the closure only makes a system call.
        unsafe { command.pre_exec(|| trace(libc::PTRACE_TRACEME, 0, 0, ptr::null_mut())) };
        let tracee = Self(command.spawn().unwrap());
        tracee.wait();
        let options = (libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL) as usize;
        trace(libc::PTRACE_SETOPTIONS, tracee.pid(), 0, ptr::without_provenance_mut(options))
            .unwrap();
        tracee
    }

    pub fn pid(&self) -> i32 {
        self.0.id() as i32
    }

    /// Lets the program run up to its next stop.
    pub fn resume(&self) -> Stop {
        let mut signal = 0;
        loop {
            trace(libc::PTRACE_SYSCALL, self.pid(), 0, ptr::without_provenance_mut(signal))
                .unwrap();
            let status = self.wait();
            if !libc::WIFSTOPPED(status) {
                return Stop::Ended(ExitStatus::from_raw(status));
            }
            if libc::WSTOPSIG(status) == libc::SIGTRAP | 0x80 {
                return self.system_call();
            }
            signal = libc::WSTOPSIG(status) as usize;
        }
    }

    pub fn kill(mut self) {
        self.0.kill().unwrap();
        while libc::WIFSTOPPED(self.wait()) {}
    }

    fn system_call(&self) -> Stop {
        // SAFETY: the structure has only integers, so all zeroes are valid.
        let mut call: libc::ptrace_syscall_info = unsafe { mem::zeroed() };
        trace(
            libc::PTRACE_GET_SYSCALL_INFO,
            self.pid(),
            size_of_val(&call),
            (&raw mut call).cast(),
        )
        .unwrap();
        if call.op != libc::PTRACE_SYSCALL_INFO_ENTRY {
            return Stop::Leaving;
        }
        // SAFETY: `op` says that `entry` is the union's active member.
        let entry = unsafe { call.u.entry };
        Stop::Entering { number: entry.nr as libc::c_long, arguments: entry.args }
    }

    fn wait(&self) -> i32 {
        let mut status = 0;
        // SAFETY: the pointer refers to `status`, which is valid for a write.
        assert_eq!(unsafe { libc::waitpid(self.pid(), &mut status, 0) }, self.pid());
        status
    }
}

fn trace(request: libc::c_uint, pid: i32, size: usize, data: *mut c_void) -> io::Result<()> {
    // SAFETY: of the requests that this module makes, only one writes to `data`, and for that
    // request `size` is the size of the buffer at `data`.
    match unsafe { libc::ptrace(request, pid, size, data) } {
        0.. => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
