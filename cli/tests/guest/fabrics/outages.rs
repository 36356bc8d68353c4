//! What happens to a run when its target, or one path to it, goes away.

use std::{fs, process::Child};

use serde_json::Value;
use vroom_guest::{TcpTarget, shell, wait_until};

use super::{FEW, connected};
use crate::common::*;

fn start_writer(target: &TcpTarget) -> Child {
    start_writer_with(target, "--rate-iops 50")
}

/// Starts a writer that would go on for an hour, and waits for its first write.
fn start_writer_with(target: &TcpTarget, flags: &str) -> Child {
    let disk = target.disk(1);
    let writer = start_bench(&format!(
        "{disk} --rw randwrite --offset 1m {flags} --runtime 1h --destroy T0"
    ));
    wait_for_more_writes(target);
    writer
}

fn wait_for_more_writes(target: &TcpTarget) {
    let written = || fs::metadata(target.image(0)).unwrap().modified().unwrap();
    let before = written();
    wait_until("a write has reached the target", || written() != before);
}

/// Takes the target away for a moment, and stops `writer` once it writes again.
fn result_after_an_outage(target: &TcpTarget, writer: Child) -> Value {
    target.cut(0);
    target.restore(0);
    wait_for_more_writes(target);
    signal(writer, "INT").exits(130, &[]).json()
}

pub fn a_target_that_is_given_up_fails_the_run() {
    let (target, _) = connected("ctrl_loss_tmo=0");
    let writer = start_writer(&target);
    target.cut(0);
    let result = Run::from(writer.wait_with_output().unwrap()).exits(1, &["removed"]).json();
    assert!(result["failure"].is_string() && number(&result, "/errors") > 0.0);
}

/// The kernel goes on trying to connect, and meanwhile holds back every read of the disk.
pub fn a_target_that_stays_away_fails_the_run() {
    let (target, controller) = connected("ctrl_loss_tmo=-1");
    let disk = target.disk(1);
    shell(&format!("echo ,100 | sfdisk -q {disk}"));
    let writer = start_writer(&target);
    target.cut(0);
    assert_eq!(json("list")["drives"][0]["state"], "connecting");
    vroomctl(&format!("doctor {controller}")).prints(&["no connection"]).exits(3, &[]);
    vroomctl(&format!("bench {disk} {FEW}")).exits(1, &["no connection"]);
    let result = Run::from(writer.wait_with_output().unwrap()).exits(1, &["no path"]).json();
    assert!(result["failure"].is_string() && number(&result, "/errors") > 0.0);
}

pub fn a_short_outage_counts_as_a_reset() {
    let (target, _) = connected("reconnect_delay=1");
    let result = result_after_an_outage(&target, start_writer(&target));
    assert_eq!([&result["errors"], &result["resets"]], [0, 1]);
}

/// The kernel freezes the disk's queue just after it has connected again. Commands that arrive then
/// are retried by io_uring's own threads.
pub fn writes_that_arrive_as_the_target_returns_succeed() {
    let (target, _) = connected("reconnect_delay=1");
    for _ in 0..3 {
        let writer = start_writer_with(&target, "--rate-iops 400 --iodepth 1000");
        assert_eq!(result_after_an_outage(&target, writer)["errors"], 0);
    }
}

pub fn a_run_outlasts_the_path_that_it_began_on() {
    let (mut target, first) = connected("");
    let second = target.connect("");
    let writer = start_writer(&target);
    target.cut(0);
    wait_for_more_writes(&target);
    let result = signal(writer, "INT").exits(130, &[]).json();
    assert_eq!(result["targets"][0]["device"], first);
    assert!(result["failure"].is_null() && warns(&result, "change in the kernel's paths"));
    let next = json(&format!("bench {} {FEW}", target.disk(1)));
    assert_eq!(next["targets"][0]["device"], second);
}
