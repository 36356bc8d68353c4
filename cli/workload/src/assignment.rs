//! Divides a namespace among a workload's jobs.

use vroom::{Error, Result, units::format_size};
use vroom_results::{Assignment, Workload, require};

use crate::random;

/// Divides a namespace among the jobs of one target. `end` is the namespace's size and `block` its
/// block size, both in bytes.
pub fn assign(workload: &Workload, target: usize, block: u64, end: u64) -> Result<Vec<Assignment>> {
    let Workload { bs, numjobs, .. } = *workload;
    let range = workload.range(block, end);
    let (offset, size) = (range.start, range.end - range.start);
    if offset >= end || size > end - offset {
        return Err(Error::invalid(
            format!("the range of {size} bytes at byte {offset} reaches past the end"),
            format!("stay within the namespace's {end} bytes ({})", format_size(end)),
        ));
    }
    let key = if workload.bssplit.is_some() { "a size in bssplit" } else { "bs" };
    let sizes = workload.sizes().map(|bytes| (key, bytes));
    for (name, bytes) in sizes.chain([("offset", offset), ("size", size)]) {
        require(
            bytes.is_multiple_of(block),
            &format!("{name} is {bytes} bytes, which is not a whole number of blocks"),
            &format!("use a multiple of the namespace's block size, {block}"),
        )?;
    }

    // Sequential jobs get a part of the range each, or they would read each other's cached data. So
    // do verifying jobs, or they would overwrite each other's data.
    let shares = if workload.verify || !workload.rw.is_random() { numjobs as u64 } else { 1 };
    let places = size / bs;
    require(
        places >= shares,
        &format!("a range of {} is too small for this workload", format_size(size)),
        &format!("give it at least {}, or a smaller bs", format_size(shares.saturating_mul(bs))),
    )?;
    let share_start =
        |share: u64| (u128::from(places) * u128::from(share) / u128::from(shares)) as u64 * bs;
    let assignment = |job: usize| {
        let number = target * numjobs + job;
        let share = job as u64 % shares;
        let cpus = &workload.cpus;
        Assignment {
            target,
            seed: random::job_seed(workload.seed, number),
            cpu: (!cpus.is_empty()).then(|| cpus[number % cpus.len()]),
            node_cpus: None,
            offset: offset + share_start(share),
            size: share_start(share + 1) - share_start(share),
        }
    };
    Ok((0..numjobs).map(assignment).collect())
}
