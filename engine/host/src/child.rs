//! Child processes that do not outlive us.
#![allow(unsafe_code)]

use std::{
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::Command,
};

use rustix::{
    io::{FdFlags, fcntl_setfd},
    process::{Signal, getpid, getppid, set_parent_process_death_signal},
};

/// Sets up `command` so that the kernel kills the child process when the thread that spawned it
/// ends, for whatever reason.
///
/// The child inherits the file descriptors in `claims`, so the disks that they hold open stay
/// claimed for as long as the child lives. The child's own children are not killed.
pub fn tie_to_this_thread(command: &mut Command, claims: Vec<OwnedFd>) -> &mut Command {
    let parent = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // If the parent died before the death signal was set up, that signal will never come, so
        // fail now.
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(claims.iter().try_for_each(|claim| fcntl_setfd(claim, FdFlags::empty()))?)
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) }
}
