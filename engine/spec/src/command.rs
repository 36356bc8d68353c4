//! Submission and completion queue entries.

use vroom_base::Iova;

use crate::{Feature, Status, admin_opcode::*};

#[cfg(target_endian = "big")]
compile_error!("queue entries are written in the CPU's byte order, which must be little-endian");

/// The I/O commands that the driver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Opcode {
    Flush = 0x00,
    Write = 0x01,
    Read = 0x02,
    Compare = 0x05,
    WriteZeroes = 0x08,
    DatasetManagement = 0x09,
    IoManagementReceive = 0x12,
    IoManagementSend = 0x1d,
    ZoneManagementSend = 0x79,
    ZoneManagementReceive = 0x7a,
    ZoneAppend = 0x7d,
}

impl Opcode {
    /// The commands that read or write blocks, and so have a block count, FUA and metadata.
    pub const WITH_BLOCKS: [Self; 5] =
        [Self::Read, Self::Write, Self::ZoneAppend, Self::Compare, Self::WriteZeroes];
}

/// Whether a command with this opcode transfers data from the host to the drive. Bit 0 of the
/// opcode indicates that (Base 2.1, section 4.1.1).
#[inline]
pub fn sends_data(opcode: u8) -> bool {
    opcode & 0b01 != 0
}

/// Whether a command with this opcode transfers data from the drive to the host. Bit 1 of the
/// opcode indicates that.
#[inline]
pub fn receives_data(opcode: u8) -> bool {
    opcode & 0b10 != 0
}

/// Dwords 10 and 11 of a Dataset Management command that deallocates one range.
pub const DEALLOCATE_ONE_RANGE: u64 = 1 << 2 << 32;

/// Force Unit Access (FUA), in dword 12: the command completes only once its data is on the media.
pub const FORCE_UNIT_ACCESS: u32 = 1 << 30;

/// The Save bit (SV), in dword 10 of Set Features: the drive keeps the value across resets and
/// power cycles.
pub const SAVE_FEATURE: u32 = 1 << 31;
/// PC, in dword 11 of the commands that create a queue: the ring is physically contiguous.
const CONTIGUOUS: u32 = 1;
/// IEN, in dword 11 of Create I/O Completion Queue: the queue raises interrupts.
const INTERRUPTS_ENABLED: u32 = 1 << 1;
/// The value of PSDT in dword 0 which says that the data pointer is an SGL descriptor, and not two
/// PRP entries.
pub const USES_SGL: u64 = 0b01 << 14;

/// A submission queue entry (Base 2.1, section 4.1.1).
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct SubmissionEntry {
    /// The opcode, the command ID and the namespace ID, as [`header`] packs them.
    pub header: u64,
    /// Command dwords 2 and 3.
    pub dwords_2_3: u64,
    /// The address of the separate metadata (MPTR).
    pub metadata_pointer: Iova,
    /// The data pointer (DPTR): two PRP entries, or one SGL descriptor.
    pub data_pointer: [u64; 2],
    /// Command dwords 10 and 11. For most I/O commands, they are the starting LBA.
    pub dwords_10_11: u64,
    /// Command dwords 12 and 13.
    pub dwords_12_13: u64,
    /// Command dwords 14 and 15.
    pub dwords_14_15: u64,
}

const _: () = assert!(size_of::<SubmissionEntry>() == 64);

impl SubmissionEntry {
    /// The entry as eight 64-bit words, in the order that they have in memory.
    pub fn qwords(&self) -> [u64; 8] {
        let Self { header, dwords_2_3, metadata_pointer, data_pointer: [first, second], .. } =
            *self;
        [
            header,
            dwords_2_3,
            metadata_pointer,
            first,
            second,
            self.dwords_10_11,
            self.dwords_12_13,
            self.dwords_14_15,
        ]
    }

    /// The command identifier (CID).
    pub fn command_id(&self) -> u16 {
        (self.header >> 16) as u16
    }
}

/// An SGL descriptor for `bytes` of data at `address`.
#[inline]
pub fn sgl_data_block(address: Iova, bytes: usize) -> [u64; 2] {
    [address, bytes as u64]
}

