//! Reading and running profiles.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{Place, common::*};

const CLEAN: &str = "version: 1
name: nightly
target:
  device: emu
  page_size: 2m
repeat: 5
matrix:
  iodepth: [1, 32]
  bs: [4k, 64k]
workloads:
  - name: a
    rw: randread
    runtime: 10s
    expect:
      min_iops: 10000
      max_p99: 500us
      max_regression: 5%
  - name: b
    rw: randwrite
    runtime: 10s
    verify: true
";

fn plan(text: impl AsRef<[u8]>) -> Run {
    Place::new().write("p.yaml", text).run("run p.yaml --dry-run -o json")
}

fn names(document: &Value) -> Vec<&str> {
    list(document, "/cases").iter().map(|case| case["name"].as_str().unwrap()).collect()
}

/// Runs a profile on the emulator, and returns its results. `text` lacks the `version` line.
fn results(text: &str, status: i32) -> Value {
    Place::new().run_profile(text, "").exits(status, &[]).json()
}

#[test]
fn a_profile_as_people_type_it_gives_the_same_plan() {
    let clean = plan(CLEAN).succeeds().json();
    assert_eq!(
        names(&clean)[..3],
        ["a[bs=4k,iodepth=1]", "a[bs=64k,iodepth=1]", "a[bs=4k,iodepth=32]"]
    );
    assert_eq!(clean["seconds"], 8.0 * 5.0 * 10.0);
    let changed = |pairs: &[(&str, &str)]| {
        pairs.iter().fold(CLEAN.to_owned(), |text, (old, new)| text.replace(old, new))
    };
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("\u{feff}{CLEAN}"),
        format!("# a comment\n---\n{}\n...\n", CLEAN.replace('\n', "  \n")),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(' ', "\u{a0}"),
        changed(&[
            ("version: 1", "version: '1'"),
            ("repeat: 5", "repeat: \"5\""),
            ("[1, 32]", "['1', \"32\"]"),
            ("10000", "'10000'"),
        ]),
        changed(&[
            ("randread", "RandRead"),
            ("2m", "2MiB"),
            ("4k, 64k", "4096, 64KB"),
            ("true", "Yes"),
            ("10s", "10"),
            ("500us", "0.5MS"),
            ("5%", "5 %"),
        ]),
        changed(&[
            ("randread\n    runtime: 10s", "randread\n    runtime: &time 10s"),
            ("randwrite\n    runtime: 10s", "randwrite\n    runtime: *time"),
        ]),
        changed(&[
            ("workloads:", "x-base: &base {runtime: 10s, rw: read}\nworkloads:"),
            ("    runtime: 10s", "    <<: *base"),
        ]),
    ] {
        assert_eq!(plan(&variant).succeeds().json(), clean, "{variant}");
    }
}

#[test]
fn a_mistake_names_its_line_and_the_nearest_word() {
    for (old, new, line, phrase) in [
        ("workloads:", "worklods:", 10, "did you mean workloads?"),
        ("  page_size", "  page-size", 5, "did you mean page_size?"),
        ("  iodepth", "  io_depth", 8, "did you mean iodepth?"),
        ("min_iops", "min_ipos", 15, "did you mean min_iops?"),
        ("rw: randwrite", "rw: randwirte", 19, "did you mean randwrite?"),
        ("page_size: 2m", "backend: vifo", 5, "did you mean vfio?"),
        ("verify: true", "engine: iouring", 21, "did you mean io_uring?"),
        ("verify: true", "rw: read", 21, "given twice, first on line 19"),
        ("[1, 32]", "[1, many]", 8, "\"many\" is not a whole number"),
        ("[1, 32]", "[]", 8, "empty"),
        ("[4k, 64k]", "[4k, 4096]", 11, "is there twice"),
        ("500us", "soon", 16, "not a duration"),
        ("5%", "0.05", 17, "like 5%"),
        ("repeat: 5", "repeat: 2", 15, "at least three repeats"),
        ("repeat: 5", "repeat:", 6, "missing"),
        ("rw: randwrite", "rw: randread", 18, "only reads"),
        ("verify: true", "destroy: SERIAL", 21, "no key \"destroy\""),
        ("  device", "\tdevice", 4, "tab"),
        ("version: 1", "version: 2", 1, "upgrade"),
    ] {
        plan(CLEAN.replace(old, new)).exits(2, &[&format!("p.yaml, line {line}:"), phrase]);
    }
    plan("").exits(2, &["empty"]);
    plan(b"\xff\xfev\0e\0").exits(2, &["UTF-8"]);
    plan(CLEAN.replace("  device: emu\n", "")).exits(2, &["--device"]);
    plan(CLEAN.replace("verify: true", "size: 2g")).exits(2, &["in b[", "past the end"]);
    vroomctl("run no-such-profile").exits(2, &["snia-iops"]);
}

