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

/// Has the kernel kill the child when the thread that spawns it ends, however that happens.
///
/// The child inherits the descriptors in `claims`, so the claims last as long as the child does.
/// The child's own children are not killed.
pub fn tie_to_this_thread(command: &mut Command, claims: Vec<OwnedFd>) -> &mut Command {
    let parent = getpid();
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that has died already sends no signal.
        if getppid() != Some(parent) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(claims.iter().try_for_each(|claim| fcntl_setfd(claim, FdFlags::empty()))?)
    };
    // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) }
}
