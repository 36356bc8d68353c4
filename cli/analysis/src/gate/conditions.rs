//! Checks that a case ran under the conditions that it states: for its full length, and with the
//! load of its concurrent jobs. Figures from other conditions say nothing about a limit or a
//! baseline.

use vroom_results::{CaseResult, Check, Sample, Status};

use super::evidence::on_drive;

/// A job counts as having run for a given duration if it ran for at least this fraction of the
/// duration.
const MIN_SHARE_OF_TIME: f64 = 0.9;

/// Whether the two cases are different jobs that ran at once.
pub fn ran_together(a: &CaseResult, b: &CaseResult) -> bool {
    let jobs = a.job.as_ref().zip(b.job.as_ref());
    jobs.is_some_and(|(a, b)| a.case == b.case && a.name != b.name)
}

/// Returns a check for each condition that `case` did not meet on `drive`. The jobs that ran at the
/// same time as `case` are looked up in `others`.
pub fn unmet(case: &CaseResult, drive: Option<usize>, others: &[CaseResult]) -> Vec<Check> {
    let beside = others.iter().filter(|other| ran_together(case, other));
    let reasons = beside.filter_map(|other| lacking_load(case, other, drive));
    let reasons = cut_short(case, drive).into_iter().chain(reasons);
    reasons.map(|why| on_drive(case, drive, Status::Missing, &why)).collect()
}

fn cut_short(case: &CaseResult, drive: Option<usize>) -> Option<String> {
    // `number_ios` may end a job before its `runtime`, and a job with a rate is judged by the I/Os
    // that were due. So neither kind of job is checked here.
    let workload = case.settings.workload()?;
    let is_timed = workload.number_ios.is_none() && workload.rate_iops.is_none();
    let asked = workload.runtime.filter(|_| is_timed)?.as_secs_f64();
    let loads = case.counted_samples().iter().filter_map(|sample| sample.load(drive));
    let shortest = loads.map(|load| load.seconds).reduce(f64::min)?;
    (shortest < MIN_SHARE_OF_TIME * asked)
        .then(|| format!("a repeat ended after {shortest:.3} s of its {asked} s"))
}

/// The ramp time and the measured time of a job in one repeat, without the wait for its last I/Os.
fn span(case: &CaseResult, sample: &Sample, drive: Option<usize>) -> Option<(f64, f64)> {
    let workload = case.settings.workload()?;
    let runtime = workload.runtime.map_or(f64::INFINITY, |runtime| runtime.as_secs_f64());
    let seconds = match workload.number_ios {
        None => runtime,
        Some(_) => sample.load(drive)?.seconds.min(runtime),
    };
    Some((workload.ramp_time.as_secs_f64(), seconds))
}

fn lacking_load(case: &CaseResult, other: &CaseResult, drive: Option<usize>) -> Option<String> {
    let name = &other.job.as_ref()?.name;
    if let Some(why) = cut_short(other, drive) {
        return Some(format!("the job {name} beside it was cut short: {why}"));
    }
    case.counted_samples().iter().zip(other.counted_samples()).find_map(|(own, beside)| {
        if let Some(missed) = beside.rate(drive).filter(|rate| rate.missed) {
            return Some(format!("the job {name} beside it missed its rate: {missed}"));
        }
        let (ramp, seconds) = span(case, own, drive)?;
        let (other_ramp, other_seconds) = span(other, beside, drive)?;
        let shared = (other_ramp + other_seconds - ramp).max(0.0);
        (shared < MIN_SHARE_OF_TIME * seconds).then(|| {
            format!(
                "the job {name} beside it ended after {shared:.3} s of its {seconds:.3} s; \
                 give that job more time or more I/Os"
            )
        })
    })
}
