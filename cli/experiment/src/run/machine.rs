//! What a result records of the machine, and of a drive's place in it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    time::SystemTime,
};

use vroom::{
    Admin, BackendKind, DeviceName, Result,
    dma::{Host, backend::checks},
};
use vroom_results::{DriveRecord, Engine, Machine, Origin, Workload};
use vroom_workload::{describe, node_cpus, queue_choices};

pub fn origin_now(tags: BTreeMap<String, String>) -> Origin {
    Origin {
        vroom_version: env!("CARGO_PKG_VERSION").into(),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        tags,
        machine: machine(&Host::live()),
    }
}

/// The first CPU's lines in /proc/cpuinfo. The kernel makes the text as it is read, and a server has
/// hundreds of CPUs.
fn first_cpu(host: &Host) -> io::Result<Vec<String>> {
    let lines = BufReader::new(File::open(host.path("/proc/cpuinfo"))?).lines();
    Ok(lines.map_while(io::Result::ok).take_while(|line| !line.is_empty()).collect())
}

fn machine(host: &Host) -> Machine {
    let cpuinfo = first_cpu(host).unwrap_or_default();
    let field = |name| {
        cpuinfo.iter().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
    };
    // arm64 has no model name, only the fields of its MIDR register.
    let by_numbers = || {
        let (implementer, part) = field("CPU implementer").zip(field("CPU part"))?;
        Some(format!("aarch64, implementer {implementer}, part {part}"))
    };
    let cpu = field("model name").map(String::from).or_else(by_numbers);
    Machine {
        host: host.read("/proc/sys/kernel/hostname").unwrap_or_default(),
        kernel: host.read("/proc/sys/kernel/osrelease").unwrap_or_default(),
        cpu: cpu.unwrap_or(std::env::consts::ARCH.into()),
        cpus: std::thread::available_parallelism().map_or(1, usize::from),
        iommus: host.list("/sys/class/iommu"),
    }
}

pub fn drive_record(admin: &Admin, name: &DeviceName) -> Result<DriveRecord> {
    let namespace = admin.namespace()?;
    let function = admin.function();
    Ok(DriveRecord {
        description: describe(admin, name),
        queues: queue_choices(None, 0),
        nsid: namespace.id,
        block_size: namespace.block_bytes().unwrap_or(0).into(),
        size: namespace.bytes().unwrap_or(0),
        link: function.and_then(|function| checks::link(function, "current")),
        numa_node: function.and_then(|function| function.numa_node()),
        local_cpus: function.and_then(|function| function.read("local_cpulist")),
        iommu_mode: function.map(|function| {
            match (function.iommu_group(), admin.drive().and_then(|drive| drive.backend())) {
                (None, _) => "none".into(),
                // The IOMMU group's type describes the kernel's own DMA. With vfio and iommufd, our
                // DMA is always translated.
                (_, Some(backend))
                    if ![BackendKind::Phys, BackendKind::Kernel].contains(&backend) =>
                {
                    "translated".into()
                }
                _ => function.read("iommu_group/type").unwrap_or("unknown".into()),
            }
        }),
        ..DriveRecord::default()
    })
}

/// A [`drive_record`] that also has the workload's queue choices, and the CPUs that its jobs are
/// confined to.
pub fn drive_record_for(
    engine: Engine,
    workload: &Workload,
    admin: &Admin,
    name: &DeviceName,
) -> Result<DriveRecord> {
    let node_cpus = node_cpus(workload, admin.function());
    // We only prepare the drive for SPDK, which then makes queues of its own.
    let queues = queue_choices(admin.drive().filter(|_| engine != Engine::Spdk), workload.bs);
    Ok(DriveRecord { node_cpus, queues, ..drive_record(admin, name)? })
}

#[cfg(test)]
mod tests {
    use vroom_results::WorkloadArgs;

    use super::*;

    #[test]
    fn spdk_is_not_credited_with_our_queues() {
        let name: DeviceName = "emu".parse().unwrap();
        let admin = Admin::open(&name.clone().into()).unwrap();
        let workload = WorkloadArgs::default().try_into().unwrap();
        let known = |engine| {
            let queues = drive_record_for(engine, &workload, &admin, &name).unwrap().queues;
            queues.known().next().is_some()
        };
        assert!(known(Engine::Native) && !known(Engine::Spdk));
    }
}
