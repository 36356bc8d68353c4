//! The nodes, limits and timeouts for passthrough I/O, as the kernel's driver shows them in sysfs.

use std::{os::fd::OwnedFd, time::Duration};

use vroom_error::{Error, Result};
use vroom_nvme::{HostLimits, KernelDevice, KernelTransport};
use vroom_spec::PAGE_BYTES;

use crate::{kernel::KernelView, kernel_watch::KernelWatch};

/// The maximum transfer size to assume if sysfs shows none. No version of the nvme driver has had a
/// lower limit.
const SAFE_TRANSFER_BYTES: u64 = 128 << 10;
/// The defaults of `nvme_core.io_timeout` and `nvme_core.admin_timeout`.
const DEFAULT_IO_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_ADMIN_TIMEOUT: Duration = Duration::from_secs(60);

impl KernelView {
    /// Opens the controller and its namespaces for I/O. `claim_socket` comes from
    /// [`Claim::outlasting`](crate::Claim::outlasting).
    pub fn open_for_io(&self, claim_socket: OwnedFd) -> Result<KernelDevice> {
        Ok(KernelDevice {
            admin: self.transport()?,
            namespaces: self.open_namespaces()?,
            limits: self.limits(),
            has_polled_queues: self.has_polled_queues(),
            is_multipath: !self.paths.is_empty(),
            io_timeout: self.io_timeout(),
            kept_open: claim_socket,
            observer: KernelWatch::start(self)?,
        })
    }

    fn open_namespaces(&self) -> Result<Vec<(u32, KernelTransport)>> {
        self.generic_nodes.iter().map(|name| self.open_generic(name)).collect()
    }

    /// The kernel's I/O timeout, after which it aborts the command and resets the controller.
    pub fn io_timeout(&self) -> Duration {
        self.queue_limit("io_timeout").map_or(DEFAULT_IO_TIMEOUT, Duration::from_millis)
    }

    /// The kernel's admin timeout, after which it resets the controller.
    pub fn admin_timeout(&self) -> Duration {
        let seconds =
            self.function.host().read_number("/sys/module/nvme_core/parameters/admin_timeout");
        seconds.map_or(DEFAULT_ADMIN_TIMEOUT, Duration::from_secs)
    }

    /// The kernel's limits on a single command. The transfer limit applies to admin commands too.
    pub fn limits(&self) -> HostLimits {
        // A transfer that does not start on a page boundary needs one extra segment, so subtract
        // one.
        let in_segments =
            self.queue_limit("max_segments").map(|count| (count - 1).max(1) * PAGE_BYTES as u64);
        let in_bytes = self.queue_limit("max_hw_sectors_kb").map(|kib| kib << 10);
        let transfer_bytes =
            in_segments.zip(in_bytes).map_or(SAFE_TRANSFER_BYTES, |(a, b)| a.min(b));
        HostLimits {
            transfer_bytes: Some(transfer_bytes),
            trim_bytes: self.queue_limit("discard_max_hw_bytes"),
            write_zeroes_bytes: self.queue_limit("write_zeroes_max_bytes"),
        }
    }

    pub(crate) fn has_polled_queues(&self) -> bool {
        self.queue_attributes("io_poll").min() == Some(1)
    }

    /// Opens a namespace's character device (`/dev/ngXnY`), for sending I/O commands one at a time.
    pub fn open_namespace(&self, id: u32) -> Result<KernelTransport> {
        let found = self.open_namespaces()?.into_iter().find(|(known, _)| *known == id);
        found.map(|(_, transport)| transport).ok_or_else(|| {
            Error::not_ready(
                format!("the kernel has no /dev/ng node for namespace {id}"),
                "use Linux 5.13 or later, or bind the drive",
            )
        })
    }

    /// The number of controllers through which the kernel can reach a namespace.
    pub fn paths_to(&self, namespace_id: u32) -> usize {
        let disk_of = |view: &Self| {
            view.disks
                .iter()
                .find(|disk| disk.namespace_id == Some(namespace_id))
                .map(|disk| disk.name.clone())
        };
        let all = crate::devices::controllers(self.function.host());
        let own = disk_of(self);
        all.iter().filter_map(Self::of).filter(|view| own.is_some() && disk_of(view) == own).count()
    }

    fn queue_attributes(&self, name: &str) -> impl Iterator<Item = u64> {
        let read = move |disk: &str| {
            self.function.host().read_number(format!("/sys/class/block/{disk}/queue/{name}"))
        };
        self.disks.iter().chain(&self.paths).filter_map(move |disk| read(&disk.name))
    }

    /// Returns the lowest value of the sysfs attribute `queue/NAME` among the controller's disks.
    /// Zeroes are skipped, because a zero means that the kernel does not use the command that the
    /// attribute limits.
    fn queue_limit(&self, name: &str) -> Option<u64> {
        self.queue_attributes(name).filter(|&limit| limit > 0).min()
    }
}
