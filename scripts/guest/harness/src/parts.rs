//! Tests with several parts, which share one boot but pass or fail independently.
//!
//! A part that fails leaves the guest in an unknown state, so the parts after it get a new guest.

use std::{
    env, panic,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{Machine, complaints::mark, is_guest, shell};

/// The environment variable that names the parts to run, separated by commas. By default all run.
const CHOSEN: &str = "VROOM_TEST_PARTS";
/// The environment variable that sets how many seconds a part of a test may take before it counts
/// as hung.
const PATIENCE: &str = "VROOM_TEST_PATIENCE";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);
const PASSED: &str = "passed: ";
/// The text that a guest prints when a part fails. The host then kills the guest, because the guest
/// may be unable to power itself off.
pub(crate) const FAILED: &str = "this part has failed: ";

/// A part's name, and its function. The function runs in the guest, and must leave the guest as it
/// found it.
pub type Part = (&'static str, fn());

fn chosen(parts: &[Part]) -> Vec<Part> {
    let Ok(names) = env::var(CHOSEN) else { return parts.into() };
    parts
        .iter()
        .filter(|(name, _)| names.split(',').any(|chosen| chosen == *name))
        .copied()
        .collect()
}

impl Machine {
    /// Runs each part as root in the guest. If any parts have failed, panics at the end with their
    /// names.
    pub fn run_parts(self, parts: &[Part]) {
        let mut left = chosen(parts);
        if is_guest() {
            left.into_iter().for_each(run_in_guest);
            crate::finish();
        }
        let mut failures = Vec::new();
        while !left.is_empty() {
            let names: Vec<_> = left.iter().map(|(name, _)| *name).collect();
            let boot = self.boot(&[format!("{CHOSEN}={}", names.join(","))]);
            let has_passed = |name: &&&str| boot.output.contains(&format!("{PASSED}{name},"));
            let passed = names.iter().take_while(has_passed).count();
            failures.extend(names.get(passed).map(|name| name.to_string()));
            let complaints = self.complaints(&boot.trace);
            failures.extend(complaints.into_iter().map(|line| format!("QEMU complains of {line}")));
            left.drain(..names.len().min(passed + 1));
        }
        assert!(failures.is_empty(), "these parts have failed: {failures:#?}");
    }
}

fn run_in_guest((name, part): Part) {
    mark("part", name);
    let seconds = env::var(PATIENCE).ok().map(|seconds| seconds.parse().unwrap());
    let patience = seconds.map_or(DEFAULT_PATIENCE, Duration::from_secs);
    let started = Instant::now();
    let (sender, ended) = mpsc::channel();
    let work = move || {
        let has_passed = panic::catch_unwind(|| {
            part();
            let kernel_bugs = shell("dmesg -c | grep -E -A20 'WARNING: CPU|BUG:|Oops' || true");
            assert_eq!(kernel_bugs, "");
        });
        sender.send(has_passed.is_ok()).unwrap();
    };
    thread::Builder::new().name(name.into()).spawn(work).unwrap();
    match ended.recv_timeout(patience) {
        Ok(true) => return println!("{PASSED}{name}, in {:.1?}", started.elapsed()),
        Ok(false) => println!("{FAILED}{name}"),
        Err(_) => println!("{FAILED}{name}, which hangs"),
    }
    loop {
        thread::park();
    }
}
