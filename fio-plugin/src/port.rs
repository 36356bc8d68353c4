//! A port: a job's queue pair on one controller, with the I/O units that wait for room in it.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use vroom::{DeviceName, Drive, Namespace, QueuePair, holder::Recording, units::format_size};

use crate::{Result, abi::announce, demand, device::Device, registry};

pub struct Port {
    /// The drive's device name. If several of the job's files refer to this drive, this is the
    /// first file's device name.
    pub name: DeviceName,
    pub drive: Drive,
    pub queue: QueuePair,
    /// The indices of the units that wait because the queue is full, oldest first.
    pub backlog: VecDeque<usize>,
    pub retries: u64,
    /// A record of the admin commands that were run on behalf of other processes after the job's
    /// ramp time.
    pub served: Recording,
    earlier_resets: u64,
}

impl Port {
    /// Creates the job's queue pair on a device. [`leave`](Self::leave) must be called when the job
    /// ends.
    pub fn new(device: &Device, iodepth: usize, ramp_time: Duration) -> Result<Self> {
        let Device { name, drive, .. } = device;
        let depth = iodepth.min(drive.max_depth());
        if depth < iodepth {
            announce(format!(
                "the drive takes {depth} commands per queue; the rest of iodepth={iodepth} waits its turn"
            ));
        }
        let earlier_resets = drive.health().resets;
        let queue = device.queue_pair(depth).map_err(|error| match error {
            vroom::Error::Host(_) => {
                registry::explain_shortage(drive, demand::queue_bytes(depth as u64), error)
            }
            other => other.to_string(),
        })?;
        // A drive gets its host memory buffer when its first queue is created, so the buffer's size
        // is known only now.
        let has = drive.health().host_memory_bytes;
        let wants = demand::host_memory_bytes(drive);
        if has < wants {
            let has = format_size(has);
            let wants = format_size(wants);
            announce(format!(
                "{name} has {has} of the {wants} of host memory that it asks for, so it may be slower"
            ));
        }
        registry::join(drive);
        Ok(Self {
            name: name.clone(),
            drive: drive.clone(),
            queue,
            backlog: VecDeque::with_capacity(iodepth - depth),
            retries: 0,
            served: drive.holding().record(Instant::now() + ramp_time),
            earlier_resets,
        })
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.queue.in_flight() < self.queue.depth()
    }

    /// How often the drive was reset while this job used it.
    pub fn resets(&self) -> u64 {
        self.drive.health().resets - self.earlier_resets
    }

    /// Ends the job's use of the drive. `written` are the namespaces that the job has written to.
    /// The last job to leave the drive flushes the namespaces that any job has written to.
    pub fn leave(&mut self, written: impl Iterator<Item = Namespace>) -> Result<()> {
        // Wait for the requests that fio can leave in flight after an error, because a flush would
        // not cover them.
        while self.queue.in_flight() > 0 {
            drop(self.queue.wait());
        }
        let unflushed = registry::leave(&self.drive, written);
        let flushed = unflushed.iter().map(|namespace| self.queue.flush(namespace));
        flushed.fold(Ok(()), Result::and).map_err(|error| {
            format!("{}: the last writes may not be on the medium: {error}", self.name).into()
        })
    }
}
