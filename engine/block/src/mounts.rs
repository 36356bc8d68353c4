//! A mount namespace for the server, in which its own device is never mounted.
//!
//! The last process to leave a mount namespace unmounts everything in it, and waits for the
//! unmounts. If that process were a killed server, it would wait for its own device and never exit.
#![allow(unsafe_code)]

use std::{fs::File, path::Path};

use rustix::{
    mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount},
    thread::{UnshareFlags, unshare_unsafe},
};
use vroom_dma::{Context, Host};
use vroom_error::{Error, Result};

/// The only mounts that a running server needs are those at, above and below these paths.
const NEEDED: [&str; 4] = ["/proc", "/sys", "/dev", "/run/vroom"];

/// A private copy of the mount namespace that this process was started in.
pub struct OwnMounts {
    /// Keeps the original namespace alive. If we were its last user, leaving it would unmount a
    /// device that is still waiting for us to serve it.
    _original: File,
}

impl OwnMounts {
    /// Moves this thread into the new namespace. Call this before starting any thread, so that all
    /// later threads inherit the namespace, including the kernel's io_uring workers.
    pub fn enter() -> Result<Self> {
        let original =
            File::open("/proc/thread-self/ns/mnt").context("find our mount namespace")?;
        // SAFETY: only the mount namespace is unshared, so the threads still share their
        // descriptors.
        let entered = unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.and_then(|()| {
            mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        });
        entered.map(|()| Self { _original: original }).or_else(|error| {
            // If this user may not serve at all, report that instead, since it is the more useful
            // error.
            vroom_host::ublk::open_for_serving(&Host::live())?;
            Err(Error::not_ready(
                format!(
                    "a server needs a mount namespace of its own, and cannot make one: {error}"
                ),
                "in a container, allow mounting (docker run --privileged); for a chroot, first \
                 bind-mount its directory onto itself",
            ))
        })
    }

    /// Unmounts our copy of each file system that a server does not need, so that we keep none of
    /// them alive. Call this only once the device is served, because other paths may stop resolving
    /// afterwards.
    pub fn release_others(self) -> Result<()> {
        std::env::set_current_dir("/").context("leave the working directory")?;
        // Each round can uncover mounts that were hidden under others.
        loop {
            let table = Host::live().read("/proc/thread-self/mountinfo").unwrap_or_default();
            let flags = UnmountFlags::DETACH | UnmountFlags::NOFOLLOW;
            let unmounted = unneeded(&table).filter(|point| unmount(point, flags).is_ok());
            if unmounted.count() == 0 {
                return Ok(());
            }
        }
    }
}

/// The topmost unneeded mount points in a `mountinfo` table. Mounts below them are left out: they
/// are detached along with their parent, and looking them up could block on a hung file system.
fn unneeded(table: &str) -> impl Iterator<Item = String> {
    let is_needed = |point: &Path| {
        NEEDED
            .iter()
            .any(|needed| point.starts_with(needed) || Path::new(needed).starts_with(point))
    };
    let points = table.lines().filter_map(|line| line.split(' ').nth(4)).map(unescape);
    let mut points: Vec<_> = points.filter(|point| !is_needed(point.as_ref())).collect();
    points.sort_by(|a, b| Path::new(a).cmp(Path::new(b)));
    points.dedup_by(|later, earlier| Path::new(later).starts_with(earlier));
    points.into_iter()
}

/// Decodes a mount point from `mountinfo`, which escapes space, tab, newline and backslash in
/// octal.
fn unescape(point: &str) -> String {
    point.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_topmost_unneeded_mounts_are_named() {
        let points =
            "/ /dev/shm /run /run/vroom/hugepages-2m /run/1 /mnt /mnt\\040b /mnt/a /device";
        let table: String =
            points.split(' ').map(|point| format!("1 1 0:1 / {point} rw\n")).collect();
        assert_eq!(Vec::from_iter(unneeded(&table)), ["/device", "/mnt", "/mnt b", "/run/1"]);
    }
}
