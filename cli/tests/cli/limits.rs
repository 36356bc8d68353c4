//! The limits of `expect`, and the drives and directions that they hold for.

use crate::{Place, common::*};

const FAST_AND_SLOW: &str = "--device emu,serial=A --device emu,serial=B,latency=100ms";

#[test]
fn a_limit_holds_for_each_drive_and_under_total_for_their_sum() {
    for engine in ["native", "fio"] {
        let run = |expect: &str| {
            let workload = format!("engine: {engine}, iodepth: 1, runtime: 300ms");
            let profile = format!("workloads: {{{workload}, expect: {expect}}}");
            Place::new().run_profile(&profile, FAST_AND_SLOW)
        };
        let failed = run("{min_iops: 50}").exits(4, &["drive 2 (", "below the minimum of 50"]);
        let sample = &failed.json()["cases"][0]["samples"][0];
        let ios = |part: &str| number(sample, &format!("{part}/read/ios"));
        assert!(number(sample, "/drives/1/read/iops") <= 10.1, "{sample}");
        assert_eq!(ios("/drives/0") + ios("/drives/1"), ios(""));

        run("{max_p50: 90ms}").exits(4, &["p50"]);
        run("{total: {min_iops: 11}}").succeeds();
        run("{total: {min_iops: 1e9}}").exits(4, &["total IOPS"]);
    }
}

#[test]
fn consistency_shows_a_drive_that_froze_and_needs_two_seconds() {
    let run = |runtime: &str| {
        let profile = format!(
            "workloads: {{iodepth: 1, runtime: {runtime}, expect: {{min_consistency: 50%}}}}"
        );
        Place::new().run_profile(&profile, "--device emu,latency=1ms,fault=stall=1100")
    };
    run("2s").exits(4, &["consistency 0.0% is below"]);
    let short = "workloads: {number_ios: 1, expect: {min_consistency: 50%}}";
    Place::new().run_profile(short, "--device emu").exits(4, &["consistency"]);
}

#[test]
fn limits_are_read_as_a_datasheet_writes_them_or_refused() {
    let plan = |limit: &str| {
        let profile = format!("workloads:\n  expect:\n    {limit}");
        Place::new().run_profile(&profile, "--device emu --dry-run")
    };
    for (key, text, value) in [
        ("min_iops", "800k", 800_000u64),
        ("min_iops", "100,000", 100_000),
        ("min_bandwidth", "6.5GB/s", 6_500_000_000),
        ("min_bandwidth", "2g", 2 << 30),
        ("max_p99", "500\u{3bc}s", 500_000),
    ] {
        let preview = plan(&format!("{key}: {text}")).succeeds().json();
        assert_eq!(preview["cases"][0]["expect"][key], value);
    }
    for (limit, cause) in [
        ("max_p99: 500", "no unit"),
        ("min_bandwidth: 2 Gb/s", "bits"),
        ("min_bandwidth: 6500MB", "decimal or binary"),
        ("min_iops: 1,5k", "comma"),
        ("min_consistency: 120%", "at most 100%"),
        ("write: {min_iops: 1}", "does not write"),
        ("read: {total: {min_iops: 1}}", "no key \"total\""),
    ] {
        plan(limit).exits(2, &["line 4", cause]);
    }
}

#[test]
fn retries_count_against_the_drive_that_had_them() {
    for engine in ["native", "fio"] {
        let run = |expect: &str| {
            let workload = format!("engine: {engine}, numjobs: 2, number_ios: 20");
            let profile = format!("workloads: {{{workload}, expect: {expect}}}");
            let busy = |serial| format!("--device emu,serial={serial},fault=busy@3,fault=busy@9");
            Place::new().run_profile(&profile, &format!("--device emu {} {}", busy("B"), busy("C")))
        };
        run("{}").exits(4, &["drive 2 (", "2 commands sent again"]);
        run("{max_retries: 2}").succeeds();
        run("{total: {max_retries: 3}}").exits(4, &["total 4 commands sent again"]);
    }
}

#[test]
fn limits_on_writes_do_not_pass_when_only_reads_have_run() {
    // Only the native engine supports `rw: append`, so with fio the append case is skipped.
    let profile = "target: {device: emu}
workloads: {engine: fio, number_ios: 10, matrix: {rw: [read, append]}, expect: {write: {min_iops: 1}}}";
    Place::new().run_profile(profile, "").exits(4, &["that writes is skipped"]);
}
