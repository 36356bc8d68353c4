//! The metadata of one request: the fields of its commands, and the host's work on it.
//!
//! By default, a program's buffers hold only data. Separate metadata is therefore staged in a
//! buffer of the slot, and interleaved metadata is merged with the data in the slot's bounce
//! buffer.

use vroom_spec::{
    Lba, Status,
    metadata::{PiFormat, PiType},
};

use super::{
    command::{ExtraFields, Traits},
    request::{Parameters, Payload},
};
use crate::{
    metadata_handling::{Handling, HostWork, Place},
    namespace::Namespace,
    pi::{PiSettings, ProtectedBlock},
};

/// How one request treats metadata.
#[derive(Clone, Copy, Default)]
pub struct MetadataPlan {
    handling: Handling,
    pub has_own_pi: bool,
    pi: Option<PiFormat>,
    settings: PiSettings,
    /// The sizes of one block's data and of its metadata.
    block_bytes: usize,
    metadata_bytes: usize,
    /// The request's first block, and that block's reference tag.
    pub lba: Lba,
    reference_tag: u64,
    reference_mask: u64,
    pub blocks: u64,
    /// The address at which the drive finds separate metadata, or zero if there is none.
    address: u64,
}

/// The buffers of one request, borrowed from its slot.
pub struct RequestMemory<'a> {
    pub payload: &'a mut Payload,
    /// The program's own buffer for metadata.
    pub own_metadata: Option<&'a mut [u8]>,
    /// The bounce buffer, if the drive transfers that instead of `payload`.
    pub bounce: Option<&'a mut [u8]>,
    pub staged_metadata: &'a mut [u8],
}

impl MetadataPlan {
    #[inline(always)]
    pub fn new(
        namespace: &Namespace,
        request: &Parameters,
        handling: Handling,
        blocks: u64,
        address: u64,
    ) -> Self {
        Self {
            handling,
            has_own_pi: request.pi.has_own_pi,
            pi: namespace.metadata.and_then(|format| format.pi),
            settings: request.pi.applied_to(namespace.pi),
            block_bytes: namespace.block_bytes(),
            metadata_bytes: namespace.metadata_bytes(),
            lba: request.lba,
            reference_tag: request.pi.reference_tag.unwrap_or(request.lba),
            reference_mask: namespace.handling.reference_mask,
            blocks,
            address,
        }
    }

    #[inline(always)]
    fn reference_tag(&self, blocks_before: u64) -> u64 {
        let is_constant = self.pi.is_some_and(|pi| pi.kind == PiType::Three);
        let step = if is_constant { 0 } else { blocks_before };
        self.reference_tag.wrapping_add(step) & self.reference_mask
    }

    /// Returns the metadata pointer, reference tag and application tag for the command that starts
    /// at `lba`. Without protection information, `reference_mask` and the PI settings are zero, so
    /// both tags are zero too.
    #[inline(always)]
    pub fn fields_at(&self, lba: Lba) -> ExtraFields {
        let blocks_before = lba - self.lba;
        let offset = if self.address == 0 { 0 } else { blocks_before * self.metadata_bytes as u64 };
        let PiSettings { application_tag, application_mask, .. } = self.settings;
        let reference_tag = self.reference_tag(blocks_before);
        ExtraFields {
            // The bits of the reference tag above the low 32 go in dword 3.
            dwords_2_3: reference_tag >> 32 << 32,
            metadata_pointer: self.address + offset,
            dwords_14_15: u64::from(application_mask) << 48
                | u64::from(application_tag) << 32
                | u64::from(reference_tag as u32),
        }
    }

    /// Returns how the payload is laid out in a bounce buffer of `bytes`, as a pair: the distance
    /// from the start of one piece of data to the next, and the length of each piece. The distance
    /// exceeds the length if metadata is interleaved with the blocks.
    pub fn bounce_layout(&self, traits: Traits, bytes: usize) -> (usize, usize) {
        if traits.contains(Traits::HOST_METADATA) && self.handling.place == Place::Bounced {
            (self.block_bytes + self.metadata_bytes, self.block_bytes)
        } else {
            (bytes, bytes)
        }
    }