#[test]
fn what_is_beyond_a_limit_is_refused_at_once() {
    let bomb = (1..40).fold("version: 1\nx-0: &a0 [1, 1]\n".to_owned(), |text, n| {
        format!("{text}x-{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)
    });
    let many = format!("{:?}", Vec::from_iter(1..=300));
    for (text, limit) in [
        (bomb, "100,000 values"),
        (format!("{CLEAN}{}", "# padding\n".repeat(3_000_000)), "256 KiB"),
        (
            CLEAN.replace("[1, 32]", &format!("{many}\n  numjobs: {many}\n  seed: {many}")),
            "2000 cases",
        ),
        (format!("version: 1\nx-a: {}", "[".repeat(200_000)), "limit"),
        (CLEAN.replace("repeat: 5", "repeat: 1000000"), "to 100"),
    ] {
        let started = Instant::now();
        plan(text).exits(2, &[limit]);
        assert!(started.elapsed() < Duration::from_secs(20));
    }
}

#[test]
fn the_shipped_profiles_run_shortened_by_name() {
    let place = Place::new();
    for profile in list(&json("profiles"), "/profiles") {
        let name = profile["name"].as_str().unwrap();
        let mut run = place.run(&format!("run {name} --quick --device emu --out {name} -o json"));
        if name.starts_with("wuerth") && name != "wuerth-iotlb" {
            // These profiles need a real device, so the guest tests run them.
            run.exits(2, &["no case can run", "needs a real device"]);
            continue;
        } else if name.starts_with("huber") || name.starts_with("malka") {
            run.exits(2, &["needs network cards", "emu-nic"]);
            run = place.run(&format!("run {name} --quick --out {name} -o json"));
            assert!(!place.read(&format!("{name}/report.html")).contains("has no data"), "{name}");
        }
        let results = run.succeeds().json();
        assert!(results["verdict"] == "passed" && results["complete"] == true);
        assert_eq!(
            serde_json::from_str::<Value>(&place.read(&format!("{name}/results.json"))).unwrap(),
            results
        );
    }
    for (name, chart) in [
        ("protection", "The IOTLB"),
        ("protection", "The cost of protection"),
        ("pirhonen-sweeps", "against jobs"),
        ("pirhonen-sweeps", "against queue depth"),
        ("pirhonen-engines", "Tail latency"),
    ] {
        assert!(
            place.read(&format!("{name}/report.html")).contains(&format!("{chart}</h2>")),
            "{name}: {chart}"
        );
    }
}

#[test]
fn preparing_features_and_smart_are_recorded_with_every_repeat() {
    let results = results(
        "target: {device: 'emu,size=5120000'}\nrepeat: 2\nfeatures: {write_cache: off}\nprepare: {fill: 2}\nworkloads:
  - {name: full, number_ios: 1000, size: 4m, seed: 7}
  - {name: empty, number_ios: 1000, prepare: purge, size: 4m}",
        0,
    );
    let (full, empty) = (&results["cases"][0], &results["cases"][1]);
    let smart = |case: &Value, at: &str, key: &str| number(case, &format!("/samples/{at}/{key}"));
    // The drive is first filled twice, with 4 MiB each time, which takes 64 writes. Then the cases
    // take turns.
    assert_eq!(smart(full, "0/states/0/smart_before", "host_write_commands"), 64.0);
    let reads = [(full, "0"), (empty, "0"), (full, "1"), (empty, "1")]
        .map(|(case, at)| smart(case, &format!("{at}/states/0/smart_after"), "host_read_commands"));
    assert_eq!(reads, [1000.0, 2000.0, 3000.0, 4000.0]);
    assert!(
        full["samples"][0]["seed"] == 7
            && full["samples"][1]["seed"] != 7
            && warns(empty, "never written")
    );
    assert!(
        full["samples"][1]["states"][0]["write_cache"] == false
            && number(full, "/summary/cpu_ns_per_io") > 0.0
    );
    assert!(results["machine"]["kernel"] != "" && full["drives"][0]["firmware"] == "1");
}

#[test]
fn trouble_shows_in_the_verdict_and_the_other_cases_still_run() {
    let run = |faults: &str, status| {
        results(
            &format!(
                "workloads:\n  - {{name: a, number_ios: 2000, device: 'emu,fault={faults}'}}\n  - {{name: b, number_ios: 1, device: emu}}"
            ),
            status,
        )
    };
    assert!(warns(&run("overheat", 4)["cases"][0], "throttled"));
    for (faults, status, verdict) in [("busy", 4, "failed"), ("read_error", 1, "error")] {
        let results = run(faults, status);
        assert!(
            results["cases"][0]["verdict"] == verdict
                && results["cases"][1]["verdict"] == "passed"
                && results["verdict"] == verdict
        );
    }
    let through_fio = results(
        "target: {device: 'emu,fault=busy@3,fault=busy@9'}\nworkloads: {engine: fio, number_ios: 100, expect: {max_retries: 2}}",
        0,
    );
    assert!(
        through_fio["cases"][0]["summary"]["retries"] == 2
            && through_fio["cases"][0]["samples"][0]["read"]["ios"] == 100
    );

    let purge = "version: 1\ntarget: {device: 'emu,namespaces=2,ns=1,fault=format_all'}\nprepare: purge\nworkloads: {rw: write}";
    plan(purge).exits(3, &["purge is refused", "namespace 2 as well"]);
}

#[test]
fn what_cannot_exist_is_skipped_and_steady_state_is_judged() {
    let skipping = results(
        "target: {device: 'emu,lba=4k,queues=2'}\nmatrix: {bs: [512, 4k], numjobs: [1, 4], engine: [native, psync]}\nworkloads: {number_ios: 10}",
        0,
    );
    let verdicts = list(&skipping, "/cases").iter().filter(|case| case["verdict"] != "skipped");
    assert!(
        verdicts.map(|case| &case["name"]).eq(["workload[bs=4k,engine=native,numjobs=1]"].iter())
    );

    for (band, rounds, is_reached) in [("1000%", 3, true), ("0.00001%", 6, false)] {
        let rule =
            format!("steady_state: {{window: 3, max_rounds: 6, range: {band}, slope: {band}}}");
        let case = &results(
            &format!("target: {{device: emu}}\n{rule}\nworkloads: {{number_ios: 1000}}"),
            if is_reached { 0 } else { 4 },
        )["cases"][0];
        assert_eq!(
            (list(case, "/samples").len(), &case["steady_state"]["reached"]),
            (rounds, &is_reached.into())
        );
        assert_eq!(case.to_string().contains("steady state was not reached"), !is_reached);
    }
}

#[test]
fn an_interrupted_or_killed_run_keeps_what_it_measured() {
    for (name, engine) in [("INT", "native"), ("TERM", "fio"), ("KILL", "native")] {
        let place = Place::new();
        place.write("p.yaml", format!("version: 1\ntarget: {{device: emu}}\nworkloads: [{{name: a, number_ios: 10}}, {{name: b, runtime: 1h, rate_iops: 10, engine: {engine}}}]"));
        let child = command("run p.yaml --out out").current_dir(&place.0).spawn().unwrap();
        let saved = || {
            serde_json::from_slice::<Value>(&std::fs::read(place.path("out/results.json")).ok()?)
                .ok()
        };
        vroom_guest::wait_until("the first case is saved", || {
            saved().is_some_and(|results| results["cases"][0]["verdict"] == "passed")
        });
        assert_eq!(signal(child, name).status, (name != "KILL").then_some(130));
        assert!(
            saved().unwrap()["complete"] == false
                && place.read("out/junit.xml").contains("interrupted")
        );
        place.run("report out").succeeds().prints(&["Interrupted"]);
    }
}

const IMAGE: &str = "emu,file=disk.img,size=8m";

/// The indices of the 64 KiB pieces of `disk.img` that hold data.
fn written_pieces(place: &Place) -> Vec<usize> {
    let image = std::fs::read(place.path("disk.img")).unwrap();
    let pieces = image[4096..].chunks(64 << 10).enumerate();
    pieces
        .filter(|(_, piece)| piece.iter().any(|&byte| byte != 0))
        .map(|(index, _)| index)
        .collect()
}

#[test]
fn preparing_writes_all_of_each_range_and_nothing_between() {
    for steps in ["fill", "{precondition: 100ms, fill: 2}"] {
        let place = Place::new();
        let workloads = "- {name: a, size: 192k, number_ios: 1}\n- {name: b, offset: 4m, size: 64k, number_ios: 1}\n\
                         - {name: c, offset: 64k, size: 64k, number_ios: 1}";
        place.write("p.yaml", format!("version: 1\nprepare: {steps}\nworkloads:\n{workloads}"));
        place.run(&format!("run p.yaml --device {IMAGE} --dry-run")).succeeds();
        assert!(!place.path("disk.img").exists());
        place.run(&format!("run p.yaml --device {IMAGE}")).succeeds();
        assert_eq!(written_pieces(&place), [0, 1, 2, 64]);
    }
}

#[test]
fn a_depth_beyond_the_drives_is_found_before_a_purge() {
    let place = Place::new();
    place.shell(&format!("echo precious | vroomctl write {IMAGE} --offset 0")).succeeds();
    place.write("p.yaml", "version: 1\nprepare: purge\nworkloads: [{name: a, number_ios: 1}, {name: b, iodepth: 4000}]");
    for flag in ["--dry-run", ""] {
        place.run(&format!("run p.yaml --device {IMAGE} {flag}")).exits(2, &["iodepth 4000"]);
    }
    assert_eq!(written_pieces(&place), [0]);
}

#[test]
fn a_run_that_has_not_measured_what_it_should_never_passes() {
    let place = Place::new();
    let run = |profile: &str, device: &str| {
        place
            .write("p.yaml", format!("version: 1\n{profile}"))
            .run(&format!("run p.yaml --quick --out out --device {device}"))
    };
    run("workloads: {matrix: {iodepth: [512, 1024]}}", "emu,queue_entries=64")
        .exits(2, &["no case can run"]);
    run("workloads: {engine: fio, number_ios: 9, ramp_time: 1s}", "emu").exits(2, &["ramp_time"]);
    run("workloads: {rate_iops: 1, runtime: 1us, expect: {max_p99: 1s}}", "emu")
        .exits(4, &["too short"]);

    run("iotlb: true\nworkloads: {number_ios: 1}", "emu,size=4m,fault=read_error@50")
        .exits(1, &["IOTLB probe"]);
    assert!(place.read("out/summary.md").contains("Failed: "));
    assert!(place.read("out/junit.xml").contains("failures=\"1\""));
}

#[test]
fn a_chart_of_several_workloads_names_each() {
    let place = Place::new();
    place.write(
        "p.yaml",
        "version: 1\nmatrix: {iodepth: [2]}\nworkloads: [{name: alpha}, {name: beta}]",
    );
    place.run("run p.yaml --quick --device emu --out out").succeeds();
    assert!(place.read("out/report.html").contains("alpha: iodepth=2"));
}

#[test]
fn every_flag_of_a_workload_is_a_key_in_the_schema_and_in_its_matrix() {
    let schema = vroomctl("schema profile").succeeds().stdout;
    let top = &serde_json::from_str::<Value>(&schema).unwrap()["properties"];
    let workload = &top["workloads"]["anyOf"][0]["properties"];
    let help = vroomctl("bench --help").succeeds().stdout;
    let lines = help.lines().skip_while(|line| *line != "Workload:");
    let flags: Vec<_> = lines.filter_map(|line| line.strip_prefix("      --")).collect();
    assert!(flags.len() > 15);
    for key in flags.iter().map(|flag| flag.split(' ').next().unwrap().replace('-', "_")) {
        assert!(workload[&key]["description"].is_string(), "{key}");
        assert!(top["matrix"]["properties"][&key]["anyOf"][1]["items"].is_object(), "{key}");
    }
    let total = &workload["expect"]["properties"]["total"];
    assert!(total["properties"]["read"]["properties"]["max_p99.99"].is_object());
    assert!(total["additionalProperties"] == false && total["properties"]["total"].is_null());
    assert!(list(workload, "/engine/examples").contains(&"io_uring".into()));
}

#[test]
fn a_case_has_one_name_however_its_values_are_spelt() {
    let matrix = "{rw: ReadWrite, rwmixread: 70%, size: 0x100000, runtime: 90, rate_iops: 1.5k,
      number_ios: 1k, verify: Yes, seed: 0x10, timeout: 1.5m, page_size: 2MiB, engine: NATIVE,
      device: [[emu, 'emu,serial=B']]}";
    let planned = plan(format!("version: 1\nworkloads:\n  name: 1.10\n  matrix: {matrix}"));
    let name = "1.10[device=emu emu,serial=B,engine=native,number_ios=1024,page_size=2m,\
        rate_iops=1500,runtime=1m 30s,rw=rw,rwmixread=70,seed=16,size=1m,timeout=1m 30s,verify=true]";
    assert_eq!(names(&planned.succeeds().json()), [name]);
    plan(CLEAN.replace("[1, 32]", "[1, 32.000]")).exits(2, &["line 8", "not a whole number"]);
}
