//! Starts fio, watches it, and collects what it has measured.

use std::{
    fs::{self, File},
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use vroom::setup::tie_to_this_thread;
use vroom_workload::{DriveProblem, Observer, Warning, Workload};

use super::{
    arguments::{Files, RESULT_FILE, arguments},
    counts::{COUNTS_FILE, add_counts},
    figures::{busy_percent, read_sample},
};
use crate::{
    outcome::Outcome,
    profile::keys::Engine,
    results::{case::DriveRecord, sample::Sample},
};

/// A job of an engine that sleeps while it waits is the bottleneck if it is busier than this.
const MAX_BUSY_PERCENT: f64 = 95.0;
/// How many of the last lines of fio's output a failure quotes.
const QUOTED_LINES: usize = 6;
/// The time that fio gets after a signal, to finish its I/Os and shut its drives down.
const STOP_TIME: Duration = Duration::from_secs(15);

/// `drives` has the records of each workload.
pub fn run_fio(
    engine: Engine,
    workloads: &[Workload],
    files: &Files,
    claims: Vec<OwnedFd>,
    drives: &[Vec<DriveRecord>],
    observer: &dyn Observer,
) -> Result<Vec<Outcome>> {
    observer.check_interrupt()?;
    let scratch = tempfile::tempdir().context("cannot make a directory for fio")?;
    let (directory, log) = (scratch.path(), File::create(scratch.path().join("log"))?);
    let mut command = Command::new("fio");
    // Jobs that fio forks would outlive it, and threads do not.
    command.arg("--thread").args(arguments(engine, workloads, files, drives, directory)?);
    if let Files::Spdk(plugin) = files {
        // SPDK's manual asks for this, beside naming the plugin as the engine.
        command.env("LD_PRELOAD", plugin);
    }
    // In a group of its own, it hears of Ctrl-C once, from us.
    let mut fio = tie_to_this_thread(&mut command, claims)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .context("cannot start fio")?;

    let (started, mut told_to_stop) = (Instant::now(), None::<Instant>);
    let status = loop {
        if let Some(status) = fio.try_wait()? {
            break status;
        }
        match told_to_stop {
            None if observer.is_interrupted() => {
                kill_process(Pid::from_child(&fio), Signal::INT)?;
                told_to_stop = Some(Instant::now());
            }
            Some(since) if since.elapsed() > STOP_TIME => fio.kill()?,
            _ => {}
        }
        let length = |it: &Workload| it.runtime.map_or(Duration::MAX, |time| time + it.ramp_time);
        let expected = workloads.iter().map(length).max().unwrap_or_default();
        let ramp_time = workloads.iter().map(|it| it.ramp_time).max().unwrap_or_default();
        started.elapsed().checked_sub(ramp_time).inspect(|&it| observer.measuring(it));
        let detail = format!("fio with {}", engine.name());
        observer.progress("measuring", started.elapsed().div_duration_f64(expected), &detail);
        thread::sleep(Duration::from_millis(20));
    };
    observer.check_interrupt()?;

    let read = |name| {
        String::from_utf8_lossy(&fs::read(directory.join(name)).unwrap_or_default()).into_owned()
    };
    let (log, output) = (read("log"), read(RESULT_FILE));
    let (notes, document) = output.split_at(output.find("{\n").unwrap_or(output.len()));
    let complaint = || {
        let lines: Vec<_> = notes.lines().chain(log.lines()).collect();
        let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
        format!("fio ended with {status}: {}", last.join("; "))
    };
    let document: Value = serde_json::from_str(document).ok().with_context(complaint)?;
    let each = drives[0].len();
    let groups =
        document["jobs"].as_array().filter(|groups| groups.len() == workloads.len() * each);
    let groups = groups.with_context(complaint)?;
    let outcome = |(index, workload): (usize, &Workload)| {
        let (first, groups) = (index * each, &groups[index * each..][..each]);
        let mut sample = read_sample(groups, first, workload, directory)?;
        sample.total.errors = sample.total.errors.max((!status.success()).into());
        let failure = (sample.total.errors > 0).then(complaint);
        if engine == Engine::Fio {
            let counted = add_counts(&mut sample, &read(COUNTS_FILE), first, workload.numjobs);
            // A job that has failed may have left no counts, and its failure says more.
            if failure.is_none() {
                counted?;
            }
        }
        let warnings = warnings(engine, workload, groups, &sample, &drives[index]);
        Ok(Outcome { sample, warnings, failure })
    };
    workloads.iter().enumerate().map(outcome).collect()
}

fn warnings(
    engine: Engine,
    workload: &Workload,
    groups: &[Value],
    sample: &Sample,
    drives: &[DriveRecord],
) -> Vec<Warning> {
    let sleeps = matches!(
        engine,
        Engine::IoUring
            | Engine::Libaio
            | Engine::Psync
            | Engine::IoUringUntuned
            | Engine::LibaioUntuned
    );
    let is_saturated = sleeps && groups.iter().any(|group| busy_percent(group) > MAX_BUSY_PERCENT);
    let warnings = [
        workload.lowered_depth_warning(),
        workload.rate_iops.map(|_| Warning::ServiceTimeOnly),
        is_saturated.then_some(Warning::Bottleneck { generator: "fio" }),
        drives.iter().any(|drive| drive.description.is_emulated()).then_some(Warning::Emulated),
    ];
    let served = sample.served_commands.iter().zip(drives).filter_map(|(served, drive)| {
        Some(DriveProblem::of_served(served)?.on(&drive.description.device))
    });
    warnings.into_iter().flatten().chain(served).collect()
}
