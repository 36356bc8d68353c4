//! What a result records of the machine, and of a drive's place in it.

use std::{collections::BTreeMap, time::SystemTime};

use vroom::{
    Admin, BackendKind, DeviceName, Result,
    dma::{Host, backend::checks},
    spec::SmartLog,
};
use vroom_workload::{Description, QueueChoices, Workload, node_cpus};

use crate::{
    profile::keys::Engine,
    results::{
        case::DriveRecord,
        run::{Machine, Origin},
        sample::Smart,
    },
};

pub fn origin_now(tags: BTreeMap<String, String>) -> Origin {
    Origin {
        vroom_version: env!("CARGO_PKG_VERSION").into(),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        tags,
        machine: machine(&Host::live()),
    }
}

fn machine(host: &Host) -> Machine {
    let cpuinfo = host.read("/proc/cpuinfo").unwrap_or_default();
    let cpu = cpuinfo
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    Machine {
        kernel: host.read("/proc/sys/kernel/osrelease").unwrap_or_default(),
        cpu: cpu.unwrap_or(std::env::consts::ARCH).into(),
        cpus: std::thread::available_parallelism().map_or(1, usize::from),
        iommus: host.list("/sys/class/iommu"),
    }
}

pub fn drive_record(admin: &Admin, name: &DeviceName) -> Result<DriveRecord> {
    let (namespace, function) = (admin.namespace()?, admin.function());
    Ok(DriveRecord {
        description: Description::of_admin(admin, name),
        queues: QueueChoices::of(None, 0),
        nsid: namespace.id,
        block_size: namespace.block_bytes().unwrap_or(0).into(),
        size: namespace.bytes().unwrap_or(0),
        link: function.and_then(|function| checks::link(function, "current")),
        numa_node: function.and_then(|function| function.numa_node()),
        local_cpus: function.and_then(|function| function.read("local_cpulist")),
        node_cpus: None,
        iommu_mode: function.map(|function| {
            match (function.iommu_group(), admin.drive().and_then(|drive| drive.backend())) {
                (None, _) => "none".into(),
                // The group's own type applies only while the kernel manages its DMA.
                (_, Some(backend))
                    if ![BackendKind::Phys, BackendKind::Kernel].contains(&backend) =>
                {
                    "translated".into()
                }
                _ => function.read("iommu_group/type").unwrap_or("unknown".into()),
            }
        }),
    })
}

/// The same, with how a workload's queues work, and the CPUs that its jobs are kept on.
pub fn drive_record_for(
    engine: Engine,
    workload: &Workload,
    admin: &Admin,
    name: &DeviceName,
) -> Result<DriveRecord> {
    let node_cpus = node_cpus(workload, admin.function());
    // We only prepare the drive for SPDK, which then makes queues of its own.
    let queues = QueueChoices::of(admin.drive().filter(|_| engine != Engine::Spdk), workload.bs);
    Ok(DriveRecord { node_cpus, queues, ..drive_record(admin, name)? })
}

pub fn smart(log: &SmartLog) -> Smart {
    log.values().collect()
}

/// Whether a drive was too hot, or slowed itself down, between two readings.
pub fn was_throttled(before: &Smart, after: &Smart) -> bool {
    const TOO_HOT: u128 = 1 << 1;
    let counters = [
        "thm_temp1_trans_count",
        "thm_temp2_trans_count",
        "thm_temp1_total_time",
        "thm_temp2_total_time",
        "warning_temp_time",
        "critical_comp_time",
    ];
    counters.iter().any(|key| after.get(*key) > before.get(*key))
        || after.get("critical_warning").is_some_and(|bits| bits & TOO_HOT != 0)
}

#[cfg(test)]
mod tests {
    use vroom_workload::WorkloadArgs;

    use super::*;

    #[test]
    fn spdk_is_not_credited_with_our_queues() {
        let name: DeviceName = "emu".parse().unwrap();
        let admin = Admin::open(&name.clone().into()).unwrap();
        let workload = WorkloadArgs::default().try_into().unwrap();
        let known = |engine| {
            let queues = drive_record_for(engine, &workload, &admin, &name).unwrap().queues;
            queues.by_key().iter().any(|(_, choice)| choice.is_some())
        };
        assert!(known(Engine::Native) && !known(Engine::Spdk));
    }
}
