//! Submission and completion queue entries.

use super::Status;
use crate::dma::Iova;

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
    pub opcode: Opcode,
    pub id: u16,
    pub namespace_id: u32,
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
}

/// An admin command, less its ID.
#[derive(Clone, Copy, Debug, Default)]
pub struct AdminCommand {
    pub name: &'static str,
    pub opcode: u8,
    pub namespace_id: u32,
    pub prp: [Iova; 2],
    /// Dwords 10 to 15.
    pub dwords: [u32; 6],
}

impl AdminCommand {
    fn new(name: &'static str, opcode: u8, dword_10: u32, dword_11: u32) -> Self {
        Self { name, opcode, dwords: [dword_10, dword_11, 0, 0, 0, 0], ..Self::default() }
    }

    pub fn identify(cns: Cns, namespace_id: u32) -> Self {
        Self { namespace_id, ..Self::new("Identify", 0x06, cns as u32, 0) }
    }

    pub fn set_number_of_queues(pairs: u16) -> Self {
        let from_zero = u32::from(pairs - 1);
        Self::new("Set Features (Number of Queues)", 0x09, 0x07, from_zero << 16 | from_zero)
    }

    /// The queue is contiguous and raises no interrupts.
    pub fn create_completion_queue(id: u16, entries: usize, ring: Iova) -> Self {
        let command = Self::new("Create I/O Completion Queue", 0x05, sized(id, entries), 1);
        Self { prp: [ring, 0], ..command }
    }

    /// The queue is contiguous and completes to the queue of the same ID.
    pub fn create_submission_queue(id: u16, entries: usize, ring: Iova) -> Self {
        let flags = u32::from(id) << 16 | 1;
        let command = Self::new("Create I/O Submission Queue", 0x01, sized(id, entries), flags);
        Self { prp: [ring, 0], ..command }
    }

    pub fn delete_submission_queue(id: u16) -> Self {
        Self::new("Delete I/O Submission Queue", 0x00, id.into(), 0)
    }

    pub fn delete_completion_queue(id: u16) -> Self {
        Self::new("Delete I/O Completion Queue", 0x04, id.into(), 0)
    }

    /// The whole entry, as eight qwords.
    pub fn encode(&self, id: u16) -> [u64; 8] {
        let pair = |low: usize| u64::from(self.dwords[low + 1]) << 32 | u64::from(self.dwords[low]);
        let header = header(self.opcode, id, self.namespace_id);
        [header, 0, 0, self.prp[0], self.prp[1], pair(0), pair(2), pair(4)]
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

/// Dword 3 of a completion, which is all that an I/O command needs.
#[derive(Clone, Copy, Debug)]
pub struct CompletionEntry(pub u32);

impl CompletionEntry {
    pub const PHASE: u32 = 1 << 16;

    #[inline]
    pub fn id(self) -> u16 {
        self.0 as u16
    }

    #[inline]
    pub fn result(self) -> Result<(), Status> {
        Status::check((self.0 >> 17) as u16)
    }
}
