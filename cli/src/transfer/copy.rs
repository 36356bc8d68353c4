//! Copies a namespace to another, with several chunks under way at once.

use anyhow::{Context, Result, bail};
use vroom::{Direction, Drive, Namespace, QueuePair, units::format_size};

use super::end::{CHUNK_BYTES, End};
use crate::{interrupt, progress::Progress};

const MAX_CHUNKS: usize = 8;

pub struct Copier {
    source: End,
    target: End,
    bytes: u64,
    chunk_bytes: usize,
}

impl Copier {
    pub fn new(source: (&Drive, Namespace), target: (&Drive, Namespace)) -> Result<Self> {
        let chunks = MAX_CHUNKS.min(source.0.max_depth()).min(target.0.max_depth());
        let chunk_bytes = CHUNK_BYTES.max(source.1.block_bytes()).max(target.1.block_bytes());
        Ok(Self {
            source: End::new(source, chunks, chunk_bytes)?,
            target: End::new(target, chunks, chunk_bytes)?,
            bytes: source.1.bytes(),
            chunk_bytes,
        })
    }

    /// Whether the source and the target can share buffers. They cannot if they are in different
    /// DMA domains, as an emulator image and a real drive are.
    pub fn is_zero_copy(&self) -> bool {
        self.source.idle[0].domain() == self.target.idle[0].domain()
    }

    /// The length of the chunk at `offset` on the source, and that length rounded up to the
    /// target's blocks.
    fn lengths(&self, offset: u64) -> (usize, usize) {
        let bytes = (self.bytes - offset).min(self.chunk_bytes as u64) as usize;
        (bytes, bytes.next_multiple_of(self.target.namespace.block_bytes()))
    }

    fn show(&self, progress: &Progress, activity: &'static str, done: u64) {
        progress.update(activity, done as f64 / self.bytes as f64, || format_size(done));
    }

    pub fn copy(&mut self, progress: &Progress) -> Result<()> {
        self.copy_chunks(progress).context("the target holds only a part of the copy")
    }

    fn copy_chunks(&mut self, progress: &Progress) -> Result<()> {
        let is_zero_copy = self.is_zero_copy();
        let target_tail = self.read_target_tail()?;
        let mut offsets = (0..self.bytes).step_by(self.chunk_bytes);
        let mut done = 0;
        while done < self.bytes {
            interrupt::check()?;
            while self.source.queue.in_flight() + self.target.queue.in_flight()
                < self.source.queue.depth()
                && let Some(offset) = offsets.next()
            {
                let buffer = self.source.take(self.lengths(offset).0);
                self.source.start(Direction::Read, offset, buffer)?;
            }
            while let Some((offset, mut data)) = self.source.finished(Direction::Read)? {
                let (bytes, padded) = self.lengths(offset);
                if padded > bytes {
                    data.set_window(0..padded);
                    data[bytes..].copy_from_slice(&target_tail);
                }
                if !is_zero_copy {
                    let mut reachable = self.target.take(padded);
                    reachable.copy_from_slice(&data);
                    self.source.idle.push(std::mem::replace(&mut data, reachable));
                }
                self.target.start(Direction::Write, offset, data)?;
            }
            let done_before = done;
            while let Some((offset, data)) = self.target.finished(Direction::Write)? {
                if is_zero_copy { &mut self.source } else { &mut self.target }.idle.push(data);
                done += self.lengths(offset).0 as u64;
                self.show(progress, "copying", done);
            }
            if done == done_before {
                QueuePair::idle_together([&mut self.source.queue, &mut self.target.queue], None);
            }
        }
        Ok(self.target.queue.flush(&self.target.namespace)?)
    }

    /// If the source ends partway through a block of the target, returns the target's existing data
    /// in the rest of that block, so that the copy can preserve it. Otherwise returns no bytes.
    fn read_target_tail(&mut self) -> Result<Vec<u8>> {
        let block_bytes = self.target.namespace.block_bytes();
        let covered = self.bytes % block_bytes as u64;
        if covered == 0 {
            return Ok(Vec::new());
        }
        Ok(self.target.read_block(self.bytes - covered)?.split_off(covered as usize))
    }

    pub fn verify(&mut self, progress: &Progress) -> Result<()> {
        let mut offsets = (0..self.bytes).step_by(self.chunk_bytes).peekable();
        while let Some(&first) = offsets.peek() {
            interrupt::check().context("the copy is whole, but not verified")?;
            self.show(progress, "verifying", first);
            for offset in offsets.by_ref().take(self.source.queue.depth()) {
                let (bytes, padded) = self.lengths(offset);
                for (end, length, filler) in
                    [(&mut self.source, bytes, 0), (&mut self.target, padded, 1)]
                {
                    let mut buffer = end.take(length);
                    // Overwrite the buffer first. Otherwise a drive that moves no data would pass
                    // the comparison with the buffer's old content.
                    buffer.fill(filler);
                    end.start(Direction::Read, offset, buffer)?;
                    end.queue.ring();
                }
            }
            for ((offset, original), (_, copy)) in
                self.source.all_read()?.into_iter().zip(self.target.all_read()?)
            {
                if original[..] != copy[..original.len()] {
                    let same = original.iter().zip(&copy[..]).take_while(|(a, b)| a == b).count();
                    bail!("the copy differs from its source at byte {}", offset + same as u64);
                }
                self.source.idle.push(original);
                self.target.idle.push(copy);
            }
        }
        Ok(())
    }
}
