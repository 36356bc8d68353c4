//! Physical region pages (PRPs), which describe the memory of a transfer page by page (Base 2.1,
//! section 4.3.1).
//!
//! The first PRP entry may point anywhere in a page. If the transfer touches exactly two pages, the
//! second entry points to the second page. If the transfer touches more than two, the second entry
//! points to a list of the remaining pages.

use vroom_dma::{Buffer, Iova};
use vroom_spec::PAGE_BYTES;

use super::segments::Segment;

const PAGE: u64 = PAGE_BYTES as u64;
const ENTRY_BYTES: usize = size_of::<Iova>();
pub const ENTRIES_PER_PAGE: usize = PAGE_BYTES / ENTRY_BYTES;

/// The most bytes that one command carries. An unaligned transfer of this size touches 1,024 pages.
/// That is the most pages that two chained list pages can describe, and the most that QEMU's
/// controller accepts.
pub const MAX_TRANSFER_BYTES: usize = 1023 * PAGE_BYTES;

/// The memory that the PRP list needs, for any transfer of up to `bytes`.
pub fn list_bytes(bytes: usize) -> usize {
    let entries = bytes.div_ceil(PAGE_BYTES);
    // Every list page except the last uses one entry to point to the next list page.
    entries.saturating_sub(1).div_ceil(ENTRIES_PER_PAGE - 1).max(1) * PAGE_BYTES
}

/// How many bytes from the start of `segments` one command's PRPs can describe. PRPs can continue
/// across a gap between two segments only if the gap begins and ends on page boundaries.
pub fn reach(segments: impl Iterator<Item = Segment>) -> usize {
    let mut end = None;
    let joins = |segment: &Segment| match end.replace(segment.end()) {
        None => segment.address.is_multiple_of(4),
        Some(end) => end == segment.address || (end | segment.address).is_multiple_of(PAGE),
    };
    segments.take_while(joins).map(|segment| segment.bytes).sum()
}

/// Returns PRP2 for contiguous memory that starts at `first` and touches `pages` pages after its
/// first page. The PRP entries for those pages must fit in one list page.
#[inline(always)]
pub fn name_consecutive(first: Iova, pages: usize, list: &mut Buffer) -> Iova {
    const GROUP: usize = 16;
    let mut next = (first | (PAGE - 1)) + 1;
    if pages == 1 {
        return next;
    }
    // The list is filled in groups of 16 entries, which compile to a few vector stores. The drive
    // ignores entries beyond the transfer.
    let address = list.iova();
    let mut left = pages;
    for group in list.as_chunks_mut().0.as_chunks_mut::<GROUP>().0 {
        fill(group, next);
        if left <= GROUP {
            break;
        }
        next += GROUP as u64 * PAGE;
        left -= GROUP;
    }
    address
}

/// Returns PRP1 and PRP2 for `segments`, which hold `bytes` and must all be within [`reach`]. Fills
/// in `list` if a list is needed.
pub fn describe(
    segments: impl Iterator<Item = Segment>,
    bytes: usize,
    list: &mut Buffer,
) -> [Iova; 2] {
    let mut segments = segments.peekable();
    let first = segments.peek().map_or(0, |segment| segment.address);
    let mut pages_left = (first as usize % PAGE_BYTES + bytes).div_ceil(PAGE_BYTES).max(1) - 1;
    // For each segment, find the pages that begin inside it: the address of the first such page,
    // and how many there are. The transfer's first page is left out, because PRP1 covers it.
    let mut runs = segments.enumerate().map(|(index, segment)| {
        let start = (segment.address + u64::from(index == 0)).next_multiple_of(PAGE);
        (start, segment.end().saturating_sub(start).div_ceil(PAGE) as usize)
    });
    if pages_left <= 1 {
        return [first, runs.find(|(_, pages)| *pages > 0).map_or(0, |(start, _)| start)];
    }

    let mut next = 0;
    for (mut start, mut pages) in runs {
        while pages > 0 {
            let room = ENTRIES_PER_PAGE - next % ENTRIES_PER_PAGE;
            // The last entry of a list page links to the next list page, unless it is needed for
            // the transfer's last data page.
            let count = pages.min(if pages_left <= room { room } else { room - 1 });
            if count == 0 {
                let link = list.translate((next + 1) * ENTRY_BYTES).0;
                list.as_chunks_mut().0[next] = link.to_le_bytes();
                next += 1;
                continue;
            }
            fill(&mut list.as_chunks_mut().0[next..next + count], start);
            start += count as u64 * PAGE;
            next += count;
            pages -= count;
            pages_left -= count;
        }
    }
    [first, list.iova()]
}

