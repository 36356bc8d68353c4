//! Carries out `prepare`, and remembers what need not be done again.

use std::{ops::Range, slice};

use anyhow::{Result, anyhow};
use vroom::{Admin, DeviceName};

use super::{
    keys::Engine,
    measure::{Bench, forgets, range_of},
    plan::Case,
    preparation::Preparation,
    rig::PURGE,
};
use crate::{
    interrupt,
    workload::{Access, WorkloadArgs},
};

const FILL_BYTES: u64 = 128 << 10;
const PRECONDITION_BYTES: u64 = 4 << 10;
const DEPTH: usize = 32;

/// What has been done to one device.
#[derive(Default)]
pub struct History {
    /// For an emulator that keeps its data in memory: the opening that the rest is true of.
    opening: Option<u64>,
    is_prepared_once: bool,
    /// The preparation that nothing has written over since, and its range.
    pub intact: Option<(Preparation, Range<u64>)>,
}

/// The same bytes, each once. What lies between the ranges belongs to someone else.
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

fn writes(rw: Access, bs: u64, range: Range<u64>) -> WorkloadArgs {
    let bytes = range.end - range.start;
    WorkloadArgs {
        rw: Some(rw),
        bs: Some(bs.min(bytes)),
        offset: Some(range.start),
        size: Some(bytes),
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
        number_ios: Some(steps.fills * (part.end - part.start).div_ceil(fill_bytes)),
        ..writes(Access::Write, fill_bytes, part)
    };
    let settle = |range: &Range<u64>| WorkloadArgs {
        runtime: Some(steps.precondition / ranges.len() as u32),
        ..writes(Access::RandWrite, PRECONDITION_BYTES.max(block_bytes), range.clone())
    };
    let parts =
        ranges.iter().flat_map(whole_and_rest).filter(|part| steps.fills > 0 && !part.is_empty());
    let to_settle = ranges.iter().filter(|_| !steps.precondition.is_zero());
    parts
        .map(|part| ("filling", fill(part)))
        .chain(to_settle.map(|range| ("settling", settle(range))))
        .collect()
}

impl Bench<'_> {
    pub(super) fn prepare(
        &mut self,
        case: &Case,
        admin: &mut Admin,
        device: &DeviceName,
        size: u64,
    ) -> Result<()> {
        let opening = forgets(device).then_some(self.rig.openings);
        let mut history = self
            .histories
            .remove(&device.to_string())
            .filter(|history| history.opening == opening)
            .unwrap_or_default();
        history.opening = opening;
        if !std::mem::replace(&mut history.is_prepared_once, true) {
            let users = self
                .plan
                .cases
                .iter()
                .filter(|case| case.skipped.is_none() && case.target.devices.contains(device));
            let ranges = merged(users.map(|case| range_of(&case.workload, size)).collect());
            self.apply(self.plan.prepare_once, case.engine, admin, device, &ranges)?;
        }
        let wanted = (case.prepare, range_of(&case.workload, size));
        if !case.prepare.is_nothing() && history.intact.as_ref() != Some(&wanted) {
            self.apply(case.prepare, case.engine, admin, device, slice::from_ref(&wanted.1))?;
            history.intact = Some(wanted);
        }
        self.histories.insert(device.to_string(), history);
        Ok(())
    }

    fn apply(
        &mut self,
        steps: Preparation,
        engine: Engine,
        admin: &mut Admin,
        device: &DeviceName,
        ranges: &[Range<u64>],
    ) -> Result<()> {
        if steps.purge {
            let show = |done| self.progress.update("purging", done, String::new);
            self.rig.consent.grant(|destroy| admin.format(&PURGE, destroy, show))?;
        }
        let block_bytes = admin.namespace()?.block_bytes().unwrap_or(512).into();
        let iodepth = Some(admin.drive().map_or(DEPTH, |drive| drive.max_depth().min(DEPTH)));
        let engine = if engine.is_kernel() { Engine::Libaio } else { Engine::Native };
        for (activity, args) in workloads(steps, ranges, block_bytes) {
            let workload = WorkloadArgs { iodepth, ..args }.try_into()?;
            self.progress.call_it(Some(activity));
            let outcome =
                self.run(engine, &workload, slice::from_ref(admin), slice::from_ref(device));
            self.progress.call_it(None);
            interrupt::check()?;
            if let Some(failure) = outcome?.failure {
                return Err(anyhow!("while preparing the drive: {failure}"));
            }
        }
        Ok(())
    }
}
