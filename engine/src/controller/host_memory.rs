//! The host memory buffer, in which a drive without DRAM keeps its tables.

use crate::{
    Buffer,
    dma::{Domain, backend::MIN_SEGMENT_BYTES},
    spec::{Feature, HostMemoryWish, PAGE_BYTES, command::Command},
};

/// More goes only to a drive that cannot work with less.
const USUAL_LIMIT_BYTES: u64 = 64 << 20;
const LIMIT_BYTES: u64 = 1 << 30;
const DESCRIPTOR_BYTES: usize = 16;

pub struct HostMemory {
    pub bytes: u64,
    /// The command that hands it over.
    pub offer: Command,
    pub buffers: Vec<Buffer>,
}

impl HostMemory {
    /// As much as the drive wants or, failing that, as little as it needs.
    pub fn allocate(domain: &Domain, wish: HostMemoryWish) -> Option<Self> {
        let least = wish.min_bytes.max(wish.min_piece_bytes).max(PAGE_BYTES as u64);
        let mut sizes = [wish.preferred_bytes.min(USUAL_LIMIT_BYTES).max(least), least].into_iter();
        sizes.find_map(|bytes| {
            Self::of_size(domain, wish, Some(bytes).filter(|&b| b <= LIMIT_BYTES)? as usize)
        })
    }

    fn of_size(domain: &Domain, wish: HostMemoryWish, bytes: usize) -> Option<Self> {
        // Whole segments, so that no piece is a small remainder.
        let bytes = if bytes > MIN_SEGMENT_BYTES {
            bytes.next_multiple_of(MIN_SEGMENT_BYTES)
        } else {
            bytes
        };
        let memory = domain.allocate(bytes).ok()?;
        let (mut pieces, mut offset) = (Vec::new(), 0);
        while offset < bytes {
            let (iova, contiguous) = memory.translate(offset);
            pieces.push((iova, contiguous.min(bytes - offset)));
            offset += contiguous.min(bytes - offset);
        }
        if pieces.len() > wish.max_pieces.unwrap_or(usize::MAX)
            || pieces.iter().any(|(_, bytes)| (*bytes as u64) < wish.min_piece_bytes)
        {
            return None;
        }

        let mut list = domain.allocate((pieces.len() * DESCRIPTOR_BYTES).max(PAGE_BYTES)).ok()?;
        for (place, (iova, bytes)) in list.as_chunks_mut().0.iter_mut().zip(&pieces) {
            *place = (((bytes / PAGE_BYTES) as u128) << 64 | u128::from(*iova)).to_le_bytes();
        }
        let mut offer = Command::set_feature(Feature::HOST_MEMORY.0, 1);
        let (pages, address) = ((bytes / PAGE_BYTES) as u32, list.iova());
        offer.dwords[2..].copy_from_slice(&[
            pages,
            address as u32,
            (address >> 32) as u32,
            pieces.len() as u32,
        ]);
        Some(Self { bytes: bytes as u64, offer, buffers: vec![memory, list] })
    }
}
