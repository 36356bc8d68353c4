//! One case of a plan, and whether it can exist.

use std::time::Duration;

use vroom::{
    BackendKind, Choice, CompletionMode, DeviceName, Error, Location, PageSize, Protection, Result,
    SqMemory, emulator::Storage, profile::ProfileTarget, spec::Feature,
};
use vroom_workload::{Extent, IoPattern, NetWorkload, QueueLimits, Share, Workload};

use crate::{
    profile::{keys::Engine, preparation::Preparation, steady::SteadyState},
    results::{
        case::{JobOf, LatencyFrom},
        limits::Expect,
    },
};

pub const QUICK_TIME: Duration = Duration::from_millis(50);
const QUICK_BYTES: u64 = 8 << 20;
const QUICK_IOS: u64 = 500;

#[derive(Debug)]
pub struct Case {
    pub name: String,
    pub workload_name: String,
    pub job: Option<JobOf>,
    /// Its values from the matrices, sorted by key.
    pub parameters: Vec<(String, String)>,
    pub engine: Engine,
    pub target: ProfileTarget,
    pub features: Vec<(Feature, u32)>,
    pub workload: Workload,
    /// With this, the workload's `rate_iops` only says that there is a rate.
    pub rate_share: Option<RateShare>,
    /// For network cards. Of `workload`, only the runtime counts then.
    pub net: Option<NetWorkload>,
    pub has_own_seed: bool,
    pub has_own_size: bool,
    pub expect: Expect,
    pub prepare: Preparation,
    /// Its workload's own rule.
    pub steady_state: Option<SteadyState>,
    /// Why a value from a matrix makes it impossible.
    pub skipped: Option<String>,
}

#[derive(Debug)]
pub struct RateShare {
    pub share: Share,
    /// The name of the case whose IOPS it is a share of.
    pub of: String,
}

/// The DMA memory for cases that run at once.
pub(crate) fn buffer_bytes(jobs: &[Case]) -> u64 {
    let each = jobs.iter().map(|job| job.workload.buffer_bytes(job.target.devices.len()));
    each.fold(0, u64::saturating_add)
}

/// Why a case is skipped on a drive with these queues; `workloads` are those of its jobs. If no
/// value from a matrix is to blame, that is an error instead.
pub(crate) fn beyond_queues(
    case: &Case,
    workloads: &[Workload],
    limits: QueueLimits,
) -> Result<Option<String>> {
    // Our fio engine holds back what the queue has no room for.
    let too_deep = workloads.iter().find_map(|workload| limits.check_depth(workload).err());
    let too_deep = too_deep.filter(|_| case.engine != Engine::Fio);
    let numjobs = workloads.iter().map(|it| it.numjobs).fold(0, usize::saturating_add);
    let too_many = limits.check_jobs(&Workload { numjobs, ..workloads[0].clone() }, 1).err();
    let mut skipped = None;
    for (key, error) in [("iodepth", too_deep), ("numjobs", too_many)] {
        match error {
            Some(error) if !case.varies(key) && !case.varies("device") => return Err(error),
            error => skipped = skipped.or(error.map(|error| error.cause())),
        }
    }
    Ok(skipped)
}

/// Settings that no machine can run together.
struct Conflict {
    holds: bool,
    keys: &'static [&'static str],
    cause: &'static str,
    fix: &'static str,
}

impl Case {
    pub(crate) fn varies(&self, key: &str) -> bool {
        self.parameters.iter().any(|(name, _)| name == key)
    }

    /// Its name, or the one that it shares with the jobs beside it.
    pub(crate) fn name_of_turn(&self) -> &str {
        self.job.as_ref().map_or(&self.name, |job| &job.case)
    }

    /// How long its own preconditioning takes in the `repeats` that follow the first `done`.
    pub(crate) fn preconditioning(&self, done: usize, repeats: usize) -> Duration {
        let times =
            if self.steady_state.is_some() { repeats.min((done == 0).into()) } else { repeats };
        self.prepare.precondition * times as u32
    }

    pub(crate) fn latency_from(&self) -> LatencyFrom {
        match self.workload.rate_iops {
            Some(_) if self.engine == Engine::Native => LatencyFrom::Due,
            _ => LatencyFrom::Submission,
        }
    }

