//! The limits of `expect`, and the drives and directions that they hold for.

use serde_json::{Value, json};
use vroom_analysis::Reference;
use vroom_results::{Counts, DiskSample, Operation};

use crate::{Judged, compare, parse, run_of};

#[test]
fn absolute_limits_hold_a_slow_drive_to_account() {
    // Four reads of 4 KiB at depth 1, which take 5 ms each.
    let mut counts = Counts { elapsed_ns: 20_000_000, ..Counts::default() };
    counts.tallies[Operation::Read as usize].record(5_000_000, 4);
    counts.tallies[Operation::Read as usize].add_bytes(4 * 4096);
    for (key, limit, passes) in [
        ("min_iops", "1", true),
        ("min_iops", "300", false),
        ("min_bandwidth", "2m/s", false),
        ("max_p99", "4ms", false),
        ("max_p50", "4ms", false),
        ("max_p99.9", "1h", true),
    ] {
        let mut run = parse(&run_of("reads", json!({key: limit})));
        run.cases[0].samples = vec![DiskSample::of(0, &[(vec![&counts], 0)]).into()];
        assert_eq!(Judged::of(run, &Reference::None).0.verdict.is_good(), passes, "{key}: {limit}");
    }
}

/// A run on two equal drives, in which `edit` has changed every repeat.
fn edited(expect: &Value, edit: impl Fn(&mut Value)) -> Value {
    let mut run = run_of("two-drives", expect.clone());
    let side = json!({
        "ios": 400, "iops": 100.0, "bytes_per_second": 1e6, "series": [100.0, 100.0, 100.0, 100.0],
        "latency_ns": {
            "min": 1000, "mean": 2000.0, "p50": 3000, "p90": 4000, "p95": 4000, "p99": 5000,
            "p99.9": 6000, "p99.99": 7000, "p99.999": 7000, "max": 8000,
        },
    });
    for sample in run["cases"][0]["samples"].as_array_mut().unwrap() {
        for part in ["", "/drives/0", "/drives/1"] {
            let load = sample.pointer_mut(part).unwrap();
            load["read"] = side.clone();
            load["write"] = side.clone();
            load["series"] = json!([200.0, 200.0, 200.0, 200.0]);
        }
        edit(sample);
    }
    run
}

#[test]
fn each_limit_judges_its_own_figure_of_its_own_direction() {
    for (key, limit, figure, worse, complaint) in [
        ("min_iops", "100", "iops", json!(99.0), "IOPS 99.0 is below"),
        ("min_bandwidth", "1MB/s", "bytes_per_second", json!(999_999.0), "bandwidth"),
        ("min_consistency", "80%", "series/2", json!(79.0), "consistency 79.0% is below"),
        ("max_mean", "2us", "latency_ns/mean", json!(2001.0), "mean latency"),
        ("max_p50", "3us", "latency_ns/p50", json!(3001), "p50"),
        ("max_p99", "5\u{b5}s", "latency_ns/p99", json!(5001), "p99 "),
        ("max_p99.9", "6us", "latency_ns/p99.9", json!(6001), "p99.9 "),
        ("max_p99.99", "7us", "latency_ns/p99.99", json!(7001), "p99.99"),
        ("max_latency", "8us", "latency_ns/max", json!(8001), "longest latency"),
        ("max_regression", "5%", "iops", json!(94.0), "IOPS went from 100 to 94.0"),
        ("max_p50_regression", "5%", "latency_ns/p50", json!(3200), "p50 went from"),
        ("max_p99_regression", "5%", "latency_ns/p99", json!(5300), "p99 went from"),
    ] {
        let expect = json!({"write": {key: limit}});
        let base = edited(&expect, |_| {});
        let [worse_reads, worse_writes] = ["read", "write"].map(|side| {
            let pointer = format!("/drives/1/{side}/{figure}");
            edited(&expect, |sample| *sample.pointer_mut(&pointer).unwrap() = worse.clone())
        });
        compare(&base, &worse_reads).passes();
        compare(&base, &worse_writes).does_not_pass(&["drive 2 (", &format!("write {complaint}")]);
    }
}

#[test]
fn one_drives_fall_is_not_hidden_by_the_sum() {
    let base = edited(&json!({}), |_| {});
    let fallen = edited(&json!({}), |sample| sample["drives"][0]["read"]["iops"] = 50.0.into());
    compare(&base, &fallen)
        .does_not_pass(&["drive 1 (emu,latency=20ms): IOPS went from 200 to 150"]);
}
