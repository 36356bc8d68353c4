//! Explains why the kernel has denied passthrough. The kernel returns the same errno for several
//! causes, and each cause has a different fix.

use std::path::Path;

use rustix::{
    process::geteuid,
    thread::{CapabilitySet, capabilities},
};
use vroom_dma::Host;
use vroom_error::Error;
use vroom_spec::{admin_opcode::SET_FEATURES, command::Command};

/// The target of the link `/proc/self/ns/user` in the initial user namespace. The number is the
/// kernel's PROC_USER_INIT_INO.
const INITIAL_USER_NAMESPACE: &str = "user:[4026531837]";

fn needs_root() -> Error {
    Error::not_ready(
        "only root has permission to send commands to a drive that the kernel holds",
        "run it with sudo",
    )
}

/// Whether we have CAP_SYS_ADMIN in the initial user namespace. Passthrough ignores capabilities
/// that were gained in any other.
fn has_sys_admin() -> bool {
    let namespace = Host::live().link_name("/proc/self/ns/user");
    namespace.is_none_or(|name| name == INITIAL_USER_NAMESPACE)
        && capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

pub fn explain_refused_open(node: &Path) -> Error {
    if !geteuid().is_root() {
        return needs_root();
    }
    Error::not_ready(
        format!("even as root, this process has no permission to open {}", node.display()),
        "give the device to this container or service (docker run --device), or run on the host",
    )
}

pub fn explain_refused_command(command: &Command) -> Error {
    if !has_sys_admin() && !geteuid().is_root() {
        needs_root()
    } else if !has_sys_admin() {
        Error::not_ready(
            "this process is root, but lacks the host's CAP_SYS_ADMIN, which passthrough needs",
            "grant that to this container or service (docker run --cap-add SYS_ADMIN), or run on the host",
        )
    } else if command.opcode == SET_FEATURES {
        let feature = command.dwords[0] as u8;
        Error::not_ready(
            format!(
                "Linux lets nobody set feature {feature:#04x}, because its driver manages that itself"
            ),
            "bind the drive; for APST, the kernel goes by nvme_core.default_ps_max_latency_us",
        )
    } else {
        Error::not_ready(
            format!("the kernel or a security module forbids {}, even to root", command.name),
            "bind the drive, or see the audit log",
        )
    }
}
