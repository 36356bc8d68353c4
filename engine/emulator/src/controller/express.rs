//! The emulator's share of a benchmark on `data=none`, kept as small as it can be.
//!
//! This applies the same rules as the general path, to the commands that pass all of them. It stops
//! at any other, and leaves that to the general path to judge.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{
    bus::Dma,
    command::PAGE,
    controller::{
        Controller,
        lane::{Completion, Lane},
    },
    media::Media,
};

const WRITE: u64 = 0x01;
const READ: u64 = 0x02;
const MAX_BLOCKS: u64 = 1 << 16;
/// PSDT, in dword 0.
const USES_SGL: u64 = 1 << 14;

/// Leaves the loop, by a branch of its own. The compiler would otherwise work out every condition
/// and combine them, at twice the instructions.
macro_rules! leave_unless {
    ($holds:expr) => {
        if !$holds {
            rarely();
            break;
        }
    };
}

#[cold]
fn rarely() {}

impl Controller {
    /// Completes reads and writes on the first namespace that have one page or one SGL data block,
    /// for as long as they are alike and neither ring wraps around. Returns whether there were any. With `IS_ONE`, a
    /// command must be waiting and have room for its completion, and it takes only that.
    #[inline(always)]
    pub fn complete_plain_transfers<const IS_ONE: bool>(&self, lane: &mut Lane, dma: &Dma) -> bool {
        let is_plain = |first: &&crate::namespace::Namespace| {
            matches!(first.media, Media::Nothing) && first.is_plain
        };
        let Some(namespace) =
            self.namespaces.first().filter(is_plain).filter(|_| lane.cmb_ring.is_none())
        else {
            return false;
        };
        let (submissions, completions) = (lane.submissions, lane.completions);
        let room = completions.entries - 1 - completions.distance_to(completions.tail);
        let waiting = submissions.distance_to(submissions.tail);
        let count = waiting
            .min(room)
            .min(submissions.entries - submissions.head)
            .min(completions.entries - completions.tail) as usize;
        let count = if IS_ONE { 1 } else { count };
        // Behind an IOMMU these find nothing.
        let commands =
            dma.shared_directly(submissions.base + 64 * u64::from(submissions.head), 64 * count);
        let places =
            dma.shared_directly(completions.base + 16 * u64::from(completions.tail), 16 * count);
        let (Some(commands), Some(places)) = (commands, places) else { return false };

        let commands = commands.as_chunks::<8>().0;
        let qword = |command: &[AtomicU64; 8], index: usize| {
            u64::from_le(command[index].load(Ordering::Relaxed))
        };

        // The first command gives the length and the kind of data pointer, which are judged once.
        let Some(model) = commands.first() else { return false };
        let (psdt, dword_12) = (qword(model, 0) & USES_SGL, qword(model, 6) as u32);
        let (shift, blocks) = (namespace.block_shift(), u64::from(dword_12) + 1);
        let bytes = blocks << shift;
        // Any flag in dword 12 makes the transfer too long for either kind.
        let (last_page_offset, descriptor_mask) = match psdt {
            0 if bytes <= PAGE => (PAGE - bytes, 0),
            USES_SGL
                if self.config.sgl_alignment.is_some()
                    && blocks <= MAX_BLOCKS
                    && bytes <= self.max_transfer_bytes.min(u32::MAX.into()) =>
            {
                (PAGE, u64::MAX)
            }
            _ => return false,
        };
        let Some(last_start) = (namespace.bytes >> shift).checked_sub(blocks) else { return false };
        let expected = u64::from(namespace.id) << 32 | psdt;
        // The head that completions report may lag, so one serves for all.
        let (success, phase) = (lane.completion(0, 0, 0), lane.phase);

        let (mut done, mut writes) = (0, 0);
        for (command, place) in commands.iter().zip(places.as_chunks().0) {
            let header = qword(command, 0);
            // With the right namespace and no other flag, only the opcode is left.
            leave_unless!(matches!((header & !0xffff_0000) ^ expected, WRITE | READ));
            leave_unless!(qword(command, 6) as u32 == dword_12);
            leave_unless!(qword(command, 5) <= last_start);
            // A data block's descriptor has nothing but zeroes after its length.
            leave_unless!((qword(command, 4) ^ bytes) & descriptor_mask == 0);
            let address = qword(command, 3);
            leave_unless!(address.is_multiple_of(4) && address % PAGE <= last_page_offset);
            leave_unless!(dma.is_mapped_directly(address, bytes as usize));
            Completion { id: (header >> 16) as u16, ..success }.store(place, phase);
            (done, writes) = (done + 1, writes + (header & WRITE));
        }
        if done == 0 {
            return false;
        }

        let (counters, reads) = (&mut lane.counters, u64::from(done) - writes);
        counters.reads += reads;
        counters.writes += writes;
        counters.read_bytes += reads * bytes;
        counters.written_bytes += writes * bytes;
        counters.sgl_commands += u64::from(done) & descriptor_mask;
        lane.submissions.head = submissions.after(submissions.head + done - 1);
        lane.completions.tail = completions.after(completions.tail + done - 1);
        lane.phase ^= u32::from(lane.completions.tail == 0);
        true
    }
}
