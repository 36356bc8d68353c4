//! What one repeat of a case has measured.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{holder::ServedCommands, spec::SmartLog};
use vroom_workload::{
    BenchResult, Description, DriveFeatures, Figures, Interval, IntervalFigures, Latency,
    MappingFigures, NetFigures, RateFigures, RateProcess, Totals,
};

use super::scope::Direction;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub seed: u64,
    /// The drives together.
    #[serde(flatten)]
    pub total: Load,
    pub cpu_ns_per_io: Option<f64>,
    /// Null where they are not counted.
    pub interrupts_per_io: Option<f64>,
    pub mapping: Option<MappingFigures>,
    /// Each drive's own figures. Results of vroom 0.1.0 lack them.
    #[serde(default)]
    pub drives: Vec<Load>,
    /// One for each drive.
    pub states: Vec<DriveState>,
    /// For each drive: the admin commands that were run for other processes in the measured time.
    /// Empty for the kernel's engines.
    #[serde(default)]
    pub served_commands: Vec<ServedCommands>,
    /// For a case on network cards, whose packets count as reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub net: Option<NetSample>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetSample {
    pub cards: Vec<Description>,
    #[serde(flatten)]
    pub figures: NetFigures,
}

/// The I/O of one drive, or of several together.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub seconds: f64,
    pub read: DirectionFigures,
    pub write: DirectionFigures,
    #[serde(default, skip_serializing_if = "DirectionFigures::is_idle")]
    pub trim: DirectionFigures,
    /// Those of `fsync`. They count towards no total.
    #[serde(default, skip_serializing_if = "DirectionFigures::is_idle")]
    pub flush: DirectionFigures,
    pub rate: Option<RateFigures>,
    pub errors: u64,
    pub retries: u64,
    pub resets: u64,
    /// The IOPS in each second.
    pub series: Vec<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DirectionFigures {
    pub ios: u64,
    pub iops: f64,
    pub bytes_per_second: f64,
    pub latency_ns: Option<Latency>,
    /// With a rate: the latency from when an I/O was sent.
    pub service_latency_ns: Option<Latency>,
    /// The IOPS in each second.
    #[serde(default)]
    pub series: Vec<f64>,
}

impl DirectionFigures {
    fn is_idle(&self) -> bool {
        self.ios == 0
    }
}

/// By the keys of `nvme smart-log`.
pub type Smart = BTreeMap<String, u128>;

/// The bits of a [`Smart`]'s `critical_warning`, in words.
pub fn critical_warnings(bits: u128) -> Vec<&'static str> {
    let mut log = SmartLog([0; 512]);
    log.0[0] = bits as u8;
    log.warnings()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DriveState {
    #[serde(flatten)]
    pub features: DriveFeatures,
    pub smart_before: Smart,
    pub smart_after: Smart,
    /// What `sample_health` has read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub health: Vec<HealthSample>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HealthSample {
    /// From the end of the ramp time.
    pub second: f64,
    /// Null if the drive gives no temperature.
    pub celsius: Option<i32>,
    /// Whether it is too hot, or has throttled itself since the sample before.
    pub throttled: bool,
}

/// What a workload with a rate asks of one drive, or of several.
#[derive(Clone, Copy)]
pub struct AskedRate {
    pub iops_per_job: u64,
    pub jobs: usize,
    pub process: RateProcess,
    pub runtime_seconds: Option<f64>,
}

impl Load {
    /// One direction, or all I/Os.
    fn sides(&self, direction: Option<Direction>) -> impl Iterator<Item = &DirectionFigures> {
        let sides = [(Direction::Read, &self.read), (Direction::Write, &self.write)].into_iter();
        let sides = sides.filter(move |(way, _)| direction.is_none_or(|it| it == *way));
        sides.map(|(_, side)| side).chain(direction.is_none().then_some(&self.trim))
    }

    pub fn ios(&self) -> u64 {
        self.sides(None).map(|side| side.ios).fold(0, u64::saturating_add)
    }

