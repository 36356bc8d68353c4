//! Process settings that keep a server from deadlocking on its own device, or dying by accident.

use std::fs;

use rustix::mm::{MlockAllFlags, mlockall};
use vroom_dma::Context;
use vroom_error::Result;

/// The signals whose default action would end or stop the server unintentionally, apart from the
/// real-time signals. Ctrl-\ and Ctrl-Z are included, since either would leave the device's users
/// waiting.
const STRAY_SIGNALS: [libc::c_int; 15] = [
    libc::SIGQUIT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGPIPE,
    libc::SIGALRM,
    libc::SIGSTKFLT,
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGXCPU,
    libc::SIGXFSZ,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
];

/// Sets `PR_SET_IO_FLUSHER` for this thread and the threads that it starts. Their memory
/// allocations then neither start I/O nor wait for writeback, which we might have to serve
/// ourselves. Also exempts the process from the OOM killer.
pub fn become_io_flusher() -> Result<()> {
    rustix::process::configure_io_flusher_behavior(true).context("become an I/O flusher")?;
    Ok(fs::write("/proc/self/oom_score_adj", "-1000").context("keep the OOM killer away")?)
}

/// Locks all of the process's memory, including its code, so that no page fault ever needs I/O.
pub fn lock_memory() -> Result<()> {
    Ok(mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE).context("lock our memory")?)
}

/// Ignores `STRAY_SIGNALS` and the real-time signals, except those for which the program has
/// installed a handler.
#[allow(unsafe_code)]
pub fn ignore_stray_signals() {
    for signal in STRAY_SIGNALS.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()) {
        // SAFETY: zeroes are a valid `sigaction`, and ignoring a signal runs no code.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}
