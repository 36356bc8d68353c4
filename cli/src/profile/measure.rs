//! One repeat of one case, with all that has to be true of the drives before it.

use std::{collections::HashMap, fs::File, ops::Range, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use vroom::{
    Admin, DeviceName, Drive, Error, Location, Select, emulator::Storage, profile::ProfileTarget,
};

use super::{
    conditioning::History,
    fio,
    keys::Engine,
    machine::{drive_record, smart, was_throttled},
    plan::{Case, Plan},
    results::DriveRecord,
    rig::Rig,
    sample::{DriveState, Sample},
};
use crate::{
    progress::Progress,
    workload::{self, DriveFeatures, MAX_BLANK_SHARE, QueueLimits, Workload, random::Random},
};

const BLANK_PROBES: u64 = 64;

pub struct Outcome {
    pub sample: Sample,
    pub warnings: Vec<String>,
    /// The first I/O that failed.
    pub failure: Option<String>,
}

pub struct Measurement {
    pub outcome: Outcome,
    pub drives: Vec<DriveRecord>,
    /// The case's, with its defaults fitted to the drives.
    pub workload: Workload,
}

/// A case that turns out to be beyond what this drive could ever do.
#[derive(Debug)]
pub struct BeyondTheDrive(pub String);

impl std::fmt::Display for BeyondTheDrive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Bench<'a> {
    pub plan: &'a Plan,
    pub rig: Rig,
    pub progress: Progress,
    pub(super) histories: HashMap<String, History>,
}

pub fn forgets(device: &DeviceName) -> bool {
    matches!(&device.location, Location::Emulated(config) if !matches!(config.storage, Storage::File(_)))
}

pub fn range_of(workload: &Workload, size: u64) -> Range<u64> {
    workload.offset..workload.size.map_or(size, |bytes| workload.offset + bytes)
}

impl<'a> Bench<'a> {
    pub fn new(plan: &'a Plan, rig: Rig) -> Self {
        Self { plan, rig, progress: Progress::new(), histories: HashMap::new() }
    }

    fn admins(&mut self, case: &Case) -> Result<Vec<Admin>> {
        if case.engine.is_kernel() {
            return Ok(self.rig.with_kernel(&case.target)?);
        }
        let drives =
            self.rig.drives(&case.target, case.workload.buffer_bytes(case.target.devices.len()))?;
        Ok(drives.into_iter().map(Admin::from).collect())
    }

    pub fn measure(&mut self, case: &Case, seed: u64) -> Result<Measurement> {
        let mut admins = self.admins(case)?;
        let mut workload = Workload { seed, ..case.workload.clone() };
        for drive in admins.iter().filter_map(Admin::drive) {
            workload.fit_default_depth(drive.max_depth());
            if let Some(why) = case.beyond_queues(&workload, QueueLimits::of(drive))? {
                return Err(anyhow!(BeyondTheDrive(why)));
            }
        }
        let features = &self.plan.features;
        let present = |admin: &Admin| {
            features
                .iter()
                .filter_map(|&(feature, _)| {
                    Some((feature, admin.feature(feature, Select::Current).ok()?))
                })
                .collect()
        };
        let original: Vec<Vec<_>> = admins.iter().map(present).collect();

        let measured = self.measure_with_features(case, &workload, &mut admins);
        let restored = admins
            .iter()
            .zip(&original)
            .try_for_each(|(admin, features)| admin.apply_features(features));
        measured.and_then(|measurement| match restored {
            Err(error) if measurement.outcome.failure.is_none() => Err(error.into()),
            _ => Ok(measurement),
        })
    }

