//! Writing a command to the submission ring, for the first time or again.

use std::slice;

use vroom_dma::Buffer;
use vroom_spec::command::{DEALLOCATE_ONE_RANGE, SubmissionEntry};

use super::{
    QueuePair,
    command::{ExtraFields, IoCommand, Traits},
    split::Part,
};
use crate::data_pointer::{Position, Segments};

impl QueuePair {
    /// Puts the command of slot `index` in the ring. `traits` are the command's own. They are passed
    /// apart so that the compiler sees what the caller knows of them.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        index: usize,
        command: IoCommand,
        traits: Traits,
        extra: ExtraFields,
    ) {
        let slot = &mut self.slots[index];
        self.gates.note_entry(traits.contains(Traits::EXTRA_FIELDS));
        let entry = self.rings.submissions.push(slot.begin(command, extra));
        if traits.contains(Traits::TRIM) {
            describe_trim(entry, command, &mut slot.list);
        } else if traits.contains(Traits::PART) {
            let Part { owner, position, bytes } = self.details[index].part;
            if bytes > 0 {
                let segments = Segments::new(self.details[owner].data(traits), position, bytes);
                self.data_pointers.describe_part(entry, segments, &mut slot.list);
            }
        } else {
            let is_held = traits.contains(Traits::HELD);
            let data = if is_held {
                self.details[index].data(traits).first()
            } else {
                slot.buffer.as_ref()
            };
            if let Some(buffer) = data {
                entry.data_pointer[0] = buffer.iova();
                self.data_pointers.describe_buffer(entry, buffer, &mut slot.list);
            }
        }
    }

    /// Sends the command that slot `index` keeps.
    #[inline(never)]
    pub(super) fn send_kept(&mut self, index: usize) {
        let command = self.slots[index].command;
        let traits = command.traits();
        let has_extra = traits.contains(Traits::EXTRA_FIELDS);
        let extra = if has_extra { self.details[index].extra } else { ExtraFields::default() };
        self.send(index, command, traits, extra);
    }

    /// Sends a command that has waited in `to_resend`.
    #[cold]
    pub(super) fn resend(&mut self, index: usize) {
        let command = self.slots[index].command;
        if command.is_tagged() {
            self.details[index].extra = command.tags();
            self.slots[index].command = command.with(Traits::EXTRA_FIELDS);
        }
        self.send_kept(index);
        self.slots[index].mark_resent();

        // A search for a bad block reads only the start of the command's memory.
        let Some(search) = self.details[index].tries.search else { return };
        let traits = command.traits();
        let owner = self.owner_of(index);
        let slot = &mut self.slots[index];
        let buffers =
            slot.buffer.as_ref().map_or(self.details[owner].data(traits), slice::from_ref);
        let (position, bytes) = match self.details[index].part {
            part if traits.contains(Traits::PART) => (part.position, part.bytes),
            _ => (Position::default(), buffers[0].len()),
        };
        let segments = Segments::new(buffers, position, search.share_of(bytes));
        self.data_pointers.describe(self.rings.submissions.last_pushed(), segments, &mut slot.list);
    }

    /// Makes `poll` ring the doorbell at the end of its batch.
    #[inline(always)]
    pub(super) fn ring_later(&mut self) {
        self.needs_ring = true;
        self.gates.close_poll();
    }
}

/// Moves a trim's range from its entry to `list`.
#[inline(always)]
fn describe_trim(entry: &mut SubmissionEntry, command: IoCommand, list: &mut Buffer) {
    let address = list.iova();
    let qwords = list.as_chunks_mut::<8>().0;
    // Some drives read a whole page of ranges, however many there are, so the rest must be zero. A
    // PRP list or an SGL that has reached beyond the first range has left an address in qword 2.
    if qwords[2] != [0; 8] {
        qwords.fill([0; 8]);
    }
    qwords[0] = ((command.dword_12 + 1) << 32).to_le_bytes();
    qwords[1] = command.lba.to_le_bytes();
    entry.data_pointer[0] = address;
    entry.dwords_10_11 = DEALLOCATE_ONE_RANGE;
    entry.dwords_12_13 = 0;
}
