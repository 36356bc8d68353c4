//! A workload in fio's words.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;
use vroom::{profile::ProfileTarget, spec::Feature};
use vroom_workload::{Workload, assign};

use super::{counts::COUNTS_FILE, figures::job_name, installation::engine_library};
use crate::{profile::keys::Engine, results::case::DriveRecord};

pub const RESULT_FILE: &str = "result.json";

/// How fio reaches the drives.
pub enum Files<'a> {
    Ours {
        target: &'a ProfileTarget,
        features: &'a [(Feature, u32)],
        destroy: &'a [String],
    },
    Kernel(&'a [PathBuf]),
    /// The path of SPDK's plugin.
    Spdk(&'a Path),
}

fn workload_options(engine: Engine, workload: &Workload, drive: &DriveRecord) -> Vec<String> {
    let Workload { bs, iodepth, numjobs, rwmixread, seed, .. } = *workload;
    let sizes = workload.bssplit.as_ref().map_or(format!("bs={bs}"), |it| format!("bssplit={it}"));
    let mut options = vec![format!(
        "rw={} {sizes} iodepth={iodepth} numjobs={numjobs} rwmixread={rwmixread} randseed={seed} ramp_time={}us \
         direct=1 norandommap=1 random_generator=tausworthe64 refill_buffers=1 allow_file_create=0 \
         new_group=1 group_reporting=1 lat_percentiles=1 clat_percentiles=0",
        workload.rw.name(),
        workload.ramp_time.as_micros(),
    )];
    // With its default of two samples a second, fio leaves an idle half out of the average.
    options.push("log_avg_msec=1000 iopsavgtime=1000".into());
    options.extend(
        workload.runtime.map(|runtime| format!("runtime={}ms", runtime.as_millis().max(1))),
    );
    options.push(
        workload
            .number_ios
            .map_or("time_based=1".into(), |ios| format!("io_size={}", ios.saturating_mul(bs))),
    );
    // With a mix of sizes, `io_size` is only a bound.
    let count = workload.number_ios.filter(|_| workload.bssplit.is_some());
    options.extend(count.map(|ios| format!("number_ios={ios}")));
    options.push(format!("random_distribution={}", workload.random_distribution));
    options.extend(workload.fsync.map(|writes| format!("fsync={writes}")));
    options.extend(workload.fua.then(|| "writefua=1".into()));
    options.extend(workload.rate_iops.map(|rate| {
        let reads = rate.saturating_mul(rwmixread.into()) / 100;
        let process = workload.rate_process.name();
        format!("rate_iops={},{} rate_process={process}", reads.max(1), (rate - reads).max(1))
    }));
    let list = |cpus: &[usize]| cpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    if let Some(cpus) = &drive.node_cpus {
        options.push(format!("cpus_allowed={} cpus_allowed_policy=shared", list(cpus)));
    } else if !workload.cpus.is_empty() {
        options.push(format!("cpus_allowed={} cpus_allowed_policy=split", list(&workload.cpus)));
    }
    // Like the native engine, fio then submits all that it can, and reaps all that is done.
    let batches = format!(
        "iodepth_batch_submit={iodepth} iodepth_batch_complete_min=1 iodepth_batch_complete_max={iodepth}"
    );
    options.push(match engine {
        Engine::Psync => "ioengine=psync".into(),
        Engine::Libaio => format!("ioengine=libaio {batches}"),
        // fio gives a job that only trims no buffers to register, and trims with an ioctl anyway.
        Engine::IoUring | Engine::IoUringPolled if workload.rw.is_trim() => {
            "ioengine=io_uring".into()
        }
        Engine::IoUring => format!("ioengine=io_uring fixedbufs=1 registerfiles=1 {batches}"),
        Engine::IoUringPolled => {
            format!("ioengine=io_uring fixedbufs=1 registerfiles=1 hipri=1 {batches}")
        }
        Engine::IoUringUntuned => "ioengine=io_uring".into(),
        Engine::LibaioUntuned => "ioengine=libaio".into(),
        Engine::Native | Engine::Fio => batches,
        Engine::Spdk => String::new(),
    });
    options.join(" ").split_whitespace().map(|option| format!("--{option}")).collect()
}

fn option(name: &str, value: impl Into<OsString>) -> OsString {
    [format!("--{name}=").into(), value.into()].into_iter().collect()
}

/// One job section for each drive of each workload. Each value is an argument of its own, so none
/// can start an option. fio's files all go to `directory`.
pub fn arguments(
    engine: Engine,
    workloads: &[Workload],
    files: &Files,
    drives: &[Vec<DriveRecord>],
    directory: &Path,
) -> Result<Vec<OsString>> {
    let mut all =
        vec![option("output-format", "json+"), option("output", directory.join(RESULT_FILE))];
    all.extend((!workloads.iter().any(Workload::changes_data)).then(|| "--readonly".into()));
    let sections = workloads.iter().zip(drives).flat_map(|(workload, drives)| {
        drives.iter().enumerate().map(move |(index, drive)| (workload, index, drive))
    });
    for (section, (workload, index, drive)) in sections.enumerate() {
        all.push(option("name", job_name(section)));
        all.push(option("write_iops_log", directory.join(job_name(section))));
        match *files {
            Files::Kernel(disks) => all.push(option("filename", &disks[index])),
            Files::Spdk(plugin) => {
                // fio splits a file's name at colons.
                let address = drive.description.device.replace(':', ".");
                all.push(option("ioengine", plugin));
                all.push(option(
                    "filename",
                    format!("trtype=PCIe traddr={address} ns={}", drive.nsid),
                ));
            }
            Files::Ours { target, features, destroy } => {
                let profile = directory.join(format!("{index}.yaml"));
                fs::write(&profile, profile_of(target, index, features))?;
                all.push(option("ioengine", format!("external:{}", engine_library()?.display())));
                all.push(option("vroom_profile", profile));
                all.push(option("vroom_counts", directory.join(COUNTS_FILE)));
                all.extend((!destroy.is_empty()).then(|| option("destroy", destroy.join(","))));
            }
        }
        all.extend(workload_options(engine, workload, drive).into_iter().map(OsString::from));

        let jobs = assign(workload, index, drive.block_size, drive.size)?;
        let share = jobs.iter().map(|job| job.size).min().expect("there is a job").to_string();
        all.extend([option("offset", jobs[0].offset.to_string()), option("size", &share)]);
        all.extend((!workload.rw.is_random()).then(|| option("offset_increment", &share)));
    }
    Ok(all)
}

/// A profile that gives our fio engine one of the target's drives. JSON is YAML too.
fn profile_of(target: &ProfileTarget, drive: usize, features: &[(Feature, u32)]) -> String {
    let target = ProfileTarget { devices: vec![target.devices[drive].clone()], ..target.clone() };
    let setting =
        |&(Feature(id), value): &(Feature, u32)| (id.to_string(), json!(format!("{value:#x}")));
    let features: serde_json::Map<_, _> = features.iter().map(setting).collect();
    json!({"version": 1, "target": target, "features": features}).to_string()
}
