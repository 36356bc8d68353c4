//! Carries out `prepare`, and remembers what need not be done again.

use std::{collections::HashMap, ops::Range, slice};

use anyhow::{Result, anyhow};
use vroom::{Admin, DeviceName, Location, emulator::Storage};
use vroom_workload::{Extent, IoCount, IoPattern, Observer, Size, Time, WorkloadArgs, ZoneMap};

use super::{engines::Run, operator::Operator, testbed::PURGE};
use crate::{
    plan::{build::Plan, case::Case},
    profile::{keys::Engine, preparation::Preparation},
};

const FILL_BYTES: u64 = 128 << 10;
const PRECONDITION_BYTES: u64 = 4 << 10;

pub struct Conditioner<'a> {
    plan: &'a Plan,
    operator: &'a dyn Operator,
    /// By device.
    conditions: HashMap<String, Condition>,
    /// Earlier cases have run in another process.
    pub is_resumed: bool,
}

/// What has been done to one device.
#[derive(Default)]
struct Condition {
    /// A volatile emulator starts empty each time, so the rest holds only for this opening of it.
    opening: Option<u64>,
    is_prepared_once: bool,
    /// The last preparation of a case and its ranges, until something writes to the device.
    intact: Option<(Preparation, Vec<Range<u64>>)>,
}

/// Shows a workload's progress as a step of the preparation.
struct Step<'a> {
    activity: &'static str,
    observer: &'a dyn Observer,
}

impl Observer for Step<'_> {
    fn progress(&self, _: &'static str, fraction: f64, detail: &str) {
        self.observer.progress(self.activity, fraction, detail);
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }
}

/// Whether a device loses its data when it is closed.
pub fn is_volatile(device: &DeviceName) -> bool {
    match &device.location {
        Location::Emulated(config) => !matches!(config.storage, Storage::File(_)),
        _ => false,
    }
}

/// Joins the ranges that overlap or touch. The gaps stay, since their data must not be overwritten.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}

fn writes(rw: IoPattern, bs: u64, range: Range<u64>) -> WorkloadArgs {
    let bytes = range.end - range.start;
    WorkloadArgs {
        rw: Some(rw),
        bs: Some(Size(bs.min(bytes))),
        offset: Some(Extent::Bytes(range.start)),
        size: Some(Extent::Bytes(bytes)),
        ..Default::default()
    }
}

/// The workloads that follow a purge, each with what the progress bar calls it.
fn workloads(
    steps: Preparation,
    ranges: &[Range<u64>],
    block_bytes: u64,
) -> Vec<(&'static str, WorkloadArgs)> {
    let fill_bytes = FILL_BYTES.max(block_bytes);
    let whole_and_rest = |range: &Range<u64>| {
        let cut = range.end - (range.end - range.start) % fill_bytes;
        [range.start..cut, cut..range.end]
    };
    let fill = |part: Range<u64>| WorkloadArgs {
        number_ios: Some(IoCount(steps.fills * (part.end - part.start).div_ceil(fill_bytes))),
        ..writes(IoPattern::Write, fill_bytes, part)
    };
    let precondition = |range: &Range<u64>| WorkloadArgs {
        runtime: Some(Time(steps.precondition / ranges.len() as u32)),
        ..writes(IoPattern::RandWrite, PRECONDITION_BYTES.max(block_bytes), range.clone())
    };
    let parts =
        ranges.iter().flat_map(whole_and_rest).filter(|part| steps.fills > 0 && !part.is_empty());
    let to_precondition = ranges.iter().filter(|_| !steps.precondition.is_zero());
    parts
        .map(|part| ("filling", fill(part)))
        .chain(to_precondition.map(|range| ("preconditioning", precondition(range))))
        .collect()
}

/// Zones take writes only in order, and a fill must end where their capacity does.
fn fitted_to_zones(args: WorkloadArgs, fills: u64, admin: &Admin) -> Result<WorkloadArgs> {
    let namespace = admin.drive().map(|drive| drive.namespace()).transpose()?;
    let Some(namespace) = namespace.filter(|it| it.zones().is_some()) else { return Ok(args) };
    let in_order = WorkloadArgs { rw: Some(IoPattern::Write), ..args };
    let zones = ZoneMap::read(admin, &namespace, &in_order.clone().try_into()?)?;
    let number_ios = in_order.number_ios.and(zones).map(|zones| IoCount(fills * zones.places()));
    Ok(WorkloadArgs { number_ios, ..in_order })
}

