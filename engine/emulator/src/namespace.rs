//! A namespace: its formats, and its media behind a write cache that can be lost.

use std::{
    io,
    sync::{
        Mutex, MutexGuard,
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

#[derive(Default)]
struct Cache {
    /// What each write since the last flush replaced.
    overwritten: Vec<Extent>,
    has_lost_power: bool,
}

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
    /// Only a cache that can be lost is modelled.
    cache: Option<Mutex<Cache>>,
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
            cache: (faults.has(FaultKind::LoseCache) || faults.has(FaultKind::PowerCut))
                .then(Mutex::default),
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
        let _cache = self.remember(offset, data.len() as u64)?;
        self.media.write(offset, data)
    }

    pub fn erase(&self, offset: u64, bytes: u64) -> io::Result<()> {
        let _cache = self.remember(offset, bytes)?;
        self.media.erase(offset, bytes)
    }

    /// Another queue may be in the middle of a command when the power goes. That must not succeed.
    fn powered_cache(&self) -> io::Result<Option<MutexGuard<'_, Cache>>> {
        match self.cache.as_ref().map(|cache| cache.lock().unwrap()) {
            Some(cache) if cache.has_lost_power => Err(io::Error::other("it has no power")),
            cache => Ok(cache),
        }
    }

    fn remember(&self, offset: u64, bytes: u64) -> io::Result<Option<MutexGuard<'_, Cache>>> {
        let Some(mut cache) = self.powered_cache()? else { return Ok(None) };
        let mut old = vec![0; bytes as usize];
        self.media.read(offset, &mut old)?;
        cache.overwritten.push((offset, old));
        Ok(Some(cache))
    }

    pub fn flush(&self) -> io::Result<()> {
        self.powered_cache()?.iter_mut().for_each(|cache| cache.overwritten.clear());
        self.media.flush()
    }

    /// Makes these bytes durable and, as FUA promises no more, no others.
    pub fn persist(&self, offset: u64, bytes: u64) -> io::Result<()> {
        if let Some(mut cache) = self.powered_cache()? {
            for (start, old) in &mut cache.overwritten {
                let (from, to) =
                    (offset.max(*start), (offset + bytes).min(*start + old.len() as u64));
                if from < to {
                    self.media
                        .read(from, &mut old[(from - *start) as usize..(to - *start) as usize])?;
                }
            }
        }
        self.media.flush()
    }

    fn lose_cache(&self, for_good: bool) -> io::Result<()> {
        let Some(mut cache) = self.powered_cache()? else { return Ok(()) };
        cache.has_lost_power = for_good;
        let mut newest_first = cache.overwritten.drain(..).rev();
        newest_first.try_for_each(|(offset, old)| self.media.write(offset, &old))
    }

    pub fn cut_power(&self) {
        // With the power gone, there is nobody to tell of a failure.
        let _ = self.media.image().map(|image| image.count_power_cut());
        let _ = self.lose_cache(true);
    }

    /// Flushes, after losing the cache if the drive has that fault.
    pub fn shut_down(&self, faults: &Faults) -> io::Result<()> {
        if faults.has(FaultKind::LoseCache) {
            self.lose_cache(false)?;
        }
        self.flush()
    }
}
