//! The cases of a profile that run on network cards.

use std::time::Duration;

use vroom::{Result, profile::ProfileTarget};
use vroom_results::{Engine, WorkloadArgs, require};
use vroom_workload::{NetArgs, check_card_names};

use super::case::{Case, Work};

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);

/// Turns `case` into a case for network cards if `keys` has `net`. `case` was first parsed as a
/// drive workload, and `runtime` is the only key of a drive workload that it may set.
pub fn apply_net_keys(case: &mut Case, keys: &NetArgs) -> Result<()> {
    let (Some(mode), Some(for_drives)) = (keys.net, case.workload()) else {
        let fix = "add `net: fwd` or `net: gen`, or leave them out";
        return require(*keys == NetArgs::default(), "it has keys of a network workload", fix);
    };
    let runtime = for_drives.asked.runtime;
    let has_only_runtime = *for_drives.asked == WorkloadArgs { runtime, ..Default::default() }
        && for_drives.rate_iops.is_none();
    require(
        has_only_runtime
            && case.engine == Engine::Native
            && case.job.is_none()
            && case.prepare.is_nothing(),
        "of a drive's keys, a network workload takes only runtime",
        "leave the others out, and engine, jobs and prepare too",
    )?;
    let ProfileTarget { devices, backend, page_size, protection, .. } = case.target.clone();
    let for_cards = ProfileTarget { devices, backend, page_size, protection, ..Default::default() };
    require(
        case.target == for_cards && !case.target.is_kernel(),
        "a network card takes only a device, a page size, a protection and a backend other than kernel",
        "move the target's other keys to the drives' workloads",
    )?;
    let runtime = runtime.map(Duration::from).or(keys.packets.is_none().then_some(DEFAULT_RUNTIME));
    let workload = keys.workload(mode, runtime)?;
    check_card_names(&workload, &case.target.devices)?;
    case.work = Work::Card(workload);
    Ok(())
}
