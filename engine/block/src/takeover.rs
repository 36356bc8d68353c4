//! What one server leaves for the next, and getting a dead server out of the kernel's way.

use std::{
    io,
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use vroom_dma::{Context, Host, pci::Function};
use vroom_error::{Error, Result};
use vroom_host::{GiveUp, Served};

use crate::{
    fingerprint::Fingerprint,
    ublk::{
        Channel, Control, Wait,
        abi::{DeviceInfo, S_DEV_QUIESCED},
        open_character_device,
    },
};

/// The kernel may notice a dead server only when a request times out, by default after 30 s.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(60);
const POWER_CONTROL: &str = "power/control";

/// Waits until `attempt` gives something, or `stop` is set.
pub fn wait_for<T>(
    what: &str,
    stop: &AtomicBool,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt()? {
            Some(done) => return Ok(done),
            None if stop.load(Ordering::Relaxed) => return Err(Error::Interrupted),
            None if started.elapsed() > CLEANUP_TIMEOUT => {
                return Err(Error::Timeout { what: what.into(), after: CLEANUP_TIMEOUT });
            }
            None => thread::sleep(Duration::from_millis(10)),
        }
    }
}

/// The part of a drive's record that only servers read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    pub fingerprint: Fingerprint,
    pub read_only: bool,
    /// Set from before the kernel forgets a dead server until it has all queues of the next.
    pub is_changing_hands: bool,
    /// The PCI function's sysfs directory, if its power management has to be turned back on.
    kept_awake: Option<std::path::PathBuf>,
}

impl Handover {
    pub fn new(fingerprint: Fingerprint, read_only: bool) -> Self {
        Self { fingerprint, read_only, is_changing_hands: false, kept_awake: None }
    }

    pub fn of(served: &Served) -> Option<Self> {
        serde_json::from_value(served.handover.clone()).ok()
    }

    pub fn record(&self, host: &Host, drive: &str, id: u32) -> Served {
        Served::here(host, drive, id, serde_json::to_value(self).expect("it is plain data"))
    }

    /// vfio-pci suspends a device that nobody has open, which can cut the power to its write cache.
    pub fn keep_awake(&mut self, function: &Function) {
        let path = function.path(POWER_CONTROL);
        if function.read(POWER_CONTROL).as_deref() == Some("auto")
            && function.host().write(&path, "on").is_ok()
        {
            self.kept_awake = Some(path);
        }
    }

    /// Undoes that.
    pub fn let_sleep(&self, host: &Host) {
        self.kept_awake.iter().for_each(|path| drop(host.write(path, "auto")));
    }
}

/// A block device whose server has died.
pub struct Waiting {
    pub served: Served,
    pub handover: Handover,
    pub info: DeviceInfo,
}

impl Waiting {
    /// Returns once the kernel has taken back the dead server's requests, and closed its queues.
    pub fn settle(
        host: &Host,
        control: &Control,
        served: Served,
        stop: &AtomicBool,
    ) -> Result<Self> {
        let id = served.ublk_id;
        let handover = Handover::of(&served)
            .ok_or_else(|| refusal(&served, "its record is damaged, or of another version"))?;
        let info = wait_for("the kernel's clean-up after the dead server", stop, || {
            Ok(Some(control.info(id)?).filter(|info| info.state == S_DEV_QUIESCED))
        })?;
        let waiting = Self { served, handover, info };
        if waiting.handover.is_changing_hands {
            waiting.fill_queues(host, stop)?;
        }
        waiting.open(host, stop)?;
        Ok(waiting)
    }

    fn open(&self, host: &Host, stop: &AtomicBool) -> Result<std::fs::File> {
        wait_for("closing the dead server's queues", stop, || {
            match open_character_device(host, self.info.dev_id) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(None),
                opened => Ok(Some(opened.context("open the ublk device")?)),
            }
        })
    }

    /// Linux 6.12 starts a recovery only if some queue has had a server, and then dereferences a null
    /// pointer for each that has not. A server that is killed while it takes over can leave either.
    /// So each queue gets a thread that fetches and exits. One that has had a server refuses it.
    fn fill_queues(&self, host: &Host, stop: &AtomicBool) -> Result<()> {
        let device = self.open(host, stop)?;
        let fill = |queue| {
            let mut channel = Channel::new(&device, &self.info, queue)?;
            for tag in 0..self.info.queue_depth {
                #[allow(unsafe_code)]
                // SAFETY: the first page is not mapped, and a copy ends at its first fault.
                unsafe {
                    channel.fetch(tag, NonNull::dangling())
                };
            }
            channel.enter(Wait::No)
        };
        for queue in 0..self.info.nr_hw_queues {
            thread::scope(|scope| {
                let thread = thread::Builder::new().spawn_scoped(scope, || fill(queue))?;
                thread.join().expect("it does not panic")
            })
            .context("mend a takeover that was cut short")?;
        }
        Ok(())
    }
}

/// The error for a waiting device that cannot be taken over.
pub fn refusal(served: &Served, why: &str) -> Error {
    Error::not_ready(
        format!("cannot take /dev/{} over with this drive: {why}", served.disk()),
        format!("serve the drive that it had, or {}", GiveUp(served)),
    )
}
