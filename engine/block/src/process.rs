//! What keeps a server's process from waiting for its own device, and from dying by accident.

use std::fs;

use rustix::mm::{MlockAllFlags, mlockall};
use vroom_dma::Context;
use vroom_error::Result;

/// Apart from the real-time signals, these would end or stop the process, though nobody meant that.
/// Ctrl-\ and Ctrl-Z are among them, since either would leave the device's users waiting.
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

/// Keeps the kernel from starting I/O, or throttling, when this thread or one that it starts needs
/// memory: that I/O may be ours to do. It also keeps the OOM killer away.
pub fn become_io_flusher() -> Result<()> {
    rustix::process::configure_io_flusher_behavior(true).context("become an I/O flusher")?;
    Ok(fs::write("/proc/self/oom_score_adj", "-1000").context("keep the OOM killer away")?)
}

/// No page of this process, its code included, ever has to be read back in.
pub fn lock_memory() -> Result<()> {
    Ok(mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE).context("lock our memory")?)
}

/// A signal that the program handles itself keeps its handler.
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
