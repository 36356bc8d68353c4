//! What serving a block device needs of the machine.

use rustix::thread::{CapabilitySet, capabilities};
use vroom_dma::{Host, backend::checks};
use vroom_error::{Error, Result};

/// The node through which ublk devices are made.
pub const CONTROL: &str = "/dev/ublk-control";

/// Fails unless the kernel has ublk loaded, and allows io_uring.
pub fn ensure_available(host: &Host) -> Result<()> {
    if !host.exists(CONTROL) {
        return Err(if host.exists("/sys/class/misc/ublk-control") {
            Error::not_ready(format!("{CONTROL} is missing"), "make the host's /dev visible here")
        } else if checks::has_module(host, "ublk_drv") {
            Error::not_ready("the ublk_drv module is not loaded", "sudo modprobe ublk_drv")
        } else {
            too_old("no ublk driver")
        });
    }
    match host.read_number("/proc/sys/kernel/io_uring_disabled") {
        Some(2) => Err(Error::not_ready(
            "ublk needs io_uring, which is turned off",
            "sudo sysctl kernel.io_uring_disabled=1",
        )),
        _ => Ok(()),
    }
}

/// The error for a kernel that has this, where a server needs more.
pub fn too_old(has: &str) -> Error {
    Error::not_ready(
        format!("this kernel has {has}"),
        "boot Linux 6.12 or later with CONFIG_BLK_DEV_UBLK, and sudo modprobe ublk_drv",
    )
}

/// Fails unless this process may make a device that outlives it, lock its memory, and mark itself
/// as an I/O flusher.
pub fn ensure_permitted(host: &Host) -> Result<()> {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    let needed = [
        (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
        (CapabilitySet::SYS_RESOURCE, "CAP_SYS_RESOURCE"),
        (CapabilitySet::IPC_LOCK, "CAP_IPC_LOCK"),
    ];
    let missing: Vec<_> = needed
        .iter()
        .filter(|(needed, _)| !held.contains(*needed))
        .map(|&(_, name)| name)
        .collect();
    let cause = if !missing.is_empty() {
        format!("no permission to serve without {}", missing.join(", "))
    } else if !host.may_open(CONTROL) {
        format!("no permission to open {CONTROL}")
    } else {
        return Ok(());
    };
    Err(Error::not_ready(cause, "run `vroomctl serve` with sudo; in a container, grant that too"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::made_up::machine;

    #[test]
    fn each_lack_has_its_own_fix() {
        let release = ("proc/sys/kernel/osrelease", "6.12");
        for (files, fix) in [
            (&[release][..], "CONFIG_BLK_DEV_UBLK"),
            (
                &[release, ("lib/modules/6.12/modules.dep", "a/ublk_drv.ko.xz:")],
                "fix: sudo modprobe",
            ),
            (&[("sys/class/misc/ublk-control/dev", "10:125")], "host's /dev"),
            (&[("dev/ublk-control", ""), ("proc/sys/kernel/io_uring_disabled", "2")], "sysctl"),
        ] {
            let message = ensure_available(&machine(files).1).unwrap_err().to_string();
            assert!(message.contains(fix), "{message}");
        }
    }
}
