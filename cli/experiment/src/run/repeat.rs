//! One repeat of one case, with all that has to be true of the drives before it.

use anyhow::{Result, bail};
use vroom::{Admin, DeviceName, Select};
use vroom_workload::{
    DriveFeatures, DriveProblem, MAX_BLANK_SHARE, QueueLimits, Random, Workload, is_blank,
};

use super::{
    conditioning::{Conditioner, is_volatile},
    engines::{Run, as_opened},
    health::{HealthSampler, Holders},
    machine::{drive_record_for, smart, was_throttled},
    testbed::Testbed,
};
use crate::{
    outcome::Outcome,
    plan::{build::Plan, case::Case},
    profile::keys::Engine,
    results::{case::DriveRecord, sample::DriveState},
};

const BLANK_PROBES: u64 = 64;
/// The hugepages that SPDK gets for its own pools.
const SPDK_BYTES: u64 = 256 << 20;

pub enum Repeat {
    Measured(Box<Measurement>),
    /// A value from a matrix has turned out to be beyond the drive, for this reason.
    Skipped(String),
}

pub struct Measurement {
    pub outcome: Outcome,
    pub drives: Vec<DriveRecord>,
    /// The case's, with its defaults fitted to the drives.
    pub workload: Workload,
}

pub struct Measurer<'a> {
    plan: &'a Plan,
    pub testbed: Testbed<'a>,
    conditioner: Conditioner<'a>,
}

impl<'a> Measurer<'a> {
    pub fn new(plan: &'a Plan, testbed: Testbed<'a>) -> Self {
        Self { plan, conditioner: Conditioner::new(plan, testbed.operator), testbed }
    }

    fn admins(&mut self, case: &Case) -> Result<Vec<Admin>> {
        if case.engine.is_kernel() {
            return Ok(self.testbed.with_kernel(&case.target)?);
        }
        let own_bytes = if case.engine == Engine::Spdk { SPDK_BYTES } else { 0 };
        let buffer_bytes =
            case.workload.buffer_bytes(case.target.devices.len()).saturating_add(own_bytes);
        Ok(self.testbed.drives(&case.target, buffer_bytes)?.into_iter().map(Admin::from).collect())
    }

    /// Measures with the profile's features set, and then sets them back.
    pub fn measure(&mut self, case: &Case, seed: u64) -> Result<Repeat> {
        if let Some(workload) = &case.net {
            return Ok(Repeat::Measured(
                super::net::measure(&mut self.testbed, case, workload)?.into(),
            ));
        }
        let mut admins = self.admins(case)?;
        let mut workload = Workload { seed, ..case.workload.clone() };
        for drive in admins.iter().filter_map(Admin::drive) {
            workload.fit_default_depth(drive.max_depth());
            if let Some(why) = case.beyond_queues(&workload, QueueLimits::of(drive))? {
                return Ok(Repeat::Skipped(why));
            }
        }
        let current_features = |admin: &Admin| {
            let current = |feature| Some((feature, admin.feature(feature, Select::Current).ok()?));
            self.plan.features.iter().filter_map(|&(feature, _)| current(feature)).collect()
        };
        let originals: Vec<Vec<_>> = admins.iter().map(current_features).collect();

        let measured = self.prepare_and_run(case, workload, &mut admins);
        let mut drives = admins.iter().zip(&originals);
        let restored = drives.try_for_each(|(admin, features)| admin.apply_features(features));
        let measurement = measured?;
        // A failed I/O is the likely cause of a failure to restore, and the better thing to report.
        if measurement.outcome.failure.is_none() {
            restored?;
        }
        Ok(Repeat::Measured(measurement.into()))
    }