/// An SGL descriptor for the last segment, which holds `count` data block descriptors.
pub fn sgl_last_segment(address: Iova, count: usize) -> [u64; 2] {
    [address, SGL_LAST_SEGMENT | (16 * count) as u64]
}

/// The type bits of an SGL Last Segment descriptor, in its second qword.
pub const SGL_LAST_SEGMENT: u64 = 0x3 << 60;

/// The data structure that Identify is asked for. The low byte is the CNS field, and the byte above
/// it is the command set (CSI).
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Cns {
    Namespace = 0x00,
    Controller = 0x01,
    ActiveNamespaces = 0x02,
    NamespaceDescriptors = 0x03,
    NvmNamespace = 0x05,
    NvmController = 0x06,
    ZonedNamespace = 0x0205,
    ZonedController = 0x0206,
    AllocatedNamespaces = 0x10,
    CommandSets = 0x1c,
}

/// The namespace ID that stands for all namespaces.
pub const ALL_NAMESPACES: u32 = u32::MAX;

/// Any command, without its command ID and its data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Command {
    /// The command's name, for error messages.
    pub name: &'static str,
    /// The opcode (OPC).
    pub opcode: u8,
    /// The namespace ID (NSID).
    pub namespace_id: u32,
    /// PRP1 and PRP2 for a command that points to memory which the controller goes on using after
    /// the command completes, such as a queue's ring.
    pub kept_memory: [Iova; 2],
    /// Whether the command's transfer length is unknown to us. The drive may then transfer more
    /// data than the buffer holds.
    pub has_unknown_length: bool,
    /// Whether retries are disabled, so that the caller gets the first completion even if its
    /// status asks for a retry.
    pub is_sent_once: bool,
    /// Dwords 2 and 3.
    pub dwords_2_3: [u32; 2],
    /// Dwords 10 to 15.
    pub dwords: [u32; 6],
}

impl Command {
    /// A command that names no namespace.
    pub fn new(name: &'static str, opcode: u8, dword_10: u32, dword_11: u32) -> Self {
        Self { name, opcode, dwords: [dword_10, dword_11, 0, 0, 0, 0], ..Self::default() }
    }

    /// Returns this command with its namespace ID (NSID) set to `namespace_id`.
    pub fn on(self, namespace_id: u32) -> Self {
        Self { namespace_id, ..self }
    }

    /// Identify (Base 2.1, section 5.1.13).
    pub fn identify(cns: Cns, namespace_id: u32) -> Self {
        Self::new("Identify", IDENTIFY, cns as u32 & 0xff, cns as u32 >> 8 << 24).on(namespace_id)
    }

    /// Get Log Page (Base 2.1, section 5.1.12). `flags` are bits 15:8 of dword 10, already shifted
    /// into place.
    pub fn get_log(page: u8, flags: u16, offset: u64, bytes: usize) -> Self {
        let dwords = (bytes / 4 - 1) as u32;
        let dword_10 = dwords << 16 | u32::from(flags) | u32::from(page);
        let dwords = [dword_10, dwords >> 16, offset as u32, (offset >> 32) as u32, 0, 0];
        Self { dwords, ..Self::new("Get Log Page", GET_LOG_PAGE, 0, 0).on(ALL_NAMESPACES) }
    }

    /// Set Features (Base 2.1, section 5.1.25).
    pub fn set_feature(id: u8, value: u32) -> Self {
        Self::new("Set Features", SET_FEATURES, id.into(), value)
    }

    /// The feature that a Set Features command sets. None for any other command.
    pub fn feature_to_set(&self) -> Option<Feature> {
        (self.opcode == SET_FEATURES).then_some(Feature(self.dwords[0] as u8))
    }

    /// Asynchronous Event Request (Base 2.1, section 5.1.2).
    pub fn await_event() -> Self {
        Self::new("Asynchronous Event Request", ASYNC_EVENT_REQUEST, 0, 0)
    }

    /// Abort (Base 2.1, section 5.1.1).
    pub fn abort(queue_id: u16, command_id: u16) -> Self {
        Self::new("Abort", ABORT, u32::from(command_id) << 16 | u32::from(queue_id), 0)
    }

