//! The state that one server leaves for the next, and the clean-up after a dead server.

use std::{fs::File, io, ptr::NonNull, sync::atomic::AtomicBool, thread, time::Duration};

use serde::{Deserialize, Serialize};
use vroom_dma::{Context, Host};
use vroom_error::{Error, Result};
use vroom_host::{
    Reservation, Served, ServerRecord, ServerState,
    ublk::{
        Control,
        abi::{DeviceInfo, S_DEV_QUIESCED},
    },
};

use crate::{
    channel::{Channel, Wait, open_character_device},
    fingerprint::Fingerprint,
    wait::wait_for,
};

/// The kernel notices within this time that a server has been killed, even if the server is not
/// visible in our `/proc`.
const HIDDEN_SERVER_TIME: Duration = Duration::from_secs(5);

/// Fails if the device has a live server. If the server is not visible in our `/proc`, it counts as
/// alive once `waited` is so long that the kernel would have reported its death.
pub fn ensure_no_server(host: &Host, device: &Served, waited: Duration) -> Result<ServerState> {
    match device.server(host) {
        ServerState::Running(_) => Err(device.refusal(host)),
        ServerState::Unknown if waited > HIDDEN_SERVER_TIME => Err(device.refusal(host)),
        state => Ok(state),
    }
}

/// The state that a server saves for the server that may take over from it. It is part of the
/// drive's record, and only servers read it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Handover {
    pub fingerprint: Fingerprint,
    pub read_only: bool,
    /// Set during a takeover: from before START_USER_RECOVERY until all of the new server's queues
    /// are running.
    pub is_changing_hands: bool,
    /// Set until the kernel has read the partition table, on kernels that let the server start that
    /// scan.
    #[serde(default)]
    pub needs_partition_scan: bool,
}

impl Handover {
    /// Saves the handover as a part of `record`.
    pub fn save(&self, record: &mut ServerRecord, reservation: &Reservation) -> Result<()> {
        record.handover = serde_json::to_value(self).expect("it is plain data");
        reservation.save(record)
    }
}

/// A block device whose server has died.
pub struct Waiting {
    pub device: Served,
    pub record: ServerRecord,
    pub handover: Handover,
    pub info: DeviceInfo,
}

impl Waiting {
    /// Waits until the kernel has taken back the dead server's requests and closed that server's
    /// queues.
    pub fn settle(
        host: &Host,
        control: &Control,
        device: Served,
        stop: &AtomicBool,
    ) -> Result<Self> {
        let with_handover = |record: &ServerRecord| {
            Some((record.clone(), serde_json::from_value(record.handover.clone()).ok()?))
        };
        let (record, handover) = device.record().and_then(with_handover).ok_or_else(|| {
            Error::not_ready(
                format!(
                    "the drive is in use: /dev/{} waits for it, and cannot be taken over from here. \
                     Its record in /run/vroom is missing or damaged, and only that could show that \
                     the drive is as it was",
                    device.disk()
                ),
                format!("serve it with the /run that its server had, or {}", device.give_up_advice()),
            )
        })?;
        let info = wait_for_clean_up(&device, stop, || {
            let info = control.info(device.ublk_id).context("look the ublk device up")?;
            Ok((info.state == S_DEV_QUIESCED).then_some(info))
        })?;
        let waiting = Self { device, record, handover, info };
        if waiting.handover.is_changing_hands {
            waiting.fill_queues(host, stop)?;
        }
        waiting.open(host, stop)?;
        Ok(waiting)
    }

    fn open(&self, host: &Host, stop: &AtomicBool) -> Result<File> {
        wait_for_clean_up(&self.device, stop, || {
            match open_character_device(host, self.info.dev_id) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(None),
                opened => Ok(Some(opened.context("open the ublk device")?)),
            }
        })
    }

    /// Repairs the state that a server leaves if it is killed during a takeover, when some or all
    /// queues have not yet had a server thread. If no queue has had a thread, Linux 6.12 refuses a
    /// recovery. If only some have, it dereferences a null pointer for each of the other queues. So
    /// we give each queue a thread that sends the fetch commands and exits. A queue that has
    /// already had a thread refuses those commands.
    fn fill_queues(&self, host: &Host, stop: &AtomicBool) -> Result<()> {
        let device = self.open(host, stop)?;
        let fill = |queue| {
            let mut channel = Channel::new(&device, &self.info, queue)?;
            for tag in 0..self.info.queue_depth {
                #[allow(unsafe_code)]
                // SAFETY: the dangling address is in the unmapped first page, so any copy faults at
                // its first byte.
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

/// Repeats a step that succeeds only once the kernel is done with the device's dead server.
pub fn wait_for_clean_up<T>(
    device: &Served,
    stop: &AtomicBool,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let fix = format!("try again, or {}", device.give_up_advice());
    wait_for("the kernel's clean-up after the dead server", &fix, stop, |_| attempt())
}

/// The error for when a block device whose server has died cannot be taken over. `why` is the
/// reason.
pub fn refusal(device: &Served, why: &str) -> Error {
    Error::not_ready(
        format!("cannot take /dev/{} over with this drive: {why}", device.disk()),
        format!("serve the drive that it had, or {}", device.give_up_advice()),
    )
}