    /// Why the case is skipped on every machine. If no value from a matrix is to blame, that is an
    /// error instead.
    pub(crate) fn impossibility(&self, prepare_once: Preparation) -> Result<Option<String>> {
        let mut skipped = None;
        for conflict in self.conflicts(prepare_once).iter().filter(|conflict| conflict.holds) {
            if !conflict.keys.iter().any(|key| self.varies(key)) {
                return Err(Error::invalid(conflict.cause, conflict.fix));
            }
            skipped = skipped.or(Some(conflict.cause.to_owned()));
        }
        let has_service_time_only =
            self.workload.rate_iops.is_some() && self.latency_from() != LatencyFrom::Due;
        if skipped.is_none() && has_service_time_only && self.expect.limits_latency() {
            return Err(Error::invalid(
                "with a rate, fio measures only service time, so a latency limit would miss a stall",
                "use `engine: native`, or leave out the rate or the limit",
            ));
        }
        Ok(skipped)
    }

    fn conflicts(&self, prepare_once: Preparation) -> [Conflict; 22] {
        let Self { target, workload, engine, .. } = self;
        let has_emulator = target.devices.iter().any(DeviceName::is_emulated);
        let has_real = !target.devices.iter().all(DeviceName::is_emulated);
        let is_phys = target.backend == Choice::Exactly(BackendKind::Phys);
        let is_fio = *engine != Engine::Native;
        let uses_interrupts =
            target.completion.explicit().is_some_and(|it| it != CompletionMode::Poll);
        let shapes_queues = (target.data_pointer, target.sq_memory, target.shadow_doorbells)
            != (Choice::Auto, SqMemory::Host, Choice::Auto);
        let is_filled = self.prepare.writes_data() || prepare_once.writes_data();
        let is_in_ram = |device: &DeviceName| match &device.location {
            Location::Emulated(config) => config.storage == Storage::Ram,
            _ => false,
        };
        [
            Conflict {
                holds: is_phys && target.page_size == Choice::Exactly(PageSize::Size4K),
                keys: &["backend", "page_size"],
                cause: "phys needs hugepages",
                fix: "use page_size 2m or 1g",
            },
            Conflict {
                holds: is_phys && target.protection != Protection::Static,
                keys: &["backend", "protection"],
                cause: "phys has no IOMMU to protect with",
                fix: "use the backend vfio or iommufd",
            },
            Conflict {
                holds: is_phys && uses_interrupts,
                keys: &["backend", "completion"],
                cause: "phys has no interrupts",
                fix: "use the backend vfio or iommufd",
            },
            Conflict {
                holds: target.is_kernel() && target.protection != Protection::Static,
                keys: &["backend", "protection"],
                cause: "on the kernel backend, the kernel chooses the protection",
                fix: "use the backend vfio or iommufd",
            },
            Conflict {
                holds: target.is_kernel() && shapes_queues,
                keys: &["backend", "data_pointer", "sq_memory", "shadow_doorbells"],
                cause: "on the kernel backend, the kernel chooses how its queues work",
                fix: "leave data_pointer, sq_memory and shadow_doorbells out",
            },
            Conflict {
                holds: has_real && target.protection == Protection::Ring,
                keys: &["device", "protection"],
                cause: "only the emulator has a ring IOMMU",
                fix: "use another protection",
            },
            Conflict {
                holds: has_emulator && target.backend != Choice::Auto,
                keys: &["device", "backend"],
                cause: "the emulator has no backend, so this needs a real device",
                fix: "leave backend out",
            },
            Conflict {
                holds: has_emulator && engine.is_kernel(),
                keys: &["device", "engine"],
                cause: "the kernel cannot drive the emulator",
                fix: "use the engine native or fio",
            },
            Conflict {
                holds: *engine == Engine::Spdk && (has_emulator || target.is_kernel()),
                keys: &["device", "backend", "engine"],
                cause: "SPDK needs a real drive that is bound",
                fix: "name one and leave backend out, or use the engine native or fio",
            },
            Conflict {
                holds: *engine == Engine::Spdk && target.protection != Protection::Static,
                keys: &["engine", "protection"],
                cause: "SPDK has only static protection",
                fix: "leave protection out",
            },
            Conflict {
                holds: *engine == Engine::Spdk
                    && (uses_interrupts || shapes_queues || target.pi_mode != Choice::Auto),
                keys: &[
                    "engine",
                    "completion",
                    "data_pointer",
                    "sq_memory",
                    "shadow_doorbells",
                    "pi_mode",
                ],
                cause: "SPDK chooses how its queues work, and who checks protection information",
                fix: "leave completion, data_pointer, sq_memory, shadow_doorbells and pi_mode out",
            },
            Conflict {
                holds: *engine == Engine::Spdk && !self.features.is_empty(),
                keys: &["engine"],
                cause: "SPDK resets the drive, which undoes the profile's features",
                fix: "leave features out",
            },
            Conflict {
                holds: *engine == Engine::Psync && workload.iodepth > 1,
                keys: &["engine", "iodepth"],
                cause: "psync has no depth above 1",
                fix: "use iodepth 1, and more jobs for more",
            },
            Conflict {
                holds: (engine.is_kernel() || *engine == Engine::Spdk) && workload.fua,
                keys: &["engine", "fua"],
                cause: "only the engines native and fio can set FUA",
                fix: "use one of them, with any backend",
            },
            Conflict {
                holds: engine.is_kernel() && workload.rw.is_trim() && workload.iodepth > 1,
                keys: &["engine", "rw", "iodepth"],
                cause: "on the kernel's block device, fio trims at no depth above 1",
                fix: "use iodepth 1, or the engine native or fio",
            },
            Conflict {
                holds: *engine == Engine::IoUringPolled && workload.fsync.is_some(),
                keys: &["engine", "fsync"],
                cause: "a polled io_uring cannot flush",
                fix: "use another engine, or leave fsync out",
            },
            Conflict {
                holds: is_fio && (workload.rw == IoPattern::Append || !workload.plids.is_empty()),
                keys: &["engine", "rw", "plids"],
                cause: "in a profile, only the native engine appends and places data",
                fix: "use that engine, or run fio with a job file",
            },
            Conflict {
                holds: engine.is_kernel() && target.pi_mode != Choice::Auto,
                keys: &["engine", "pi_mode"],
                cause: "on its block device, the kernel chooses who checks protection information",
                fix: "use the engine native or fio, or leave pi_mode out",
            },
            Conflict {
                holds: is_fio && workload.verify,
                keys: &["engine", "verify"],
                cause: "only the native engine can verify",
                fix: "use that engine, or leave verify out",
            },
            Conflict {
                holds: is_fio && workload.has_own_buffer_size,
                keys: &["engine", "buffer_size"],
                cause: "only the native engine has buffer_size",
                fix: "use that engine, or leave buffer_size out",
            },
            Conflict {
                holds: is_fio && workload.number_ios.is_some() && !workload.ramp_time.is_zero(),
                keys: &["engine", "number_ios", "ramp_time"],
                cause: "fio would count the I/Os of ramp_time towards number_ios",
                fix: "leave one of them out",
            },
            Conflict {
                holds: *engine == Engine::Fio && is_filled && target.devices.iter().any(is_in_ram),
                keys: &["engine", "device"],
                cause: "fio would start an empty emulator of its own, without what `prepare` wrote",
                fix: "give the emulator an image, as in emu,file=disk.img",
            },
        ]
    }

