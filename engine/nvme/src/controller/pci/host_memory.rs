//! The host memory buffer, in which a drive without DRAM keeps its tables (Base 2.1, section
//! 8.2.3).

use std::iter;

use vroom_dma::{Buffer, Domain, backend::MIN_SEGMENT_BYTES};
use vroom_spec::{Feature, HostMemoryBufferSize, IdentifyController, PAGE_BYTES, command::Command};

/// The largest host memory buffer that we give a drive, which is also Linux's default limit. A
/// drive whose minimum is larger gets no buffer.
const LIMIT_BYTES: u64 = 128 << 20;
/// How much memory the host memory buffer must leave free for rings and PRP lists when memory is
/// short.
const HEADROOM_BYTES: usize = 2 << 20;
const DESCRIPTOR_BYTES: usize = 16;

/// The size of the host memory buffer that this drive gets if there is enough memory.
pub fn host_memory_bytes(controller: &IdentifyController) -> u64 {
    controller.host_memory().and_then(|wanted| sizes(wanted).next()).unwrap_or(0)
}

/// Returns the sizes to try for the host memory buffer, in bytes, from the drive's preferred size
/// down to its minimum.
fn sizes(wanted: HostMemoryBufferSize) -> impl Iterator<Item = u64> {
    let least = wanted.min_bytes.max(wanted.min_piece_bytes).max(PAGE_BYTES as u64);
    let most = Some(wanted.preferred_bytes.min(LIMIT_BYTES).max(least))
        .filter(|&bytes| bytes <= LIMIT_BYTES);
    let segment = MIN_SEGMENT_BYTES as u64;
    iter::successors(most, move |&bytes| {
        (bytes > least).then(|| (bytes * 3 / 4 / segment * segment).max(least))
    })
}

/// Returns `offer` with the Memory Return bit set, for use after a reset. The bit tells the drive
/// that its tables are still in the buffer.
pub fn offered_again(mut offer: Command) -> Command {
    const MEMORY_RETURN: u32 = 1 << 1;
    offer.dwords[1] |= MEMORY_RETURN;
    offer
}

pub struct HostMemory {
    pub bytes: u64,
    /// The Set Features command that gives the buffer to the drive.
    pub offer: Command,
    pub buffers: Vec<Buffer>,
}

impl HostMemory {
    /// Allocates the size that the drive prefers, or as much of it as is available. Returns `None`
    /// if not even the drive's minimum is available.
    pub fn allocate(domain: &Domain, wanted: HostMemoryBufferSize) -> Option<Self> {
        let _headroom = domain.allocate(HEADROOM_BYTES).ok()?;
        sizes(wanted).find_map(|bytes| Self::of_size(domain, wanted, bytes as usize))
    }

    fn of_size(domain: &Domain, wanted: HostMemoryBufferSize, bytes: usize) -> Option<Self> {
        // Rounding up to whole segments keeps the last piece from being smaller than the drive's
        // minimum piece size (HMMINDS).
        let bytes = if bytes > MIN_SEGMENT_BYTES {
            bytes.next_multiple_of(MIN_SEGMENT_BYTES)
        } else {
            bytes
        };
        let memory = domain.allocate(bytes).ok()?;
        let mut pieces = Vec::new();
        let mut offset = 0;
        while offset < bytes {
            let (iova, contiguous) = memory.translate(offset);
            pieces.push((iova, contiguous.min(bytes - offset)));
            offset += contiguous.min(bytes - offset);
        }
        if pieces.len() > wanted.max_pieces.unwrap_or(usize::MAX)
            || pieces.iter().any(|(_, bytes)| (*bytes as u64) < wanted.min_piece_bytes)
        {
            return None;
        }

        let mut list = domain.allocate((pieces.len() * DESCRIPTOR_BYTES).max(PAGE_BYTES)).ok()?;
        for (place, (iova, bytes)) in list.as_chunks_mut().0.iter_mut().zip(&pieces) {
            *place = (((bytes / PAGE_BYTES) as u128) << 64 | u128::from(*iova)).to_le_bytes();
        }
        let mut offer = Command::set_feature(Feature::HOST_MEMORY.0, 1);
        let pages = (bytes / PAGE_BYTES) as u32;
        let address = list.iova();
        offer.dwords[2..].copy_from_slice(&[
            pages,
            address as u32,
            (address >> 32) as u32,
            pieces.len() as u32,
        ]);
        Some(Self { bytes: bytes as u64, offer, buffers: vec![memory, list] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_fall_in_steps_from_the_limit_to_the_minimum() {
        let in_mib = |preferred: u64, min: u64| {
            let wanted = HostMemoryBufferSize {
                preferred_bytes: preferred << 20,
                min_bytes: min << 20,
                min_piece_bytes: 0,
                max_pieces: None,
            };
            sizes(wanted).map(|bytes| bytes >> 20).collect::<Vec<_>>()
        };
        assert_eq!(in_mib(200, 32), [128, 96, 72, 54, 40, 32]);
        assert_eq!(in_mib(200, 129), [0; 0]);
    }
}
