//! How much a job's IOPS varied within its run, from fio's own samples.

use vroom_results::Scatter;

use super::{
    job::Job,
    report::{Direction, Entry},
};

/// The default of `iopsavgtime`.
const DEFAULT_INTERVAL_MS: f64 = 500.0;

/// How much the job's IOPS varied between fio's samples. The IOPS of all threads and directions are
/// assumed to rise and fall together. Returns `None` if fio has no samples of the IOPS, as in fio
/// 2.
pub fn scatter(job: &Job) -> Option<Scatter> {
    if has_a_sample_for_each_io(job) {
        return None;
    }
    let interval_ms = interval_ms(job);
    let mut deviation = 0.0;
    let mut iops = 0.0;
    let mut count = f64::INFINITY;
    for entry in &job.entries {
        for direction in entry.active() {
            let intervals = direction.runtime / interval_ms;
            deviation += standard_deviation(entry, direction, intervals);
            iops += direction.iops;
            count = count.min(direction.iops_samples).min(intervals);
        }
    }
    (iops > 0.0 && count >= 1.0)
        .then(|| Scatter { deviation: deviation / iops, count: count as usize })
}

/// With `write_iops_log` and no `log_avg_msec`, fio records a sample of 1 for each I/O. Those
/// samples never vary, whatever the drive does.
pub fn has_a_sample_for_each_io(job: &Job) -> bool {
    let is_asked =
        !job.options.candidates("write_iops_log").is_empty() && !job.options.is_on("log_avg_msec");
    // The report omits `write_iops_log` if it was given without a value, so also detect it from the
    // samples themselves.
    let mut directions = job.entries.iter().flat_map(|entry| entry.active());
    is_asked
        || directions.any(|direction| {
            direction.iops_stddev == 0.0 && direction.iops_samples >= direction.total_ios / 2.0
        })
}

fn interval_ms(job: &Job) -> f64 {
    let is_logged = !job.options.candidates("write_iops_log").is_empty();
    let of_log = job.options.number("log_avg_msec").filter(|_| is_logged);
    let asked = job.options.number("iopsavgtime").or(of_log);
    asked.filter(|&interval| interval > 0.0).unwrap_or(DEFAULT_INTERVAL_MS)
}

/// The standard deviation of the IOPS of all of an entry's threads together.
fn standard_deviation(entry: &Entry, direction: &Direction, intervals: f64) -> f64 {
    // For a group, `iops_samples` counts the samples of all threads, and yet `iops_stddev` is that
    // of a typical single thread.
    let by_samples = (direction.iops_samples / intervals).round();
    let threads = by_samples.max(entry.threads().unwrap_or(1.0));
    let while_busy = threads * direction.iops_stddev;

    // fio takes no sample in an interval without I/O, so a stall is missing from `iops_stddev`.
    // Detect a stall by two signs together: there are too few samples, and their mean is above the
    // true IOPS.
    let sampled_share = (direction.iops_samples / threads + 1.0) / intervals;
    let busy_share = sampled_share.max(direction.iops / direction.iops_mean).min(1.0);
    let from_stalls = (1.0 - busy_share) * direction.iops_mean.powi(2);
    (busy_share * (while_busy.powi(2) + from_stalls)).sqrt()
}
