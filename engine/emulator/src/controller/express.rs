//! The emulator's share of a benchmark on `data=none`, kept as small as it can be.
//!
//! This applies the same rules as the general path, to the commands that pass all of them. It stops
//! at any other, and leaves that to the general path to judge.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    Access,
    bus::{Dma, DmaFault},
    command::PAGE,
    controller::{
        Controller,
        lane::{Completion, Lane},
    },
    media::Media,
};

impl Controller {
    /// Completes reads and writes of up to a page on the first namespace, for as long as neither
    /// ring wraps around. Returns whether there were any.
    #[inline]
    pub fn complete_small_transfers(&self, lane: &mut Lane, dma: &Dma) -> Result<bool, DmaFault> {
        let is_plain = |first: &&crate::namespace::Namespace| {
            matches!(first.media, Media::Nothing) && first.is_plain
        };
        let Some(namespace) = self
            .namespaces
            .first()
            .filter(is_plain)
            .filter(|_| !dma.is_translated() && lane.cmb_ring.is_none())
        else {
            return Ok(false);
        };
        let (submissions, completions) = (lane.submissions, lane.completions);
        let room = completions.entries - 1 - completions.distance_to(completions.tail);
        let waiting = submissions.distance_to(submissions.tail);
        let count = waiting
            .min(room)
            .min(submissions.entries - submissions.head)
            .min(completions.entries - completions.tail) as usize;
        let commands = dma.shared(
            submissions.base + 64 * u64::from(submissions.head),
            64 * count,
            Access::Read,
        )?;
        let places = dma.shared(
            completions.base + 16 * u64::from(completions.tail),
            16 * count,
            Access::Write,
        )?;

        let (shift, expected) = (namespace.block_shift(), u64::from(namespace.active_id()) << 32);
        // The head that completions report may lag, so one serves for all.
        let (success, phase) = (lane.completion(0, 0, 0), lane.phase);
        let all_blocks = namespace.bytes >> shift;
        // Commands and bytes, of writes and of reads.
        let mut totals = [(0, 0); 2];
        for (command, place) in commands.as_chunks::<8>().0.iter().zip(places.as_chunks().0) {
            let qword =
                |index: usize| u64::from_le(AtomicU64::load(&command[index], Ordering::Relaxed));
            let (header, address, first, blocks) =
                (qword(0), qword(3), qword(5), u64::from(qword(6) as u32) + 1);
            // With the right namespace and no flags, only the opcode is left: 1 or 2.
            let (opcode, bytes) = ((header & !0xffff_0000) ^ expected, blocks << shift);
            let Some(total) = totals.get_mut(opcode.wrapping_sub(1) as usize) else { break };
            // Any flag in dword 12 makes the transfer far longer than a page.
            if first.checked_add(blocks).is_none_or(|end| end > all_blocks)
                || !address.is_multiple_of(4)
                || address % PAGE + bytes > PAGE
                || !dma.is_mapped_directly(address, bytes as usize)
            {
                break;
            }
            Completion { id: (header >> 16) as u16, ..success }.store(place, phase);
            *total = (total.0 + 1, total.1 + bytes);
        }
        let [(writes, written_bytes), (reads, read_bytes)] = totals;
        let done = (reads + writes) as u32;
        if done == 0 {
            return Ok(false);
        }

        let counters = &mut lane.counters;
        counters.reads += reads;
        counters.writes += writes;
        counters.read_bytes += read_bytes;
        counters.written_bytes += written_bytes;
        lane.submissions.head = submissions.after(submissions.head + done - 1);
        lane.completions.tail = completions.after(completions.tail + done - 1);
        lane.phase ^= u32::from(lane.completions.tail == 0);
        Ok(true)
    }
}
