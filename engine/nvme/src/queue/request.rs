//! Requests of every kind, with their memory and their options.

use std::{
    mem::{self, ManuallyDrop},
    slice,
};

use vroom_dma::{Buffer, SharedBuffer};
use vroom_error::{Error, Rejection};
use vroom_spec::{
    Lba,
    command::{self, Opcode},
    zones::ZoneAction,
};

use crate::metadata_handling::PiRequest;

/// The memory of a request.
#[derive(Debug, Default)]
#[non_exhaustive]
// `repr(u8)` gives the enum a separate discriminant. That is faster to match on than a discriminant
// that the compiler encodes in the capacity field of the `Vec`.
#[repr(u8)]
pub enum Payload {
    /// The request moves no data.
    #[default]
    None,
    /// One buffer. Only the buffer's window, its currently selected byte range, is transferred.
    Buffer(Buffer),
    /// The windows of several buffers, one after another. They can have any length and alignment,
    /// as long as they add up to whole blocks. If PRPs or an SGL cannot describe them, the data is
    /// copied.
    List(Vec<Buffer>),
    /// A buffer that other writes and compares may use at the same time.
    Shared(SharedBuffer),
}

impl Payload {
    /// The payload's buffers, in order.
    #[inline(always)]
    pub fn buffers(&self) -> &[Buffer] {
        match self {
            Self::None => &[],
            Self::Buffer(buffer) => slice::from_ref(buffer),
            Self::List(buffers) => buffers,
            Self::Shared(shared) => slice::from_ref(shared.as_buffer()),
        }
    }

    /// The buffers that the payload owns exclusively. A shared buffer is not among them.
    #[inline(always)]
    pub(super) fn owned_buffers(&mut self) -> &mut [Buffer] {
        match self {
            Self::None | Self::Shared(_) => &mut [],
            Self::Buffer(buffer) => slice::from_mut(buffer),
            Self::List(buffers) => buffers,
        }
    }

    /// The payload's size in bytes: the sum of the lengths of its buffers' windows.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Buffer(buffer) => buffer.len(),
            Self::List(buffers) => buffers.iter().map(|buffer| buffer.len()).sum(),
            Self::Shared(shared) => shared.as_buffer().len(),
        }
    }
}

impl From<Buffer> for Payload {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl From<Vec<Buffer>> for Payload {
    #[inline(always)]
    fn from(buffers: Vec<Buffer>) -> Self {
        Self::List(buffers)
    }
}

impl From<SharedBuffer> for Payload {
    #[inline(always)]
    fn from(shared: SharedBuffer) -> Self {
        Self::Shared(shared)
    }
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    /// A read, write, append or compare, of as many blocks as the payload holds.
    Transfer(Opcode),
    Flush,
    Trim {
        blocks: u64,
    },
    WriteZeroes {
        blocks: u64,
    },
    ManageZone(ZoneAction),
    Raw {
        opcode: u8,
        dwords: RawDwords,
    },
}

/// The dwords of a raw command, packed in 64-bit pairs as in `SubmissionEntry`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RawDwords {
    pub dwords_2_3: u64,
    pub dwords_10_11: u64,
    pub dwords_12_13: u64,
    pub dwords_14_15: u64,
}

impl Operation {
    #[inline(always)]
    pub fn opcode(self) -> u8 {
        match self {
            Self::Transfer(opcode) => opcode as u8,
            Self::Flush => Opcode::Flush as u8,
            Self::Trim { .. } => Opcode::DatasetManagement as u8,
            Self::WriteZeroes { .. } => Opcode::WriteZeroes as u8,
            Self::ManageZone(_) => Opcode::ZoneManagementSend as u8,
            Self::Raw { opcode, .. } => opcode,
        }
    }

    #[inline(always)]
    pub fn sends_data(self) -> bool {
        command::sends_data(self.opcode())
    }

    #[inline(always)]
    pub fn receives_data(self) -> bool {
        command::receives_data(self.opcode())
    }

    #[inline(always)]
    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Transfer(Opcode::Read | Opcode::Compare) | Self::Flush)
    }
}

/// Any request, for [`QueuePair::submit`](super::QueuePair::submit).
///
/// By default, the queue splits a request to fit the drive's limits. It also sends a command again
/// after a timeout, a reset, or an error that the drive marks as temporary.
///
/// ```
/// use vroom::Request;
///
/// let drive = vroom::Drive::open(&"emu".parse()?)?;
/// let namespace = drive.writable_namespace(&[])?;
/// let mut queue = drive.queue_pair(8)?;
///
/// let mut buffer = drive.allocate(4096)?;
/// buffer.fill(0x5a);
/// queue.submit(&namespace, Request::write(0, buffer).fua(), 0)?;
/// let buffer = queue.wait().into_buffer()?;
/// queue.submit(&namespace, Request::compare(0, buffer), 0)?;
/// assert_eq!(queue.wait().result, Ok(()));
/// # Ok::<(), vroom::Error>(())
/// ```
// No field is public, because a raw command is safe only with the payload that it was created with.
#[derive(Debug)]
#[must_use = "a request does nothing until it is submitted"]
pub struct Request {
    pub(super) memory: Memory,
    pub(super) parameters: Parameters,
}