/// Fills `entries` with the addresses of consecutive pages from `start`.
#[inline(always)]
fn fill(entries: &mut [[u8; ENTRY_BYTES]], start: Iova) {
    for (page, entry) in (0..).zip(entries) {
        *entry = (start + page * PAGE).to_le_bytes();
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use vroom_dma::Domain;

    use super::*;

    /// Checks the PRPs of a transfer whose memory comes in runs of `run_pages` pages, with a gap of
    /// the same size after each run.
    fn check(run_pages: usize, offset: usize, bytes: usize) {
        let run = run_pages * PAGE_BYTES;
        let address = |offset: usize| (2 * (offset / run + 1) * run + offset % run) as u64;
        let starts =
            [offset].into_iter().chain(((offset / run + 1) * run..offset + bytes).step_by(run));
        let segments = starts.map(|start| Segment {
            address: address(start),
            bytes: (run - start % run).min(offset + bytes - start),
        });
        let mut list = Domain::without_devices().allocate(list_bytes(bytes)).unwrap();
        assert_eq!(reach(segments.clone()), bytes);
        let [first, second] = describe(segments, bytes, &mut list);

        let later = (offset / PAGE_BYTES + 1) * PAGE_BYTES..offset + bytes;
        let expected: Vec<_> = later.step_by(PAGE_BYTES).map(address).collect();
        let mut found = Vec::new();
        let mut cursor = second;
        while expected.len() > 1 && found.len() < expected.len() {
            let entry = u64::from_le_bytes(list.as_chunks().0[(cursor - list.iova()) as usize / 8]);
            cursor += 8;
            if cursor.is_multiple_of(4096) && expected.len() - found.len() > 1 {
                cursor = entry;
            } else {
                found.push(entry);
            }
        }
        if expected.len() == 1 {
            found.push(second);
        }
        assert_eq!((first, found), (address(offset), expected));
    }

    #[test]
    fn lists_chain_exactly_where_they_must() {
        for pages in [1, 2, 3, 512, 513, 514, 1023, 1024, 1025, 1026] {
            for offset in [0, 4, 4092] {
                check(512, offset, pages * PAGE_BYTES);
            }
        }
        assert_eq!(list_bytes(MAX_TRANSFER_BYTES), 2 * PAGE_BYTES);
    }

    #[test]
    fn contiguous_memory_is_named_as_any_other() {
        let mut lists = Domain::without_devices().allocate_many(2, PAGE_BYTES).unwrap();
        let [quick, general] = &mut lists[..] else { unreachable!() };
        for pages in 1..=ENTRIES_PER_PAGE {
            let whole = Segment { address: 7 * PAGE + 4, bytes: pages * PAGE_BYTES };
            let second = name_consecutive(whole.address, pages, quick);
            describe([whole].into_iter(), pages * PAGE_BYTES, general);
            if pages == 1 {
                assert_eq!(second, 8 * PAGE);
            } else {
                assert_eq!(second, quick.iova());
                assert_eq!(quick[..pages * ENTRY_BYTES], general[..pages * ENTRY_BYTES]);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_page_is_named_once_and_in_order(
            run_pages in 1..700usize,
            dwords in 0..1usize << 20,
            blocks in 1..16_384usize,
        ) {
            check(run_pages, 4 * dwords, 512 * blocks);
        }
    }
}
