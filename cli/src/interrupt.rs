//! Signal handling. The handlers only set flags, so that the program can still drain the commands
//! in flight and shut its controllers down.

use std::{
    os::fd::BorrowedFd,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use vroom::dma::Context;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static WANTS_FIGURES: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// A bit mask of the signals that this process ignores, as inherited from its parent.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

pub fn catch_signals() -> anyhow::Result<()> {
    // Catch SIGHUP only if it is not already ignored, because a run under nohup is meant to outlive
    // its terminal.
    let hangup = (ignored_signals() >> (SIGHUP - 1) & 1 == 0).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hangup) {
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    signal_hook::flag::register(SIGUSR1, WANTS_FIGURES.clone())?;
    Ok(())
}

/// Whether SIGUSR1 has arrived since the last call. As in fio, it requests interim results.
pub fn take_request_for_figures() -> bool {
    WANTS_FIGURES.swap(false, Ordering::Relaxed)
}

/// The flag that a signal sets, for passing to the library's `stop_on` and similar calls.
pub fn flag() -> Arc<AtomicBool> {
    REQUESTED.clone()
}

pub fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub fn check() -> vroom::Result<()> {
    if is_requested() { Err(vroom::Error::Interrupted) } else { Ok(()) }
}

/// Runs `work`, which could block for ever, as opening a FIFO can. If a signal arrives first,
/// abandons the work and returns an error.
pub fn wait_for<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> vroom::Result<T> {
    let outcome = Arc::new(Mutex::new(None));
    let slot = outcome.clone();
    run_on_thread(Box::new(move || *slot.lock().unwrap() = Some(work())))?;
    Ok(outcome.lock().unwrap().take().expect("the work is done"))
}

/// A blocked system call is restarted after our signal handler, so `work` runs on a separate thread
/// that we can abandon. This function is not generic, so that it is compiled only once.
fn run_on_thread(work: Box<dyn FnOnce() + Send>) -> vroom::Result<()> {
    let (sender, receiver) = mpsc::channel();
    let work_and_tell = move || {
        work();
        sender.send(())
    };
    thread::Builder::new().spawn(work_and_tell).context("start a thread")?;
    receive(&receiver)
}

/// Waits for another thread's message, and gives up after a signal.
pub fn receive<T>(receiver: &Receiver<T>) -> vroom::Result<T> {
    loop {
        match receiver.recv_timeout(CHECK_INTERVAL) {
            Ok(message) => return Ok(message),
            Err(RecvTimeoutError::Disconnected) => panic!("the other thread has panicked"),
            Err(RecvTimeoutError::Timeout) => check()?,
        }
    }
}

/// Waits until a write to `stream` would make progress or fail. After a signal, the wait uses up
/// `grace`, and fails when none is left.
pub fn wait_until_writable(stream: BorrowedFd, grace: &mut Duration) -> vroom::Result<()> {
    let interval = CHECK_INTERVAL.try_into().expect("the interval is short");
    let mut streams = [PollFd::new(&stream, PollFlags::OUT)];
    loop {
        let start = Instant::now();
        let is_stalled = matches!(poll(&mut streams, Some(&interval)), Ok(0) | Err(Errno::INTR));
        if is_requested() {
            *grace = grace.checked_sub(start.elapsed()).ok_or(vroom::Error::Interrupted)?;
        }
        if !is_stalled {
            return Ok(());
        }
    }
}
