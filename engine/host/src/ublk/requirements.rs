//! What serving a block device needs of the machine.

use rustix::thread::{CapabilitySet, capabilities};
use vroom_dma::{Context, Host, backend::checks};
use vroom_error::{Error, Result};

use super::{
    abi,
    control::{CONTROL, Control},
};
use crate::devices::is_root;

/// The oldest supported kernel version for serving. Older kernels can lose a request, or hang, when
/// a server dies.
const OLDEST_KERNEL: [u32; 2] = [6, 12];

/// Opens `/dev/ublk-control`. Fails, with advice on what to change, unless this process can create
/// block devices that outlive the process. `serve` and `doctor` share this check.
pub fn open_for_serving(host: &Host) -> Result<Control> {
    ensure_available(host)?;
    ensure_permitted(host)?;
    let control = Control::open(host).context(format!("use {CONTROL} through io_uring"))?;
    ensure_can_recover(host, control.features())?;
    Ok(control)
}

/// Fails unless the kernel has ublk loaded, and allows io_uring.
fn ensure_available(host: &Host) -> Result<()> {
    if !host.exists(CONTROL) {
        return Err(if host.exists("/sys/class/misc/ublk-control") {
            Error::not_ready(format!("{CONTROL} is missing"), "make the host's /dev visible here")
        } else if checks::has_module(host, "ublk_drv") {
            Error::not_ready("the ublk_drv module is not loaded", "sudo modprobe ublk_drv")
        } else {
            needs_another_kernel("this kernel has no ublk driver")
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

/// Fails unless the kernel lets a new server take over a dead server's device. The kernel fixes
/// that this needs have no feature flag. So a kernel older than `OLDEST_KERNEL` is accepted only if
/// its ublk driver has a feature from a later version, which shows that a distribution has
/// backported the driver.
fn ensure_can_recover(host: &Host, features: u64) -> Result<()> {
    let has_fixes = host.kernel_version()[..] >= OLDEST_KERNEL[..]
        || features & abi::F_USER_RECOVERY_FAIL_IO != 0;
    if has_fixes && features & abi::RECOVERY == abi::RECOVERY {
        return Ok(());
    }
    Err(needs_another_kernel("this kernel's ublk driver is too old to outlive a server safely"))
}

fn needs_another_kernel(cause: &str) -> Error {
    let [major, minor] = OLDEST_KERNEL;
    let fix = format!(
        "boot Linux {major}.{minor} or later with CONFIG_BLK_DEV_UBLK, and sudo modprobe ublk_drv"
    );
    Error::not_ready(cause, fix)
}

/// Fails unless this process may create a device that outlives the process, lock its own memory,
/// and mark itself as an I/O flusher.
fn ensure_permitted(host: &Host) -> Result<()> {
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
    let fix = if is_root() {
        "grant that to this container or service (docker run --privileged)"
    } else {
        "run `vroomctl serve` with sudo"
    };
    Err(Error::not_ready(cause, fix))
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

    #[test]
    fn recovery_needs_its_fixes_by_number_or_by_backport() {
        let backported = abi::RECOVERY | abi::F_USER_RECOVERY_FAIL_IO;
        for (release, features, can_recover) in [
            ("6.5.0-9", abi::RECOVERY, false),
            ("6.11.11", abi::RECOVERY, false),
            ("6.12.0", abi::RECOVERY, true),
            ("6.12.0", 0, false),
            ("5.14.0-570.el9.x86_64", backported, true),
        ] {
            let (_root, host) = machine(&[("proc/sys/kernel/osrelease", release)]);
            assert_eq!(ensure_can_recover(&host, features).is_ok(), can_recover, "{release}");
        }
    }
}
