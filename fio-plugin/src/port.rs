//! A job's queue pair on one controller, and what waits for room in it.

use std::collections::VecDeque;

use vroom::{Drive, QueuePair};

use crate::devices;

pub struct Port {
    pub drive: Drive,
    pub queue: QueuePair,
    /// The indices of units beyond the queue's depth, oldest first.
    pub backlog: VecDeque<usize>,
}

impl Port {
    pub fn new(drive: &Drive, iodepth: usize) -> vroom::Result<Self> {
        let depth = iodepth.min(drive.max_depth());
        if depth < iodepth {
            devices::announce(format!(
                "the drive takes {depth} commands per queue; the rest of iodepth={iodepth} waits its turn"
            ));
        }
        let backlog = VecDeque::with_capacity(iodepth - depth);
        Ok(Self { drive: drive.clone(), queue: drive.queue_pair(depth)?, backlog })
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.queue.in_flight() < self.queue.depth()
    }
}
