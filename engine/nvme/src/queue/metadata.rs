//! The metadata of a request: where the drive finds it, and who makes and checks its protection
//! information (PI).
//!
//! By default, a program's buffers hold only data. Separate metadata is therefore staged in a
//! buffer of the slot, and interleaved metadata is merged with the data in the slot's bounce
//! buffer.

use vroom_dma::Buffer;
use vroom_error::Rejection;
use vroom_spec::{
    Lba, Status,
    command::{Opcode, SubmissionEntry},
    metadata::{MetadataFormat, PiFormat, PiType, prinfo},
};

use super::request::{Operation, Payload, PiRequest, Request};
use crate::{
    namespace::Namespace,
    options::PiMode,
    pi::{PiSettings, ProtectedBlock},
};

/// Where the metadata is while the drive has the request.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// No metadata is transferred, because the controller makes or strips all of it.
    Nowhere,
    /// In the slot's `staged_metadata` buffer.
    Staged,
    /// After each block, in the slot's bounce buffer.
    Bounced,
    /// After each block, in the program's buffer.
    Payload,
}

/// What the host does with protection information.
#[derive(Clone, Copy, PartialEq)]
enum HostWork {
    None,
    Protect,
    Check,
}

/// How one request treats metadata.
#[derive(Clone, Copy)]
pub struct MetadataPlan {
    format: MetadataFormat,
    block_bytes: usize,
    settings: PiSettings,
    /// The request's first block, and its reference tag.
    lba: Lba,
    reference_tag: u64,
    pub place: Place,
    host_work: HostWork,
    pub has_own_pi: bool,
    /// The protection information bits of dword 12 (PRINFO).
    pub flags: u32,
}

/// The buffers of one request, borrowed from its slot.
pub struct RequestMemory<'a> {
    pub payload: &'a mut Payload,
    /// The program's own buffer for metadata.
    pub metadata: &'a mut Option<Buffer>,
    pub bounce: &'a mut Option<Buffer>,
    pub staged_metadata: &'a mut Option<Buffer>,
    /// Whether the drive transfers the data in `bounce` instead of `payload`.
    pub is_bounced: bool,
}

fn require(holds: bool, rule: &'static str) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(Rejection::Inconsistent(rule)) }
}

impl MetadataPlan {
    /// Returns `None` if the request involves no metadata.
    pub fn new(namespace: &Namespace, request: &Request) -> Result<Option<Self>, Rejection> {
        let Request { operation, lba, pi: asked, .. } = *request;
        let is_transfer = matches!(operation, Operation::Transfer(_));
        let concerns_metadata = is_transfer || matches!(operation, Operation::WriteZeroes { .. });
        let brings_metadata = request.metadata.is_some() || asked.has_extended_blocks;
        let Some(format) = namespace.metadata.filter(|_| concerns_metadata) else {
            let rule =
                "the request has metadata or tags, but its namespace or its command has none";
            return require(!brings_metadata && asked == PiRequest::default(), rule).map(|()| None);
        };
        Self::check(format, request, brings_metadata)?;

        let mut settings = namespace.pi;
        if let Some(tag_and_mask) = asked.application_tag {
            (settings.application_tag, settings.application_mask) = tag_and_mask;
        }
        let (host_work, flags) = format.pi.map_or((HostWork::None, 0), |pi| {
            Self::divide_work(format, pi, &settings, request, brings_metadata)
        });
        let is_stripped = flags & prinfo::ACTION != 0 && format.spare_bytes() == 0;
        require(
            !is_stripped || !asked.has_extended_blocks,
            "the controller makes all of this write's metadata; give it plain blocks",
        )?;
        Ok(Some(Self {
            format,
            block_bytes: namespace.block_bytes(),
            settings,
            lba,
            reference_tag: asked.reference_tag.unwrap_or(lba),
            place: match (is_stripped || !is_transfer, format.is_interleaved) {
                (true, _) => Place::Nowhere,
                (false, false) => Place::Staged,
                (false, true) if asked.has_extended_blocks => Place::Payload,
                (false, true) => Place::Bounced,
            },
            host_work,
            has_own_pi: asked.has_own_pi,
            flags,
        }))
    }

