//! Tests that a command does no more work after the user has stopped it with a signal.

use std::{fs, process::Child, time::Duration};

use vroom_guest::{Deadline, wait_until};

use crate::{Place, common::*};

/// Whether one of the process's threads is in this kernel function. The status server's thread is
/// left out, because it is always in `poll`.
fn waits_in(child: &Child, function: &str) -> bool {
    let mut tasks = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap().flatten();
    tasks.any(|task| {
        let read = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
        read("wchan").contains(function) && read("comm") != "holder\n"
    })
}

#[test]
fn a_signal_ends_every_wait_on_a_pipe() {
    const OPENING: &str = "wait_for_partner";
    let place = Place::new();
    place.shell("mkfifo fifo; echo | vroomctl write emu,file=image,size=4m --offset 0").succeeds();
    for (arguments, function) in [
        ("read DEVICE", "pipe_write"),
        ("log raw DEVICE --log-id 0xc0 --log-len 1m", "poll"),
        ("read DEVICE --output fifo", OPENING),
        ("write DEVICE --offset 0 --input fifo", OPENING),
        ("passthru io DEVICE -O 1 -l 512", "pipe_read"),
        ("identify DEVICE --profile fifo", OPENING),
        ("run fifo", OPENING),
        ("report fifo", OPENING),
    ] {
        let _deadline = Deadline::after(Duration::from_secs(60));
        let mut stalled = command(&arguments.replace("DEVICE", "emu,file=image"));
        stalled.current_dir(&place.0).stdin(std::process::Stdio::piped());
        let mut child = stalled.spawn().unwrap();
        let _never_used = (child.stdin.take(), child.stdout.take());
        wait_until(arguments, || waits_in(&child, function));
        signal(child, "TERM").exits(130, &[]);
    }
}

#[test]
fn ctrl_c_stops_a_format_before_the_next_namespace() {
    // Each format takes 100 ms, so even on a busy machine the signal arrives long before the last
    // one.
    let child = command("format emu,namespaces=1000 --all-namespaces").spawn().unwrap();
    wait_until("it waits for the first format", || waits_in(&child, "nanosleep"));
    signal(child, "INT").exits(130, &["only namespace 1", "formatted"]);
}

#[test]
fn fio_dies_with_the_run() {
    let place = Place::new();
    let workload = "{device: 'emu,file=image,size=1m', engine: fio, rw: write, runtime: 1h}";
    place.write("p.yaml", format!("version: 1\nworkloads: {workload}"));
    let mut run = command("run p.yaml --out out").current_dir(&place.0).spawn().unwrap();
    let is_written = |image: Vec<u8>| image.iter().skip(4096).any(|&byte| byte != 0);
    wait_until("fio writes", || fs::read(place.path("image")).is_ok_and(is_written));
    run.kill().unwrap();
    run.wait().unwrap();
    let image = fs::File::open(place.path("image")).unwrap();
    wait_until("fio has let go of the image", || image.try_lock().is_ok());
}

#[test]
fn a_slow_shutdown_is_waited_for_and_a_failed_one_reported() {
    let write = |fault| format!("bench emu,fault={fault} --rw write --number-ios 10");
    let [slow, endless] = ["slow_shutdown=6000", "slow_shutdown"]
        .map(|fault| command(&write(fault)).spawn().unwrap());
    vroomctl("log smart emu,fault=slow_shutdown").exits(1, &["did not shut down"]);
    Run::from(slow.wait_with_output().unwrap()).succeeds();
    Run::from(endless.wait_with_output().unwrap()).exits(1, &["did not shut down", "10.0 s"]);
}

#[test]
fn a_failed_shutdown_fails_a_probe_and_the_saved_verdict_of_a_run() {
    let device = "emu,fault=slow_shutdown";
    let probe = command(&format!("iotlb {device} --max-pages 8 --samples 16")).spawn().unwrap();
    let place = Place::new();
    place
        .run_profile("workloads: {number_ios: 1}", &format!("--device {device} --out out"))
        .exits(1, &["did not shut down"]);
    let saved: serde_json::Value = serde_json::from_str(&place.read("out/results.json")).unwrap();
    assert!(saved["verdict"] == "error" && place.read("out/junit.xml").contains("not shut down"));
    Run::from(probe.wait_with_output().unwrap()).exits(1, &["did not shut down"]);
}

#[test]
fn a_probe_that_writes_ends_with_a_flush() {
    let probe = "iotlb emu,fault=flush_error --max-pages 8 --samples 16 --rw";
    vroomctl(&format!("{probe} write")).exits(1, &["lush"]);
    vroomctl(&format!("{probe} read")).succeeds();
}
