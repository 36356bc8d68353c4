//! The kernel's hugepage pools.

use serde::{Deserialize, Serialize};

use crate::{Host, PageSize, Result};

/// The hugepages of one size, on one NUMA node or in the whole machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// The size of the pool's pages.
    pub page_size: PageSize,
    /// The pool's NUMA node, or `None` for all nodes together.
    pub node: Option<u32>,
}

impl Pool {
    /// The pool to use for a device on NUMA node `node`. This is the node's own pool, or the
    /// machine-wide pool if the node has no such pool or no memory.
    pub fn near(host: &Host, page_size: PageSize, node: Option<u32>) -> Self {
        let local = Self { page_size, node };
        let meminfo =
            node.and_then(|node| host.read(format!("/sys/devices/system/node/node{node}/meminfo")));
        let has_no_memory = meminfo.is_some_and(|text| {
            text.lines().any(|line| line.contains("MemTotal") && line.ends_with(" 0 kB"))
        });
        if local.exists(host) && !has_no_memory { local } else { Self::machine_wide(page_size) }
    }

    /// The pages of all nodes together.
    pub fn machine_wide(page_size: PageSize) -> Self {
        Self { page_size, node: None }
    }

    /// The path of one of the pool's sysfs attributes.
    pub fn path(self, attribute: &str) -> String {
        let base = match self.node {
            Some(node) => format!("/sys/devices/system/node/node{node}"),
            None => "/sys/kernel/mm".to_owned(),
        };
        format!("{base}/hugepages/hugepages-{}kB/{attribute}", self.page_size.bytes() >> 10)
    }

    /// Whether the CPU and kernel have pages of this size at all.
    pub fn exists(self, host: &Host) -> bool {
        host.exists(self.path(""))
    }

    /// How many pages the pool keeps, in use or not.
    pub fn total(self, host: &Host) -> u64 {
        self.count(host, "nr_hugepages").saturating_sub(self.count(host, "surplus_hugepages"))
    }

    /// How many of the pool's pages are neither in use nor reserved for a mapping.
    pub fn free(self, host: &Host) -> u64 {
        self.count(host, "free_hugepages").saturating_sub(self.count(host, "resv_hugepages"))
    }

    /// Asks the kernel to resize the pool to `pages`. The write can succeed even if the kernel
    /// finds fewer pages, so the caller should read the total back.
    pub fn set_total(self, host: &Host, pages: u64) -> Result<()> {
        host.write(self.path("nr_hugepages"), &pages.to_string())
    }

    fn count(self, host: &Host, attribute: &str) -> u64 {
        host.read_number(self.path(attribute)).unwrap_or(0)
    }
}
