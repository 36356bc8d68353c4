//! File-like access to a namespace: `Read`, `Write` and `Seek` at any byte offset.

use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::{BlockingIo, Lba, Namespace};

/// Reads and writes a namespace like a file, at a current byte position. Nothing is cached.
///
/// A write that covers a block only in part reads that block first, so two writers must not share
/// a block. Writing past the end writes nothing, as on a block device.
///
/// ```
/// use std::io::{Read, Seek, SeekFrom, Write};
///
/// let drive = vroom::Drive::open(&"emu".parse()?)?;
/// let mut file = drive.byte_io(&drive.writable_namespace(&[])?)?;
/// file.seek(SeekFrom::Start(510))?;
/// file.write_all(b"hello")?;
/// file.seek(SeekFrom::Current(-4))?;
/// let mut word = [0; 4];
/// file.read_exact(&mut word)?;
/// assert_eq!(&word, b"ello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ByteIo {
    io: BlockingIo,
    bytes: u64,
    position: u64,
    /// Room for one block.
    block: Vec<u8>,
}

/// What one call of `read` or `write` transfers: either whole blocks, or a part of one block.
enum Step {
    Whole { lba: Lba, bytes: usize },
    Part { lba: Lba, within: std::ops::Range<usize> },
}

impl ByteIo {
    pub(crate) fn new(io: BlockingIo, namespace: &Namespace) -> Self {
        Self { io, bytes: namespace.bytes(), position: 0, block: vec![0; namespace.block_bytes()] }
    }

    fn step(&self, wanted: usize) -> Option<Step> {
        let block = self.block.len();
        let left = self.bytes.saturating_sub(self.position);
        let lba = self.position / block as u64;
        let start = (self.position % block as u64) as usize;
        match left.min(wanted as u64) as usize {
            0 => None,
            bytes if start == 0 && bytes >= block => {
                Some(Step::Whole { lba, bytes: bytes - bytes % block })
            }
            bytes => Some(Step::Part { lba, within: start..block.min(start + bytes) }),
        }
    }

    fn moved(&mut self, bytes: crate::Result<usize>) -> io::Result<usize> {
        bytes.inspect(|&bytes| self.position += bytes as u64).map_err(io::Error::other)
    }
}

impl Read for ByteIo {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = match self.step(into.len()) {
            None => Ok(0),
            Some(Step::Whole { lba, bytes }) => {
                self.io.read_batched(lba, &mut into[..bytes], BlockingIo::MAX_BATCH).map(|()| bytes)
            }
            Some(Step::Part { lba, within }) => {
                self.io.read_copied(lba, &mut self.block).map(|()| {
                    into[..within.len()].copy_from_slice(&self.block[within.clone()]);
                    within.len()
                })
            }
        };
        self.moved(read)
    }
}

impl Write for ByteIo {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let written = match self.step(data.len()) {
            None => Ok(0),
            Some(Step::Whole { lba, bytes }) => {
                self.io.write_batched(lba, &data[..bytes], BlockingIo::MAX_BATCH).map(|()| bytes)
            }
            Some(Step::Part { lba, within }) => {
                self.io.read_copied(lba, &mut self.block).and_then(|()| {
                    self.block[within.clone()].copy_from_slice(&data[..within.len()]);
                    self.io.write_copied(lba, &self.block).map(|()| within.len())
                })
            }
        };
        self.moved(written)
    }

    /// Makes all earlier writes survive a power cut.
    fn flush(&mut self) -> io::Result<()> {
        self.io.flush().map_err(io::Error::other)
    }
}

impl Seek for ByteIo {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.bytes.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