/// A request's payload, and its buffer for metadata.
#[derive(Debug)]
pub(super) struct Memory {
    pub payload: ManuallyDrop<Payload>,
    pub metadata: ManuallyDrop<Option<Buffer>>,
}

impl Memory {
    #[inline(always)]
    pub fn new(payload: Payload, metadata: Option<Buffer>) -> Self {
        Self { payload: ManuallyDrop::new(payload), metadata: ManuallyDrop::new(metadata) }
    }

    #[inline(always)]
    pub fn into_parts(self) -> (Payload, Option<Buffer>) {
        ManuallyDrop::new(self).take()
    }

    #[inline(always)]
    fn take(&mut self) -> (Payload, Option<Buffer>) {
        (mem::take(&mut *self.payload), self.metadata.take())
    }
}

// The inner function `free` takes the two fields by value. If it took `&mut self`, the compiler
// would have to keep the whole request in memory instead of registers, and could no longer tell at
// compile time which options the request has.
impl Drop for Memory {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(_: (Payload, Option<Buffer>)) {}
        free(self.take());
    }
}

/// Everything in a request except its buffers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Parameters {
    pub operation: Operation,
    pub lba: Lba,
    pub is_fua: bool,
    pub may_split: bool,
    pub may_retry: bool,
    pub pi: PiRequest,
    pub placement: Option<u16>,
}

impl Parameters {
    /// Whether the request is split at the LBA boundaries that a command is slow to cross, such as
    /// the namespace's optimal I/O boundary.
    #[inline(always)]
    pub fn heeds_boundaries(&self) -> bool {
        self.may_split && matches!(self.operation, Operation::Transfer(_))
    }
}

impl Request {
    #[inline(always)]
    fn new(operation: Operation, lba: Lba, payload: Payload) -> Self {
        let parameters = Parameters {
            operation,
            lba,
            is_fua: false,
            may_split: true,
            may_retry: true,
            pi: PiRequest::default(),
            placement: None,
        };
        Self { memory: Memory::new(payload, None), parameters }
    }

    /// The memory that the request reads or writes.
    #[inline(always)]
    pub fn payload(&self) -> &Payload {
        &self.memory.payload
    }

    /// Consumes the request. Returns its payload, and its buffer for
    /// [metadata](Self::with_metadata).
    #[inline(always)]
    pub fn into_memory(self) -> (Payload, Option<Buffer>) {
        self.memory.into_parts()
    }

    /// Reads from `lba` into a buffer or a list of buffers.
    #[inline(always)]
    pub fn read(lba: Lba, into: impl Into<Payload>) -> Self {
        Self::new(Operation::Transfer(Opcode::Read), lba, into.into())
    }

    /// Writes a buffer, a list of buffers or a shared buffer to `lba`.
    ///
    /// In a zoned namespace, `lba` must be the zone's write pointer. A queue sends its writes to a
    /// zone one at a time, in the order in which they were submitted. A write that crosses zones
    /// is ordered with the writes to every zone.
    #[inline(always)]
    pub fn write(lba: Lba, data: impl Into<Payload>) -> Self {
        Self::new(Operation::Transfer(Opcode::Write), lba, data.into())
    }

    /// Writes to the zone that starts at `zone`, wherever its write pointer is at that moment. The
    /// completion's `value` is the first block that was written. Any number of appends to a zone
    /// can be in flight.
    ///
    /// An append is never split or retried. If its completion is lost, it fails with
    /// [`OUTCOME_UNKNOWN`](vroom_spec::Status::OUTCOME_UNKNOWN).
    #[inline(always)]
    pub fn append(zone: Lba, data: impl Into<Payload>) -> Self {
        let operation = Operation::Transfer(Opcode::ZoneAppend);
        Self::new(operation, zone, data.into()).never_split().never_retry()
    }

    /// Opens, closes, finishes or resets the zone that starts at `zone`. This is ordered with the
    /// queue's writes to that zone, but not with its appends.
    #[inline(always)]
    pub fn manage_zone(action: ZoneAction, zone: Lba) -> Self {
        Self::new(Operation::ManageZone(action), zone, Payload::None)
    }

    /// Asks the drive to compare `data` with the blocks from `lba`. A difference fails the request.
    #[inline(always)]
    pub fn compare(lba: Lba, data: impl Into<Payload>) -> Self {
        Self::new(Operation::Transfer(Opcode::Compare), lba, data.into())
    }

    /// Makes the writes that have *completed* by now survive a power cut.
    #[inline(always)]
    pub fn flush() -> Self {
        Self::new(Operation::Flush, 0, Payload::None)
    }

    /// Hints that the blocks are unused. What they read as afterwards is up to the drive.
    #[inline(always)]
    pub fn trim(lba: Lba, blocks: u64) -> Self {
        Self::new(Operation::Trim { blocks }, lba, Payload::None)
    }

