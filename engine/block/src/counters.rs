use std::sync::atomic::{AtomicU64, Ordering};

/// A number that only one thread adds to, so that adding needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn add(&self, more: u64) {
        self.0.store(self.get() + more, Ordering::Relaxed);
    }

    /// The current count.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// What one queue has served. The alignment prevents false sharing between queues.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    /// The reads that have succeeded.
    pub reads: Counter,
    /// The bytes of the successful reads.
    pub read_bytes: Counter,
    /// The writes that have succeeded.
    pub writes: Counter,
    /// The bytes of the successful writes.
    pub written_bytes: Counter,
    /// The requests of any kind that have failed.
    pub errors: Counter,
}
