//! What a queue answers when a request is over.

use vroom_dma::Buffer;
use vroom_error::{Error, Result};
use vroom_spec::Status;

/// A request that is over.
#[derive(Debug)]
#[must_use = "the request may have failed"]
pub struct Completion {
    /// The tag that it was submitted with.
    pub tag: u64,
    /// The buffer of a request that had one; for a list, use [`into_buffers`](Self::into_buffers).
    /// If a drive that had it is gone or cannot be stopped, it has been [detached](Buffer::detach).
    pub buffer: Option<Buffer>,
    /// For a request that was split, the first failure among its parts.
    pub result: Result<(), Status>,
    /// How often its commands had to be sent again, after an error, a timeout or a reset.
    pub retries: u8,
    /// Dwords 0 and 1 of the drive's completion: for an append, the block at which it has landed.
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

    /// All buffers that come back, in their order, whether or not the request has succeeded. One
    /// for [metadata](super::Request::with_metadata) is the last.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.buffer.map_or(Vec::new(), Buffer::unchain)
    }
}
