//! Checks a plan's cases against their drives, before anything runs.

use vroom::{Error, Result};
use vroom_workload::{Extent, Workload, assign, check_cpus};

use super::testbed::Testbed;
use crate::{
    fio::installation::spdk_plugin,
    plan::case::{Case, beyond_queues},
    profile::keys::Engine,
    results::case::DriveRecord,
};

/// Fits the defaults of the cases of one turn to their drives, and returns why they are skipped if
/// a value from a matrix does not fit. Any other value that does not is an error.
pub fn fit_to_drives(jobs: &mut [Case], testbed: &Testbed) -> Result<Option<String>> {
    let case = &jobs[0];
    if case.net.is_some() {
        return Ok(None);
    }
    if let (Engine::Spdk, true, Ok(None)) = (case.engine, case.varies("engine"), spdk_plugin()) {
        return Ok(Some("SPDK needs its fio plugin, named by VROOM_SPDK_PLUGIN".into()));
    }
    for (index, device) in jobs[0].target.devices.clone().iter().enumerate() {
        let drive = &testbed.known[&device.to_string()].drive;
        for case in jobs.iter_mut() {
            check_cpus(&case.workload)?;
            let is_too_small = case.workload.sizes().any(|bytes| bytes < drive.block_size);
            if is_too_small && (case.varies("bs") || case.varies("bssplit")) {
                return Ok(Some(format!("the drive's blocks have {} bytes", drive.block_size)));
            }
            // The size that --quick has chosen may be more than there is.
            let start = case.workload.range(drive.block_size, drive.size).start;
            if let (false, Some(Extent::Bytes(bytes))) =
                (case.has_own_size, &mut case.workload.size)
            {
                *bytes = drive.size.saturating_sub(start).min(*bytes);
            }
            assign(&case.workload, index, drive.block_size, drive.size)?;
        }
        ensure_verified_ranges_are_private(jobs, drive)?;
        let limits = testbed.queue_limits.get(&device.to_string());
        if let Some(&limits) = limits.filter(|_| !jobs[0].engine.is_kernel()) {
            jobs.iter_mut().for_each(|case| case.workload.fit_default_depth(limits.depth));
            let workloads: Vec<_> = jobs.iter().map(|case| case.workload.clone()).collect();
            if let Some(why) = beyond_queues(&jobs[0], &workloads, limits)? {
                return Ok(Some(why));
            }
        }
    }
    Ok(None)
}

fn ensure_verified_ranges_are_private(jobs: &[Case], drive: &DriveRecord) -> Result<()> {
    let range = |workload: &Workload| workload.range(drive.block_size, drive.size);
    for verifier in jobs.iter().filter(|job| job.workload.verify) {
        let own = range(&verifier.workload);
        let intrudes = |job: &&Case| {
            let other = range(&job.workload);
            let overlaps = other.start < own.end && own.start < other.end;
            overlaps && job.name != verifier.name && job.workload.changes_data()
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