    /// Cuts the workload down for `--quick`.
    pub(crate) fn shorten(&mut self) {
        if let Some(net) = &mut self.net {
            net.runtime = Some(net.runtime.map_or(QUICK_TIME, |runtime| runtime.min(QUICK_TIME)));
        }
        self.steady_state = None;
        let workload = &mut self.workload;
        let in_flight = workload.in_flight_bytes();
        let range = QUICK_BYTES
            .next_multiple_of(workload.bs)
            .max(workload.bs.saturating_mul(workload.numjobs as u64));
        workload.runtime = workload.runtime.map(|runtime| runtime.min(QUICK_TIME));
        workload.ramp_time = workload.ramp_time.min(QUICK_TIME / 5);
        workload.number_ios = workload.number_ios.map(|ios| ios.min(QUICK_IOS));
        match workload.size {
            Some(Extent::Share(_)) => workload.max_size = range,
            Some(Extent::Bytes(bytes)) => workload.size = Some(Extent::Bytes(bytes.min(range))),
            None => workload.size = Some(Extent::Bytes(range)),
        }
        workload.buffer_size = workload
            .buffer_size
            .min((QUICK_BYTES / workload.numjobs as u64 / in_flight).max(1) * in_flight);
        self.prepare.precondition = self.prepare.precondition.min(QUICK_TIME);
    }
}
