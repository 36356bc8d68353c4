//! Finding out which processes hold a device.

use std::fs::File;

use super::{
    kind::BackendKind,
    node::{Node, has_errno, open_node},
};
use crate::{
    Error, Result,
    pci::Function,
    processes::{self, DeviceNumber},
};

/// The processes that hold `function`, or its group, through any backend.
pub fn holders(function: &Function) -> Vec<processes::Process> {
    let host = function.host();
    let own = [Node::Group, Node::Cdev, Node::Uio].map(|node| node.path(function));
    let shared = function.group_neighbours().into_iter().map(|other| Node::Cdev.path(&other));
    let paths = own.into_iter().chain(shared).flatten();
    let devices: Vec<_> =
        paths.filter_map(|path| DeviceNumber::of_node(&host.path(path))).collect();
    let mut holders: Vec<_> =
        processes::openers(host, &devices).into_iter().map(|(_, process)| process).collect();
    holders.dedup();
    holders
}

/// Asks the kernel whether a process holds `function`. This also finds processes that we cannot see
/// in `/proc`. Returns `None` if this user may not ask.
pub fn is_held(function: &Function) -> Option<bool> {
    let host = function.host();
    if function.driver().as_deref() == Some(BackendKind::Phys.kernel_driver()) {
        let bar = File::open(host.path(function.path("resource0"))).ok()?;
        return Some(bar.try_lock().is_err());
    }
    match open_node(host, &Node::Group.path(function)?) {
        Ok(_) => Some(false),
        Err(error) => has_errno(&error, libc::EBUSY).then_some(true),
    }
}

/// Fails if a process holds `function`.
pub fn ensure_not_held(function: &Function) -> Result<()> {
    if is_held(function) == Some(true) || !holders(function).is_empty() {
        return Err(held_elsewhere(function));
    }
    Ok(())
}

/// The error for a device that another process has, naming that process.
pub(super) fn held_elsewhere(function: &Function) -> Error {
    let names: Vec<_> = holders(function).iter().map(ToString::to_string).collect();
    let who = if names.is_empty() {
        "another process (`vroomctl list`, as root, names it)".to_owned()
    } else {
        names.join(" and ")
    };
    Error::not_ready(
        format!("{} is held by {who}", function.address()),
        "wait for that process, or stop it",
    )
}