    /// Doorbell Buffer Config (Base 2.1, section 5.2.5). It takes one page for the shadow
    /// doorbells, and one for the event indices.
    pub fn set_shadow_doorbells(shadows: Iova, event_indices: Iova) -> Self {
        Self {
            kept_memory: [shadows, event_indices],
            ..Self::new("Doorbell Buffer Config", DOORBELL_BUFFER_CONFIG, 0, 0)
        }
    }

    /// Create I/O Completion Queue (Base 2.1, section 5.2.1). The queue raises interrupts if it is
    /// given a vector.
    pub fn create_completion_queue(
        id: u16,
        entries: usize,
        ring: Iova,
        vector: Option<u16>,
    ) -> Self {
        let flags =
            vector.map_or(0, |vector| u32::from(vector) << 16 | INTERRUPTS_ENABLED) | CONTIGUOUS;
        let command = Self::new(
            "Create I/O Completion Queue",
            CREATE_COMPLETION_QUEUE,
            sized(id, entries),
            flags,
        );
        Self { kept_memory: [ring, 0], ..command }
    }

    /// Create I/O Submission Queue (Base 2.1, section 5.2.2). Its completions go to the completion
    /// queue with the same ID.
    pub fn create_submission_queue(id: u16, entries: usize, ring: Iova, priority: u32) -> Self {
        let flags = u32::from(id) << 16 | priority << 1 | CONTIGUOUS;
        let command = Self::new(
            "Create I/O Submission Queue",
            CREATE_SUBMISSION_QUEUE,
            sized(id, entries),
            flags,
        );
        Self { kept_memory: [ring, 0], ..command }
    }

    /// Delete I/O Submission Queue.
    pub fn delete_submission_queue(id: u16) -> Self {
        Self::new("Delete I/O Submission Queue", DELETE_SUBMISSION_QUEUE, id.into(), 0)
    }

    /// Delete I/O Completion Queue.
    pub fn delete_completion_queue(id: u16) -> Self {
        Self::new("Delete I/O Completion Queue", DELETE_COMPLETION_QUEUE, id.into(), 0)
    }

    /// The submission queue entry for this command.
    pub fn encode(&self, id: u16, data_pointer: [u64; 2]) -> SubmissionEntry {
        let pair = |dwords: &[u32]| u64::from(dwords[1]) << 32 | u64::from(dwords[0]);
        SubmissionEntry {
            header: header(self.opcode, id, self.namespace_id),
            dwords_2_3: pair(&self.dwords_2_3),
            metadata_pointer: 0,
            data_pointer,
            dwords_10_11: pair(&self.dwords[0..]),
            dwords_12_13: pair(&self.dwords[2..]),
            dwords_14_15: pair(&self.dwords[4..]),
        }
    }
}

fn sized(queue_id: u16, entries: usize) -> u32 {
    (entries as u32 - 1) << 16 | u32::from(queue_id)
}

/// Packs an opcode, a command ID and a namespace ID into dwords 0 and 1 of a submission queue
/// entry.
#[inline]
pub fn header(opcode: u8, id: u16, namespace_id: u32) -> u64 {
    u64::from(namespace_id) << 32 | u64::from(id) << 16 | u64::from(opcode)
}

/// Dwords 2 and 3 of a completion queue entry (Base 2.1, section 4.2.1). They hold the submission
/// queue's head and ID, the command ID, the phase tag and the status. Most I/O commands need
/// nothing else.
#[derive(Clone, Copy, Debug)]
pub struct CompletionEntry(pub u64);

impl CompletionEntry {
    /// The phase tag.
    pub const PHASE: u64 = 1 << 48;

    /// An entry with its phase tag clear.
    pub fn new(queue_id: u16, command_id: u16, status: u16) -> Self {
        Self(u64::from(queue_id) << 16 | u64::from(command_id) << 32 | u64::from(status) << 49)
    }

    /// The ID of the submission queue that the command came from (SQID).
    #[inline]
    pub fn queue_id(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// The command identifier (CID).
    #[inline]
    pub fn id(self) -> u16 {
        (self.0 >> 32) as u16
    }

    /// Success, or the status with which the command failed.
    pub fn result(self) -> Result<(), Status> {
        Status::check((self.0 >> 49) as u16)
    }
}
