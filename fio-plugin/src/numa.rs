//! Keeps a job on the CPUs of its drives' NUMA nodes.

use std::collections::BTreeSet;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use vroom::dma::Host;

use crate::{
    Result,
    abi::{ThreadData, announce},
};

/// Moves this thread to the CPUs of `nodes`, unless the job chooses its own CPUs. `jobs` is how
/// many jobs share those nodes.
pub fn move_job(td: ThreadData, nodes: &BTreeSet<u32>, jobs: usize) -> Result<()> {
    if td.is_given(c"cpus_allowed") || td.is_given(c"numa_cpu_nodes") || nodes.is_empty() {
        return Ok(());
    }
    let failed = |error| format!("cannot move the job to the CPUs next to its drive: {error}");
    let allowed = sched_getaffinity(None).map_err(failed)?;
    match local_cpus(&Host::live(), nodes, &allowed, jobs) {
        Some(cpus) => sched_setaffinity(None, &cpus).map_err(failed)?,
        None if allowed.count() as usize >= jobs => {
            announce(
                "the drive's NUMA node has too few CPUs for its jobs, so they use others".into(),
            );
        }
        None => {}
    }
    Ok(())
}

/// The CPUs that are both in `allowed` and on one of `nodes`. Returns `None` if there are too few
/// to give each of the `jobs` jobs its own CPU. Jobs poll, so sharing a CPU would cost them far
/// more than running on another node.
fn local_cpus(host: &Host, nodes: &BTreeSet<u32>, allowed: &CpuSet, jobs: usize) -> Option<CpuSet> {
    let entries =
        nodes.iter().flat_map(|node| host.list(format!("/sys/devices/system/node/node{node}")));
    let mut local = CpuSet::new();
    entries
        .filter_map(|name| name.strip_prefix("cpu")?.parse().ok())
        .filter(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu))
        .for_each(|cpu| local.set(cpu));
    (local.count() as usize >= jobs.max(1)).then_some(local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_get_the_allowed_cpus_of_their_drives_nodes_if_those_are_enough() {
        let root = tempfile::tempdir().unwrap();
        for entry in ["0/cpu0", "0/cpu1", "1/cpu2", "1/cpu10", "1/cpulist", "2/cpu4", "3/cpumap"] {
            let path = root.path().join(format!("sys/devices/system/node/node{entry}"));
            std::fs::create_dir_all(path).unwrap();
        }
        let cpus = |nodes: &[u32], allowed: std::ops::Range<usize>, jobs| {
            let mut set = CpuSet::new();
            allowed.for_each(|cpu| set.set(cpu));
            let nodes = nodes.iter().copied().collect();
            let local = local_cpus(&Host::at(root.path()), &nodes, &set, jobs)?;
            Some((0..16).filter(|&cpu| local.is_set(cpu)).collect::<Vec<_>>())
        };
        assert_eq!(cpus(&[1], 0..16, 2), Some(vec![2, 10]));
        assert_eq!(cpus(&[1, 2], 0..16, 1), Some(vec![2, 4, 10]));
        assert_eq!(cpus(&[1], 0..8, 1), Some(vec![2]));
        assert_eq!(
            [cpus(&[1], 0..16, 3), cpus(&[1], 0..2, 1), cpus(&[3], 0..16, 1)],
            [None, None, None]
        );
    }
}
