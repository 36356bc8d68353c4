//! Which CPUs the jobs run on.

use std::{collections::BTreeSet, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use vroom::{Error, Result, dma::pci::Function, units::parse_cpus};
use vroom_results::{Assignment, Workload};

/// The CPUs that this thread may run on.
fn allowed() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect()
}

pub fn check_cpus(workload: &Workload) -> Result<()> {
    let allowed = allowed();
    workload.cpus.iter().find(|cpu| !allowed.contains(cpu)).map_or(Ok(()), |cpu| {
        let cause = format!("CPU {cpu} does not exist, or this process may not run on it");
        Err(Error::invalid(cause, "choose from those that `taskset -cp $$` lists"))
    })
}

/// The CPUs of the drive's NUMA node, to which the drive's jobs are confined. `None` if the
/// workload names its own CPUs, or if the CPUs that this process may use are all on that node or
/// all off it.
pub fn node_cpus(workload: &Workload, function: Option<&Function>) -> Option<Vec<usize>> {
    local_part(&allowed(), function.filter(|_| workload.cpus.is_empty())?)
}

fn local_part(allowed: &[usize], function: &Function) -> Option<Vec<usize>> {
    function.numa_node()?;
    let mut local = parse_cpus(&function.read("local_cpulist")?).ok()?;
    local.retain(|cpu| allowed.contains(cpu));
    (1..allowed.len()).contains(&local.len()).then_some(local)
}

/// Confines this thread to `cpus`, unless the list is empty.
pub fn confine_to(cpus: &[usize]) -> rustix::io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    if cpus.is_empty() { Ok(()) } else { sched_setaffinity(None, &set) }
}

/// Looks for jobs that outnumber the CPUs they may run on, either on one NUMA node or overall.
/// Returns the number of those jobs and the number of their CPUs, or `None` if there are enough
/// CPUs. `other_threads` are further busy threads of ours, which count as jobs.
pub fn crowding(jobs: &[Assignment], other_threads: usize) -> Option<(usize, usize)> {
    // A single thread always has a CPU, and counting the CPUs means reading the cgroup's files.
    if jobs.len() + other_threads == 1 {
        return None;
    }
    let pinned = jobs.iter().filter_map(|job| job.cpu).collect::<BTreeSet<_>>().len();
    let available = thread::available_parallelism().map_or(usize::MAX, usize::from);
    let on_node = |job: &Assignment| {
        let neighbours = jobs.iter().filter(|other| other.node_cpus == job.node_cpus);
        job.node_cpus.as_ref().map(|cpus| (neighbours.count(), cpus.len()))
    };
    let all = (jobs.len() + other_threads, available);
    let pinned = (pinned > 0).then_some((jobs.len(), pinned));
    jobs.iter().filter_map(on_node).chain(pinned).chain([all]).find(|(jobs, cpus)| jobs > cpus)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use vroom::dma::Host;

    use super::*;
    use vroom_results::WorkloadArgs;

    fn drive_on(root: &tempfile::TempDir, node: &str, cpus: &str) -> Function {
        let host = Host::at(root.path());
        let directory = host.path("/sys/bus/pci/devices/0000:81:00.0");
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("numa_node"), node).unwrap();
        fs::write(directory.join("local_cpulist"), cpus).unwrap();
        Function::find(&host, "0000:81:00.0".parse().unwrap()).unwrap()
    }

    #[test]
    fn jobs_get_the_allowed_cpus_of_the_drives_node() {
        let root = tempfile::tempdir().unwrap();
        let all = Vec::from_iter(0..8);
        let drive = drive_on(&root, "1\n", "2-3,6-7\n");
        assert_eq!(local_part(&all, &drive), Some(vec![2, 3, 6, 7]));
        assert_eq!(local_part(&[0, 1, 2], &drive), Some(vec![2]));
        assert_eq!(local_part(&[0, 1], &drive), None, "taskset has chosen the other node");
        for (node, cpus) in [("0", "0-7"), ("-1", "0-3"), ("1", "\n")] {
            assert_eq!(local_part(&all, &drive_on(&root, node, cpus)), None, "{node}: {cpus}");
        }
    }

    #[test]
    fn named_cpus_come_before_the_node() {
        let root = tempfile::tempdir().unwrap();
        let cpu = allowed()[0];
        let drive = drive_on(&root, "1", &cpu.to_string());
        let chosen = |cpus| {
            node_cpus(
                &WorkloadArgs { cpus, ..Default::default() }.try_into().unwrap(),
                Some(&drive),
            )
        };
        assert_eq!(chosen(None), (allowed().len() > 1).then(|| vec![cpu]));
        assert_eq!(chosen(cpu.to_string().parse().ok()), None);
    }
}
