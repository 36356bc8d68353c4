//! A list of buffers as the device sees it.

use vroom_dma::{Buffer, Iova};

/// Memory that is contiguous for the device.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: Iova,
    pub bytes: usize,
}

impl Segment {
    pub fn end(&self) -> Iova {
        self.address + self.bytes as u64
    }
}

/// A place in a list of buffers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    index: usize,
    offset: usize,
}

impl Position {
    /// Moves the position forward by `bytes`. This is a shortcut for `advance` when the list has
    /// only one buffer.
    #[inline(always)]
    pub fn advance_within_buffer(&mut self, bytes: usize) {
        self.offset += bytes;
    }

    pub fn advance(&mut self, buffers: &[Buffer], bytes: usize) {
        self.offset += bytes;
        while let Some(buffer) =
            buffers.get(self.index).filter(|buffer| buffer.len() <= self.offset)
        {
            self.index += 1;
            self.offset -= buffer.len();
        }
    }
}

/// An iterator over the contiguous segments in a byte range of a list of buffers.
#[derive(Clone)]
pub struct Segments<'a> {
    buffers: &'a [Buffer],
    position: Position,
    pub bytes: usize,
}

impl<'a> Segments<'a> {
    #[inline(always)]
    pub fn new(buffers: &'a [Buffer], position: Position, bytes: usize) -> Self {
        Self { buffers, position, bytes }
    }
}

impl Iterator for Segments<'_> {
    type Item = Segment;

    fn next(&mut self) -> Option<Segment> {
        let Position { index, offset } = self.position;
        let buffer = self.buffers.get(index).filter(|_| self.bytes > 0)?;
        let (address, contiguous) = buffer.translate(offset);
        let bytes = self.bytes.min(contiguous).min(buffer.len() - offset);
        self.position.advance(self.buffers, bytes);
        self.bytes -= bytes;
        Some(Segment { address, bytes })
    }
}
