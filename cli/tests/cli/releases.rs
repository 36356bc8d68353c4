//! Tests on the files that users stored with each release: profiles, results, accepted levels,
//! journals and emulator images. Each folder in `tests/releases/` is named after the release that
//! wrote its files.

use std::fs;

use serde_json::Value;

use crate::{Place, checkout, common::*};

const IMAGE: &str = "emu,file=image.img,latency=20ms";

fn with_files_of(release: &str) -> Place {
    let place = Place::new();
    for file in fs::read_dir(checkout("cli/tests/releases").join(release)).unwrap().flatten() {
        place.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    place
}

const RELEASES: [&str; 3] = ["0.1.0", "0.2.0", "0.3.0"];

/// Fails unless `new` has every value that `old` has.
fn assert_kept(old: &Value, new: &Value, path: &str) {
    let inner = |key: &dyn std::fmt::Display| format!("{path}/{key}");
    match old {
        Value::Object(map) => {
            map.iter().for_each(|(key, value)| assert_kept(value, &new[key], &inner(key)))
        }
        Value::Array(all) => {
            all.iter()
                .enumerate()
                .for_each(|(index, value)| assert_kept(value, &new[index], &inner(&index)));
        }
        Value::Number(number) => {
            let [old, new] = [number.as_f64(), new.as_f64()].map(|value| value.expect(path));
            assert!((old - new).abs() <= 1e-12 * old.abs(), "{path}");
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
fn the_results_of_each_release_open_whole() {
    for release in RELEASES {
        let place = with_files_of(release);
        let read = place.run("report results.json --out out -o json").succeeds().json();
        assert_kept(&serde_json::from_str(&place.read("results.json")).unwrap(), &read, "");
        assert!(place.read("out/results.csv").contains("drive1_iops"));
    }
}

#[test]
fn the_image_of_each_release_keeps_its_data() {
    for release in RELEASES {
        let read = with_files_of(release).run(&format!("read {IMAGE} --offset 4k --length 16"));
        assert_eq!(read.succeeds().stdout, format!("written by {release}"));
    }
}

#[test]
fn the_profile_of_0_1_0_runs_and_its_results_are_a_baseline() {
    let place = with_files_of("0.1.0");
    let run = place.run("run profile.yaml --baseline results.json -o json").json();
    let checks = |name: &str| {
        let case = list(&run, "/cases").iter().find(|case| case["name"] == name).unwrap();
        list(case, "/checks")
    };
    let compares = |name: &str, metric: &str| {
        checks(name).iter().any(|check| check["change"]["metric"] == metric)
    };
    let says = |name: &str, phrase: &str| {
        let mut refusals = checks(name).iter().filter(|check| check["status"] == "incomparable");
        refusals.any(|check| check["message"].as_str().unwrap().contains(phrase))
    };
    assert_eq!(run["missing"], serde_json::json!([]));
    for name in ["reads[bs=4k]", "reads[bs=16k]", "through-fio"] {
        assert!(compares(name, "iops") && compares(name, "p99") && !says(name, ""), "{run}");
    }
    assert!(compares("paced", "iops") && says("paced", "baseline's latency is only service time"));
    assert!(compares("two-drives", "iops") && says("two-drives", "only the sum of its drives"));

    let slower = IMAGE.replace("20ms", "400ms");
    let profile = "repeat: 3\nfeatures: {write_cache: off}
workloads: {name: reads, iodepth: 2, number_ios: 4, matrix: {bs: [4k]}}";
    place
        .run_profile(profile, &format!("--device {slower} --baseline results.json"))
        .exits(4, &["reads[bs=4k]: IOPS went from", "beyond the tolerance"]);
}

/// Fails unless the IOPS of every case were compared with the baseline. The verdict is not checked,
/// because it depends on how busy this machine is.
#[track_caller]
fn assert_compared(run: &Value, cases: usize) {
    assert_eq!(list(run, "/cases").len(), cases);
    for case in list(run, "/cases") {
        let checks = list(case, "/checks");
        let is_judged = |check: &Value| {
            check["change"]["metric"] == "iops" && check["change"]["tolerance"].is_number()
        };
        assert!(checks.iter().any(is_judged), "{}: {checks:?}", case["name"]);
    }
}

#[test]
fn the_profiles_since_0_2_0_run_and_their_results_are_baselines() {
    for release in &RELEASES[1..] {
        let run = with_files_of(release).run("run profile.yaml --baseline results.json -o json");
        assert_compared(&run.json(), 7);
    }
}

#[test]
fn the_journal_of_0_3_0_tells_the_lost_blocks_from_the_kept_ones() {
    let verify =
        with_files_of("0.3.0").run("verify emu,file=cut.img --journal cut.journal -o json");
    let found = verify.json();
    assert_eq!(found["owed_blocks"], 128);
    assert_eq!(found["found_blocks"], 64);
    assert_eq!(found["bad_blocks"]["lost"], 64);
}

#[test]
fn a_level_that_0_2_0_accepted_is_a_baseline_without_its_run() {
    let place = with_files_of("0.2.0");
    fs::create_dir(place.path("history")).unwrap();
    place.write("history/accepted.json", place.read("accepted.json"));
    assert_compared(
        &place.run("run profile.yaml --only reads --baseline history -o json").json(),
        1,
    );
}

#[test]
fn a_bench_of_0_2_0_is_a_baseline() {
    let place = with_files_of("0.2.0");
    let devices = "emu,latency=20ms emu,serial=B,latency=20ms";
    let bench = json(&format!("bench {devices} --iodepth 2 --runtime 3s --rw randrw"));
    assert_compared(
        &place.write("new", bench.to_string()).run("compare bench.json new -o json").json(),
        1,
    );
}

#[test]
fn a_bench_of_0_2_0_opens_whole() {
    let text = with_files_of("0.2.0").read("bench.json");
    let bench = vroom_results::BenchResult::parse(&text).unwrap();
    let written: Value = serde_json::from_str(&vroom_results::json(&bench).unwrap()).unwrap();
    assert_kept(&serde_json::from_str(&text).unwrap(), &written, "");
}
