//! The cases of a profile that run on network cards.

use std::time::Duration;

use vroom::{Error, Result, profile::ProfileTarget};
use vroom_workload::{NetArgs, NetWorkload, WorkloadArgs};

use super::case::Case;
use crate::profile::keys::Engine;

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);

/// Makes `case` one for cards if its keys have `net`. `drive_keys` are those that it was made from.
pub fn apply(case: &mut Case, keys: &NetArgs, drive_keys: &WorkloadArgs) -> Result<()> {
    let Some(mode) = keys.net else {
        if *keys == NetArgs::default() {
            return Ok(());
        }
        let cause = "it has keys of a network workload";
        return Err(Error::invalid(cause, "add `net: fwd` or `net: gen`, or leave them out"));
    };
    let only_runtime = WorkloadArgs { runtime: drive_keys.runtime, ..Default::default() };
    let is_for_drives = case.job.is_some() || !case.prepare.is_nothing();
    if *drive_keys != only_runtime || case.engine != Engine::Native || is_for_drives {
        let cause = "of a drive's keys, a network workload takes only runtime";
        return Err(Error::invalid(
            cause,
            "leave the others out, and engine, jobs and prepare too",
        ));
    }
    let ProfileTarget { devices, backend, page_size, protection, .. } = case.target.clone();
    let for_cards = ProfileTarget { devices, backend, page_size, protection, ..Default::default() };
    if case.target != for_cards || case.target.is_kernel() {
        let cause = "a network card takes only a device, a page size, a protection and a backend other than kernel";
        return Err(Error::invalid(cause, "move the target's other keys to the drives' workloads"));
    }
    let runtime = drive_keys.runtime.map(Duration::from);
    let runtime = runtime.or(keys.packets.is_none().then_some(DEFAULT_RUNTIME));
    let workload = NetWorkload::new(mode, keys, runtime)?;
    workload.check_cards(&case.target.devices)?;
    (case.workload.runtime, case.net) = (runtime, Some(workload));
    Ok(())
}
