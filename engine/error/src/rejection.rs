/// Why a request was not submitted. No part of the request has reached the drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    /// The queue is full: the requests in flight have reached its depth.
    #[error("the queue is full; poll it first")]
    QueueFull,
    /// The namespace was not obtained for writing.
    #[error("the namespace is read-only; get it from `Drive::writable_namespace`")]
    ReadOnly,
    /// The namespace belongs to another controller.
    #[error("the namespace belongs to another drive than the queue")]
    ForeignNamespace,
    /// The drive cannot reach the buffer.
    #[error("the buffer is not mapped for this drive; open both drives through one `DriveSet`")]
    ForeignBuffer,
    /// The buffer's window, which is the part of the buffer that the I/O uses, does not start at a
    /// multiple of four bytes.
    #[error("the buffer's window must start at a multiple of 4 bytes")]
    MisalignedBuffer,
    /// The request covers no blocks.
    #[error("the request is empty; give it at least one block")]
    Empty,
    /// The request's size is not a whole number of blocks.
    #[error("{bytes} bytes is not a multiple of the namespace's block size, {block_bytes}")]
    NotWholeBlocks {
        /// The request's size.
        bytes: u64,
        /// The namespace's block size.
        block_bytes: usize,
    },
    /// The request reaches past the end of the namespace.
    #[error("{blocks} blocks from block {lba} reach past the end, at block {namespace_blocks}")]
    OutOfRange {
        /// The request's first block.
        lba: u64,
        /// The request's length in blocks.
        blocks: u64,
        /// The namespace's length.
        namespace_blocks: u64,
    },
    /// The request must not be split, but is too long for one command.
    #[error("one command carries at most {max_blocks} blocks, and the request must not be split")]
    TooLong {
        /// The most blocks that one command of this kind can carry.
        max_blocks: u64,
    },
    /// The request is a read, but its buffer is shared and so cannot be written.
    #[error("a shared buffer is read-only; read into a buffer of its own")]
    SharedBuffer,
    /// The drive cannot access the payload directly, and there is no memory for a bounce buffer.
    #[error("there is no DMA memory left to copy the request through; align its buffers to 4 KiB")]
    NoBounceMemory,
    /// The buffer could not be mapped, in a protection mode that maps each buffer for the duration
    /// of its I/O.
    #[error(
        "the IOMMU would not map the buffer ({0}); raise the memlock limit, or keep fewer than \
         vfio's 65,535 mappings in flight"
    )]
    NotMapped(std::io::ErrorKind),
    /// The metadata buffer does not have the size that the request's blocks need.
    #[error("its blocks have {needed} bytes of metadata, and the buffer for that has {bytes}")]
    MetadataLength {
        /// The size of the metadata buffer's window, which is the part of the buffer that the I/O
        /// uses.
        bytes: usize,
        /// The bytes of metadata that the request's blocks need.
        needed: usize,
    },
    /// The request's options contradict each other, or the namespace's format.
    #[error("{0}")]
    Inconsistent(&'static str),
    /// The request must give the first LBA of a zone, but no zone starts at its LBA.
    #[error("no zone starts at block {lba}; use a multiple of the zone size, {zone_blocks} blocks")]
    NotAZone {
        /// The block that the request names.
        lba: u64,
        /// The zone size: the number of blocks from the start of one zone to the start of the next.
        zone_blocks: u64,
    },
    /// The drive lacks this command.
    #[error("the drive does not support {0}")]
    Unsupported(&'static str),
}
