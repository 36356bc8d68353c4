//! Finding the block whose protection information has made a read fail.
//!
//! The status names only the field that failed, and few drives log the block. So the driver
//! bisects, by repeating the read with fewer blocks. Each repeat starts at the same block, so its
//! tags and its memory stay the same.

use vroom_spec::{Status, command::Opcode};

use super::{
    QueuePair,
    command::{IoCommand, NLB, Traits},
};

/// A bisection over the number of blocks in a read.
#[derive(Clone, Copy)]
pub struct Search {
    /// How many blocks the command had at first.
    blocks: u64,
    /// The length in blocks of the longest read that has succeeded.
    good: u64,
    /// The length in blocks of the shortest read that has failed. Its initial value is greater than
    /// `blocks`, so that no block is blamed if the protection information error never recurs.
    bad: u64,
    status: Status,
}

impl Search {
    fn next_blocks(&self) -> u64 {
        self.good.midpoint(self.bad)
    }

    /// Gives the command its original length back.
    pub fn restore(&self, command: &mut IoCommand) {
        command.dword_12 = command.dword_12 & !NLB | (self.blocks - 1);
    }

    /// Returns how many bytes the next read of the bisection transfers, given that the original
    /// command transferred `bytes`.
    pub fn share_of(&self, bytes: usize) -> usize {
        bytes / self.blocks as usize * self.next_blocks() as usize
    }
}

impl QueuePair {
    /// Returns the final result of the command in slot `index`, or `None` if the command was queued
    /// for another step of the bisection.
    pub(super) fn locate_mismatch(
        &mut self,
        index: usize,
        result: Result<(), Status>,
    ) -> Option<Result<(), Status>> {
        let mismatch = result.err().filter(|status| status.mismatch().is_some());
        let command = &mut self.slots[index].command;
        let may_resend = !command.traits().contains(Traits::SENT_ONCE);
        let search = &mut self.details[index].tries.search;
        let blocks = command.blocks();
        let next = match (*search, mismatch) {
            (None, Some(status)) if may_resend && command.is(Opcode::Read) => {
                Search { blocks, good: 0, bad: blocks + u64::from(blocks > 1), status }
            }
            (None, _) => return Some(result),
            (Some(search), Some(status)) => Search { bad: blocks, status, ..search },
            (Some(search), None) if result.is_ok() => Search { good: blocks, ..search },
            (Some(search), None) => return Some(Err(search.status)),
        };
        if next.good == next.blocks {
            return Some(Err(next.status));
        } else if next.good + 1 == next.bad {
            return Some(Err(next.status.at_block(command.lba + next.good)));
        }
        command.dword_12 = command.dword_12 & !NLB | (next.next_blocks() - 1);
        *search = Some(next);
        self.to_resend.push(index);
        None
    }
}
