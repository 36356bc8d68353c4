//! Every request that is not an ordinary read or write: it is checked in full, and sent in parts.

use vroom_dma::{Buffer, protection::Access};
use vroom_error::Rejection;
use vroom_spec::{Lba, command::Opcode};

use super::{QueuePair, Rejected, split::Split};
use crate::namespace::{Direction, Namespace};

impl QueuePair {
    /// Queues a flush, which makes the writes that have *completed* by now survive a power cut.
    pub fn submit_flush(&mut self, namespace: &Namespace, tag: u64) -> Result<(), Rejection> {
        self.submit_without_data(Opcode::Flush, namespace, 0, 1, tag)
    }

    /// Queues a hint that the blocks are unused. What they read as afterwards is up to the drive.
    pub fn submit_trim(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        if namespace.max_trim_blocks == 0 {
            return Err(Rejection::Unsupported("trim (Dataset Management)"));
        }
        self.submit_without_data(Opcode::DatasetManagement, namespace, lba, blocks, tag)
    }

    /// Queues a request that makes the blocks read as zeroes.
    pub fn submit_write_zeroes(
        &mut self,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        if namespace.max_write_zeroes_blocks == 0 {
            return Err(Rejection::Unsupported("Write Zeroes"));
        }
        self.submit_without_data(Opcode::WriteZeroes, namespace, lba, blocks, tag)
    }

    fn submit_without_data(
        &mut self,
        opcode: Opcode,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
        tag: u64,
    ) -> Result<(), Rejection> {
        let split = self.check(opcode, namespace, lba, blocks)?;
        self.submit_in_parts(split, None, tag);
        Ok(())
    }

    #[cold]
    pub(super) fn submit_unusual_transfer(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        mut buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        match self.check_and_map(direction, namespace, lba, &mut buffer) {
            Ok(split) => self.submit_in_parts(split, Some(buffer), tag),
            Err(reason) => return Err(Rejected { reason, buffer }),
        }
        Ok(())
    }

    fn check_and_map(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: &mut Buffer,
    ) -> Result<Split, Rejection> {
        // A queue that has failed takes back the buffers that it detached, and fails them too.
        if buffer.domain() != self.controller.domain.id() && self.failure.is_none() {
            return Err(Rejection::ForeignBuffer);
        } else if !buffer.iova().is_multiple_of(4) {
            return Err(Rejection::MisalignedBuffer);
        }
        let split = self.check(
            direction.opcode(),
            namespace,
            lba,
            namespace.blocks_in(buffer.len() as u64)?,
        )?;
        if let (Some(lender), None) = (&mut self.lender, self.failure) {
            let access = if direction == Direction::Read { Access::Write } else { Access::Read };
            lender.lend(buffer, access).map_err(|error| Rejection::NotMapped(error.kind()))?;
        }
        Ok(split)
    }

    fn check(
        &self,
        opcode: Opcode,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
    ) -> Result<Split, Rejection> {
        namespace.check_range(lba, blocks)?;
        if namespace.controller != self.controller.id {
            Err(Rejection::ForeignNamespace)
        } else if !namespace.is_writable && !matches!(opcode, Opcode::Read | Opcode::Flush) {
            Err(Rejection::ReadOnly)
        } else if blocks == 0 {
            Err(Rejection::Empty)
        } else if self.in_flight == self.depth {
            Err(Rejection::QueueFull)
        } else {
            Ok(Split::new(opcode, namespace, lba, blocks))
        }
    }
}