    /// Calls `visit` for each block. It gets the block's index, its data and metadata as the drive
    /// sees them, and its slice of the program's metadata buffer if there is one.
    #[inline(always)]
    fn for_each_block(
        &self,
        memory: RequestMemory,
        mut visit: impl FnMut(usize, &[u8], &mut [u8], Option<&mut [u8]>) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let RequestMemory { payload, mut own_metadata, bounce, staged_metadata } = memory;
        let Self { block_bytes, metadata_bytes, .. } = *self;
        let mut visit = |index: usize, data: &[u8], metadata: &mut [u8]| {
            let own = own_metadata
                .as_mut()
                .map(|own| &mut own[index * metadata_bytes..][..metadata_bytes]);
            visit(index, data, metadata, own)
        };
        let mut indices = 0..self.blocks as usize;
        if self.handling.place == Place::Separate {
            // A payload of several buffers is always bounced if the host must compute guards. So if
            // such a payload has no bounce buffer, no guard is computed, and an empty slice can
            // stand in for the data.
            let whole: &[u8] = match (bounce, payload.buffers()) {
                (Some(bounce), _) => bounce,
                (None, [only]) => only,
                (None, _) => &[],
            };
            return indices.try_for_each(|index| {
                let data = whole.get(index * block_bytes..(index + 1) * block_bytes);
                let metadata = &mut staged_metadata[index * metadata_bytes..][..metadata_bytes];
                visit(index, data.unwrap_or_default(), metadata)
            });
        }
        let extended = match (self.handling.place, bounce, payload) {
            (Place::Bounced, Some(bounce), _) => bounce,
            (Place::Payload, _, Payload::Buffer(buffer)) => buffer,
            _ => return Ok(()),
        };
        indices.zip(extended.chunks_mut(block_bytes + metadata_bytes)).try_for_each(
            |(index, block)| {
                let (data, metadata) = block.split_at_mut(block_bytes);
                visit(index, data, metadata)
            },
        )
    }

    #[inline(always)]
    fn work_on(
        &self,
        work: HostWork,
        index: usize,
        data: &[u8],
        metadata: &mut [u8],
    ) -> Result<(), Status> {
        let Some(pi) = self.pi.filter(|_| work != HostWork::None) else { return Ok(()) };
        let block = ProtectedBlock::new(pi, data, metadata);
        let tag = self.reference_tag(index as u64);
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
        // Only metadata in the bounce buffer needs clearing here. A buffer of staged metadata has
        // already been cleared as a whole.
        let clears = self.handling.place == Place::Bounced;
        if is_read && !clears {
            return Ok(());
        }
        self.for_each_block(memory, |index, data, metadata, own| {
            match own.filter(|_| !is_read) {
                Some(own) => metadata.copy_from_slice(own),
                // Clear the metadata before a read too, so that bytes left over from the previous
                // request cannot be mistaken for metadata from the drive.
                None if clears => metadata.fill(0),
                None => {}
            }
            if is_read {
                Ok(())
            } else {
                self.work_on(self.handling.host_work, index, data, metadata)
            }
        })
    }

    /// Checks the metadata after a read's last command has completed. All metadata is copied to the
    /// program's metadata buffer, if there is one, even if a check fails.
    pub fn end_read(&self, memory: RequestMemory) -> Result<(), Status> {
        let mut result = Ok(());
        self.for_each_block(memory, |index, data, metadata, own| {
            own.into_iter().for_each(|own| own.copy_from_slice(metadata));
            result =
                result.and_then(|()| self.work_on(self.handling.host_work, index, data, metadata));
            Ok(())
        })
        .and(result)
    }

    /// Finds the block with the wrong PI by checking each block on the host, and adds that block to
    /// `status`. This is for a write whose PI the controller has refused without naming a block.
    #[cold]
    pub fn locate(&self, memory: RequestMemory, status: Status) -> Status {
        let found = self.for_each_block(memory, |index, data, metadata, _| {
            self.work_on(HostWork::Check, index, data, metadata)
        });
        let same = found.err().filter(|found| found.mismatch() == status.mismatch());
        same.and_then(Status::block).map_or(status, |lba| status.at_block(lba))
    }
}
