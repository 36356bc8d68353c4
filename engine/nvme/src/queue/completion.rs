//! What a queue returns for a finished request.

use vroom_dma::Buffer;
use vroom_error::{Error, Result};
use vroom_spec::Status;

/// A finished request.
#[derive(Debug)]
#[must_use = "the request may have failed"]
pub struct Completion {
    /// The tag that the request was submitted with.
    pub tag: u64,
    /// The request's buffer, if it had one. For a list of buffers, use
    /// [`into_buffers`](Self::into_buffers).
    ///
    /// If the drive is gone or could not be stopped, the buffer comes back
    /// [detached](Buffer::detach).
    pub buffer: Option<Buffer>,
    /// For a request that was split, the first failure among its parts.
    pub result: Result<(), Status>,
    /// How often the request's commands were sent again, after an error, a timeout or a reset.
    pub retries: u8,
    /// Dwords 0 and 1 of the drive's completion. For an append, this is the first block that was
    /// written.
    pub value: u64,
}

impl Completion {
    #[inline(always)]
    pub(super) fn success(tag: u64, buffer: Option<Buffer>) -> Self {
        Self { tag, buffer, result: Ok(()), retries: 0, value: 0 }
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> Self {
        Self { buffer: self.buffer.take(), ..*self }
    }

    /// The buffer of a request that has succeeded, or else why it failed.
    pub fn into_buffer(self) -> Result<Buffer> {
        self.result.map_err(|status| Error::Command { what: "the request".into(), status })?;
        let single = self.buffer.filter(|buffer| !buffer.is_chain());
        single.ok_or_else(|| Error::malformed("the request had no single buffer"))
    }

    /// All of the request's buffers in order, whether or not it succeeded. A buffer for
    /// [metadata](super::Request::with_metadata) comes last.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.buffer.map_or(Vec::new(), Buffer::unchain)
    }
}
