//! An I/O command in the form that a queue's slot stores, so that the command can be sent later, or
//! sent again.

use vroom_spec::{
    Lba,
    command::{self, Opcode, SubmissionEntry},
    metadata::prinfo,
};

use crate::events::CommandSummary;

/// The bits of dword 12 that hold the block count minus one.
pub const NLB: u64 = 0xffff;

bitflags::bitflags! {
    /// Flags for what a request needs beyond a plain read or write. Each flag stands for a step in
    /// submitting or completing the request, and requests without the flag skip that step. The
    /// flags also say which of the slot's [details](super::details::SlotDetails) are valid.
    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Traits: u16 {
        /// The command is never sent a second time.
        const SENT_ONCE = 1;
        /// The program has supplied the command's dwords, so the driver does not interpret them.
        const RAW = 1 << 1;
        /// The command is a trim. Its range is passed to the drive in the slot's `list` buffer.
        const TRIM = 1 << 2;
        /// The command's submission entry has [`ExtraFields`].
        const EXTRA_FIELDS = 1 << 3;
        /// The drive uses the program's own buffer for metadata.
        const DIRECT_METADATA = 1 << 4;
        /// The request's buffers are stored in the slot's `SlotDetails`, and not in the `Slot`
        /// itself.
        const HELD = 1 << 5;
        /// The request is split into several commands, called parts, and this command is one of
        /// them.
        const PART = 1 << 6;
        /// The request waits for earlier writes to its zones, and later writes to those zones wait
        /// for this request.
        const ORDERED = 1 << 7;
        /// The request's buffer is mapped for this request only.
        const LENT = 1 << 8;
        /// The drive transfers data to or from the slot's bounce buffer, instead of the program's
        /// buffers.
        const BOUNCED = 1 << 9;
        /// The host copies, makes or checks the metadata.
        const HOST_METADATA = 1 << 10;
        /// The data of the whole split request is one contiguous range of device addresses, and the
        /// request is not split at zone boundaries.
        const CONTIGUOUS = 1 << 11;

        /// The traits for which a successful completion needs more work than returning the slot's
        /// buffer.
        const FOLLOW_UP = Self::HELD.bits() | Self::PART.bits() | Self::ORDERED.bits() | Self::LENT.bits();
    }
}

/// Sets of traits for which the code that submits and completes requests is specialised. That code
/// is written once, and compiled once for each set. Each copy handles only requests whose traits
/// are all in its set, so the compiler removes the steps for other traits.
impl Traits {
    pub const SIMPLE: Self = Self::SENT_ONCE
        .union(Self::RAW)
        .union(Self::TRIM)
        .union(Self::EXTRA_FIELDS)
        .union(Self::HELD);
    pub const ZONED: Self = Self::SIMPLE.union(Self::ORDERED);
    pub const WITH_METADATA: Self = Self::SIMPLE.union(Self::DIRECT_METADATA);
    pub const WITH_HOST_METADATA: Self = Self::WITH_METADATA.union(Self::HOST_METADATA);
    pub const MAPPED: Self = Self::SIMPLE.union(Self::LENT);
    pub const SPLIT: Self = Self::SIMPLE.union(Self::PLAIN_PART);

    /// The traits of each command of a read or write that is split, but needs no other special
    /// handling.
    pub const PLAIN_PART: Self = Self::HELD.union(Self::PART).union(Self::CONTIGUOUS);
}

/// The fields of a submission entry that a plain read or write leaves zero.
#[derive(Clone, Copy, Default)]
pub struct ExtraFields {
    pub dwords_2_3: u64,
    pub metadata_pointer: u64,
    pub dwords_14_15: u64,
}

/// The fields that every I/O command has.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoCommand {
    /// Dwords 0 and 1, with the command's `Traits` stored in the bits of the command ID. A plain
    /// read or write has no traits, so storing its header clears the traits of the slot's previous
    /// command at no extra cost.
    header: u64,
    pub lba: Lba,
    /// Dword 12 in the low half: the block count minus one (NLB), and the flags. Dword 13 is the
    /// high half. A trim uses all of dword 12 for its count.
    pub dword_12: u64,
}

