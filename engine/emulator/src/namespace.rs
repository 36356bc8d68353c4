//! A namespace: its formats, and its media behind a write cache that can be lost.

use std::{
    io,
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
};

use crate::{
    Error, FaultKind, NamespaceConfig, Storage,
    command::{Failure, require, status::LBA_OUT_OF_RANGE},
    fault::Faults,
    media::Media,
};

/// An offset, and the bytes there.
type Extent = (u64, Vec<u8>);

/// No valid NSID, and not the broadcast one.
const UNREACHABLE: u32 = u32::MAX - 1;

pub(crate) struct Namespace {
    pub id: u32,
    /// Its ID while it is attached, so that a command finds it with one comparison.
    active_id: AtomicU32,
    pub is_deleted: AtomicBool,
    pub bytes: u64,
    /// The block size of each format, as a power of two.
    pub formats: Vec<u32>,
    block_shift: AtomicU32,
    pub metadata_bytes: u16,
    pub zoned: bool,
    pub media: Media,
    /// With a cache that can be lost: what each write since the last flush replaced.
    overwritten: Option<Mutex<Vec<Extent>>>,
}

impl Namespace {
    pub fn new(
        id: u32,
        wanted: &NamespaceConfig,
        storage: &Storage,
        faults: &Faults,
    ) -> Result<Self, Error> {
        let (media, geometry) = Media::open(storage, wanted)?;
        let block_shift = geometry.block_bytes.ilog2();
        // The format in use is never the first, so that a host has to look it up.
        let other = if block_shift == 9 { 12 } else { 9 };
        let mut formats = vec![other; if faults.has(FaultKind::Format17) { 17 } else { 1 }];
        formats.push(block_shift);
        let metadata = faults.value(FaultKind::Metadata, 8);
        let metadata = metadata.or(faults.has(FaultKind::ProtectionInfo).then_some(8));
        Ok(Self {
            id,
            active_id: id.into(),
            is_deleted: false.into(),
            bytes: geometry.bytes,
            formats,
            block_shift: block_shift.into(),
            metadata_bytes: metadata.map_or(wanted.metadata_bytes, |bytes| bytes as u16),
            zoned: wanted.zoned || faults.has(FaultKind::Zoned),
            media,
            overwritten: faults.has(FaultKind::LoseCache).then(Mutex::default),
        })
    }

    #[inline]
    pub fn active_id(&self) -> u32 {
        self.active_id.load(Ordering::Relaxed)
    }

    pub fn is_attached(&self) -> bool {
        self.active_id() == self.id
    }

    pub fn set_attached(&self, is_attached: bool) {
        self.active_id.store(if is_attached { self.id } else { UNREACHABLE }, Ordering::Relaxed);
    }

    #[inline]
    pub fn block_shift(&self) -> u32 {
        self.block_shift.load(Ordering::Relaxed)
    }

    pub fn format_index(&self) -> usize {
        self.formats.iter().position(|&shift| shift == self.block_shift()).unwrap_or(0)
    }

    /// The byte offset and length of a run of blocks.
    #[inline]
    pub fn locate(&self, first: u64, blocks: u64) -> Result<(u64, u64), Failure> {
        let shift = self.block_shift();
        let fits = first.checked_add(blocks).is_some_and(|end| end <= self.bytes >> shift);
        require(fits, LBA_OUT_OF_RANGE, "it reaches past the end of the namespace")?;
        Ok((first << shift, blocks << shift))
    }

    /// Erases it, and gives it blocks of this size.
    pub fn format(&self, block_shift: u32) -> io::Result<()> {
        self.flush()?;
        self.media.erase(0, self.bytes)?;
        self.media.set_block_bytes(1 << block_shift)?;
        self.block_shift.store(block_shift, Ordering::Relaxed);
        Ok(())
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.remember(offset, data.len() as u64)?;
        self.media.write(offset, data)
    }

    pub fn erase(&self, offset: u64, bytes: u64) -> io::Result<()> {
        self.remember(offset, bytes)?;
        self.media.erase(offset, bytes)
    }

    fn remember(&self, offset: u64, bytes: u64) -> io::Result<()> {
        let Some(overwritten) = &self.overwritten else { return Ok(()) };
        let mut old = vec![0; bytes as usize];
        self.media.read(offset, &mut old)?;
        overwritten.lock().unwrap().push((offset, old));
        Ok(())
    }

    pub fn flush(&self) -> io::Result<()> {
        self.overwritten.iter().for_each(|overwritten| overwritten.lock().unwrap().clear());
        self.media.flush()
    }

    /// Flushes, after losing the cache if it is one that gets lost.
    pub fn shut_down(&self) -> io::Result<()> {
        if let Some(overwritten) = &self.overwritten {
            for (offset, old) in overwritten.lock().unwrap().iter().rev() {
                self.media.write(*offset, old)?;
            }
        }
        self.flush()
    }
}