    /// Makes the blocks read as zeroes.
    #[inline(always)]
    pub fn write_zeroes(lba: Lba, blocks: u64) -> Self {
        Self::new(Operation::WriteZeroes { blocks }, lba, Payload::None)
    }

    /// Any I/O command, given by its opcode, its dwords 2 and 3, and its dwords 10 to 15. It needs
    /// a writable namespace and a payload of whole dwords. It is never split or retried.
    ///
    /// # Safety
    /// The command must transfer no more bytes than the payload holds, and only in the direction
    /// that the opcode's low bits give. Both conditions must hold on every namespace to which the
    /// request might be submitted. The command's dwords must not point the drive to other memory,
    /// and the command must transfer no separate metadata.
    #[allow(unsafe_code)]
    #[inline(always)]
    pub unsafe fn raw(
        opcode: u8,
        dwords_2_3: [u32; 2],
        dwords: [u32; 6],
        payload: Payload,
    ) -> Self {
        let pair = |pair: &[u32]| u64::from(pair[1]) << 32 | u64::from(pair[0]);
        let dwords = RawDwords {
            dwords_2_3: pair(&dwords_2_3),
            dwords_10_11: pair(&dwords[0..]),
            dwords_12_13: pair(&dwords[2..]),
            dwords_14_15: pair(&dwords[4..]),
        };
        Self::new(Operation::Raw { opcode, dwords }, 0, payload).never_split().never_retry()
    }

    /// Force Unit Access: a write completes only once it would survive a power cut, and a read
    /// comes from the media.
    #[inline(always)]
    pub fn fua(mut self) -> Self {
        self.parameters.is_fua = true;
        self
    }

    /// Gives the request a buffer for its blocks' metadata. A read fills the buffer's window and a
    /// write stores it, whether the namespace transfers metadata separately or interleaved. The
    /// completion returns this buffer after those of the payload.
    ///
    /// Without such a buffer, a write stores zeroes as metadata. Protection information is
    /// generated in both cases.
    #[inline(always)]
    pub fn with_metadata(mut self, metadata: Buffer) -> Self {
        *self.memory.metadata = Some(metadata);
        self
    }

    /// Says that the request's single buffer holds each block followed by its metadata. On a
    /// namespace with interleaved metadata, this saves a copy. If the host generates protection
    /// information, it writes that into the buffer.
    #[inline(always)]
    pub fn with_extended_blocks(mut self) -> Self {
        self.parameters.pi.has_extended_blocks = true;
        self
    }

    /// Says that a write's metadata already holds protection information (PI). The given PI is then
    /// checked and stored, and no new PI is generated.
    #[inline(always)]
    pub fn with_own_pi(mut self) -> Self {
        self.parameters.pi.has_own_pi = true;
        self
    }

    /// Sets the reference tag of the first block, which by default is its LBA. With type 1
    /// protection, it must equal the LBA.
    #[inline(always)]
    pub fn with_reference_tag(mut self, tag: u64) -> Self {
        self.parameters.pi.reference_tag = Some(tag);
        self
    }

    /// Sets the application tag that a write stores and a read expects. `mask` selects the bits
    /// that are checked.
    #[inline(always)]
    pub fn with_application_tag(mut self, tag: u16, mask: u16) -> Self {
        self.parameters.pi.application_tag = Some((tag, mask));
        self
    }

    /// Flexible Data Placement: asks the drive to store this write together with others that have
    /// the same placement identifier. Take `id` from `Admin::enable_placement`, because a drive
    /// does not fail a write with an invalid one.
    #[inline(always)]
    pub fn placed(mut self, id: u16) -> Self {
        self.parameters.placement = Some(id);
        self
    }

    /// Rejects the request if it does not fit in one command. A write then survives a power cut
    /// wholly or not at all, provided that the namespace says it [is
    /// atomic](crate::Namespace::is_atomic_write).
    #[inline(always)]
    pub fn never_split(mut self) -> Self {
        self.parameters.may_split = false;
        self
    }

    /// Never sends a command a second time. If the request fails by a timeout or a reset, it may or
    /// may not have taken effect.
    #[inline(always)]
    pub fn never_retry(mut self) -> Self {
        self.parameters.may_retry = false;
        self
    }
}

/// A read or write that was not submitted, with its buffer.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Rejected {
    /// Why it was rejected.
    pub reason: Rejection,
    /// The buffer, untouched.
    pub buffer: Buffer,
}

impl From<Rejected> for Error {
    #[inline(always)]
    fn from(rejected: Rejected) -> Self {
        rejected.reason.into()
    }
}

/// A request that was not submitted.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct RejectedRequest {
    /// Why it was rejected.
    pub reason: Rejection,
    /// The request, untouched.
    pub request: Box<Request>,
}

impl From<RejectedRequest> for Error {
    #[inline(always)]
    fn from(rejected: RejectedRequest) -> Self {
        rejected.reason.into()
    }
}
