//! A block device that is being served, and its end.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, atomic::Ordering},
};

use vroom_dma::{Context, Host};
use vroom_error::Result;
use vroom_host::{
    FreeDisk, Reservation, ServerRecord,
    ublk::{Control, abi},
};

use crate::{counters::Counters, threads::Threads};

/// A ublk device that this process serves, with its record.
pub struct Registration {
    pub host: Host,
    pub control: Control,
    pub reservation: Reservation,
    pub record: ServerRecord,
    pub ublk_id: u32,
}

impl Registration {
    pub fn disk(&self) -> String {
        format!("ublkb{}", self.ublk_id)
    }

    /// False once another program has deleted it. Its number may then be another device's.
    fn exists(&self) -> bool {
        self.record.has_device(&self.host)
    }

    pub fn delete(&self) -> Result<()> {
        if self.exists() {
            self.control.delete(self.ublk_id)?;
        }
        self.reservation.remove_record();
        Ok(())
    }

    /// Removes the disk, unless it is or may be in use. It then returns each use in words.
    fn stop_if_free(&self) -> Result<Vec<String>> {
        let disk = self.disk();
        let free = match FreeDisk::take(&self.host, &disk) {
            Ok(free) => free,
            Err(uses) => return Ok(uses),
        };
        if self.control.features() & abi::F_SAFE_STOP_DEV != 0 {
            // The kernel counts every opener, and would count our own claim too.
            drop(free);
            let has_stopped =
                self.control.stop_if_closed(self.ublk_id).context("stop the device")?;
            let hidden_use = format!("{disk} is open in a process that is hidden from here");
            return Ok(Vec::from_iter((!has_stopped).then_some(hidden_use)));
        }
        if let Some(doubt) = free.doubts.first() {
            return Ok(vec![format!(
                "cannot tell whether {disk} is open: {doubt}. Once you know that it is not, kill \
                 this process, and run `vroomctl serve --give-up /dev/{disk}`"
            )]);
        }
        self.control.stop(self.ublk_id).context("stop the device")?;
        Ok(Vec::new())
    }
}

/// A block device on a drive.
///
/// Dropping it is like being killed: the device stays, and its I/O waits for the next server.
pub struct BlockDevice {
    threads: Threads,
    registration: Registration,
}

impl BlockDevice {
    /// Also sets the disk's I/O scheduler and timeout.
    pub(crate) fn new(registration: Registration, threads: Threads) -> Self {
        // The kernel's nvme driver has no scheduler either. A timeout does nothing while the server
        // lives, and is the kernel's only way to notice one that died with every tag in flight.
        for (setting, value) in [("scheduler", "none"), ("io_timeout", "1000")] {
            let path = format!("/sys/class/block/{}/queue/{setting}", registration.disk());
            // The device also works without these.
            let _ = registration.host.write(path, value);
        }
        Self { threads, registration }
    }

    /// Its node, such as `/dev/ublkb0`.
    pub fn path(&self) -> PathBuf {
        format!("/dev/{}", self.registration.disk()).into()
    }

    /// What each of its queues has served.
    pub fn counters(&self) -> &[Arc<Counters>] {
        &self.threads.counters
    }

    /// Whether the drive has said that the namespace is gone. All I/O fails from then on.
    pub fn has_lost_namespace(&self) -> bool {
        self.threads.is_namespace_lost.load(Ordering::Relaxed)
    }

    /// Fails if it is no longer served. Call it now and then.
    pub fn check(&mut self) -> Result<()> {
        if !self.threads.has_one_ended() {
            return Ok(());
        }
        let ended = self.threads.end();
        let disk = format!("/sys/class/block/{}", self.registration.disk());
        let why = if self.registration.exists() && self.registration.host.exists(disk) {
            "the kernel has ended its queues, and its I/O waits for the next server"
        } else {
            self.registration.delete()?;
            "another program has removed it"
        };
        ended?;
        Ok(Err(io::Error::other(why))
            .context(format!("go on serving {}", self.path().display()))?)
    }

    /// Removes the device and flushes the drive, unless the device is or may be in use. It then
    /// returns each use in words, and goes on serving.
    pub fn stop_if_free(&mut self) -> Result<Vec<String>> {
        self.check()?;
        let uses = self.registration.stop_if_free()?;
        if uses.is_empty() {
            let flushed = self.threads.end();
            self.registration.delete().and(flushed)?;
        }
        Ok(uses)
    }
}
