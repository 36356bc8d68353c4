//! A block device that is being served, and its end.

use std::{io, path::PathBuf, sync::Arc};

use vroom_dma::{Context, Host};
use vroom_error::Result;
use vroom_host::{FreeDisk, Reservation, Served};

use crate::{counters::Counters, takeover::Handover, threads::Threads, ublk::Control};

/// A ublk device, and the record that keeps others off its drive.
pub struct Registration {
    host: Host,
    pub control: Control,
    pub reservation: Reservation,
    served: Served,
}

impl Registration {
    pub fn of(host: &Host, control: Control, reservation: Reservation, served: &Served) -> Self {
        Self { host: host.clone(), control, reservation, served: served.clone() }
    }

    /// False once another program has deleted it. Its number may then be another device's.
    fn exists(&self) -> bool {
        self.served.exists(&self.host)
    }

    pub fn stop(&self) -> Result<()> {
        if self.exists() { self.control.stop(self.served.ublk_id) } else { Ok(()) }
    }

    pub fn delete(&self) -> Result<()> {
        if self.exists() {
            self.control.delete(self.served.ublk_id)?;
        }
        Handover::of(&self.served).inspect(|handover| handover.let_sleep(&self.host));
        self.reservation.forget();
        Ok(())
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
    pub(crate) fn new(registration: Registration, threads: Threads) -> Self {
        Self { threads, registration }
    }

    /// Sets the disk's I/O scheduler and timeout. The device also works without, so errors are
    /// ignored.
    pub(crate) fn tune(&self) {
        let Registration { host, served, .. } = &self.registration;
        // The kernel's nvme driver has no scheduler either. A timeout does nothing while the server
        // lives, and is the kernel's only way to notice one that died with every tag in flight.
        for (setting, value) in [("scheduler", "none"), ("io_timeout", "1000")] {
            let _ =
                host.write(format!("/sys/class/block/{}/queue/{setting}", served.disk()), value);
        }
    }

    /// Its node, such as `/dev/ublkb0`.
    pub fn path(&self) -> PathBuf {
        format!("/dev/{}", self.registration.served.disk()).into()
    }

    /// What each of its queues has served.
    pub fn counters(&self) -> &[Arc<Counters>] {
        &self.threads.counters
    }

    /// Fails if it is no longer served. Call it now and then.
    pub fn check(&mut self) -> Result<()> {
        if !self.threads.has_one_ended() {
            return Ok(());
        }
        let ended = self.threads.end();
        let Registration { host, served, .. } = &self.registration;
        let why = if self.registration.exists() && served.has_disk(host) {
            "the kernel has ended its queues, and its I/O waits for the next server"
        } else {
            self.registration.delete()?;
            "another program has removed it"
        };
        ended?;
        Ok(Err(io::Error::other(why))
            .context(format!("go on serving {}", self.path().display()))?)
    }

    /// Removes the device and flushes the drive, unless the device is in use. It then returns each
    /// use in words, and goes on serving.
    pub fn stop_if_free(&mut self) -> Result<Vec<String>> {
        self.check()?;
        let Registration { host, served, .. } = &self.registration;
        let free = match FreeDisk::take(host, &served.disk()) {
            Ok(free) => free,
            Err(uses) => return Ok(uses),
        };
        self.registration.stop()?;
        drop(free);
        let flushed = self.threads.end();
        self.registration.delete().and(flushed).map(|()| Vec::new())
    }
}
