//! What a queue returns for a finished request.

use vroom_dma::Buffer;
use vroom_error::{Error, Result};
use vroom_spec::Status;

/// A finished request.
///
/// ```
/// let drive = vroom::Drive::open(&"emu,fault=read_error".parse()?)?;
/// let mut queue = drive.queue_pair(1)?;
/// queue.submit_read(&drive.namespace()?, 0, drive.allocate(512)?, 0)?;
///
/// // The buffer comes back even from a request that has failed.
/// let done = queue.wait();
/// assert_eq!(done.result.unwrap_err().words(), "unrecovered read error");
/// assert!(done.buffer.is_some());
/// # Ok::<(), vroom::Error>(())
/// ```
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
    /// Whether the request succeeded. For a request that was split, the error is the first failure
    /// among its parts.
    pub result: Result<(), Status>,
    /// How often the request's commands were sent again, after an error, a timeout or a reset.
    pub retries: u8,
    /// Dwords 0 and 1 of the drive's completion. For an append, this is the first block that was
    /// written.
    pub value: u64,
}

impl Completion {
    pub(super) const EMPTY: Self =
        Self { tag: 0, buffer: None, result: Ok(()), retries: 0, value: 0 };

    /// Overwrites this completion, whose buffer must already have been taken, with `next`. The old
    /// value is forgotten instead of dropped, so that the compiler emits no drop code.
    #[inline(always)]
    pub(super) fn set(&mut self, next: Self) {
        std::mem::forget(std::mem::replace(self, next));
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> Self {
        Self { buffer: self.buffer.take(), ..*self }
    }

    /// Returns the request's buffer if the request succeeded, and otherwise its error.
    pub fn into_buffer(self) -> Result<Buffer> {
        self.result.map_err(|status| Error::Command { what: "the request".into(), status })?;
        let single = self.buffer.filter(|buffer| !buffer.is_chain());
        single.ok_or_else(|| Error::malformed("the request had no single buffer"))
    }

    /// Removes and returns the request's buffer for [metadata](super::Request::with_metadata). The
    /// data buffers stay in the completion. Unlike [`into_buffers`](Self::into_buffers), this does
    /// not allocate.
    ///
    /// A completion never returns a shared buffer. So after a write from a shared buffer, the
    /// `buffer` field itself is the metadata buffer.
    #[inline]
    pub fn take_metadata(&mut self) -> Option<Buffer> {
        self.buffer.as_mut()?.take_attached()
    }

    /// All of the request's buffers in order, whether or not it succeeded. A buffer for
    /// [metadata](super::Request::with_metadata) comes last.
    pub fn into_buffers(self) -> Vec<Buffer> {
        self.buffer.map_or(Vec::new(), Buffer::unchain)
    }
}
