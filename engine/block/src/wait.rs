//! Waiting for the kernel or for a dead server, with a time limit and an error that says what was
//! being waited for.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use vroom_dma::units::format_duration;
use vroom_error::{Error, Problem, Result};

/// The kernel may notice a dead server only when a request times out, by default after 30 s.
const LIMIT: Duration = Duration::from_secs(40);

/// Repeats `attempt` until it returns `Some`, or `stop` is set. `attempt` receives the time waited
/// so far. After the time limit, the error says that `what` has not ended, and suggests `fix`.
pub fn wait_for<T>(
    what: &str,
    fix: &str,
    stop: &AtomicBool,
    mut attempt: impl FnMut(Duration) -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt(started.elapsed())? {
            Some(done) => return Ok(done),
            None if stop.load(Ordering::Relaxed) => return Err(Error::Interrupted),
            None if started.elapsed() > LIMIT => {
                let cause = format!("{what} has not ended within {}", format_duration(LIMIT));
                // With `Error::Kernel`, the process exits with the status for a failure rather than
                // for a refusal, so that systemd restarts it.
                return Err(Error::Kernel(Problem::new(cause, fix)));
            }
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}
