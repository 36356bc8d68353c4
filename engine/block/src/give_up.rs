//! Removing a block device whose server has died. This needs no record of the device.

use std::sync::atomic::AtomicBool;

use vroom_dma::{Context, Host};
use vroom_error::{Error, Result};
use vroom_host::{
    DriveKey, Served, ServedDrive, ServerState, remove_stale_records,
    ublk::{self, Control},
};

use crate::{child::Child, process, takeover::ensure_no_server, wait::wait_for};

/// The block device to give up.
#[derive(Clone, Copy)]
pub enum Abandoned<'a> {
    /// The block device that waits for this drive.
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
    // Being an I/O flusher matters only when memory is short, so a failure is ignored.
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
    // A new server may have deleted the stopped device by now, and been given the same number.
    if Served::named(host, &device.disk()).is_some_and(|now| !now.has_disk(host)) {
        control.delete(id)?;
    }
    remove_stale_records(host);
    Ok(format!("/dev/{}", device.disk()))
}
