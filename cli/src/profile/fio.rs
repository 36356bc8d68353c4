//! Running a workload through fio, with the same pattern as our own.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use vroom::{Error, profile::ProfileTarget, spec::Feature};

use super::{
    keys::Engine,
    results::{DriveRecord, Sample, Side},
};
use crate::{
    interrupt,
    progress::Progress,
    workload::{self, Latency, Workload},
};

const LIBRARY: &str = "libvroom_fio.so";
const PERCENTILES: [&str; 7] = ["50", "90", "95", "99", "99.9", "99.99", "99.999"];
/// A job that sleeps for its I/O and is busy for more of its time than this limits the result.
const MAX_BUSY_PERCENT: f64 = 95.0;

pub struct Outcome {
    pub sample: Sample,
    pub warnings: Vec<String>,
    /// The first I/O that failed.
    pub failure: Option<String>,
}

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

fn workload_options(engine: Engine, workload: &Workload) -> Vec<String> {
    let Workload { bs, iodepth, numjobs, rwmixread, seed, .. } = *workload;
    let mut options = vec![format!(
        "rw={} bs={bs} iodepth={iodepth} numjobs={numjobs} rwmixread={rwmixread} randseed={seed} ramp_time={}us \
         direct=1 norandommap=1 random_generator=tausworthe64 refill_buffers=1 allow_file_create=0 \
         group_reporting=1 lat_percentiles=1 clat_percentiles=0 percentile_list={} write_iops_log=series log_avg_msec=1000",
        workload.rw.name(),
        workload.ramp_time.as_micros(),
        PERCENTILES.join(":"),
    )];
    options.extend(
        workload.runtime.map(|runtime| format!("runtime={}ms", runtime.as_millis().max(1))),
    );
    options.push(
        workload
            .number_ios
            .map_or("time_based=1".into(), |ios| format!("io_size={}", ios.saturating_mul(bs))),
    );
    options.extend(workload.rate_iops.map(|rate| {
        let reads = rate * u64::from(rwmixread) / 100;
        format!("rate_iops={},{}", reads.max(1), (rate - reads).max(1))
    }));
    if !workload.cpus.0.is_empty() {
        let cpus: Vec<_> = workload.cpus.0.iter().map(ToString::to_string).collect();
        options.push(format!("cpus_allowed={} cpus_allowed_policy=split", cpus.join(",")));
    }
    // Like ours, these submit all that they can, and take all that is done.
    let batches = format!(
        "iodepth_batch_submit={iodepth} iodepth_batch_complete_min=1 iodepth_batch_complete_max={iodepth}"
    );
    options.push(match engine {
        Engine::Psync => "ioengine=psync".into(),
        Engine::Libaio => format!("ioengine=libaio {batches}"),
        Engine::IoUring => format!("ioengine=io_uring fixedbufs=1 registerfiles=1 {batches}"),
        Engine::IoUringPolled => {
            format!("ioengine=io_uring fixedbufs=1 registerfiles=1 hipri=1 {batches}")
        }
        Engine::Native | Engine::Fio => batches,
    });
    options.join(" ").split_whitespace().map(|option| format!("--{option}")).collect()
}

/// One section for each drive. Values go as arguments of their own, so none can start an option.
fn arguments(
    engine: Engine,
    workload: &Workload,
    files: &Files,
    drives: &[DriveRecord],
    directory: &Path,
) -> Result<Vec<OsString>> {
    let mut arguments: Vec<OsString> =
        vec!["--output-format=json".into(), "--output=result.json".into()];
    arguments.extend((!workload.writes()).then(|| "--readonly".into()));
    for (index, drive) in drives.iter().enumerate() {
        let jobs = workload::assign(workload, index, drive.block_size, drive.size)?;
        let share = jobs.iter().map(|job| job.size).min().expect("there is a job");
        let mut options = vec![format!("--name=drive{index}")];
        let file = match files {
            Files::Kernel(disks) => disks[index].display().to_string(),
            Files::Ours { target, features, destroy } => {
                let mut access = json!({"backend": target.backend.to_string(), "page_size": target.page_size.to_string(), "protection": target.protection.to_string()});
                access["timeout"] =
                    target.timeout.map_or(30.0, |timeout| timeout.as_secs_f64()).into();
                let mut device = target.devices[index].clone();
                if let vroom::Location::Emulated(config) = &mut device.location
                    && let vroom::emulator::Storage::File(path) = &config.storage
                {
                    // fio runs in a directory of its own.
                    let (given, whole) = (path.display().to_string(), std::path::absolute(path)?);
                    device = device
                        .to_string()
                        .replace(&format!("={given}"), &format!("={}", whole.display()))
                        .parse()?;
                }
                access["device"] = device.to_string().into();
                let features: serde_json::Map<_, _> = features
                    .iter()
                    .map(|(feature, value)| (feature.0.to_string(), format!("{value:#x}").into()))
                    .collect();
                // JSON is YAML too.
                fs::write(
                    directory.join(format!("{index}.yaml")),
                    json!({"version": 1, "target": access, "features": features}).to_string(),
                )?;
                options.push(format!("--ioengine=external:{}", engine_library()?.display()));
                options.push(format!("--vroom_profile={index}.yaml"));
                options.extend(
                    (!destroy.is_empty()).then(|| format!("--destroy={}", destroy.join(":"))),
                );
                String::new()
            }
        };
        options.extend((!file.is_empty()).then(|| format!("--filename={file}")));
        options.extend(workload_options(engine, workload));
        options.extend([format!("--offset={}", workload.offset), format!("--size={share}")]);
        options.extend((!workload.rw.is_random()).then(|| format!("--offset_increment={share}")));
        arguments.extend(options.into_iter().map(OsString::from));
    }
    Ok(arguments)
}

