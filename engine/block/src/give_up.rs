//! Removes a block device whose server has died. This works even if the server's record of the
//! device is missing.

use std::sync::atomic::AtomicBool;

use vroom_dma::{Context, Host};
use vroom_error::{Error, Result};
use vroom_host::{
    DriveKey, Served, ServedDrive, ServerState, remove_stale_records,
    ublk::{self, Control},
};

use crate::{child::Child, process, takeover::ensure_no_server, wait::wait_for};

/// Selects the block device that `give_up` removes.
#[derive(Clone, Copy)]
pub enum Abandoned<'a> {
    /// The block device that this drive backed, and that now waits for a new server.
    OfDrive(&'a DriveKey),
    /// The block device with this name, such as `ublkb0`.
    Named(&'a str),
}

/// Removes a block device whose server has died, and returns its path. All of its I/O fails, and
/// what its users had not synced is lost. Another program's ublk device is never removed.
pub fn give_up(host: &Host, abandoned: Option<Abandoned>, stop: &AtomicBool) -> Result<String> {
    // Skip the full check of whether this kernel can serve a drive: a kernel that fails the check
    // may still have a device from an earlier release of vroom. If the control node cannot be
    // opened, run the check after all, because it gives a better error message.
    let control = Control::open(host).or_else(|_| ublk::open_for_serving(host))?;
    // Ignore a failure to set `PR_SET_IO_FLUSHER`, because the flag matters only when memory is
    // short.
    let _ = process::become_io_flusher();
    remove_stale_records(host);
    let find = || match abandoned? {
        Abandoned::OfDrive(key) => ServedDrive::of(host, key).devices.pop(),
        Abandoned::Named(disk) => Served::named(host, disk),
    };
    // A server that was killed may not have exited yet, because it may be blocked on this very
    // device.
    let device = wait_for("the search for the server", "try again", stop, |waited| {
        let device = find().ok_or_else(|| {
            Error::invalid("no block device waits there", "name one of vroom's, as /dev/ublkbN")
        })?;
        let state = ensure_no_server(host, &device, waited)?;
        Ok((state != ServerState::Unknown).then_some(device))
    })?;

    let id = device.ublk_id;
    let stopping = Child::start(|| Control::open(host)?.stop(id)).context("start a process")?;
    let stopped = wait_for(
        &format!("the kernel's removal of /dev/{}", device.disk()),
        "reboot: this kernel cannot remove a device whose server died while it read the partitions",
        stop,
        |_| Ok(stopping.outcome()),
    )?;
    stopped.context("stop the block device")?;
    // By now, a new server may have deleted the stopped device and created another with the same
    // number. So delete the device only if it still has no disk.
    if Served::named(host, &device.disk()).is_some_and(|now| !now.has_disk(host)) {
        control.delete(id)?;
    }
    remove_stale_records(host);
    Ok(format!("/dev/{}", device.disk()))
}