    fn check(
        format: MetadataFormat,
        request: &Request,
        brings_metadata: bool,
    ) -> Result<(), Rejection> {
        let Request { operation, lba, pi: asked, .. } = *request;
        let is_one_buffer =
            matches!(request.payload, Payload::Buffer(_)) && request.metadata.is_none();
        require(
            !asked.has_extended_blocks || format.is_interleaved && is_one_buffer,
            "extended blocks need a single buffer for data and metadata, and a namespace that interleaves metadata",
        )?;
        require(
            !brings_metadata || matches!(operation, Operation::Transfer(_)),
            "only a request with data can have metadata",
        )?;
        require(
            !asked.has_own_pi || brings_metadata && operation.sends_data(),
            "only a write that has metadata can bring its own protection information",
        )?;
        let Some(pi) = format.pi else {
            let has_tags = asked.reference_tag.is_some() || asked.application_tag.is_some();
            return require(
                !has_tags && !asked.has_own_pi,
                "the namespace has no protection information",
            );
        };
        let tag = asked.reference_tag;
        let mask = pi.reference_mask();
        require(tag.is_none_or(|tag| tag <= mask), "the reference tag has too many bits")?;
        require(
            pi.kind != PiType::One || tag.is_none_or(|tag| tag == lba & mask),
            "with type 1 protection, the reference tag must be the LBA",
        )
    }

    fn divide_work(
        format: MetadataFormat,
        pi: PiFormat,
        settings: &PiSettings,
        request: &Request,
        brings_metadata: bool,
    ) -> (HostWork, u32) {
        let Operation::Transfer(opcode) = request.operation else {
            // Write Zeroes may not ask for PI checks. The controller only generates the PI.
            return (HostWork::None, prinfo::ACTION);
        };
        let checks = settings.checks(pi);
        let is_append = opcode == Opcode::ZoneAppend;
        // Only the controller knows where an append lands, so by default it makes the reference
        // tags.
        let mode = match settings.mode {
            None if is_append => PiMode::Controller,
            None if request.pi.has_extended_blocks => PiMode::Host,
            _ => settings.mode_for(format),
        };
        let (work, flags) = match (opcode, mode) {
            (Opcode::Read, PiMode::Host) => (HostWork::Check, 0),
            (Opcode::Read, _) if brings_metadata || format.spare_bytes() > 0 => {
                (HostWork::None, checks)
            }
            (_, PiMode::Host) if request.pi.has_own_pi => (HostWork::Check, checks),
            _ if request.pi.has_own_pi => (HostWork::None, checks),
            // Compare may not ask the controller to generate PI (PRACT), so the host does it.
            (_, PiMode::Host) | (Opcode::Compare, _) => (HostWork::Protect, checks),
            _ => (HostWork::None, prinfo::ACTION | checks),
        };
        let has_own_tags = pi.kind == PiType::Two && request.pi.reference_tag.is_some();
        let remaps = is_append && pi.kind != PiType::Three && !has_own_tags;
        (work, flags | (u32::from(remaps) * prinfo::REMAP))
    }

    /// The bytes that each block takes up in a transfer, including interleaved metadata.
    pub fn transferred_block_bytes(&self) -> usize {
        let is_interleaved = matches!(self.place, Place::Bounced | Place::Payload);
        self.block_bytes + if is_interleaved { self.format.bytes } else { 0 }
    }

    pub fn bytes_for(&self, blocks: u64) -> usize {
        blocks as usize * self.format.bytes
    }

    /// Whether the payload must be copied to the bounce buffer. That is so for interleaved
    /// metadata, and for a list of buffers whose guards the host computes, since it needs each
    /// block in one piece.
    pub fn needs_bounce(&self, payload: &Payload) -> bool {
        let may_need_data = self.host_work != HostWork::None || self.has_own_pi;
        self.place == Place::Bounced || may_need_data && payload.buffers().len() > 1
    }

    fn reference_tag(&self, pi: PiFormat, blocks_before: u64) -> u64 {
        let step = if pi.kind == PiType::Three { 0 } else { blocks_before };
        self.reference_tag.wrapping_add(step) & pi.reference_mask()
    }

