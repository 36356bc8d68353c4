//! Waiting for the kernel or for a dead server. Every such wait ends, and then says why.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use vroom_dma::units::format_duration;
use vroom_error::{Error, Problem, Result};

/// The kernel may notice a dead server only when a request times out, by default after 30 s.
const LIMIT: Duration = Duration::from_secs(40);

/// Repeats `attempt` until it gives something, or `stop` is set. It is told how long that has taken
/// so far. If it never does, the error says that `what` has not ended, and gives `fix`.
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
                // This counts as a failure and not as a refusal, so that systemd tries again.
                return Err(Error::Kernel(Problem::new(cause, fix)));
            }
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}
