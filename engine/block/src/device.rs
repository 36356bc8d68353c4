//! A block device that is being served, and how to stop it.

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

/// A ublk device that this process serves, together with the record that the server keeps on it in
/// `/run`.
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

    /// False once another program has deleted the device. Its number may then belong to a new
    /// device.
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

    /// Removes the disk and returns an empty list. If the disk is or may be in use, leaves it alone
    /// and describes each use instead.
    fn stop_if_free(&self) -> Result<Vec<String>> {
        let disk = self.disk();
        let free = match FreeDisk::take(&self.host, &disk) {
            Ok(free) => free,
            Err(uses) => return Ok(uses),
        };
        if self.control.features() & abi::F_SAFE_STOP_DEV != 0 {
            // Release our exclusive claim on the disk first, because the kernel would count it as
            // an open handle.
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

/// A Linux block device that this process serves from an NVMe drive.
///
/// Dropping this has the same effect as killing the server: the device stays, and its I/O waits for
/// the next server.
pub struct BlockDevice {
    threads: Threads,
    registration: Registration,
}

impl BlockDevice {
    /// Wraps a started device, and sets its I/O scheduler and timeout.
    pub(crate) fn new(registration: Registration, threads: Threads) -> Self {
        // We use no scheduler, like the kernel's nvme driver. The timeout has no effect while the
        // server lives. It is short because a timeout is the kernel's only way to notice a server
        // that died with every tag in flight.
        for (setting, value) in [("scheduler", "none"), ("io_timeout", "1000")] {
            let path = format!("/sys/class/block/{}/queue/{setting}", registration.disk());
            // Ignore a failure, because the device also works without these settings.
            let _ = registration.host.write(path, value);
        }
        Self { threads, registration }
    }

    /// The device node, such as `/dev/ublkb0`.
    pub fn path(&self) -> PathBuf {
        format!("/dev/{}", self.registration.disk()).into()
    }

    /// The counters of each of the device's queues.
    pub fn counters(&self) -> &[Arc<Counters>] {
        &self.threads.counters
    }

    /// Whether the drive has said that the namespace is gone. All I/O fails from then on.
    pub fn has_lost_namespace(&self) -> bool {
        self.threads.is_namespace_lost.load(Ordering::Relaxed)
    }

    /// Fails if the device is no longer being served. Call this periodically.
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

    /// Removes the device, flushes the drive, and returns an empty list. If the device is or may be
    /// in use, keeps serving and describes each use instead.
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
