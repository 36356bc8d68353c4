//! Uses a child process to run a step that may block on our own block device.
//!
//! A wait for that device cannot be interrupted, not even by SIGKILL. A server that was killed
//! during the wait would never exit, and so never release its drive. The child holds none of the
//! server's files, and the server can stop waiting for the child at any time.
#![allow(unsafe_code)]

use std::{io, panic};

use rustix::process::{Pid, WaitOptions, waitpid};

pub struct Child(Pid);

impl Child {
    /// Forks a child process that runs `work`. `work` must open its own files, and must take no
    /// lock other than the allocator's.
    pub fn start(work: impl FnOnce() -> io::Result<()>) -> io::Result<Self> {
        // SAFETY: the child runs only `work`, which waits for no other thread, and then exits.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                // SAFETY: the child never uses or drops the values that own these descriptors.
                unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
                let errno = match panic::catch_unwind(panic::AssertUnwindSafe(work)) {
                    Ok(Ok(())) => 0,
                    Ok(Err(error)) => error.raw_os_error().unwrap_or(libc::EIO),
                    Err(_) => libc::EIO,
                };
                // SAFETY: this ends the child without running the parent's destructors.
                unsafe { libc::_exit(errno) }
            }
            pid => Ok(Self(Pid::from_raw(pid).expect("it is positive"))),
        }
    }

    /// The result of the work, or `None` while the child is still running.
    pub fn outcome(&self) -> Option<io::Result<()>> {
        Some(match waitpid(Some(self.0), WaitOptions::NOHANG) {
            Ok(ended) => match ended?.1.exit_status() {
                Some(0) => Ok(()),
                Some(errno) => Err(io::Error::from_raw_os_error(errno)),
                None => Err(io::ErrorKind::Interrupted.into()),
            },
            Err(error) => Err(error.into()),
        })
    }
}
