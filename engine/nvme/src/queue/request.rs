//! What a queue answers when a request is submitted, and when it is done.

use vroom_dma::Buffer;
use vroom_error::{Error, Rejection};
use vroom_spec::Status;

/// A request that is over.
#[derive(Debug)]
#[must_use = "the request may have failed"]
pub struct Completion {
    /// The tag that it was submitted with.
    pub tag: u64,
    /// The buffer of a read or write. If a drive that had it is gone or cannot be stopped, it has
    /// been [detached](Buffer::detach).
    pub buffer: Option<Buffer>,
    /// For a request that was split, the first failure among its parts.
    pub result: Result<(), Status>,
    /// How often its commands had to be sent again, after an error, a timeout or a reset.
    pub retries: u8,
}

/// A read or write that was not submitted, with its buffer.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Rejected {
    /// Why.
    pub reason: Rejection,
    /// The buffer, untouched.
    pub buffer: Buffer,
}

impl From<Rejected> for Error {
    fn from(rejected: Rejected) -> Self {
        rejected.reason.into()
    }
}
