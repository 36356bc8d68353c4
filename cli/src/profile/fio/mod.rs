//! Running a workload through fio, with the same pattern as our own.

mod arguments;
mod figures;

use std::{
    env,
    fs::{self, File},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use vroom::{Error, profile::ProfileTarget, setup::tie_to_this_thread, spec::Feature};

use self::{arguments::arguments, figures::busy_percent};
use super::{keys::Engine, measure::Outcome, results::DriveRecord};
use crate::{
    interrupt,
    progress::Progress,
    workload::{self, Workload},
};

const LIBRARY: &str = "libvroom_fio.so";
/// A job that sleeps for its I/O and is busy for more of its time than this limits the result.
const MAX_BUSY_PERCENT: f64 = 95.0;
/// What fio gets after a signal, to finish its I/Os and shut its drives down.
const STOP_TIME: Duration = Duration::from_secs(15);

pub enum Files<'a> {
    Ours { target: &'a ProfileTarget, features: &'a [(Feature, u32)], destroy: &'a [String] },
    Kernel(&'a [PathBuf]),
}

/// Our fio engine: where `VROOM_FIO_ENGINE` says, beside this program, or where the package has it.
pub fn engine_library() -> vroom::Result<PathBuf> {
    let directory = env::current_exe()
        .ok()
        .and_then(|program| Some(program.parent()?.to_owned()))
        .unwrap_or_default();
    let usual = [directory.join(LIBRARY), directory.join("../lib/vroom").join(LIBRARY)];
    let places = env::var_os("VROOM_FIO_ENGINE").map_or(usual.to_vec(), |named| vec![named.into()]);
    places.iter().find_map(|place| place.canonicalize().ok()).ok_or_else(|| {
        Error::not_ready(
            format!("the fio engine is not at {}", places[0].display()),
            format!("install the .deb or, in a checkout, `cargo build --release` and copy target/release/{LIBRARY} there"),
        )
    })
}

/// Fails unless this machine has what the engine needs.
pub fn check(engine: Engine) -> vroom::Result<()> {
    if engine == Engine::Native {
        return Ok(());
    }
    if !env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join("fio").is_file())
    {
        return Err(Error::not_ready(
            format!("the engine {} needs fio", engine.name()),
            "sudo apt install fio",
        ));
    }
    let poll_queues = || {
        vroom::dma::Host::live().read_number("/sys/module/nvme/parameters/poll_queues").unwrap_or(0)
    };
    match engine {
        Engine::Fio => engine_library().map(drop),
        Engine::IoUringPolled if poll_queues() == 0 => Err(Error::not_ready(
            "the kernel's nvme driver has no polled queues",
            "boot with the kernel parameter nvme.poll_queues=2",
        )),
        _ => Ok(()),
    }
}

pub fn run(
    engine: Engine,
    workload: &Workload,
    files: &Files,
    claims: Vec<OwnedFd>,
    drives: &[DriveRecord],
    progress: &Progress,
) -> Result<Outcome> {
    interrupt::check()?;
    let scratch = tempfile::tempdir().context("cannot make a directory for fio")?;
    let (directory, log) = (scratch.path(), File::create(scratch.path().join("log"))?);
    let mut command = Command::new("fio");
    // Jobs that fio forks would outlive it, and threads do not.
    command.arg("--thread").args(arguments(engine, workload, files, drives, directory)?);
    // In a group of its own, it hears of Ctrl-C once, from us.
    let mut fio = tie_to_this_thread(&mut command, claims)
        .current_dir(directory)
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
            None if interrupt::is_requested() => {
                kill_process(Pid::from_child(&fio), Signal::INT)?;
                told_to_stop = Some(Instant::now());
            }
            Some(since) if since.elapsed() > STOP_TIME => fio.kill()?,
            _ => {}
        }
        let expected =
            workload.runtime.map_or(Duration::MAX, |runtime| runtime + workload.ramp_time);
        progress.update("measuring", started.elapsed().div_duration_f64(expected), || {
            format!("fio with {}", engine.name())
        });
        thread::sleep(Duration::from_millis(20));
    };
    interrupt::check()?;

    let read = |name| {
        String::from_utf8_lossy(&fs::read(directory.join(name)).unwrap_or_default()).into_owned()
    };
    let (log, output) = (read("log"), read("result.json"));
    let (notes, document) = output.split_at(output.find("{\n").unwrap_or(output.len()));
    let complaint = || {
        let lines = log
            .lines()
            .chain(notes.lines())
            .filter(|line| !line.contains(" uses ") && !line.contains("emulated:"));
        format!("fio ended with {status}: {}", lines.take(4).collect::<Vec<_>>().join("; "))
    };
    let document: Value = serde_json::from_str(document).ok().with_context(complaint)?;
    let groups = document["jobs"].as_array().filter(|groups| groups.len() == drives.len());
    let groups = groups.with_context(complaint)?;
    let mut sample = figures::sample(groups, workload, &log, directory)?;
    sample.total.errors = sample.total.errors.max((!status.success()).into());
    let failure = (sample.total.errors > 0).then(complaint);
    let mut outcome = Outcome { sample, warnings: Vec::new(), failure };
    outcome.warnings.extend(workload.lowered_depth_warning());
    if workload.rate_iops.is_some() {
        outcome.warnings.push(
            "with a rate, fio's latency is service time: it leaves out how long an I/O was overdue"
                .into(),
        );
    }
    if matches!(engine, Engine::IoUring | Engine::Libaio | Engine::Psync)
        && groups.iter().any(|group| busy_percent(group) > MAX_BUSY_PERCENT)
    {
        outcome.warnings.push("the load generator is the bottleneck: fio hardly ever waited for the drive. Use more jobs".into());
    }
    if drives.iter().any(|drive| drive.description.is_emulated()) {
        outcome.warnings.push(workload::EMULATED_WARNING.into());
    }
    Ok(outcome)
}
