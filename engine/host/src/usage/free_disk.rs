//! Whether a block device that we serve can be removed.

use std::io;

use rustix::fs::OFlags;
use vroom_dma::{Host, processes};

use super::{Usage, Use, has_io_in_flight, nodes::Node};
use crate::{
    block::{ClaimedDisk, drop_page_cache, open_block_device},
    kernel::Disk,
};

/// A disk that has no dirty pages, and for which no use was found. While this value exists, the
/// disk cannot be mounted.
pub struct FreeDisk {
    _claim: Option<ClaimedDisk>,
    /// The reasons why a use could have been missed.
    pub doubts: Vec<String>,
}

impl FreeDisk {
    /// Opens the disk exclusively if nothing uses it. Otherwise the error has a description of each
    /// use.
    pub fn take(host: &Host, name: &str) -> Result<Self, Vec<String>> {
        // Inspect the machine through `/proc/1/root` if we have permission. The server's own mount
        // namespace lacks the files that kernel targets such as nvmet may export, and any configfs
        // that was mounted after the server started.
        let from_outside = Host::at(host.path("/proc/1/root"));
        let host = if from_outside.exists(format!("/dev/{name}")) { &from_outside } else { host };
        let disk = Disk::read(host, name.into());
        let nodes = disk.with_partitions().filter_map(|name| Node::find(host, "block", name));
        let mut usage = Usage::none(name.into());
        usage.find_users(host, &Vec::from_iter(nodes), &processes::mount_tables(host).join("\n"));
        if !usage.uses.is_empty() {
            return Err(usage.uses.iter().map(Use::to_string).collect());
        }
        let mut doubts: Vec<_> = usage.doubts.into_iter().map(|doubt| doubt.cause).collect();
        let claim = match ClaimedDisk::take(host, name) {
            Ok(claim) if has_io_in_flight(&claim) => {
                return Err(vec![Use::InFlight { node: name.into() }.to_string()]);
            }
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                return Err(vec![Use::Claimed { node: name.into() }.to_string()]);
            }
            claim => claim.inspect_err(|error| doubts.push(format!("/dev/{name}: {error}"))).ok(),
        };
        for name in disk.with_partitions() {
            let device = open_block_device(host, name, OFlags::empty());
            let _ = device.and_then(|device| drop_page_cache(&device));
        }
        Ok(Self { _claim: claim, doubts })
    }
}
