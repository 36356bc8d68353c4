//! Ends a test that hangs. Rust's test runner would otherwise wait for it for ever.

use std::{
    cell::OnceCell,
    io::{self, Write},
    process,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

/// A time limit for a test. If this value is not dropped in time, the whole test program fails and
/// names the test.
pub struct Deadline {
    _disarm_on_drop: Sender<()>,
}

impl Deadline {
    /// Starts the clock.
    #[must_use]
    pub fn after(limit: Duration) -> Self {
        let test = thread::current().name().unwrap_or("a test").to_owned();
        let (sender, dropped) = mpsc::channel();
        thread::spawn(move || {
            if dropped.recv_timeout(limit) == Err(RecvTimeoutError::Timeout) {
                // Write to standard error directly. The test runner would capture the output of
                // `eprintln`, and the process exits before the runner could show it.
                let _ = writeln!(io::stderr(), "{test} hangs: it did not end within {limit:?}");
                process::exit(101);
            }
        });
        Self { _disarm_on_drop: sender }
    }

    /// Gives the calling test ten minutes from its first call to this function, far more than any
    /// test needs.
    pub fn for_this_test() {
        thread_local!(static DEADLINE: OnceCell<Deadline> = const { OnceCell::new() });
        DEADLINE.with(|deadline| {
            deadline.get_or_init(|| Self::after(Duration::from_secs(600)));
        });
    }
}
