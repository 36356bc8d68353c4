//! A profile, its results and an emulator image, as vroom 0.1.0 wrote them.

use std::fs;

use serde_json::Value;

use crate::{Place, checkout, common::*};

const IMAGE: &str = "emu,file=image.img,latency=20ms";

fn with_released_files() -> Place {
    let place = Place::new();
    for name in ["profile.yaml", "results.json", "image.img"] {
        place.write(name, fs::read(checkout("cli/tests/releases/0.1.0").join(name)).unwrap());
    }
    place
}

/// Fails unless `new` has every value that `old` has.
fn assert_kept(old: &Value, new: &Value, path: &str) {
    let inner = |key: &dyn std::fmt::Display| format!("{path}/{key}");
    match old {
        Value::Object(map) => {
            map.iter().for_each(|(key, it)| assert_kept(it, &new[key], &inner(key)))
        }
        Value::Array(all) => {
            all.iter()
                .enumerate()
                .for_each(|(index, it)| assert_kept(it, &new[index], &inner(&index)));
        }
        Value::Number(number) => {
            let [old, new] = [number.as_f64(), new.as_f64()].map(|it| it.expect(path));
            assert!((old - new).abs() <= 1e-12 * old.abs(), "{path}");
        }
        _ => assert_eq!(old, new, "{path}"),
    }
}

#[test]
fn its_results_open_whole() {
    let place = with_released_files();
    let read = place.run("report results.json --out out -o json").succeeds().json();
    assert_kept(&serde_json::from_str(&place.read("results.json")).unwrap(), &read, "");
}

#[test]
fn its_image_keeps_its_data() {
    let read = with_released_files().run(&format!("read {IMAGE} --offset 4k --length 16"));
    assert_eq!(read.succeeds().stdout, "written by 0.1.0");
}

#[test]
fn its_profile_runs_and_its_results_are_a_baseline() {
    let place = with_released_files();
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
