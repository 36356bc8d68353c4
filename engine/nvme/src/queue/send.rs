//! Writing a command to the submission ring, for the first time or again.

use std::slice;

use vroom_dma::Buffer;
use vroom_spec::command::{DEALLOCATE_ONE_RANGE, SubmissionEntry};

use super::{
    QueuePair,
    command::{ExtraFields, IoCommand, Traits},
    split::Part,
};
use crate::data_pointer::{Position, Segment, Segments};

impl QueuePair {
    /// Writes the command of slot `index` to the submission ring. `traits` must be the command's
    /// own traits. They are a separate argument so that the compiler can use what the caller knows
    /// about them at compile time. For a command of a split request, `segment` may give the
    /// command's memory as one contiguous range.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        index: usize,
        command: IoCommand,
        traits: Traits,
        extra: ExtraFields,
        segment: Option<Segment>,
    ) {
        let slot = &mut self.slots[index];
        self.gates.note_entry(traits.contains(Traits::EXTRA_FIELDS));
        let entry = self.rings.submissions.push(command.entry(extra), slot.begin(command, traits));
        if traits.contains(Traits::TRIM) {
            describe_trim(entry, command, &mut slot.list);
        } else if let Some(segment) = segment {
            self.data_pointers.describe_segment(entry, segment, &mut slot.list);
        } else if traits.contains(Traits::PART) {
            let Part { position, bytes } = self.details[index].part;
            let owner = slot.owner();
            if bytes > 0 {
                let segments = Segments::new(self.details[owner].data(traits), position, bytes);
                self.data_pointers.describe(entry, segments, &mut slot.list);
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

    /// Sends the command that is already stored in slot `index`.
    #[inline(never)]
    fn send_kept(&mut self, index: usize) {
        let command = self.slots[index].command;
        let traits = command.traits();
        let has_extra = traits.contains(Traits::EXTRA_FIELDS);
        let extra = if has_extra { self.details[index].extra } else { ExtraFields::default() };
        let is_contiguous = traits.contains(Traits::CONTIGUOUS);
        let segment =
            is_contiguous.then(|| self.details[self.owner_of(index)].split.segment_of(command));
        self.send(index, command, traits, extra, segment);
    }

    /// Sends the first command of the request in slot `index`, now that the earlier writes to its
    /// zone have finished.
    #[inline(always)]
    pub(super) fn send_in_turn(&mut self, index: usize) {
        let command = self.slots[index].command;
        if command.traits() == Traits::ORDERED {
            self.send(index, command, Traits::ORDERED, ExtraFields::default(), None);
        } else {
            self.send_kept(index);
        }
        // The zone is idle until the drive gets this command, so ring the doorbell at once, unless
        // more completions are waiting to be processed.
        if self.rings.completions.peek().is_none() { self.ring() } else { self.ring_later() }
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
        let tries = &self.details[index].tries;
        // Mark only a real retry or a step of a bisection, because a marked command completes on
        // the slow path. A command that has only waited for its zone, or for the queue to be
        // rebuilt, needs no mark.
        if tries.retries > 0 || tries.search.is_some() {
            self.slots[index].mark_resent();
        }

        // While bisecting to find a block with bad protection information, the read uses only the
        // start of the command's memory, so the data pointer must be shortened. With
        // `Traits::CONTIGUOUS`, the data pointer was already built from the reduced block count.
        let traits = command.traits();
        let Some(search) = tries.search.filter(|_| !traits.contains(Traits::CONTIGUOUS)) else {
            return;
        };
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

/// Turns `entry` into a Dataset Management command: writes the trim's block range to `list`, and
/// points `entry` at that range.
#[inline(always)]
fn describe_trim(entry: &mut SubmissionEntry, command: IoCommand, list: &mut Buffer) {
    let address = list.iova();
    let qwords = list.as_chunks_mut::<8>().0;
    // Some drives read a whole page of ranges, whatever the command's range count, so the rest of
    // the page must be zero. If an earlier PRP list or SGL in this page was longer than one range,
    // it has left an address in qword 2. So the page needs clearing only if that qword is not zero.
    if qwords[2] != [0; 8] {
        qwords.fill([0; 8]);
    }
    qwords[0] = ((command.dword_12 + 1) << 32).to_le_bytes();
    qwords[1] = command.lba.to_le_bytes();
    entry.data_pointer[0] = address;
    entry.dwords_10_11 = DEALLOCATE_ONE_RANGE;
    entry.dwords_12_13 = 0;
}
