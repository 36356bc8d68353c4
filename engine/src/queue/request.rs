//! What a queue answers when a request is submitted, and when it is done.

use crate::{Buffer, Error, Lba, Status, spec::command::Opcode};

/// Which way data moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the drive.
    Read,
    /// To the drive.
    Write,
}

impl Direction {
    #[inline]
    pub(super) fn opcode(self) -> Opcode {
        match self {
            Self::Read => Opcode::Read,
            Self::Write => Opcode::Write,
        }
    }
}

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

/// Why a request was not submitted. Nothing of it has reached the drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// As many requests as the queue's depth are in flight.
    #[error("the queue is full; poll it first")]
    QueueFull,
    /// The namespace was not obtained for writing.
    #[error("the namespace is read-only; get it from `Drive::writable_namespace`")]
    ReadOnly,
    /// The namespace is another controller's.
    #[error("the namespace belongs to another drive than the queue")]
    ForeignNamespace,
    /// The drive cannot reach the buffer.
    #[error("the buffer is not mapped for this drive; open both drives through one `DriveSet`")]
    ForeignBuffer,
    /// The buffer's window starts at an odd address.
    #[error("the buffer's window must start at a multiple of 4 bytes")]
    MisalignedBuffer,
    /// It covers no blocks.
    #[error("the request is empty; give it at least one block")]
    Empty,
    /// The size ends inside a block.
    #[error("{bytes} bytes is not a multiple of the namespace's block size, {block_bytes}")]
    NotWholeBlocks {
        /// The size.
        bytes: u64,
        /// The namespace's block size.
        block_bytes: usize,
    },
    /// It reaches past the end of the namespace.
    #[error("{blocks} blocks from block {lba} reach past the end, at block {namespace_blocks}")]
    OutOfRange {
        /// Where it starts.
        lba: Lba,
        /// Its length.
        blocks: u64,
        /// The namespace's length.
        namespace_blocks: u64,
    },
    /// The protection mode maps each buffer for its I/O, and that failed.
    #[error(
        "the IOMMU would not map the buffer ({0}); raise the memlock limit, or keep fewer than \
         vfio's 65,535 mappings in flight"
    )]
    NotMapped(std::io::ErrorKind),
    /// The drive lacks this command.
    #[error("the drive does not support {0}")]
    Unsupported(&'static str),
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
