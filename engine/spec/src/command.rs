//! Submission and completion queue entries.

use vroom_dma::Iova;

use crate::Status;

pub const SUBMISSION_BYTES: usize = 64;
pub const COMPLETION_BYTES: usize = 16;

/// The commands of the NVM command set that we use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Opcode {
    Flush = 0x00,
    Write = 0x01,
    Read = 0x02,
    WriteZeroes = 0x08,
    DatasetManagement = 0x09,
}

/// Dwords 10 and 11 of a Dataset Management command that deallocates one range.
pub const DEALLOCATE_ONE_RANGE: u64 = 1 << 2 << 32;

/// In dword 12 of a write: it completes only once it is on the media.
pub const FORCE_UNIT_ACCESS: u32 = 1 << 30;

/// The only fields that any of our I/O commands sets. The rest of an entry stays zero.
#[derive(Clone, Copy, Debug)]
pub struct IoEntry {
    /// Dwords 0 and 1.
    pub header: u64,
    pub prp: [Iova; 2],
    pub dwords_10_11: u64,
    pub dword_12: u32,
}

/// What Identify is asked for: its CNS field.
#[derive(Clone, Copy, Debug)]
pub enum Cns {
    Namespace = 0x00,
    Controller = 0x01,
    ActiveNamespaces = 0x02,
    NamespaceDescriptors = 0x03,
    NvmController = 0x06,
    AllocatedNamespaces = 0x10,
}

/// The namespace ID that stands for all of them.
pub const ALL_NAMESPACES: u32 = u32::MAX;

/// Any command, less its ID and its data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Command {
    pub name: &'static str,
    pub opcode: u8,
    pub namespace_id: u32,
    /// The queue that it creates.
    pub ring: Option<Iova>,
    /// Only the drive knows how much data it moves, which may be more than it was given.
    pub has_unknown_length: bool,
    pub dwords_2_3: [u32; 2],
    /// Dwords 10 to 15.
    pub dwords: [u32; 6],
}

impl Command {
    pub fn new(name: &'static str, opcode: u8, dword_10: u32, dword_11: u32) -> Self {
        Self { name, opcode, dwords: [dword_10, dword_11, 0, 0, 0, 0], ..Self::default() }
    }

    pub fn on(self, namespace_id: u32) -> Self {
        Self { namespace_id, ..self }
    }

    pub fn identify(cns: Cns, namespace_id: u32) -> Self {
        Self::new("Identify", 0x06, cns as u32, 0).on(namespace_id)
    }

    /// `flags` are the low half of dword 10, above the page's ID.
    pub fn get_log(page: u8, flags: u16, offset: u64, bytes: usize) -> Self {
        let dwords = (bytes / 4 - 1) as u32;
        let dword_10 = dwords << 16 | u32::from(flags) | u32::from(page);
        let dwords = [dword_10, dwords >> 16, offset as u32, (offset >> 32) as u32, 0, 0];
        Self { dwords, ..Self::new("Get Log Page", 0x02, 0, 0).on(ALL_NAMESPACES) }
    }

    pub fn set_feature(id: u8, value: u32) -> Self {
        Self::new("Set Features", 0x09, id.into(), value)
    }

    pub fn await_event() -> Self {
        Self::new("Asynchronous Event Request", 0x0c, 0, 0)
    }

    pub fn abort(queue_id: u16, command_id: u16) -> Self {
        Self::new("Abort", 0x08, u32::from(command_id) << 16 | u32::from(queue_id), 0)
    }

    /// The queue is contiguous and raises no interrupts.
    pub fn create_completion_queue(id: u16, entries: usize, ring: Iova) -> Self {
        let command = Self::new("Create I/O Completion Queue", 0x05, sized(id, entries), 1);
        Self { ring: Some(ring), ..command }
    }

    /// The queue is contiguous and completes to the queue of the same ID.
    pub fn create_submission_queue(id: u16, entries: usize, ring: Iova, priority: u32) -> Self {
        let flags = u32::from(id) << 16 | priority << 1 | 1;
        let command = Self::new("Create I/O Submission Queue", 0x01, sized(id, entries), flags);
        Self { ring: Some(ring), ..command }
    }

    pub fn delete_submission_queue(id: u16) -> Self {
        Self::new("Delete I/O Submission Queue", 0x00, id.into(), 0)
    }

    pub fn delete_completion_queue(id: u16) -> Self {
        Self::new("Delete I/O Completion Queue", 0x04, id.into(), 0)
    }

    /// The whole entry, as eight qwords.
    pub fn encode(&self, id: u16, prp: [Iova; 2]) -> [u64; 8] {
        let pair = |dwords: &[u32]| u64::from(dwords[1]) << 32 | u64::from(dwords[0]);
        let [first, second, third] = [0, 2, 4].map(|low| pair(&self.dwords[low..]));
        let header = header(self.opcode, id, self.namespace_id);
        [header, pair(&self.dwords_2_3), 0, prp[0], prp[1], first, second, third]
    }
}

fn sized(queue_id: u16, entries: usize) -> u32 {
    (entries as u32 - 1) << 16 | u32::from(queue_id)
}

/// Dwords 0 and 1 of any command.
#[inline]
pub fn header(opcode: u8, id: u16, namespace_id: u32) -> u64 {
    u64::from(namespace_id) << 32 | u64::from(id) << 16 | u64::from(opcode)
}

/// Dwords 2 and 3 of a completion, which are all that an I/O command needs: the submission queue's
/// head and ID, the command's ID, the phase and the status.
#[derive(Clone, Copy, Debug)]
pub struct CompletionEntry(pub u64);

impl CompletionEntry {
    pub const PHASE: u64 = 1 << 48;

    pub fn queue_id(self) -> u16 {
        (self.0 >> 16) as u16
    }

    #[inline]
    pub fn id(self) -> u16 {
        (self.0 >> 32) as u16
    }

    pub fn result(self) -> Result<(), Status> {
        Status::check((self.0 >> 49) as u16)
    }
}
