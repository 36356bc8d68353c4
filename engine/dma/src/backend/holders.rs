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
    match try_to_hold(function) {
        Attempt::Taken(_) => Some(false),
        Attempt::HeldElsewhere => Some(true),
        Attempt::NotAllowed => None,
    }
}

/// Opens the device node of a bound `function`, and returns the file. No other process can take the
/// function until that file is closed. Returns `None` if this user may not open the node, and fails
/// if a process holds the function already.
pub fn hold(function: &Function) -> Result<Option<File>> {
    match try_to_hold(function) {
        Attempt::Taken(file) => Ok(Some(file)),
        Attempt::HeldElsewhere => Err(held_elsewhere(function)),
        Attempt::NotAllowed => Ok(None),
    }
}

enum Attempt {
    Taken(File),
    HeldElsewhere,
    NotAllowed,
}

fn try_to_hold(function: &Function) -> Attempt {
    let host = function.host();
    if function.driver().as_deref() == Some(BackendKind::Phys.kernel_driver()) {
        return match File::open(host.path(function.path("resource0"))) {
            Ok(bar) if bar.try_lock().is_ok() => Attempt::Taken(bar),
            Ok(_) => Attempt::HeldElsewhere,
            Err(_) => Attempt::NotAllowed,
        };
    }
    match Node::Group.path(function).map(|group| open_node(host, &group)) {
        Some(Ok(group)) => Attempt::Taken(group),
        Some(Err(error)) if has_errno(&error, libc::EBUSY) => Attempt::HeldElsewhere,
        _ => Attempt::NotAllowed,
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
