//! What a history keeps of a run: three figures for each case and drive, and the facts that might
//! explain a change.

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use vroom_results::{CaseResult, DriveRecord, Results, Unreadable};

use crate::{gate::evidence, summary::summarise};

/// Things that might explain a step, such as the firmware or the kernel, by name.
pub type Facts = BTreeMap<String, String>;

/// The value of each `Metric`, or 0 where it is unknown.
pub type Values = [f64; 3];

/// Identifies what was measured. Measurements with the same key form one track.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub case: String,
    pub settings: Vec<(String, String)>,
    /// In sorted order. Drives whose figures are known only as a total are one entry, and a case
    /// without drives has one empty entry.
    pub drives: Vec<DriveName>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DriveName {
    pub serial: String,
    pub model: String,
    pub nsid: u32,
}

/// One case in one run.
#[derive(Clone)]
pub struct Measurement {
    /// In the order of [`Key::drives`].
    pub drives: Vec<(Values, Arc<Facts>)>,
    /// Whether the gate would accept the case as a baseline.
    pub is_sound: bool,
}

pub struct Digest {
    pub profile: String,
    pub started: SystemTime,
    pub facts: Facts,
    pub fingerprint: u64,
    /// Why the whole run does not count, if it does not.
    pub flaw: Option<&'static str>,
    pub cases: Vec<(Key, Measurement)>,
    /// For each case that is not in `cases`: why it does not count.
    pub unmeasured: Vec<String>,
}

/// More than this can only come from a damaged file.
const MAX_IOPS: f64 = 1e15;
pub const TAG_PREFIX: &str = "tag ";

fn facts<'a>(all: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Facts {
    let known = |(name, value): (&str, Option<String>)| {
        Some((name.to_owned(), value.filter(|value| !value.is_empty())?))
    };
    all.into_iter().filter_map(known).collect()
}

pub fn start_time(started: &str) -> Result<SystemTime, Unreadable> {
    humantime::parse_rfc3339_weak(started)
        .map_err(|_| Unreadable::Damaged(format!("its start, {started:?}, is no time in UTC")))
}

pub fn digest(results: &Results) -> Result<Digest, Unreadable> {
    let machine = &results.machine;
    let mut facts = facts([
        ("kernel", Some(machine.kernel.clone())),
        ("CPU", Some(machine.cpu.clone())),
        ("vroom version", Some(results.vroom_version.clone())),
        ("fio version", results.fio_version().map(String::from)),
    ]);
    facts.extend(
        results.tags.iter().map(|(key, value)| (format!("{TAG_PREFIX}{key}"), value.clone())),
    );
    let mut cases = Vec::new();
    let mut unmeasured = Vec::new();
    for case in results.cases.iter().filter(|case| case.skipped.is_none() || case.failure.is_some())
    {
        match evidence::lack_of_figures(case) {
            Some(lack) => unmeasured.push(format!("its case {}: {}", case.name, lack.message)),
            None if !case.samples.iter().all(|sample| sample.throughput() < MAX_IOPS) => {
                return Err(Unreadable::Damaged(format!(
                    "the IOPS of {} cannot be true",
                    case.name
                )));
            }
            None => cases.push(measurement(case)),
        }
    }
    let flaws =
        [(results.quick, "it is a trial with --quick"), (!results.complete, "it is incomplete")];
    Ok(Digest {
        profile: results.name.clone(),
        started: start_time(&results.started)?,
        facts,
        fingerprint: results.fingerprint(),
        flaw: flaws.into_iter().find(|flaw| flaw.0).map(|flaw| flaw.1),
        cases,
        unmeasured,
    })
}

/// The key and the measurement of a case, which must have figures.
pub fn measurement(case: &CaseResult) -> (Key, Measurement) {
    let values = |drive| {
        let summary = summarise(case, drive);
        summary.map_or([0.0; 3], |summary| [summary.iops, summary.p50_ns, summary.p99_ns])
    };
    let name = |drive: &DriveRecord| DriveName {
        serial: drive.description.serial.clone(),
        model: drive.description.model.clone(),
        nsid: drive.nsid,
    };
    let mut drives: Vec<_> = if case.drives.len() > 1 && case.has_each_drive() {
        let each = case.drives.iter().enumerate();
        each.map(|(index, drive)| (name(drive), (values(Some(index)), drive_facts(case, index))))
            .collect()
    } else {
        let together = case.drives.iter().map(name).reduce(|all, next| DriveName {
            serial: format!("{} and {}", all.serial, next.serial),
            ..all
        });
        vec![(together.unwrap_or_default(), (values(None), drive_facts(case, 0)))]
    };
    drives.sort_by(|a, b| a.0.cmp(&b.0));
    let (names, drives) = drives.into_iter().unzip();
    let settings = case.settings.to_compare().into_iter().collect();
    let key = Key { case: case.name.clone(), settings, drives: names };
    (key, Measurement { drives, is_sound: evidence::flaws(case).is_empty() })
}

fn drive_facts(case: &CaseResult, index: usize) -> Arc<Facts> {
    let Some(drive) = case.drives.get(index) else { return Arc::default() };

    let write_cache = case.first_state(index).and_then(|state| state.features.write_cache);
    let own = [
        ("firmware", Some(drive.description.firmware.clone())),
        ("link", drive.link.clone()),
        ("backend", Some(drive.description.access())),
        ("block size", Some(drive.block_size.to_string())),
        ("NUMA node", drive.numa_node.map(|node| node.to_string())),
        ("IOMMU mode", drive.iommu_mode.clone()),
        ("write cache", write_cache.map(|on| if on { "on" } else { "off" }.into())),
        ("latency", case.has_service_time_only().then(|| "service time only".into())),
    ];
    let queues = drive.queues.known().map(|(key, value)| (key, Some(value.into())));
    facts(own.into_iter().chain(queues)).into()
}
