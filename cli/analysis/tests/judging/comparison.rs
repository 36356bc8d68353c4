//! A run against its baseline.

use serde_json::{Value, json};

use crate::{
    BASELINE, UNCHANGED, as_json, compare, compare_with_tolerance, run_of, with, with_iops,
};

#[test]
fn nothing_that_cannot_be_compared_passes() {
    let [baseline, original] = [BASELINE, UNCHANGED].map(as_json);
    compare(&baseline, &original).passes();
    let samples = original["cases"][0]["samples"].as_array().unwrap();
    let mut noisy = samples.clone();
    for (sample, factor) in noisy.iter_mut().zip([0.7, 1.3, 0.8, 1.2, 1.0]) {
        sample["read"]["iops"] = (5000.0 * factor).into();
    }
    for (pointer, value, verdict, cause) in [
        ("/cases/0/name", "renamed".into(), "missing", "the baseline lacks it"),
        ("/cases/0/drives/0/model", "Other".into(), "incomparable", "another drive"),
        ("/cases/0/settings/bs", 512.into(), "incomparable", "another bs"),
        ("/cases/0/samples", samples[..2].into(), "incomparable", "three repeats"),
        ("/cases/0/samples", Value::Array(noisy), "inconclusive", "too noisy"),
        ("/cases", Value::Array(Vec::new()), "missing", ""),
    ] {
        let changed = with(&original, pointer, value);
        assert_eq!(compare(&baseline, &changed).does_not_pass(&[cause]).0.verdict.word(), verdict);
        compare(&changed, &baseline).does_not_pass(&[]);
    }
}

#[test]
fn a_deep_fall_in_two_of_three_repeats_passes_at_no_tolerance() {
    let [old, new] = [[1e3, 1010.0, 990.0], [1e3, 20.0, 25.0]].map(with_iops);
    for tolerance in [1.0, 5.0, 25.0, 50.0, 75.0, 90.0] {
        compare_with_tolerance(&old, &new, tolerance).does_not_pass(&[]);
    }
}

#[test]
fn a_baseline_is_matched_on_what_the_drive_was_and_not_on_the_word_auto() {
    let old = with_iops([1e3; 3]);
    let changed =
        |pointer: &str, value| compare(&old, &with(&old, &format!("/cases/0/{pointer}"), value));
    changed("settings/page_size", json!("2m")).passes();
    changed("settings/backend", json!("vfio")).passes();
    for (pointer, value, cause) in [
        ("drives/0/page_size", json!(1 << 30), "another backend or page size"),
        ("drives/0/backend", json!("phys"), "another backend or page size"),
        ("drives/0/node_cpus", json!([0]), "any CPU there, the drive's NUMA node here"),
        ("drives/0/completion", json!("interrupt"), "another completion"),
        ("samples/0/states/0/power_state", json!(2), "another power-state"),
        ("settings/rate_process", json!("poisson"), "another rate_process"),
        ("settings/prepare", json!("purge, fill 2x"), "another prepare"),
    ] {
        changed(pointer, value).does_not_pass(&[cause]);
    }
}

#[test]
fn a_setting_from_a_later_release_is_not_overlooked() {
    let old = with_iops([1e3; 3]);
    let mut later = old.clone();
    later["cases"][0]["settings"]["not_invented_yet"] = 7.into();
    compare(&later, &old).does_not_pass(&["another not_invented_yet"]);
}

#[test]
fn a_queue_option_that_the_baseline_did_not_record_is_no_obstacle() {
    let old = with_iops([1e3; 3]);
    let with_option = |value: &str| {
        let mut run = old.clone();
        run["cases"][0]["drives"][0]["new_option"] = value.into();
        run
    };
    compare(&old, &with_option("on")).passes();
    compare(&with_option("off"), &with_option("on")).does_not_pass(&["another new_option"]);
}

#[test]
fn inconclusive_names_the_noisy_side() {
    let [quiet, noisy] = [[1e3; 3], [700.0, 1e3, 1300.0]].map(with_iops);
    let judged = compare(&noisy, &quiet).does_not_pass(&["the baseline is too noisy"]);
    assert!(!judged.complaint().contains("this run is"));
    let judged = compare(&quiet, &noisy).does_not_pass(&["this run is too noisy"]);
    assert!(!judged.complaint().contains("the baseline is"));
}

#[test]
fn cards_are_judged_by_their_packets() {
    let at_rate = |packets_per_second: f64| {
        let mut run = run_of("cards", json!({}));
        for sample in run["cases"][0]["samples"].as_array_mut().unwrap() {
            sample["net"]["packets_per_second"] = packets_per_second.into();
        }
        run
    };
    compare(&at_rate(1e6), &at_rate(0.99e6)).passes();
    compare(&at_rate(1e6), &at_rate(0.5e6)).does_not_pass(&["from 1,000,000 to 500,000"]);
}