    fn measure_with_features(
        &mut self,
        case: &Case,
        workload: &Workload,
        admins: &mut Vec<Admin>,
    ) -> Result<Measurement> {
        let (devices, mut warnings) = (&case.target.devices, Vec::new());
        let (mut states, mut drives) = (Vec::new(), Vec::new());
        for (admin, device) in admins.iter_mut().zip(devices) {
            admin.apply_features(&self.plan.features)?;
            let record = record_for(workload, admin, device)?;
            let is_fios_own = case.engine == Engine::Fio && forgets(device);
            if !is_fios_own {
                self.prepare(case, admin, device, record.size)?;
            }
            if case.engine != Engine::Native && workload.reads() {
                let share = if is_fios_own { 1.0 } else { blank_share(admin, &record, workload)? };
                // One blank block among the few that were looked at says little.
                if share > MAX_BLANK_SHARE + 1.0 / BLANK_PROBES as f64 {
                    warnings.push(workload::blank_reads_warning(share, &record.description.device));
                }
            }
            let features = DriveFeatures::read(admin);
            if let Some(mismatch) = features.mismatch(&self.plan.features) {
                bail!("{device}: {mismatch}");
            }
            let smart_before = smart(&admin.smart_log()?);
            states.push(DriveState { features, smart_before, ..Default::default() });
            drives.push(record);
            if workload.writes() {
                self.histories.entry(device.to_string()).or_default().intact = None;
            }
        }

        let mut outcome = match case.engine {
            Engine::Fio => {
                // fio opens the drives itself, the same way.
                let first = admins[0].drive().expect("it is on our driver");
                let (backend, page_size) = (first.backend(), first.domain().page_size());
                let backend = backend.map_or(case.target.backend, vroom::Choice::Exactly);
                let target = ProfileTarget {
                    backend,
                    page_size: vroom::Choice::Exactly(page_size),
                    ..case.target.clone()
                };
                admins.clear();
                self.rig.close();
                let files = fio::Files::Ours {
                    target: &target,
                    features: &self.plan.features,
                    destroy: &self.rig.consent.destroy,
                };
                let outcome =
                    fio::run(case.engine, workload, &files, Vec::new(), &drives, &self.progress);
                *admins = self.admins(case)?;
                let flush = |drive: &Drive| drive.blocking(&drive.namespace()?)?.flush();
                outcome?.flushed(workload, || {
                    Ok(admins.iter().filter_map(Admin::drive).try_for_each(flush)?)
                })
            }
            engine => self.run(engine, workload, admins, devices)?,
        };
        for ((admin, state), device) in admins.iter().zip(&mut states).zip(devices) {
            match admin.smart_log() {
                Ok(log) => state.smart_after = smart(&log),
                Err(error) => outcome.failure = outcome.failure.take().or(Some(error.to_string())),
            }
            if was_throttled(&state.smart_before, &state.smart_after) {
                warnings.push(format!(
                    "{device} was too hot, or throttled itself; cool it, and measure again"
                ));
            }
        }
        outcome.warnings.extend(warnings);
        outcome.sample.states = states;
        Ok(Measurement { outcome, drives, workload: workload.clone() })
    }

    /// Runs a workload natively, or on the kernel's driver.
    pub(super) fn run(
        &mut self,
        engine: Engine,
        workload: &Workload,
        admins: &[Admin],
        devices: &[DeviceName],
    ) -> Result<Outcome> {
        if !engine.is_kernel() {
            let drives: Vec<Drive> = admins.iter().filter_map(Admin::drive).cloned().collect();
            let prepared = workload::prepare(workload, devices, &drives, &mut self.rig.consent)?;
            let result = prepared.run(&self.progress);
            let sample = Sample::of_native(&result);
            return Ok(Outcome { sample, warnings: result.warnings, failure: result.failure });
        }
        let (mut disks, mut records, mut claims) = (Vec::<PathBuf>::new(), Vec::new(), Vec::new());
        for (admin, device) in admins.iter().zip(devices) {
            let record = record_for(workload, admin, device)?;
            if workload.writes() {
                admin.check_consent(Some(record.nsid), &self.rig.consent.destroy)?;
            }
            let missing = || {
                Error::not_ready(
                    format!("the kernel has no block device for {device}"),
                    "look for the cause in dmesg",
                )
            };
            disks.push(admin.block_device(record.nsid).ok_or_else(missing)?);
            records.push(record);
            claims.extend(admin.claim_for_child()?);
        }
        let files = fio::Files::Kernel(&disks);
        let outcome = fio::run(engine, workload, &files, claims, &records, &self.progress)?;
        let flush = |disk: &PathBuf| {
            let flushed = File::open(disk).and_then(|disk| disk.sync_all());
            flushed.with_context(|| format!("the flush of {} failed", disk.display()))
        };
        Ok(outcome.flushed(workload, || disks.iter().try_for_each(flush)))
    }
}

impl Outcome {
    /// Makes what fio wrote durable. Its own `end_fsync` would count towards the measured time.
    fn flushed(mut self, workload: &Workload, flush: impl FnOnce() -> Result<()>) -> Self {
        if workload.writes()
            && self.failure.is_none()
            && let Err(error) = flush()
        {
            self.failure = Some(format!("{error:#}"));
            self.sample.total.errors += 1;
        }
        self
    }
}

fn record_for(workload: &Workload, admin: &Admin, device: &DeviceName) -> Result<DriveRecord> {
    let node_cpus = workload::node_cpus(workload, admin.function());
    Ok(DriveRecord { node_cpus, ..drive_record(admin, device)? })
}

/// fio does not look at what it reads, so this does beforehand.
fn blank_share(admin: &Admin, record: &DriveRecord, workload: &Workload) -> vroom::Result<f64> {
    let (range, mut random) = (range_of(workload, record.size), Random(workload.seed));
    let (mut block, mut blank) = (vec![0; record.block_size as usize], 0);
    for _ in 0..BLANK_PROBES {
        let offset = range.start
            + random.below((range.end - range.start) / record.block_size) * record.block_size;
        admin.peek(record.nsid, offset, &mut block)?;
        blank += u64::from(workload::is_blank(&block));
    }
    Ok(blank as f64 / BLANK_PROBES as f64)
}
