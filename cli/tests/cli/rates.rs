//! Latency under a rate limit. The emulator's delays are exact, so each percentile has a lower
//! bound that can be calculated. The run's duration gives an upper bound.

use serde_json::Value;

use crate::{Place, common::*};

/// Percentiles have three significant digits.
const PRECISION: f64 = 1.002;

fn milliseconds(result: &Value, kind: &str, key: &str) -> f64 {
    number(result, &format!("/read/{kind}/{key}")) / 1e6
}

#[track_caller]
fn assert_between(least: f64, found: f64, most: f64) {
    assert!((least / PRECISION..=most * PRECISION).contains(&found), "{least}, {found}, {most}");
}

#[test]
fn a_stall_counts_against_every_io_that_was_due_in_it() {
    let result =
        json("bench emu,latency=50us,fault=stall=500@10 --iodepth 1 --rate-iops 5000 --runtime 2");
    assert_eq!(result["rate"]["due_ios"], 10_000);
    // In the backlog after the stall, I/Os were due 0.2 ms apart and complete 0.05 ms apart. So
    // each has 0.15 ms less latency than the one before.
    for (key, slower_ios) in [("max", 0.0), ("p99", 100.0), ("p95", 500.0), ("p90", 1000.0)] {
        let least = 500.0 - 0.15 * slower_ios;
        assert!(milliseconds(&result, "latency_ns", key) * PRECISION >= least, "{key}: {result}");
    }
    // At depth 1, I/Os do not overlap, so their service times add up to no more than the run's
    // duration.
    let each = 1e3 * number(&result, "/seconds") / number(&result, "/read/ios");
    assert_between(0.05, milliseconds(&result, "service_latency_ns", "mean"), each);
    assert!(milliseconds(&result, "service_latency_ns", "max") >= 500.0);
}

#[test]
fn percentiles_are_those_of_the_schedule() {
    // One I/O is due every 10 ms. All wait behind the first, which completes at 1,510 ms.
    let result = json("bench emu,fault=stall=1500 --iodepth 1 --rate-iops 100 --number-ios 100");
    let end = 1e3 * number(&result, "/seconds");
    for (key, due) in
        [("max", 10.0), ("p99", 20.0), ("p90", 110.0), ("p50", 510.0), ("min", 1000.0)]
    {
        assert_between(1510.0 - due, milliseconds(&result, "latency_ns", key), end - due);
    }
    assert_between(1510.0 - 505.0, milliseconds(&result, "latency_ns", "mean"), end - 505.0);
}

#[test]
fn a_stall_at_the_end_counts_against_the_ios_that_were_never_sent() {
    let result = json("bench emu,fault=stall=3000 --iodepth 1 --rate-iops 1000 --runtime 0.5");
    assert!(result["read"]["ios"] == 1 && result["rate"]["due_ios"] == 500);
    assert!(milliseconds(&result, "latency_ns", "p50") * PRECISION >= 2750.0, "{result}");
    assert!(result["rate"]["missed"] == true && warns(&result, "missed the rate"));
}

#[test]
fn without_a_rate_there_is_one_latency() {
    let result = json("bench emu --number-ios 10");
    assert!(result["rate"].is_null() && result["read"]["service_latency_ns"].is_null());
    vroomctl("bench emu --rate-iops 1k --number-ios 10")
        .succeeds()
        .prints(&["from due", "service"]);
    vroomctl("bench emu --rate-process poisson").exits(2, &["needs a rate"]);
}

#[test]
fn poisson_arrivals_follow_the_seed() {
    // The queue is deep enough for all arrivals, so every I/O that is due is sent, however late.
    let arrivals = |process: &str, seed: u64| {
        let load = "--iodepth 1000 --bs 512 --rate-iops 4000 --runtime 0.1";
        let result = json(&format!("bench emu {load} --rate-process {process} --seed {seed}"));
        assert_eq!(result["rate"]["due_ios"], result["read"]["ios"]);
        number(&result, "/read/ios")
    };
    let counts = [1, 1, 2, 3].map(|seed| arrivals("poisson", seed));
    assert!(counts[0] == counts[1] && counts.iter().any(|&count| count != counts[0]), "{counts:?}");
    assert!(counts.iter().all(|count| (320.0..480.0).contains(count)), "{counts:?}");
    assert_eq!(arrivals("linear", 1), 400.0);
}

#[test]
fn a_missed_rate_fails_its_case_on_every_engine() {
    for engine in ["native", "fio"] {
        let profile =
            format!("workloads: {{engine: {engine}, rate_iops: 50k, iodepth: 1, runtime: 200ms}}");
        let run = Place::new().run_profile(&profile, "--device emu,latency=1ms");
        assert_eq!(run.exits(4, &["missed the rate"]).json()["verdict"], "failed");
    }
}

#[test]
fn with_a_rate_fio_says_that_it_has_service_time_and_takes_no_latency_limit() {
    let run = |expect: &str| {
        let workload = "engine: fio, rate_iops: 1k, number_ios: 20";
        let profile = format!("workloads: {{{workload}, expect: {{{expect}}}}}");
        Place::new().run_profile(&format!("repeat: 3\n{profile}"), "--device emu")
    };
    for limit in ["max_p99: 1s", "total: {read: {max_mean: 1s}}", "max_p50_regression: 5%"] {
        run(limit).exits(2, &["only service time"]);
    }
    let case = &run("min_iops: 1").json()["cases"][0];
    assert!(case["latency_from"] == "submission" && warns(case, "service time"));
}

#[test]
fn a_rate_that_could_be_one_for_each_direction_is_refused() {
    let phrases = ["could be 100200", "without a comma"];
    vroomctl("bench emu --rw=randrw --rate_iops=100,200").exits(2, &phrases);
    for workload in
        ["{rw: rw, rate_iops: '100,200'}", "{matrix: {rw: [read, rw], rate_iops: ['100,200']}}"]
    {
        let profile = format!("workloads: {workload}");
        crate::Place::new().run_profile(&profile, "--device emu --dry-run").exits(2, &phrases);
    }
    for (flags, rate) in
        [("--rw randrw --rate-iops 100,000", 100_000), ("--rate-iops 100,200", 100_200)]
    {
        let result = json(&format!("bench emu --number-ios 1 {flags}"));
        assert_eq!(result["workload"]["rate_iops"], rate);
    }
}