    pub fn iops(&self, direction: Option<Direction>) -> f64 {
        self.sides(direction).map(|side| side.iops).sum()
    }

    pub fn bytes_per_second(&self, direction: Option<Direction>) -> f64 {
        self.sides(direction).map(|side| side.bytes_per_second).sum()
    }

    /// That of the slower direction. None without I/Os.
    pub fn latency(&self, direction: Option<Direction>, pick: fn(&Latency) -> f64) -> Option<f64> {
        self.sides(direction).filter_map(|side| side.latency_ns.as_ref()).map(pick).reduce(f64::max)
    }

    /// The slowest second as a percentage of the mean. None with fewer than two seconds.
    pub(crate) fn consistency(&self, direction: Option<Direction>) -> Option<f64> {
        let series = match direction {
            None => &self.series,
            Some(Direction::Read) => &self.read.series,
            Some(Direction::Write) => &self.write.series,
        };
        let slowest = series.iter().copied().fold(f64::INFINITY, f64::min);
        let mean = self.iops(direction);
        (series.len() > 1 && mean > 0.0).then(|| 100.0 * slowest / mean)
    }

    /// How well it kept to a rate, for an engine that does not record when its I/Os were due.
    pub(crate) fn estimate_rate(&self, asked: AskedRate) -> RateFigures {
        /// fio gives times in whole milliseconds.
        const ROUNDING_SECONDS: f64 = 1e-3;
        let last_io_seconds = self.latency(None, |all| all.min as f64).unwrap_or(0.0) / 1e9;
        let sending_seconds = (self.seconds - last_io_seconds - ROUNDING_SECONDS)
            .min(asked.runtime_seconds.unwrap_or(f64::INFINITY));
        let expected_ios = sending_seconds.max(0.0) * asked.iops_per_job as f64 * asked.jobs as f64;
        RateFigures::estimate(expected_ios, asked.jobs, asked.process, self.ios())
    }

    fn of_native(totals: &Totals, resets: u64) -> Self {
        let whole = |figures: &Figures| DirectionFigures {
            ios: figures.ios,
            iops: figures.iops,
            bytes_per_second: figures.bytes_per_second,
            latency_ns: figures.latency_ns,
            service_latency_ns: figures.service_latency_ns,
            series: Vec::new(),
        };
        let side = |figures, in_second: fn(&Interval) -> &IntervalFigures| DirectionFigures {
            series: totals.series.iter().map(|second| in_second(second).iops.round()).collect(),
            ..whole(figures)
        };
        let all = |it: &Interval| (it.read.iops + it.write.iops + it.trim.iops).round();
        Self {
            seconds: totals.seconds,
            read: side(&totals.read, |second| &second.read),
            write: side(&totals.write, |second| &second.write),
            trim: side(&totals.trim, |second| &second.trim),
            flush: whole(&totals.flush),
            rate: totals.rate,
            errors: totals.errors,
            retries: totals.retries,
            resets,
            series: totals.series.iter().map(all).collect(),
        }
    }
}

impl Sample {
    pub(crate) fn of_native(result: &BenchResult) -> Self {
        let drives = result.targets.iter();
        Self {
            seed: result.workload.seed,
            total: Load::of_native(&result.totals, result.resets),
            cpu_ns_per_io: result.totals.cpu_ns_per_io,
            interrupts_per_io: result.totals.interrupts_per_io,
            mapping: result.totals.mapping,
            served_commands: drives
                .clone()
                .map(|it| it.incidents.served_commands.clone())
                .collect(),
            drives: drives.map(|it| Load::of_native(&it.totals, it.incidents.resets)).collect(),
            states: Vec::new(),
            net: None,
        }
    }

    /// One drive's figures, or with None the total.
    pub fn load(&self, drive: Option<usize>) -> Option<&Load> {
        drive.map_or(Some(&self.total), |index| self.drives.get(index))
    }
}
