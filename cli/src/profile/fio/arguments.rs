//! A workload in fio's words.

use std::{ffi::OsString, fs, path::Path};

use anyhow::Result;
use serde_json::json;

use super::{Files, engine_library, figures::log_name};
use crate::{
    profile::{keys::Engine, results::DriveRecord},
    workload::{self, Workload},
};

fn workload_options(engine: Engine, workload: &Workload, drive: &DriveRecord) -> Vec<String> {
    let Workload { bs, iodepth, numjobs, rwmixread, seed, .. } = *workload;
    let mut options = vec![format!(
        "rw={} bs={bs} iodepth={iodepth} numjobs={numjobs} rwmixread={rwmixread} randseed={seed} ramp_time={}us \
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
    options.extend(workload.rate_iops.map(|rate| {
        let reads = rate.saturating_mul(rwmixread.into()) / 100;
        let process = workload.rate_process.name();
        format!("rate_iops={},{} rate_process={process}", reads.max(1), (rate - reads).max(1))
    }));
    let list = |cpus: &[usize]| cpus.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    if let Some(cpus) = &drive.node_cpus {
        options.push(format!("cpus_allowed={} cpus_allowed_policy=shared", list(cpus)));
    } else if !workload.cpus.0.is_empty() {
        options.push(format!("cpus_allowed={} cpus_allowed_policy=split", list(&workload.cpus.0)));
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
pub fn arguments(
    engine: Engine,
    workload: &Workload,
    files: &Files,
    drives: &[DriveRecord],
    directory: &Path,
) -> Result<Vec<OsString>> {
    let mut arguments: Vec<OsString> =
        vec!["--output-format=json+".into(), "--output=result.json".into()];
    arguments.extend((!workload.writes()).then(|| "--readonly".into()));
    for (index, drive) in drives.iter().enumerate() {
        let jobs = workload::assign(workload, index, drive.block_size, drive.size)?;
        let share = jobs.iter().map(|job| job.size).min().expect("there is a job");
        let mut options =
            vec![format!("--name=drive{index}"), format!("--write_iops_log={}", log_name(index))];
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
                    (!destroy.is_empty()).then(|| format!("--destroy={}", destroy.join(","))),
                );
                String::new()
            }
        };
        options.extend((!file.is_empty()).then(|| format!("--filename={file}")));
        options.extend(workload_options(engine, workload, drive));
        options.extend([format!("--offset={}", workload.offset), format!("--size={share}")]);
        options.extend((!workload.rw.is_random()).then(|| format!("--offset_increment={share}")));
        arguments.extend(options.into_iter().map(OsString::from));
    }
    Ok(arguments)
}
