use anyhow::Result;
use vroom::{Buffer, Direction, Drive, Namespace, QueuePair};

pub const CHUNK_BYTES: usize = 256 << 10;

/// One end of a transfer: a queue pair on one namespace, with its buffers. Each request is tagged
/// with its byte offset.
pub struct End {
    pub queue: QueuePair,
    pub namespace: Namespace,
    pub idle: Vec<Buffer>,
}

impl End {
    pub fn new(
        (drive, namespace): (&Drive, Namespace),
        chunks: usize,
        bytes: usize,
    ) -> Result<Self> {
        Ok(Self {
            queue: drive.queue_pair(chunks)?,
            namespace,
            idle: drive.allocate_many(chunks, bytes)?,
        })
    }

    pub fn take(&mut self, bytes: usize) -> Buffer {
        let mut buffer = self.idle.pop().expect("there is a buffer for each chunk");
        buffer.set_window(0..bytes);
        buffer
    }

    pub fn lba(&self, offset: u64) -> u64 {
        offset / self.namespace.block_bytes() as u64
    }

    pub fn start(&mut self, direction: Direction, offset: u64, buffer: Buffer) -> Result<()> {
        self.queue.submit_transfer(direction, &self.namespace, self.lba(offset), buffer, offset)?;
        Ok(())
    }

    pub fn finished(&mut self, direction: Direction) -> Result<Option<(u64, Buffer)>> {
        self.queue.ring();
        let Some(done) = self.queue.poll() else { return Ok(None) };
        let lba = self.lba(done.tag);
        let buffer = done.buffer.expect("a transfer has a buffer");
        done.result.map_err(|status| {
            self.namespace.transfer_failure(direction, lba, buffer.len(), status)
        })?;
        Ok(Some((done.tag, buffer)))
    }

    /// Reads the block at `offset`, and returns a copy of it. No other request may be in flight.
    pub fn read_block(&mut self, offset: u64) -> Result<Vec<u8>> {
        let buffer = self.take(self.namespace.block_bytes());
        self.start(Direction::Read, offset, buffer)?;
        let (_, block) = self.all_read()?.remove(0);
        let copy = block.to_vec();
        self.idle.push(block);
        Ok(copy)
    }

    /// Waits for every read, and returns their buffers sorted by offset.
    pub fn all_read(&mut self) -> Result<Vec<(u64, Buffer)>> {
        let mut chunks = Vec::new();
        while self.queue.in_flight() > 0 {
            match self.finished(Direction::Read)? {
                Some(chunk) => chunks.push(chunk),
                None => self.queue.idle(None),
            }
        }
        chunks.sort_by_key(|(offset, _)| *offset);
        Ok(chunks)
    }
}
