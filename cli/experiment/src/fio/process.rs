//! Starts fio, watches it, and collects what it has measured.

use std::{
    fs::{self, File},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use vroom::setup::tie_to_this_thread;
use vroom_analysis::busy_percent;
use vroom_results::{
    Counts, DiskSample, DriveProblem, DriveRecord, Engine, EventCounts, Warning, Workload,
};
use vroom_workload::Observer;

use super::{
    arguments::{Files, RESULT_FILE, arguments},
    engine_counts::{COUNTS_FILE, EngineCounts},
    report::{job_name, read_counts},
};
use crate::outcome::{DriveOutcome, Outcome};

/// The CPU usage above which a fio job is itself the bottleneck. This applies only to engines that
/// sleep while they wait.
const MAX_BUSY_PERCENT: f64 = 95.0;
/// How many of the last lines of fio's output a failure quotes.
const QUOTED_LINES: usize = 6;
/// The time that fio gets after a signal, to finish its I/Os and shut its drives down.
const STOP_TIME: Duration = Duration::from_secs(15);

/// Runs `workloads` at the same time, and returns an outcome for each. `drives` has the drive
/// records of each workload. fio inherits the file descriptors in `claims`, so the drives stay
/// claimed as long as fio runs.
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
    let directory = scratch.path();
    let log = File::create(directory.join("log"))?;
    let mut command = Command::new("fio");
    // Run the jobs as threads, because forked jobs could outlive fio and threads cannot.
    command.arg("--thread").args(arguments(engine, workloads, files, drives, directory)?);
    if let Files::Spdk(plugin) = files {
        // SPDK's manual asks to preload the plugin, as well as to name it as the engine.
        command.env("LD_PRELOAD", plugin);
    }
    // In a process group of its own, fio gets Ctrl-C only once: when we pass it on.
    let fio = tie_to_this_thread(&mut command, claims)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .context("cannot start fio")?;
    let status = watch(fio, engine, workloads, observer)?;
    observer.check_interrupt()?;

    let output = read_lossily(directory, RESULT_FILE);
    let (notes, document) = output.split_at(output.find("{\n").unwrap_or(output.len()));
    let complaint = || {
        let log = read_lossily(directory, "log");
        let lines: Vec<_> = notes.lines().chain(log.lines()).collect();
        format!(
            "fio ended with {status}: {}",
            lines[lines.len().saturating_sub(QUOTED_LINES)..].join("; ")
        )
    };
    let document: Value = serde_json::from_str(document).ok().with_context(complaint)?;
    let drive_count = drives[0].len();
    let groups =
        document["jobs"].as_array().filter(|groups| groups.len() == workloads.len() * drive_count);
    let groups = groups.with_context(complaint)?;
    let has_error = |group: &Value| group["error"] != 0;
    let is_explained = groups.iter().any(has_error);
    let outcome = |(index, groups): (usize, &[Value])| {
        let workload = &workloads[index];
        let failure = (!status.success() && !is_explained).then(complaint);
        let (sample, events) = read_sample(
            engine,
            workload,
            groups,
            index * drive_count,
            directory,
            failure.is_some(),
        )?;
        let of_drive = |(group, unlogged): (&Value, _)| DriveOutcome {
            failure: has_error(group).then(complaint),
            unlogged,
        };
        let warnings = warnings(engine, workload, groups, &sample, &drives[index]);
        Ok(Outcome {
            sample,
            warnings,
            failure,
            drives: groups.iter().zip(events).map(of_drive).collect(),
        })
    };
    groups.chunks(drive_count).enumerate().map(outcome).collect()
}

/// Shows fio's progress until it has ended, and passes an interrupt on to it.
fn watch(
    mut fio: Child,
    engine: Engine,
    workloads: &[Workload],
    observer: &dyn Observer,
) -> Result<ExitStatus> {
    let length = |workload: &Workload| {
        workload.runtime.map_or(Duration::MAX, |runtime| runtime + workload.ramp_time)
    };
    let expected = workloads.iter().map(length).max().unwrap_or_default();
    let ramp_time = workloads.iter().map(|workload| workload.ramp_time).max().unwrap_or_default();
    let started = Instant::now();
    let mut told_to_stop = None::<Instant>;
    loop {
        if let Some(status) = fio.try_wait()? {
            return Ok(status);
        }
        match told_to_stop {
            None if observer.is_interrupted() => {
                kill_process(Pid::from_child(&fio), Signal::INT)?;
                told_to_stop = Some(Instant::now());
            }
            Some(since) if since.elapsed() > STOP_TIME => fio.kill()?,
            _ => {}
        }
        started.elapsed().checked_sub(ramp_time).inspect(|&measured| observer.measuring(measured));
        let detail = format!("fio with {}", engine.name());
        observer.progress("measuring", started.elapsed().div_duration_f64(expected), &detail);
        thread::sleep(Duration::from_millis(20));
    }
}

/// The text of one of fio's files, which is empty if fio did not get as far as writing it.
fn read_lossily(directory: &Path, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(directory.join(name)).unwrap_or_default()).into_owned()
}

/// Reads what fio measured for one workload. `groups` has one entry of fio's `jobs` array for each
/// drive of the workload. `first_section` is the number of the first drive's job section.
fn read_sample(
    engine: Engine,
    workload: &Workload,
    groups: &[Value],
    first_section: usize,
    directory: &Path,
    has_failed: bool,
) -> Result<(DiskSample, Vec<EventCounts>)> {
    let counts_file = read_lossily(directory, COUNTS_FILE);
    let of_drive = |(section, group): (usize, &Value)| {
        let own = (engine == Engine::Fio)
            .then(|| EngineCounts::of_section(&counts_file, &job_name(section), workload.numjobs));
        // A failed job may have written no counts. In that case, report the job's failure instead
        // of the missing counts.
        let has_failed = has_failed || group["error"] != 0;
        let own = own.filter(|own| own.is_ok() || !has_failed).transpose()?;
        let retries = own.as_ref().map_or(0, |own| own.retries);
        Ok((Counts { retries, ..read_counts(group, section, workload, directory)? }, own))
    };
    let drives: Vec<_> = (first_section..).zip(groups).map(of_drive).collect::<Result<_>>()?;
    let counts =
        drives.iter().map(|(counts, own)| (vec![counts], own.as_ref().map_or(0, |own| own.resets)));
    let mut sample = DiskSample::of(workload.seed, &Vec::from_iter(counts)).summed_for(workload);
    let events = drives
        .iter()
        .map(|(_, own)| own.as_ref().map(EngineCounts::events).unwrap_or_default())
        .collect();
    for (drive, (_, own)) in sample.drives.iter_mut().zip(drives) {
        drive.served_commands = own.map(|own| own.served_commands);
    }
    Ok((sample, events))
}

fn warnings(
    engine: Engine,
    workload: &Workload,
    groups: &[Value],
    sample: &DiskSample,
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
        workload.rate_iops.as_ref().map(|_| Warning::ServiceTimeOnly),
        is_saturated.then_some(Warning::Bottleneck { generator: "fio" }),
        drives.iter().any(|drive| drive.description.is_emulated()).then_some(Warning::Emulated),
    ];
    let served = sample.drives.iter().zip(drives).filter_map(|(measured, drive)| {
        Some(
            DriveProblem::of_served(measured.served_commands.as_ref()?)?
                .on(&drive.description.device),
        )
    });
    warnings.into_iter().flatten().chain(served).collect()
}
