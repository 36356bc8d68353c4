//! Finds the error events in QEMU's trace ("complaints") that a test did not expect.
//!
//! The guest puts marks into QEMU's trace, so that a complaint is allowed only while the test
//! provokes it. To leave a mark, the guest creates a directory in a 9p share, and QEMU traces the
//! directory's name.

use std::fs;

/// The event that QEMU traces when the guest creates a directory in a 9p share. The event includes
/// the directory's name.
pub(crate) const MARK_EVENT: &str = "v9fs_mkdir";
/// The event that QEMU traces when a driver has enabled a controller.
pub(crate) const CONTROLLER_STARTED: &str = "pci_nvme_mmio_start_success";
/// The events that follow when a driver dies with I/O in flight. The kernel turns bus mastering
/// off, so the controller can neither fetch commands nor post completions.
const AFTER_A_KILL: [&str; 3] =
    ["pci_nvme_err_addr_read", "pci_nvme_err_addr_write", "pci_nvme_err_cfs"];

pub(crate) fn mark(kind: &str, detail: &str) {
    let directory = format!("/run/job/mark:{kind}:{}", detail.replace(' ', "_"));
    fs::create_dir(&directory).and_then(|()| fs::remove_dir(&directory)).unwrap();
}

/// Call this just before a driver is killed. From now until a controller is next enabled, QEMU may
/// find that it cannot reach the driver's memory.
pub fn announce_kill() {
    mark("kill", "");
}

/// Runs `work`, and allows the error events in `events` to appear in QEMU's trace during that time.
pub fn provoking<T>(events: &[&str], work: impl FnOnce() -> T) -> T {
    events.iter().for_each(|event| mark("allow", event));
    let result = work();
    mark("forbid", "");
    result
}

/// An error event in QEMU's trace that the test did not allow.
#[derive(Debug, PartialEq)]
pub(crate) struct Complaint<'a> {
    /// The part of the test that was running, with underscores for spaces. It is empty if the test
    /// has no parts.
    pub part: &'a str,
    pub line: &'a str,
}

/// Returns the error events in `trace`, except those in `always_allowed` and those that the guest
/// allowed for a time by putting a mark in the trace.
pub(crate) fn unexpected<'a>(trace: &'a str, always_allowed: &[&str]) -> Vec<Complaint<'a>> {
    let mut complaints = Vec::new();
    let mut part = "";
    let mut provoked = Vec::new();
    let mut is_after_kill = false;
    for line in trace.lines() {
        let event = line.split(' ').next().unwrap_or_default();
        let mark = line.split(' ').find_map(|word| word.strip_prefix("mark:")?.split_once(':'));
        match mark.filter(|_| event == MARK_EVENT) {
            Some(("part", name)) => (part, is_after_kill) = (name, false),
            Some(("kill", _)) => is_after_kill = true,
            Some(("allow", event)) => provoked.push(event),
            Some(_) => provoked.clear(),
            None if event == CONTROLLER_STARTED => is_after_kill = false,
            None => {}
        }
        let is_complaint = event.starts_with("pci_nvme_ub_") || event.starts_with("pci_nvme_err_");
        let is_allowed = always_allowed.contains(&event)
            || provoked.contains(&event)
            || is_after_kill && AFTER_A_KILL.contains(&event);
        if is_complaint && !is_allowed {
            complaints.push(Complaint { part, line });
        }
    }
    complaints
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(trace: &str, always_allowed: &[&str]) -> Vec<String> {
        let found = unexpected(trace, always_allowed);
        found.iter().map(|Complaint { part, line }| format!("{part}: {line}")).collect()
    }

    #[test]
    fn a_bad_address_is_allowed_only_between_a_kill_and_the_next_start() {
        let trace = "v9fs_mkdir name mark:part:one\npci_nvme_err_addr_read 1\n\
            v9fs_mkdir name mark:kill:\npci_nvme_err_addr_read 2\npci_nvme_err_invalid_prp 3\n\
            pci_nvme_mmio_start_success\npci_nvme_err_addr_read 4";
        let expected = ["addr_read 1", "invalid_prp 3", "addr_read 4"];
        assert_eq!(lines(trace, &[]), expected.map(|line| format!("one: pci_nvme_err_{line}")));
    }

    #[test]
    fn an_event_is_allowed_by_its_whole_name_and_while_it_is_provoked() {
        let trace = "v9fs_mkdir name mark:allow:pci_nvme_err_aio\npci_nvme_err_aio 1\n\
            v9fs_mkdir name mark:forbid:\npci_nvme_err_aio 2";
        assert_eq!(lines(trace, &["pci_nvme_err_"]), [": pci_nvme_err_aio 2"]);
    }
}
