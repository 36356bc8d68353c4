//! Interrupts, SGLs, controller memory and shadow doorbells, from the command line and in profiles.

use crate::{Place, common::*};

const RICH: &str = "emu,size=8m,dbbuf=1,cmb=64k";

fn choices(target: &serde_json::Value) -> [&str; 4] {
    ["completion", "data_pointer", "sq_memory", "shadow_doorbells"]
        .map(|key| target[key].as_str().unwrap())
}

#[test]
fn results_name_what_was_chosen_and_every_kind_of_queue_verifies() {
    for (flags, expected) in [
        ("", ["poll", "prp", "host", "on"]),
        ("--bs 128k --completion hybrid", ["hybrid", "sgl", "host", "on"]),
        ("--bs 128k --data-pointer prp --shadow-doorbells off", ["poll", "prp", "host", "off"]),
        (
            "--completion interrupt --data_pointer sgl --sq_memory=cmb",
            ["interrupt", "sgl", "cmb", "on"],
        ),
    ] {
        let result = json(&format!(
            "bench {RICH},latency=50us --rw randrw --number-ios 300 --verify {flags}"
        ));
        assert_eq!(choices(&result["targets"][0]), expected);
        assert!(number(&result, "/verified_bytes") > 0.0);
    }
}

#[test]
fn qemus_shadow_doorbells_are_used_only_on_request() {
    for (setting, used) in [("auto", "off"), ("on", "on")] {
        let flags = format!("--number-ios 9 --shadow-doorbells {setting}");
        let result = json(&format!("bench {RICH},pci_id=1b36.0010 {flags}"));
        assert_eq!(result["targets"][0]["shadow_doorbells"], used);
    }
}

#[test]
fn waiting_for_a_slow_drive_takes_an_interrupt_and_little_cpu() {
    for flags in
        ["--completion interrupt", "--completion hybrid", "--completion interrupt --rate-iops 15"]
    {
        let result = json(&format!("bench emu,latency=50ms --iodepth 1 --number-ios 10 {flags}"));
        assert!(number(&result, "/cpu_ns_per_io") < 0.15 * 50e6, "{flags}");
        assert!((0.9..=1.0).contains(&number(&result, "/interrupts_per_io")), "{flags}");
        assert!(number(&result, "/read/latency_ns/min") >= 50e6 && !warns(&result, "bottleneck"));
    }
    assert_eq!(number(&json("bench emu --number-ios 100"), "/interrupts_per_io"), 0.0);
}

#[test]
fn long_transfers_sleep_unless_they_are_told_to_poll() {
    let (place, slow) = (Place::new(), "emu,size=8m,latency=200ms");
    let cpu_seconds = |command: &str| {
        let script = format!("TIMEFORMAT='%U %S'; {{ time vroomctl {command} &>log; }} 2>&1");
        let times = place.shell(&script).succeeds().stdout;
        times.split_whitespace().map(|time| time.parse::<f64>().unwrap()).sum::<f64>()
    };
    // Each command runs for at least 0.4 s, so a small CPU time shows that it slept.
    for command in [
        format!("read {slow} --length 8m"),
        format!("write {slow} --offset 0 --input /dev/zero --length 8m"),
        format!("copy {slow} {slow},seed=1"),
    ] {
        assert!(cpu_seconds(&command) < 0.15, "{command}");
    }
    place.run("read emu,vectors=0 --length 4k --output first").succeeds();
    place.run("read emu,vectors=0 --length 4k --completion interrupt").exits(3, &["no MSI-X"]);
}

#[test]
fn a_baseline_is_matched_on_what_auto_chose() {
    let place = Place::new();
    let profile = |pointer: &str| {
        format!(
            "version: 1\nname: p\nrepeat: 3\ntarget: {{device: emu, data_pointer: {pointer}}}\n\
                 workloads: [{{name: w, bs: 128k, number_ios: 50, expect: {{max_regression: 99%}}}}]\n"
        )
    };
    for pointer in ["auto", "sgl", "prp"] {
        place.write(&format!("{pointer}.yaml"), profile(pointer));
        place.run(&format!("run {pointer}.yaml --out {pointer}"));
    }
    let complaint = "another data_pointer: prp there, sgl here";
    assert!(place.run("compare prp auto").stdout.contains(complaint));
    assert!(!place.run("compare sgl auto").stdout.contains("another"));
}

#[test]
fn a_matrix_varies_them_on_both_engines() {
    let place = Place::new();
    place.write("p.yaml", format!("version: 1\nname: p\ntarget: {{device: '{RICH}', sq_memory: cmb}}\nworkloads:\n\
        - {{name: w, number_ios: 50, matrix: {{engine: [native, fio], completion: [poll, interrupt]}}}}\n"));
    let results = place.run("run p.yaml --out out -o json").succeeds().json();
    for case in list(&results, "/cases") {
        let mode = case["parameters"]["completion"].as_str().unwrap();
        assert_eq!(choices(&case["drives"][0]), [mode, "prp", "cmb", "on"]);
    }
    assert_eq!(list(&results, "/cases").len(), 4);
}
