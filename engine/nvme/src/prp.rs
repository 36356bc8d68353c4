//! Physical region pages: how a command names the memory of a transfer.
//!
//! The first entry may start anywhere in a page. If the transfer touches one more page, the second
//! entry is that page; if it touches more, the second entry points to a list of them.

use std::ops::DerefMut;

use vroom_dma::Iova;
use vroom_spec::PAGE_BYTES;

const ENTRY_BYTES: usize = size_of::<Iova>();
const ENTRIES_PER_PAGE: usize = PAGE_BYTES / ENTRY_BYTES;

/// The most that one command carries. Unaligned, it touches 1,024 pages, which is all that two
/// chained list pages hold, and all that QEMU's controller accepts.
pub const MAX_TRANSFER_BYTES: usize = 1023 * PAGE_BYTES;

/// Memory as a device sees it.
pub trait DeviceMemory {
    /// The address of `offset`, and how many bytes follow without a gap, in whole pages.
    fn translate(&self, offset: usize) -> (Iova, usize);
}

impl DeviceMemory for vroom_dma::Buffer {
    #[inline]
    fn translate(&self, offset: usize) -> (Iova, usize) {
        self.translate(offset)
    }
}

/// The room that the list of any transfer of up to `bytes` needs.
pub fn list_bytes(bytes: usize) -> usize {
    let entries = bytes.div_ceil(PAGE_BYTES);
    // Every page but the last gives up an entry to the chain.
    entries.saturating_sub(1).div_ceil(ENTRIES_PER_PAGE - 1).max(1) * PAGE_BYTES
}

/// The two entries of a command for `bytes` at `offset` in `data`. Fills in `list` if need be.
pub fn describe<L: DeviceMemory + DerefMut<Target = [u8]>>(
    data: &impl DeviceMemory,
    offset: usize,
    bytes: usize,
    list: &mut L,
) -> [Iova; 2] {
    let first = data.translate(offset).0;
    let in_first_page = PAGE_BYTES - first as usize % PAGE_BYTES;
    let rest = bytes.saturating_sub(in_first_page);
    [first, if rest == 0 { 0 } else { second_entry(data, offset + in_first_page, rest, list) }]
}

/// The entry for all that follows the first page: `bytes` from `offset`, which starts a page.
#[inline(never)]
pub fn second_entry<L: DeviceMemory + DerefMut<Target = [u8]>>(
    data: &impl DeviceMemory,
    offset: usize,
    bytes: usize,
    list: &mut L,
) -> Iova {
    let ((start, contiguous), pages) = (data.translate(offset), bytes.div_ceil(PAGE_BYTES));
    if pages == 1 {
        return start;
    } else if bytes <= contiguous && pages <= ENTRIES_PER_PAGE {
        fill(&mut list.as_chunks_mut().0[..pages], start);
    } else {
        fill_scattered(data, offset, pages, list);
    }
    list.translate(0).0
}

/// Names consecutive pages.
#[inline(always)]
fn fill(entries: &mut [[u8; ENTRY_BYTES]], start: Iova) {
    const GROUP: usize = 16;
    let name = |entries: &mut [[u8; ENTRY_BYTES]], first: usize| {
        for (page, entry) in (first..).zip(entries) {
            *entry = (start + (page * PAGE_BYTES) as u64).to_le_bytes();
        }
    };
    // Whole groups take a few vector stores each. The last one overlaps the one before it.
    let Some(last) = entries.len().checked_sub(GROUP) else { return name(entries, 0) };
    name(&mut entries[last..][..GROUP], last);
    for first in (0..last).step_by(GROUP) {
        name(&mut entries[first..][..GROUP], first);
    }
}

#[inline(never)]
fn fill_scattered<L: DeviceMemory + DerefMut<Target = [u8]>>(
    data: &impl DeviceMemory,
    mut offset: usize,
    mut pages_left: usize,
    list: &mut L,
) {
    let mut next = 0;
    while pages_left > 0 {
        let room = ENTRIES_PER_PAGE - next % ENTRIES_PER_PAGE;
        // A page's last entry links to the next page, unless the transfer ends with it.
        let room_for_data = if pages_left <= room { room } else { room - 1 };
        let (start, count) = if room_for_data == 0 {
            (list.translate((next + 1) * ENTRY_BYTES).0, 1)
        } else {
            let (start, contiguous) = data.translate(offset);
            let count = pages_left.min(room_for_data).min(contiguous / PAGE_BYTES);
            offset += count * PAGE_BYTES;
            pages_left -= count;
            (start, count)
        };
        fill(&mut list.as_chunks_mut().0[next..next + count], start);
        next += count;
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Deref;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const LIST_BASE: u64 = 1 << 60;

    /// Runs of this many pages, each followed by a gap as long as itself.
    struct Scattered(usize);

    impl DeviceMemory for Scattered {
        fn translate(&self, offset: usize) -> (Iova, usize) {
            let run = self.0 * PAGE_BYTES;
            ((2 * (offset / run + 1) * run + offset % run) as u64, run - offset % run)
        }
    }

    struct List(Vec<u8>);

    impl DeviceMemory for List {
        fn translate(&self, offset: usize) -> (Iova, usize) {
            (LIST_BASE + offset as u64, self.0.len() - offset)
        }
    }

    impl Deref for List {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            &self.0
        }
    }

    impl DerefMut for List {
        fn deref_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }

    fn check(run_pages: usize, offset: usize, bytes: usize) {
        let (data, mut list) = (Scattered(run_pages), List(vec![0; list_bytes(bytes)]));
        let [first, second] = describe(&data, offset, bytes, &mut list);

        let later = (offset / PAGE_BYTES + 1) * PAGE_BYTES..offset + bytes;
        let expected: Vec<_> = later.step_by(PAGE_BYTES).map(|at| data.translate(at).0).collect();
        let mut found = Vec::new();
        let mut cursor = second;
        while expected.len() > 1 && found.len() < expected.len() {
            let entry = u64::from_le_bytes(list.as_chunks().0[(cursor - LIST_BASE) as usize / 8]);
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
        assert_eq!((first, found), (data.translate(offset).0, expected));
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
