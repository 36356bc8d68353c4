use std::time::Duration;

use vroom::{DeviceName, Drive, Namespace, QueuePair};

/// The device and namespace behind one of a job's files.
pub struct Device {
    pub name: DeviceName,
    pub drive: Drive,
    pub namespace: Namespace,
    pub timeout: Option<Duration>,
    pub io_mode: IoMode,
}

impl Device {
    /// A queue pair with the job's timeout.
    pub fn queue_pair(&self, depth: usize) -> vroom::Result<QueuePair> {
        let mut queue = self.drive.queue_pair(depth)?;
        self.timeout.into_iter().for_each(|timeout| queue.set_timeout(timeout));
        Ok(queue)
    }
}

/// How a job's I/Os on one device differ from ordinary reads and writes: by counting metadata in
/// their sizes, by being zone appends, or by using data placement.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct IoMode {
    /// The size of a block plus its metadata, if the job's sizes and offsets include metadata.
    pub extended_block_bytes: Option<u64>,
    pub appends: bool,
    pub places_data: bool,
}

impl IoMode {
    /// The block size in which the job counts its sizes and offsets.
    pub fn block_bytes(&self, namespace: &Namespace) -> u64 {
        self.extended_block_bytes.unwrap_or(namespace.block_bytes() as u64)
    }
}
