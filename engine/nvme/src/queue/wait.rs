//! Waiting for a request to finish.

use vroom_error::{Error, Result};

use super::{Completion, QueuePair};
use crate::namespace::Namespace;

impl QueuePair {
    /// Rings, and polls until a request finishes.
    ///
    /// # Panics
    /// If none is in flight.
    pub fn wait(&mut self) -> Completion {
        assert!(self.in_flight() > 0, "there is nothing to wait for");
        self.ring();
        loop {
            if let Some(done) = self.poll() {
                return done;
            }
        }
    }

    /// Flushes `namespace` and waits for that.
    ///
    /// # Panics
    /// If a request is in flight, because the flush would not cover it.
    pub fn flush(&mut self, namespace: &Namespace) -> Result<()> {
        assert_eq!(self.in_flight(), 0, "requests are still in flight");
        self.submit_flush(namespace, 0)?;
        self.wait().result.map_err(|status| Error::Command { what: "the flush".into(), status })
    }
}
