//! Checks a plan's cases against their drives, before anything runs.

use vroom::{Error, Result};
use vroom_results::{DriveAtStart, DriveRecord, Engine, Extent, Workload};
use vroom_workload::{assign, check_cpus};

use super::survey::{Survey, SurveyedDrive};
use crate::{
    fio::installation::spdk_plugin,
    plan::case::{Case, beyond_queues},
};

/// Fits the defaults of one turn's cases to their drives. Returns why the turn is skipped, if a value
/// from a matrix does not fit. Any other value that does not fit is an error.
pub fn fit_to_drives(jobs: &mut [Case], survey: &Survey) -> Result<Option<String>> {
    let case = &jobs[0];
    if case.workload().is_none() {
        return Ok(None);
    }
    if let (Engine::Spdk, true, Ok(None)) = (case.engine, case.varies("engine"), spdk_plugin()) {
        return Ok(Some("SPDK needs its fio plugin, named by VROOM_SPDK_PLUGIN".into()));
    }
    let varies_size = case.varies("bs") || case.varies("bssplit");
    for (index, device) in case.target.devices.clone().iter().enumerate() {
        let SurveyedDrive { at_start: DriveAtStart { drive, .. }, queue_limits } =
            &survey.drives[&device.to_string()];
        for workload in jobs.iter_mut().filter_map(Case::workload_mut) {
            check_cpus(workload)?;
            if varies_size && workload.sizes().any(|bytes| bytes < drive.block_size) {
                return Ok(Some(format!("the drive's blocks have {} bytes", drive.block_size)));
            }
            // The size that --quick chose may be more than the drive has.
            let start = workload.range(drive.block_size, drive.size).start;
            if let (None, Some(Extent::Bytes(bytes))) = (workload.asked.size, &mut workload.size) {
                *bytes = drive.size.saturating_sub(start).min(*bytes);
            }
            assign(workload, index, drive.block_size, drive.size)?;
        }
        ensure_verified_ranges_are_private(jobs, drive)?;
        if let Some(limits) = queue_limits.filter(|_| !jobs[0].engine.is_kernel()) {
            jobs.iter_mut()
                .filter_map(Case::workload_mut)
                .for_each(|workload| workload.fit_default_depth(limits.depth));
            let workloads: Vec<_> = jobs.iter().filter_map(Case::workload).cloned().collect();
            if let Some(why) = beyond_queues(&jobs[0], &workloads, limits)? {
                return Ok(Some(why));
            }
        }
    }
    Ok(None)
}

fn ensure_verified_ranges_are_private(jobs: &[Case], drive: &DriveRecord) -> Result<()> {
    let range = |workload: &Workload| workload.range(drive.block_size, drive.size);
    for verifier in jobs {
        let Some(own) = verifier.workload().filter(|workload| workload.verify).map(range) else {
            continue;
        };
        let intrudes = |job: &&Case| {
            let overlaps = job
                .workload()
                .map(range)
                .is_some_and(|other| other.start < own.end && own.start < other.end);
            overlaps && job.name != verifier.name && job.changes_data()
        };
        if let Some(intruder) = jobs.iter().find(intrudes) {
            return Err(Error::invalid(
                format!("{} changes the data that {} verifies", intruder.name, verifier.name),
                "give each its own offset and size",
            ));
        }
    }
    Ok(())
}