impl<'a> Conditioner<'a> {
    pub fn new(plan: &'a Plan, operator: &'a dyn Operator) -> Self {
        Self { plan, operator, conditions: HashMap::new(), is_resumed: false }
    }

    /// Prepares for cases that run at once. `builds_on_last` leaves the drive as their last round
    /// did, if it still is. `opening` counts how often the run has opened its drives.
    pub fn prepare(
        &mut self,
        jobs: &[Case],
        builds_on_last: bool,
        admin: &mut Admin,
        device: &DeviceName,
        opening: u64,
    ) -> Result<()> {
        let (case, cases) = (&jobs[0], &self.plan.cases);
        let namespace = admin.namespace()?;
        let (block, size) =
            (namespace.block_bytes().unwrap_or(512), namespace.bytes().unwrap_or(0));
        let range_of = |case: &Case| case.workload.range(block.into(), size);
        let opening = is_volatile(device).then_some(opening);
        // If a step fails, the condition is not put back, and the next case starts over.
        let earlier = self.conditions.remove(&device.to_string());
        let earlier = earlier.filter(|condition| condition.opening == opening);
        let mut condition = earlier.unwrap_or(Condition { opening, ..Default::default() });
        let builds_on_last = builds_on_last && condition.is_prepared_once;
        if !condition.is_prepared_once {
            let uses_device =
                |it: &Case| it.skipped.is_none() && it.target.devices.contains(device);
            let ranges = merged(cases.iter().filter(|it| uses_device(it)).map(range_of).collect());
            self.apply(self.plan.prepare_once, case.engine, admin, device, &ranges)?;
            condition.is_prepared_once = true;

            // A case without a preparation of its own would have found that of the last with one.
            let turns = self.plan.turns().into_iter().map(|turn| &cases[turn]);
            let earlier = turns.take_while(|it| it[0].name != case.name);
            let last =
                earlier.filter(|it| uses_device(&it[0]) && !it[0].prepare.is_nothing()).last();
            if let Some(last) = last.filter(|_| self.is_resumed && case.prepare.is_nothing()) {
                let ranges = merged(last.iter().map(range_of).collect());
                self.apply(last[0].prepare, case.engine, admin, device, &ranges)?;
            }
        }
        let wanted = (case.prepare, merged(jobs.iter().map(range_of).collect()));
        if !case.prepare.is_nothing()
            && !builds_on_last
            && condition.intact.as_ref() != Some(&wanted)
        {
            self.apply(case.prepare, case.engine, admin, device, &wanted.1)?;
            condition.intact = Some(wanted);
        }
        self.conditions.insert(device.to_string(), condition);
        Ok(())
    }

    pub fn note_overwritten(&mut self, device: &DeviceName) {
        self.conditions.entry(device.to_string()).or_default().intact = None;
    }

    fn apply(
        &self,
        steps: Preparation,
        engine: Engine,
        admin: &mut Admin,
        device: &DeviceName,
        ranges: &[Range<u64>],
    ) -> Result<()> {
        let operator = self.operator;
        if steps.purge {
            let show = |done| operator.progress("purging", done, "");
            operator.with_consent(&mut |destroy| admin.format(&PURGE, destroy, show))?;
        }
        let block_bytes = admin.namespace()?.block_bytes().unwrap_or(512).into();
        let (admins, devices) = (slice::from_ref(admin), slice::from_ref(device));
        for (activity, args) in workloads(steps, ranges, block_bytes) {
            let args = fitted_to_zones(args, steps.fills, admin)?;
            let observer = &Step { activity, observer: operator };
            let run = Run { workloads: &[args.try_into()?], devices, operator, observer };
            let outcomes = match engine.is_kernel() {
                true => run.on_kernel(Engine::Libaio, admins),
                false => run.natively(admins),
            };
            operator.check_interrupt()?;
            if let Some(failure) = outcomes?.remove(0).failure {
                return Err(anyhow!("while preparing the drive: {failure}"));
            }
        }
        Ok(())
    }
}
