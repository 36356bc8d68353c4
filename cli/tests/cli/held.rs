//! Querying a drive that another process holds, and showing it in `top`. Each test has its own
//! image, and so its own socket.

use std::{
    io::{BufRead, BufReader},
    process::Child,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use vroom_guest::wait_until;

use crate::{Place, common::*};

#[path = "../common/rude.rs"]
mod rude;

/// Creates an emulator image, and returns its device name.
fn image(place: &Place) -> String {
    let device = format!("emu,file={}", place.path("image").display());
    json(&format!("bench {device},size=8m --rw write --number-ios 1"));
    device
}

fn readings(arguments: &str) -> Vec<Value> {
    let lines = vroomctl(&format!("top {arguments} -o json")).succeeds().stdout;
    let drive = |line| serde_json::from_str::<Value>(line).unwrap()["drives"][0].clone();
    lines.lines().map(drive).collect()
}

fn served(document: &Value, pointer: &str) -> Vec<String> {
    let commands = list(document, &format!("{pointer}/commands")).iter();
    commands.map(|it| it["command"].as_str().unwrap().into()).collect()
}

fn send(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[test]
fn a_benchmark_answers_for_its_drive_and_records_that() {
    let place = Place::new();
    let device = image(&place);
    let mut bench = start_bench(&format!("{device} --rw randwrite --rate-iops 500 --runtime 1h"));
    let pid = format!("pid {}", bench.id());

    let writes = || number(&json(&format!("log smart {device}")), "/host_write_commands");
    let before = writes();
    wait_until("the holder's own writes show", || writes() > before);
    assert_eq!(json(&format!("identify {device}"))["target"]["backend"], "emulated");
    for command in ["feature get DEVICE 7", "id-ctrl DEVICE", "error-log DEVICE", "ns list DEVICE"]
    {
        vroomctl(&command.replace("DEVICE", &device)).succeeds();
    }
    vroomctl(&format!("log raw {device} --log-id 0x77 --log-len 4")).exits(1, &["0x109"]);
    for command in [
        "format DEVICE",
        "sanitize DEVICE",
        "reset DEVICE",
        "self-test DEVICE",
        "feature set DEVICE 6 0",
        "passthru io DEVICE -O 0 -n 1",
        "run smoke --dry-run --device DEVICE",
    ] {
        vroomctl(&command.replace("DEVICE", &device)).exits(3, &[&pid, "only read-only"]);
    }

    send(&bench, Signal::USR1);
    let mut errors = BufReader::new(bench.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    assert!(errors.next().unwrap().contains("so far"));
    assert!(errors.next().unwrap().contains("p99"));

    let result = signal(bench, "INT").exits(130, &[]).json();
    let commands = served(&result, "/targets/0/served_commands");
    for command in ["Get Log Page 0x02", "Identify 0x01", "Get Features 0x07"] {
        assert!(commands.contains(&command.into()), "{commands:?}");
    }
    assert!(warns(&result, "for other processes") && result["errors"] == 0);
}

#[test]
fn rude_clients_change_nothing_and_a_killed_holder_leaves_nothing() {
    let place = Place::new();
    let device = image(&place);
    let mut bench = start_bench(&format!("{device} --rate-iops 100 --runtime 1h"));
    let _silent = rude::are_turned_away(&device);
    json(&format!("log smart {device}"));

    send(&bench, Signal::STOP);
    let note = &readings(&format!("{device} --count 1 --interval 100ms"))[0]["note"];
    assert!(note.as_str().unwrap().contains("has not answered"));

    bench.kill().unwrap();
    bench.wait().unwrap();
    assert_eq!(rude::sockets_of(&device), []);
    let result = json(&format!("bench {device} --rw write --number-ios 100 --verify"));
    assert_eq!(result["targets"][0]["served_commands"]["count"], 0);
}

#[test]
fn top_shows_a_holders_figures_and_gives_the_terminal_back() {
    let place = Place::new();
    let device = image(&place);
    let idle = vroomctl(&format!("top {device} --count 2 --interval 100ms")).succeeds().stdout;
    assert_eq!(idle.lines().filter(|line| line.contains("0.0 IOPS")).count(), 2, "{idle}");
    vroomctl(&format!("top {device} --interval 1ms")).exits(2, &["100ms"]);
    vroomctl(&format!("top {device}x")).exits(2, &["no image"]);

    let bench = start_bench(&format!("{device},latency=3ms --bs 8k --iodepth 2 --runtime 1h"));
    let mut reading = Value::Null;
    wait_until("top has latencies", || {
        reading = readings(&format!("{device} --count 1")).remove(0);
        reading["latency_ns"].is_object()
    });
    let iops = number(&reading, "/read/iops");
    assert!(iops > 0.0 && iops < 670.0 && number(&reading, "/latency_ns/p50") >= 3e6, "{reading}");
    assert!((number(&reading, "/bytes_per_second") / iops - 8192.0).abs() < 1.0);
    assert!(reading["celsius"] == 37 && reading["throttled"] == false && reading["resets"] == 0);

    let shown = on_terminal(&format!("top {device} --count 1; stty -a"), "").succeeds().stdout;
    let (during, after) = shown.rsplit_once("\x1b[?25h\x1b[?1049l").unwrap();
    assert!(during.contains("\x1b[?1049h") && during.contains("37 °C") && during.contains('█'));
    assert!(after.contains(" icanon") && after.contains(" echo ") && after.contains("susp = ^Z"));
    on_terminal(&format!("top {device}"), "q\n").succeeds();
    signal(bench, "INT").exits(130, &[]);
}

#[test]
fn fio_answers_and_a_run_is_never_robbed_of_its_drive_between_cases() {
    let place = Place::new();
    let device = image(&place);
    place.write(
        "p.yaml",
        format!(
            "version: 1\ntarget: {{device: '{device}'}}\nrepeat: 2\nsample_health: 100ms\n\
             workloads: {{runtime: 2s, rate_iops: 200, matrix: {{engine: [native, fio]}}}}"
        ),
    );
    let mut run = command("run p.yaml --out out").current_dir(&place.0).spawn().unwrap();
    wait_until("the run has started", || place.path("out").exists());
    while run.try_wait().unwrap().is_none() {
        // A query may fail if the case ends meanwhile, which must not harm the run.
        vroomctl(&format!("log smart {device}"));
    }
    let run = Run::from(run.wait_with_output().unwrap());
    assert!(run.stderr.contains("round 2, case 2 of 2: workload[engine=fio]: "), "{}", run.stderr);
    assert!(run.stderr.lines().next().unwrap().ends_with(" left"), "{}", run.stderr);
    let results: Value = serde_json::from_str(&place.read("out/results.json")).unwrap();
    for case in list(&results, "/cases") {
        assert!(case["failure"].is_null() && warns(case, "for other processes"), "{case}");
        assert_eq!(case["samples"][1]["states"][0]["health"][0]["celsius"], 37);
    }
}

#[test]
fn sampled_health_is_drawn_beside_throughput() {
    let place = Place::new();
    let profile =
        |interval| format!("sample_health: {interval}\nworkloads: {{runtime: 3s, rate_iops: 50}}");
    place.run_profile(&profile("1ms"), "--device emu").exits(2, &["at least 100ms"]);
    let results =
        place.run_profile(&profile("200ms"), "--device emu,fault=overheat --out out").json();
    let health = list(&results, "/cases/0/samples/0/states/0/health");
    assert!((1..=17).contains(&health.len()), "{health:?}");
    assert!(health.iter().all(|it| it["celsius"] == 82 && it["throttled"] == true));
    let report = place.read("out/report.html");
    assert!(report.contains("Temperature beside throughput") && report.contains("first throttled"));
}

#[test]
fn the_library_starts_a_thread_only_when_asked() {
    let place = Place::new();
    let device = image(&place);
    let target: vroom::Target = device.parse().unwrap();
    let drive = vroom::Drive::open(&target).unwrap();
    assert_eq!(rude::sockets_of(&device), []);
    drive.answer(&target.device).unwrap();
    let mut admin = vroom::Admin::from(drive);
    admin.format(&Default::default(), &[], drop).unwrap();
    json(&format!("log smart {device}"));
    drop(admin);
    // Wait, because a child process that another test has just forked keeps a copy of the socket
    // until it calls `exec`.
    wait_until("the socket is gone", || rude::sockets_of(&device).is_empty());
}