    fn prepare_and_run(
        &mut self,
        case: &Case,
        workload: Workload,
        admins: &mut Vec<Admin>,
    ) -> Result<Measurement> {
        let devices = &case.target.devices;
        let (mut states, mut drives, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
        for (admin, device) in admins.iter_mut().zip(devices) {
            admin.apply_features(&self.plan.features)?;
            let record = drive_record_for(&workload, admin, device)?;
            // fio starts an empty emulator of its own, which nothing here can prepare.
            let starts_empty = case.engine == Engine::Fio && is_volatile(device);
            if !starts_empty {
                self.conditioner.prepare(case, admin, device, self.testbed.openings)?;
            }
            if case.engine != Engine::Native && workload.reads() {
                let share =
                    if starts_empty { 1.0 } else { blank_share(admin, &record, &workload)? };
                // One blank block among the few that were looked at says little.
                if share > MAX_BLANK_SHARE + 1.0 / BLANK_PROBES as f64 {
                    warnings.push(
                        DriveProblem::UnwrittenReads { share }.on(&record.description.device),
                    );
                }
            }
            states.push(self.state_before(admin, device)?);
            drives.push(record);
            if workload.changes_data() {
                self.conditioner.note_overwritten(device);
            }
        }

        let mut outcome = self.run(case, &workload, admins, &drives, &mut states)?;
        for ((admin, state), device) in admins.iter().zip(&mut states).zip(devices) {
            match admin.smart_log() {
                Ok(log) => state.smart_after = smart(&log),
                Err(error) => outcome.failure = outcome.failure.take().or(Some(error.to_string())),
            }
            if was_throttled(&state.smart_before, &state.smart_after)
                || state.health.iter().any(|sample| sample.throttled)
            {
                warnings.push(DriveProblem::Throttled.on(device));
            }
        }
        outcome.warnings.extend(warnings);
        outcome.sample.states = states;
        Ok(Measurement { outcome, drives, workload })
    }

    fn state_before(&self, admin: &Admin, device: &DeviceName) -> Result<DriveState> {
        let features = DriveFeatures::read(admin);
        if let Some(mismatch) = features.mismatch(&self.plan.features) {
            bail!("{device}: {mismatch}");
        }
        Ok(DriveState { features, smart_before: smart(&admin.smart_log()?), ..Default::default() })
    }

    fn run(
        &mut self,
        case: &Case,
        workload: &Workload,
        admins: &mut Vec<Admin>,
        records: &[DriveRecord],
        states: &mut [DriveState],
    ) -> Result<Outcome> {
        let (operator, devices) = (self.testbed.operator, &case.target.devices[..]);
        let (run, interval) =
            (Run { workload, devices, operator, observer: operator }, self.plan.sample_health);
        match case.engine {
            Engine::Fio => {
                let target =
                    as_opened(&case.target, admins[0].drive().expect("it is on our driver"));
                // The kernel keeps the features as we have set them.
                let features = if target.is_kernel() { &[][..] } else { &self.plan.features };
                admins.clear();
                self.testbed.close();
                let sampler = HealthSampler::new(operator, interval, Holders::Fio(devices), states);
                let outcome =
                    Run { observer: &sampler, ..run }.on_our_fio_engine(&target, features, records);
                *admins = self.admins(case)?;
                outcome
            }
            Engine::Spdk => {
                let claims = run.claim_for_spdk(admins, records)?;
                admins.clear();
                self.testbed.close();
                let outcome = run.on_spdk(claims, records);
                *admins = self.admins(case)?;
                outcome
            }
            engine => {
                let holders = Holders::Ourselves(admins);
                let sampler = HealthSampler::new(operator, interval, holders, states);
                let run = Run { observer: &sampler, ..run };
                if engine.is_kernel() {
                    run.on_kernel(engine, admins)
                } else {
                    run.natively(admins)
                }
            }
        }
    }
}

/// The share of a workload's range that was never written. fio does not look at what it reads, so
/// this reads a sample beforehand.
fn blank_share(admin: &Admin, record: &DriveRecord, workload: &Workload) -> vroom::Result<f64> {
    let (range, mut random) =
        (workload.range(record.block_size, record.size), Random(workload.seed));
    let (mut block, mut blank) = (vec![0; record.block_size as usize], 0);
    for _ in 0..BLANK_PROBES {
        let offset = range.start
            + random.below((range.end - range.start) / record.block_size) * record.block_size;
        admin.peek(record.nsid, offset, &mut block)?;
        blank += u64::from(is_blank(&block));
    }
    Ok(blank as f64 / BLANK_PROBES as f64)
}