    /// Adds the metadata pointer and the tags to the entry of the command that starts at `lba`.
    pub fn describe(&self, entry: &mut SubmissionEntry, lba: Lba, staged: Option<&Buffer>) {
        let blocks_before = lba - self.lba;
        if let (Place::Staged, Some(staged)) = (self.place, staged) {
            entry.metadata_pointer = staged.iova() + self.bytes_for(blocks_before) as u64;
        }
        let Some(pi) = self.format.pi else { return };
        let PiSettings { application_tag, application_mask, .. } = self.settings;
        let reference_tag = self.reference_tag(pi, blocks_before);
        // The tag's high bits are in dword 3.
        entry.dwords_2_3 = reference_tag >> 32 << 32;
        entry.dwords_14_15 = u64::from(application_mask) << 48
            | u64::from(application_tag) << 32
            | u64::from(reference_tag as u32);
    }

    /// Calls `visit` for each block. It gets the block's index, its data and metadata as the drive
    /// sees them, and its slice of the program's metadata buffer if there is one.
    fn for_each_block(
        &self,
        memory: RequestMemory,
        mut visit: impl FnMut(usize, &[u8], &mut [u8], Option<&mut [u8]>) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let RequestMemory { payload, metadata, bounce, staged_metadata, is_bounced } = memory;
        let mut own = metadata.iter_mut().flat_map(|buffer| buffer.chunks_mut(self.format.bytes));
        let extended = match (self.place, staged_metadata) {
            (Place::Staged, Some(staged)) => {
                let buffers = if is_bounced { bounce.as_slice() } else { payload.buffers() };
                // If there are several buffers here, no guard is computed from them, since they
                // would have been bounced. Empty data is then enough.
                let whole = if let [only] = buffers { &only[..] } else { &[] };
                let mut data = whole.chunks(self.block_bytes);
                return staged.chunks_mut(self.format.bytes).enumerate().try_for_each(
                    |(index, metadata)| {
                        visit(index, data.next().unwrap_or_default(), metadata, own.next())
                    },
                );
            }
            (Place::Bounced, _) => bounce.as_mut_slice(),
            (Place::Payload, _) => payload.owned_buffers(),
            _ => &mut [],
        };
        let blocks = extended
            .iter_mut()
            .flat_map(|buffer| buffer.chunks_mut(self.transferred_block_bytes()));
        blocks.enumerate().try_for_each(|(index, block)| {
            let (data, metadata) = block.split_at_mut(self.block_bytes);
            visit(index, data, metadata, own.next())
        })
    }

    fn work_on(
        &self,
        work: HostWork,
        index: usize,
        data: &[u8],
        metadata: &mut [u8],
    ) -> Result<(), Status> {
        let Some(pi) = self.format.pi.filter(|_| work != HostWork::None) else { return Ok(()) };
        let block = ProtectedBlock::new(pi, data, metadata);
        let tag = self.reference_tag(pi, index as u64);
        if work == HostWork::Protect {
            block.protect(&self.settings, tag);
            return Ok(());
        }
        let failure = |field| Status::mismatch_on_host(field).at_block(self.lba + index as u64);
        block.check(&self.settings, tag).map_err(failure)
    }

    /// Prepares the metadata before the request's first command. It fails if the program's own PI
    /// is wrong.
    pub fn begin(&self, memory: RequestMemory, is_read: bool) -> Result<(), Status> {
        self.for_each_block(memory, |index, data, metadata, own| {
            match own.filter(|_| !is_read) {
                Some(own) => metadata.copy_from_slice(own),
                None if self.place == Place::Payload => {}
                // A read clears the metadata too, so that what the previous request left cannot
                // pass for the drive's.
                None => metadata.fill(0),
            }
            if is_read { Ok(()) } else { self.work_on(self.host_work, index, data, metadata) }
        })
    }

    /// Checks the metadata after a read's last command. The program gets all metadata, even after a
    /// mismatch.
    pub fn end_read(&self, memory: RequestMemory) -> Result<(), Status> {
        let mut result = Ok(());
        self.for_each_block(memory, |index, data, metadata, own| {
            own.into_iter().for_each(|own| own.copy_from_slice(metadata));
            result = result.and_then(|()| self.work_on(self.host_work, index, data, metadata));
            Ok(())
        })
        .and(result)
    }

    /// The controller has refused a write's PI without naming a block. This finds the block on the
    /// host, and adds it to `status`.
    pub fn locate(&self, memory: RequestMemory, status: Status) -> Status {
        let found = self.for_each_block(memory, |index, data, metadata, _| {
            self.work_on(HostWork::Check, index, data, metadata)
        });
        let same = found.err().filter(|found| found.mismatch() == status.mismatch());
        same.and_then(Status::block).map_or(status, |lba| status.at_block(lba))
    }
}
