//! fio's command line for a set of workloads and drives.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde_json::json;
use vroom::{profile::ProfileTarget, spec::Feature};
use vroom_results::{DriveRecord, Engine, Workload};
use vroom_workload::assign;

use super::{
    engine_counts::COUNTS_FILE,
    installation::engine_library,
    report::job_name,
    translation::{cpu_list, translate},
};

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

fn option(name: &str, value: impl Into<OsString>) -> OsString {
    [format!("--{name}=").into(), value.into()].into_iter().collect()
}

/// Builds a job section for each drive of each workload. Each value is an argument of its own, so
/// no value can be taken for an option. All of fio's files go to `directory`.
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
        all.extend(
            translate(engine, workload).options.iter().map(|option| format!("--{option}").into()),
        );
        if let Some(cpus) = &drive.node_cpus {
            all.extend([
                option("cpus_allowed", cpu_list(cpus)),
                option("cpus_allowed_policy", "shared"),
            ]);
        }

        let jobs = assign(workload, index, drive.block_size, drive.size)?;
        let share = jobs.iter().map(|job| job.size).min().expect("there is a job").to_string();
        all.extend([option("offset", jobs[0].offset.to_string()), option("size", &share)]);
        all.extend((!workload.rw.is_random()).then(|| option("offset_increment", &share)));
    }
    Ok(all)
}

/// A profile that gives our fio engine one of the target's drives. It is JSON, which is valid YAML.
fn profile_of(target: &ProfileTarget, drive: usize, features: &[(Feature, u32)]) -> String {
    let target = ProfileTarget { devices: vec![target.devices[drive].clone()], ..target.clone() };
    let setting =
        |&(Feature(id), value): &(Feature, u32)| (id.to_string(), json!(format!("{value:#x}")));
    let features: serde_json::Map<_, _> = features.iter().map(setting).collect();
    json!({"version": 1, "target": target, "features": features}).to_string()
}
