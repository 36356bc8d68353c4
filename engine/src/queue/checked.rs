//! Every request that is not an ordinary read or write: it is checked in full, and sent in parts.

use super::{Direction, QueuePair, Rejected, Rejection, slot::Order};
use crate::{Buffer, Lba, Namespace, spec::command::Opcode};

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
        let order = self.check(opcode, namespace, lba, blocks)?;
        self.submit_in_parts(order, namespace, None, tag);
        Ok(())
    }

    #[cold]
    pub(super) fn submit_unusual_transfer(
        &mut self,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
        tag: u64,
    ) -> Result<(), Rejected> {
        let checked = if buffer.domain() != self.domain_id {
            Err(Rejection::ForeignBuffer)
        } else if !buffer.iova().is_multiple_of(4) {
            Err(Rejection::MisalignedBuffer)
        } else {
            let blocks = namespace.blocks_in(buffer.len() as u64);
            blocks.and_then(|blocks| self.check(direction.opcode(), namespace, lba, blocks))
        };
        match checked {
            Ok(order) => self.submit_in_parts(order, namespace, Some(buffer), tag),
            Err(reason) => return Err(Rejected { reason, buffer }),
        }
        Ok(())
    }

    fn check(
        &self,
        opcode: Opcode,
        namespace: &Namespace,
        lba: Lba,
        blocks: u64,
    ) -> Result<Order, Rejection> {
        namespace.check_range(lba, blocks)?;
        if namespace.controller != self.controller_id {
            Err(Rejection::ForeignNamespace)
        } else if !namespace.is_writable && !matches!(opcode, Opcode::Read | Opcode::Flush) {
            Err(Rejection::ReadOnly)
        } else if blocks == 0 {
            Err(Rejection::Empty)
        } else if self.in_flight == self.depth {
            Err(Rejection::QueueFull)
        } else {
            Ok(Order::new(opcode, namespace, lba, blocks))
        }
    }
}
