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
        lba: u64,
        /// Its length.
        blocks: u64,
        /// The namespace's length.
        namespace_blocks: u64,
    },
    /// It must not be split, and one command cannot carry it.
    #[error("one command carries at most {max_blocks} blocks, and the request must not be split")]
    TooLong {
        /// The limit for this kind of command.
        max_blocks: u64,
    },
    /// Its payload cannot take what a read brings.
    #[error("a shared buffer is read-only; read into a buffer of its own")]
    SharedBuffer,
    /// The drive cannot reach the payload as it is, and there is no memory to copy it through.
    #[error("there is no DMA memory left to copy the request through; align its buffers to 4 KiB")]
    NoBounceMemory,
    /// The protection mode maps each buffer for its I/O, and that failed.
    #[error(
        "the IOMMU would not map the buffer ({0}); raise the memlock limit, or keep fewer than \
         vfio's 65,535 mappings in flight"
    )]
    NotMapped(std::io::ErrorKind),
    /// Its metadata is not that of its blocks.
    #[error("its blocks have {needed} bytes of metadata, and the buffer for that has {bytes}")]
    MetadataLength {
        /// The size of the buffer's window.
        bytes: usize,
        /// The size that it must have.
        needed: usize,
    },
    /// What it asks for contradicts itself, or the namespace's format.
    #[error("{0}")]
    Inconsistent(&'static str),
    /// It names a zone by another block than its first.
    #[error("no zone starts at block {lba}; use a multiple of the zone size, {zone_blocks} blocks")]
    NotAZone {
        /// The block that it names.
        lba: u64,
        /// The distance between two zones.
        zone_blocks: u64,
    },
    /// The drive lacks this command.
    #[error("the drive does not support {0}")]
    Unsupported(&'static str),
}
