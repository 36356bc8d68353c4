//! The fast path for a read or write whose protection information (PI) the controller generates and
//! strips. No metadata is in host memory then, so the command differs from a plain one only in its
//! flags and its reference tag.

use vroom_dma::Buffer;
use vroom_spec::{command::SubmissionEntry, metadata::prinfo};

use super::{
    QueuePair, Rejected,
    slot::{IoCommand, Transfer},
};
use crate::data_pointer::rarely;

impl IoCommand {
    /// Whether a fast-path command asks the controller to handle PI (PRACT), and so needs a
    /// reference tag.
    pub fn is_tagged(&self) -> bool {
        self.dword_12 & u64::from(prinfo::ACTION) != 0
    }

    /// Dwords 14 and 15 of a tagged command. The reference tag is the low 32 bits of the LBA.
    #[inline(always)]
    pub fn tags(&self) -> u64 {
        (self.lba as u32).into()
    }
}

impl QueuePair {
    /// Submits a transfer that the plain fast path has declined. If this path does not suit it
    /// either, it goes on to `submit_lent_transfer`.
    #[inline(always)]
    pub(super) fn submit_tagged_transfer(
        &mut self,
        transfer: Transfer,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        rarely();
        let Transfer { direction, namespace, lba, nlb } = transfer;
        if !transfer.fits(namespace.max_tagged_blocks, &buffer, self.tagged_submit_key) {
            return self.submit_lent_transfer(direction, namespace, lba, nlb, buffer, tag);
        }
        let slot = &mut self.slots[self.first_free];
        self.first_free = slot.next_free;
        self.in_flight += 1;

        let command = Transfer { nlb: nlb | namespace.tagged_flags, ..transfer }.command();
        let entry = self.rings.submissions.push(SubmissionEntry {
            data_pointer: [buffer.iova(), 0],
            dwords_14_15: command.tags(),
            ..slot.begin(command)
        });
        let (buffer, list) = slot.hold(buffer, tag);
        self.data_pointers.describe_buffer(entry, buffer, list);
        Ok(())
    }
}
