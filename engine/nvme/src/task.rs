//! Waits for a controller. The same code serves callers that block and callers that must not.
//!
//! Every function that waits for a controller is an `async fn`, so the compiler turns it into a
//! state machine. A queue's `poll` advances such a future by one [`step`]; any other caller runs
//! the future to its end in [`block_on`]. Nothing wakes these futures: each step checks the
//! controller and the clock again.

use std::{
    cell::Cell,
    future::poll_fn,
    hint,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
    thread,
    time::{Duration, Instant},
};

use vroom_error::Result;

/// How long to spin before sleeping. Most admin commands finish within this time, which is shorter
/// than a sleep.
pub const SPIN_TIME: Duration = Duration::from_micros(200);
const MAX_SLEEP: Duration = Duration::from_millis(10);

thread_local! {
    /// How long the future that this thread polled most recently has been waiting.
    static WAITED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// Calls `check` each time this future is polled, and returns the first value that `check` returns.
/// Returns `None` if `limit` passes first. The argument of `check` is the time waited so far.
pub async fn wait_for<T>(
    limit: Duration,
    mut check: impl FnMut(Duration) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let started = Instant::now();
    poll_fn(|_| {
        // Read the clock before calling `check`, so that time in which this thread was descheduled
        // is never mistaken for a timeout.
        let waited = started.elapsed();
        WAITED.set(waited);
        match check(waited) {
            Ok(None) if waited <= limit => Poll::Pending,
            outcome => Poll::Ready(outcome),
        }
    })
    .await
}

pub async fn pause(time: Duration) {
    let _ = wait_for(time, |_| Ok(None::<()>)).await;
}

/// Runs `future` until it has to wait.
pub fn step<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    loop {
        match (step(future.as_mut()), WAITED.get()) {
            (Poll::Ready(output), _) => return output,
            (Poll::Pending, waited) if waited < SPIN_TIME => hint::spin_loop(),
            // Sleep for an eighth of the time waited so far. That makes the whole wait at most an
            // eighth longer than necessary.
            (Poll::Pending, waited) => thread::sleep(MAX_SLEEP.min(waited / 8)),
        }
    }
}
