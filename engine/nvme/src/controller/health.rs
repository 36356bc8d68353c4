use std::sync::{Arc, Mutex};

use vroom_error::Error;
use vroom_spec::AsyncEvent;

const MAX_KEPT_EVENTS: usize = 32;

/// What has happened to a controller since it was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// How often it was reset.
    pub resets: u64,
    /// How many commands timed out, and were aborted.
    pub timeouts: u64,
    /// How often the kernel has gained or lost a path to its namespaces, or a path its ANA state.
    pub path_changes: u64,
    /// How many completions named no command in flight.
    pub stray_completions: u64,
    /// How many asynchronous events it has reported.
    pub event_count: u64,
    /// The latest 32 of those, oldest first.
    pub events: Vec<AsyncEvent>,
    /// The size of its host memory buffer. It gets one along with its first queue.
    pub host_memory_bytes: u64,
    /// Why it was given up, if it was.
    pub failure: Option<String>,
}

impl Health {
    /// Counts an asynchronous event, and keeps it among the latest.
    pub fn note_event(&mut self, event: AsyncEvent) {
        self.event_count += 1;
        self.events.push(event);
        if self.events.len() > MAX_KEPT_EVENTS {
            self.events.remove(0);
        }
    }
}

/// How a drive's shutdown went. This does not keep the drive open.
#[derive(Clone, Debug, Default)]
pub struct Shutdown(pub(super) Arc<Mutex<Option<Error>>>);

impl Shutdown {
    /// Records a failure in closing the drive, unless there has been one already.
    pub fn report(&self, failure: Error) {
        self.0.lock().unwrap().get_or_insert(failure);
    }

    /// Why the shutdown failed, if it has. Only the first call after it gets the error.
    pub fn take_failure(&self) -> Option<Error> {
        self.0.lock().unwrap().take()
    }
}
