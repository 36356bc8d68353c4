//! The states of a queue pair, and the gates: values that let the fast paths work without checking
//! the state.

use std::fmt;

use vroom_spec::Status;

/// A value that no real key or epoch has. Storing it in a field of `Gates` closes that gate, which
/// disables the fast path that checks the field.
pub const NEVER: u64 = u64::MAX;

/// The state of a queue pair. The queue accepts requests in every state. `Display` describes the
/// state in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueState {
    /// The queue exists on the controller, and passes commands to the drive.
    Running,
    /// The queue still passes commands to the drive, but a scan for timeouts, an abort or a reset
    /// is waiting for the admin queue.
    AwaitingAdmin,
    /// A reset has deleted the queue on the controller. Once the queue has work and the reset is
    /// over, the queue fails or resends the commands that were in flight.
    Deleted,
    /// The queue is being created again on the controller after a reset.
    Rebuilding,
    /// It has failed for good, and every request fails with this status.
    Failed(Status),
}

impl fmt::Display for QueueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("running"),
            Self::AwaitingAdmin => f.write_str("awaiting the admin queue"),
            Self::Deleted => f.write_str("deleted by a reset"),
            Self::Rebuilding => f.write_str("being created again"),
            Self::Failed(status) => write!(f, "failed, because {status}"),
        }
    }
}

/// The values that enable or disable the fast paths. Each fast path must check a key or an epoch
/// anyway, and does so by comparing it with one of these values, called a gate. Closing a gate sets
/// it to `NEVER`, so the comparison fails and the slow path runs. The fast paths therefore need no
/// separate check of the queue's state.
pub struct Gates {
    /// The key that a plain read or write must have to take the fast path. A request's key packs
    /// its namespace's controller ID and its buffer's DMA domain number into one word.
    pub plain_key: u64,
    /// The key that a read or write must have if the controller generates and checks its protection
    /// information. Such a command leaves a reference tag in its ring entry, so this gate is open
    /// only while every entry of the ring already counts as unclean (see `unclean_entries`).
    pub tagged_key: u64,
    /// While this equals the controller's epoch, `poll` ends a batch of completions on its fast
    /// path, without calling `poll_further`.
    pub poll_epoch: u64,
    /// The key (controller ID and DMA domain) that a request must have if the drive can reach its
    /// buffer without a new mapping. It is `NEVER` if this queue maps buffers for each request, or
    /// if the queue has failed.
    pub open_key: u64,
    /// The key (controller ID and DMA domain) that a request must have if its buffer is mapped for
    /// that request only. It is `NEVER` if this queue does not map buffers for each request, or if
    /// the queue has failed.
    pub lending_key: u64,
    /// How many more ring entries must be written in full before no entry is unclean. An entry is
    /// unclean if it may hold fields that a plain command does not overwrite, such as a metadata
    /// pointer.
    unclean_entries: usize,
    ring_entries: usize,
}

impl Gates {
    pub fn new(key: u64, is_lending: bool, ring_entries: usize) -> Self {
        let (open_key, lending_key) = if is_lending { (NEVER, key) } else { (key, NEVER) };
        Self {
            lending_key,
            plain_key: open_key,
            tagged_key: NEVER,
            poll_epoch: NEVER,
            open_key,
            unclean_entries: 0,
            ring_entries,
        }
    }

    /// Updates the count of unclean entries, and the gates that depend on the count. Call this for
    /// each ring entry that is written in full.
    #[inline(always)]
    pub fn note_entry(&mut self, has_extra_fields: bool) {
        if has_extra_fields {
            if self.unclean_entries != self.ring_entries {
                self.set_unclean_entries(self.ring_entries);
            }
        } else if self.unclean_entries > 0 {
            self.set_unclean_entries(self.unclean_entries - 1);
        }
    }

    #[inline]
    fn set_unclean_entries(&mut self, entries: usize) {
        let key_if = |wanted| if entries == wanted { self.open_key } else { NEVER };
        (self.plain_key, self.tagged_key) = (key_if(0), key_if(self.ring_entries));
        self.unclean_entries = entries;
    }

    /// Makes the next `poll` look for other work, even if no completion has arrived.
    #[inline(always)]
    pub fn close_poll(&mut self) {
        self.poll_epoch = NEVER;
    }

    pub fn close_for_good(&mut self) {
        *self = Self::new(NEVER, false, self.ring_entries);
    }
}
