//! Sparse memory: only pages that were written exist.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    io,
    ops::Range,
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
};

const PAGE: usize = 4096;
/// Pages are spread over this many locks, so that queues seldom wait for each other.
const SHARDS: u64 = 61;

/// Counted over all emulators, because they all draw on the same machine.
static PAGES_IN_USE: AtomicU64 = AtomicU64::new(0);

type Pages = BTreeMap<u64, Box<[u8; PAGE]>>;

pub(crate) struct Ram {
    shards: Vec<Mutex<Pages>>,
    page_limit: u64,
}

/// Cuts a transfer into each page's number, the part of that page, and the part of the transfer.
fn pieces(offset: u64, bytes: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = offset + done as u64;
        let within = (at % PAGE as u64) as usize;
        let length = (PAGE - within).min(bytes - done);
        done += length;
        (length > 0).then(|| (at / PAGE as u64, within..within + length, done - length..done))
    })
}

impl Ram {
    /// Writes fail, as on a thin-provisioned drive, before they take half of the machine's memory.
    pub fn new() -> Self {
        let machine = rustix::system::sysinfo();
        let machine_bytes = machine.totalram * u64::from(machine.mem_unit);
        let shards = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shards, page_limit: machine_bytes / 2 / PAGE as u64 }
    }

    fn shard(&self, page: u64) -> MutexGuard<'_, Pages> {
        self.shards[(page % SHARDS) as usize].lock().unwrap()
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) {
        for (page, within, part) in pieces(offset, into.len()) {
            match self.shard(page).get(&page) {
                Some(stored) => into[part].copy_from_slice(&stored[within]),
                None => into[part].fill(0),
            }
        }
    }

    pub fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        for (page, within, part) in pieces(offset, data.len()) {
            let mut shard = self.shard(page);
            let stored = match shard.entry(page) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(_) if PAGES_IN_USE.load(Ordering::Relaxed) >= self.page_limit => {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                Entry::Vacant(entry) => {
                    PAGES_IN_USE.fetch_add(1, Ordering::Relaxed);
                    entry.insert(Box::new([0; PAGE]))
                }
            };
            stored[within].copy_from_slice(&data[part]);
        }
        Ok(())
    }

    pub fn erase(&self, offset: u64, bytes: u64) {
        let (end, page_bytes) = (offset + bytes, PAGE as u64);
        let touched = offset / page_bytes..end.div_ceil(page_bytes);
        for one_of_shard in touched.clone().take(SHARDS as usize) {
            let mut shard = self.shard(one_of_shard);
            let stored: Vec<u64> = shard.range(touched.clone()).map(|(&page, _)| page).collect();
            for page in stored {
                let start = page * page_bytes;
                let within =
                    offset.saturating_sub(start) as usize..(end - start).min(page_bytes) as usize;
                if within.len() == PAGE {
                    shard.remove(&page);
                    PAGES_IN_USE.fetch_sub(1, Ordering::Relaxed);
                } else if let Some(kept) = shard.get_mut(&page) {
                    kept[within].fill(0);
                }
            }
        }
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        let pages = self.shards.iter_mut().flat_map(Mutex::get_mut).map(|shard| shard.len() as u64);
        PAGES_IN_USE.fetch_sub(pages.sum(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn erasing_keeps_the_rest_of_a_page() {
        let ram = Ram::new();
        ram.write(512, &[7; 3 * PAGE]).unwrap();
        ram.erase(1024, 2 * PAGE as u64);
        let mut content = [1; 4 * PAGE];
        ram.read(0, &mut content);
        let kept = |at: usize| (512..1024).contains(&at) || (9216..12800).contains(&at);
        assert!(content.iter().enumerate().all(|(at, &byte)| byte == if kept(at) { 7 } else { 0 }));
    }

    #[test]
    fn a_write_beyond_the_memory_limit_fails() {
        let mut ram = Ram::new();
        ram.page_limit = 0;
        assert_eq!(ram.write(0, &[1; 512]).unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