impl IoCommand {
    #[inline(always)]
    pub fn new(opcode: u8, namespace_id: u32, lba: Lba, dword_12: u64, traits: Traits) -> Self {
        Self { header: command::header(opcode, traits.bits(), namespace_id), lba, dword_12 }
    }

    #[inline(always)]
    pub fn traits(&self) -> Traits {
        Traits::from_bits_retain((self.header >> 16) as u16)
    }

    #[inline(always)]
    pub fn with(self, traits: Traits) -> Self {
        Self { header: self.header | u64::from(traits.bits()) << 16, ..self }
    }

    /// Builds the command's submission entry. The data pointer is left empty, and the ring fills in
    /// the command ID later.
    #[inline(always)]
    pub fn entry(&self, extra: ExtraFields) -> SubmissionEntry {
        SubmissionEntry {
            header: self.header,
            dwords_2_3: extra.dwords_2_3,
            metadata_pointer: extra.metadata_pointer,
            data_pointer: [0, 0],
            dwords_10_11: self.lba,
            dwords_12_13: self.dword_12,
            dwords_14_15: extra.dwords_14_15,
        }
    }

    #[inline(always)]
    pub fn opcode(&self) -> u8 {
        self.header as u8
    }

    #[inline(always)]
    pub fn namespace_id(&self) -> u32 {
        (self.header >> 32) as u32
    }

    #[inline(always)]
    pub fn sends_data(&self) -> bool {
        command::sends_data(self.opcode())
    }

    #[inline(always)]
    pub fn receives_data(&self) -> bool {
        command::receives_data(self.opcode())
    }

    /// The block count of a read, a write, or another command that has an NLB field.
    #[inline(always)]
    pub fn blocks(&self) -> u64 {
        (self.dword_12 & NLB) + 1
    }

    /// Whether this command has `opcode`, and is not a raw command that the program supplied.
    pub fn is(&self, opcode: Opcode) -> bool {
        self.opcode() == opcode as u8 && !self.traits().contains(Traits::RAW)
    }

    /// Whether `submit_transfer` sent this command with a reference tag. The slot does not store
    /// that tag, so `tags` computes it again.
    pub fn is_tagged(&self) -> bool {
        self.traits().is_empty() && self.dword_12 & u64::from(prinfo::ACTION) != 0
    }

    /// Returns the extra fields of a command that `submit_transfer` sent with a reference tag. That
    /// tag is the low 32 bits of the LBA.
    #[inline(always)]
    pub fn tags(&self) -> ExtraFields {
        ExtraFields { dwords_14_15: (self.lba as u32).into(), ..ExtraFields::default() }
    }

    pub fn summary(&self) -> CommandSummary {
        let lba = Some(self.lba);
        let blocks = Some(self.blocks());
        let known = [
            (Opcode::Read, "Read", lba, blocks),
            (Opcode::Write, "Write", lba, blocks),
            (Opcode::Compare, "Compare", lba, blocks),
            (Opcode::WriteZeroes, "Write Zeroes", lba, blocks),
            (Opcode::ZoneAppend, "Zone Append", lba, blocks),
            (Opcode::DatasetManagement, "Dataset Management", lba, self.dword_12.checked_add(1)),
            (Opcode::ZoneManagementSend, "Zone Management Send", lba, None),
            (Opcode::Flush, "Flush", None, None),
        ];
        let (name, lba, blocks) = (known.into_iter().find(|(opcode, ..)| self.is(*opcode)))
            .map_or(("a raw command", None, None), |(_, name, lba, blocks)| (name, lba, blocks));
        let namespace_id = Some(self.namespace_id());
        CommandSummary { name, opcode: self.opcode(), is_admin: false, namespace_id, lba, blocks }
    }
}