pub fn run(
    engine: Engine,
    workload: &Workload,
    files: &Files,
    drives: &[DriveRecord],
    progress: &Progress,
) -> Result<Outcome> {
    let scratch = tempfile::tempdir().context("cannot make a directory for fio")?;
    let (directory, log) = (scratch.path(), File::create(scratch.path().join("log"))?);
    let mut command = Command::new("fio");
    command.args(arguments(engine, workload, files, drives, directory)?).current_dir(directory);
    // In a group of its own, it hears of Ctrl-C once, from us.
    let mut fio = command
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
        .context("cannot start fio")?;

    let (started, mut was_told) = (Instant::now(), false);
    let status = loop {
        if let Some(status) = fio.try_wait()? {
            break status;
        }
        if interrupt::is_requested() && !std::mem::replace(&mut was_told, true) {
            kill_process(Pid::from_child(&fio), Signal::INT)?;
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
    let job = &document["jobs"][0];
    let mut outcome = outcome_of(job, workload, &log, series(directory)?);
    outcome.failure = (!status.success() || job["error"] != 0).then(complaint);
    outcome.sample.errors = outcome.failure.is_some().into();
    let busy_percent = number(&job["usr_cpu"]) + number(&job["sys_cpu"]);
    if matches!(engine, Engine::IoUring | Engine::Libaio | Engine::Psync)
        && busy_percent > MAX_BUSY_PERCENT
    {
        outcome.warnings.push("the load generator is the bottleneck: fio hardly ever waited for the drive. Use more jobs".into());
    }
    if drives.iter().any(|drive| drive.description.is_emulated()) {
        outcome.warnings.push(workload::EMULATED_WARNING.into());
    }
    Ok(outcome)
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(0.0)
}

fn outcome_of(job: &Value, workload: &Workload, log: &str, series: Vec<f64>) -> Outcome {
    let [read, write] = [&job["read"], &job["write"]].map(|side| {
        let (latency, ios) = (&side["lat_ns"], number(&side["io_bytes"]) as u64 / workload.bs);
        let [p50, p90, p95, p99, p99_9, p99_99, p99_999] = PERCENTILES.map(|percent| {
            number(
                &latency["percentile"][format!("{:.6}", percent.parse::<f64>().expect("a number"))],
            ) as u64
        });
        let [min, mean, max] = ["min", "mean", "max"].map(|key| number(&latency[key]));
        let latency_ns = (ios > 0).then_some(Latency {
            min: min as u64,
            mean,
            max: max as u64,
            p50,
            p90,
            p95,
            p99,
            p99_9,
            p99_99,
            p99_999,
        });
        Side {
            ios,
            iops: number(&side["iops"]),
            bytes_per_second: number(&side["bw_bytes"]),
            latency_ns,
        }
    });
    // What our engine has noted: each job's retries, and each drive's resets so far.
    let noted = |word: &'static str| {
        log.lines().filter_map(move |line| {
            line.strip_prefix("vroom: ")?
                .strip_prefix(word)?
                .split([';', ' '])
                .next()?
                .parse::<u64>()
                .ok()
        })
    };
    let cpu_ns = (number(&job["usr_cpu"]) + number(&job["sys_cpu"])) / 100.0
        * number(&job["job_runtime"])
        * 1e6;
    let sample = Sample {
        seed: workload.seed,
        seconds: number(&job["read"]["runtime"]).max(number(&job["write"]["runtime"])) / 1e3,
        cpu_ns_per_io: Some(read.ios + write.ios)
            .filter(|&ios| ios > 0)
            .map(|ios| cpu_ns / ios as f64),
        retries: noted("retries: ").sum(),
        resets: noted("resets: ").max().unwrap_or(0),
        read,
        write,
        series,
        ..Sample::default()
    };
    Outcome { sample, warnings: Vec::new(), failure: None }
}

/// Adds up the jobs' logs, whose lines start with a time in milliseconds and the IOPS until then.
fn series(directory: &Path) -> Result<Vec<f64>> {
    let mut series = Vec::new();
    for log in fs::read_dir(directory)?
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("series"))
    {
        for line in fs::read_to_string(log.path())?.lines() {
            let mut fields =
                line.split(',').map(|field| field.trim().parse::<f64>().unwrap_or(0.0));
            let (second, iops) = (
                (fields.next().unwrap_or(0.0) / 1e3).round() as usize,
                fields.next().unwrap_or(0.0),
            );
            if let Some(index) = second.checked_sub(1) {
                series.resize(series.len().max(second), 0.0);
                series[index] += iops;
            }
        }
    }
    Ok(series)
}
