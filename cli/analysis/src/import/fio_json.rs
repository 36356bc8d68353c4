//! The parts of fio's JSON that both the import and a profile's fio engines read.

use serde_json::Value;
use vroom_results::Tally;

/// A field's value, or 0 if fio left the field out.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

/// The percentage of its time that the average job of a group spent on a CPU.
pub fn busy_percent(group: &Value) -> f64 {
    number(&group["usr_cpu"]) + number(&group["sys_cpu"])
}

pub fn cpu_ns(group: &Value) -> f64 {
    busy_ns(busy_percent(group), number(&group["job_runtime"]))
}

pub(super) fn busy_ns(percent: f64, runtime_ms: f64) -> f64 {
    percent / 100.0 * runtime_ms * 1e6
}

/// Reads the histogram that `json+` has. Unlike percentiles, histograms can be added up.
pub fn fio_latencies(report: &Value) -> Tally {
    let mut tally = Tally::default();
    for (latency_ns, ios) in report["bins"].as_object().into_iter().flatten() {
        tally.record(latency_ns.parse().unwrap_or(0), number(ios) as u64);
    }
    if tally.ios > 0 {
        let [min, mean, max] = ["min", "mean", "max"].map(|key| number(&report[key]));
        tally.set_exact(min as u64, mean, max as u64);
    }
    tally
}
