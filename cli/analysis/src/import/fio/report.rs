//! A report as fio writes it. The fields are those of `stat.c` and `client.c` in fio's source.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::Value;

/// The port of a server whose address names none. fio also reports it for a Unix socket.
const DEFAULT_PORT: u64 = 8765;
/// The end of the year 9999, beyond which a time has no RFC 3339 form.
const MAX_TIMESTAMP: u64 = 253_402_300_799;

#[derive(Deserialize)]
pub struct Report {
    /// fio's version. `None` if the JSON is not a report and only mentions the key `fio version`,
    /// as the JSON of a history does.
    #[serde(rename = "fio version")]
    pub version: Option<String>,
    /// When the report was written or, for a client, when the run began. In seconds since 1970.
    timestamp: Option<u64>,
    timestamp_ms: Option<u64>,
    #[serde(rename = "global options", default)]
    pub global_options: GlobalOptions,
    #[serde(default)]
    pub jobs: Vec<Entry>,
    /// What a client has in place of `jobs`, in the order in which its servers answered.
    #[serde(default)]
    pub client_stats: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum GlobalOptions {
    /// Before 3.39, a client puts the options of all its servers into this one object.
    Shared(OptionList),
    /// Each list starts with its server's `hostname` and `port`.
    PerServer(Vec<OptionList>),
}

impl Default for GlobalOptions {
    fn default() -> Self {
        Self::Shared(OptionList::default())
    }
}

/// Options in the order in which they were given. An option that was given twice is a key that
/// its JSON object has twice, so a map would lose one.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct OptionList(pub Vec<(String, String)>);

impl OptionList {
    pub fn values<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl<'de> Deserialize<'de> for OptionList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for OptionList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object of fio's options")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = object.next_entry::<String, Value>()? {
            self.0.push((key, value.as_str().map_or_else(|| value.to_string(), String::from)));
        }
        Ok(self)
    }
}

/// The figures of one thread or, with `group_reporting`, of all threads of a group.
#[derive(Deserialize)]
pub struct Entry {
    pub jobname: String,
    #[serde(default)]
    pub groupid: i64,
    /// The `errno` that ended the job or, with `continue_on_error`, the first that it met.
    pub error: i32,
    #[serde(default)]
    pub total_err: u64,
    /// fio's estimate of the seconds remaining in the whole run.
    #[serde(default)]
    eta: f64,
    /// The seconds since the whole run began, rounded up. A client has none.
    #[serde(default)]
    elapsed: u64,
    /// The job's options. With `group_reporting`, these are the options of the group's last job,
    /// although `jobname` is the name of its first job.
    #[serde(rename = "job options", default)]
    pub options: OptionList,
    pub read: Option<Direction>,
    pub write: Option<Direction>,
    pub trim: Option<Direction>,
    /// All directions together, with `unified_rw_reporting`.
    mixed: Option<Direction>,
    pub sync: Option<Direction>,
    /// The sum of the threads' runtimes, in milliseconds.
    #[serde(default)]
    pub job_runtime: f64,
    #[serde(default)]
    pub usr_cpu: f64,
    #[serde(default)]
    pub sys_cpu: f64,
    pub steadystate: Option<SteadyState>,
    pub hostname: Option<String>,
    pub port: Option<u64>,
}

#[derive(Deserialize)]
pub struct SteadyState {
    pub attained: u8,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Direction {
    pub total_ios: f64,
    pub iops: f64,
    /// In KiB/s. `io_bytes` is no substitute, because it was in KiB for most of fio 2.
    bw: f64,
    bw_bytes: Option<f64>,
    /// In milliseconds, without the ramp time. For a group, that of its longest thread.
    pub runtime: f64,
    pub iops_mean: f64,
    pub iops_stddev: f64,
    pub iops_samples: f64,
    lat_ns: Value,
    clat_ns: Value,
    /// fio 2 has `lat` and `clat`, in microseconds, instead of `lat_ns` and `clat_ns`.
    lat: Value,
    clat: Value,
}

/// The statistics of one kind of latency.
pub struct Timing<'a> {
    pub statistics: &'a Value,
    pub unit_ns: f64,
}

impl Direction {
    pub fn bytes_per_second(&self) -> f64 {
        self.bw_bytes.unwrap_or(self.bw * 1024.0)
    }

    /// The latencies for which fio gives percentiles. By default those are the completion
    /// latencies, which leave out submission.
    pub fn timing(&self) -> Timing<'_> {
        let (total, completion, unit_ns) = if self.lat.is_null() && self.clat.is_null() {
            (&self.lat_ns, &self.clat_ns, 1.0)
        } else {
            (&self.lat, &self.clat, 1e3)
        };
        let with_percentiles =
            [total, completion].into_iter().find(|kind| kind.get("percentile").is_some());
        Timing { statistics: with_percentiles.unwrap_or(total), unit_ns }
    }
}

impl Entry {
    /// Whether the entry has only combined figures for all directions, as with
    /// `unified_rw_reporting`.
    pub fn is_unified(&self) -> bool {
        self.read.is_none() && self.mixed.is_some()
    }

    /// The figures for reads, writes and trims, in that order. With `unified_rw_reporting`, the
    /// combined figures are returned in place of the reads.
    pub fn directions(&self) -> [Option<&Direction>; 3] {
        [self.read.as_ref().or(self.mixed.as_ref()), self.write.as_ref(), self.trim.as_ref()]
    }

    /// The directions that had I/O.
    pub fn active(&self) -> impl Iterator<Item = &Direction> {
        self.directions().into_iter().flatten().filter(|direction| direction.total_ios > 0.0)
    }

    pub fn ios(&self) -> f64 {
        self.active().map(|direction| direction.total_ios).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.active().map(|direction| direction.runtime).fold(0.0, f64::max) / 1e3
    }

    /// How many threads the entry adds up. `None` if fio is too old to tell, or the run too short.
    pub fn threads(&self) -> Option<f64> {
        let threads = (self.job_runtime / 1e3 / self.seconds()).round().max(1.0);
        (self.job_runtime > 0.0 && self.seconds() >= 0.1).then_some(threads)
    }

    /// The server that ran the job, as `fio --client` spells it.
    pub fn server(&self) -> Option<String> {
        let host = self.hostname.as_ref()?;
        let port = self.port.filter(|&port| port != DEFAULT_PORT);
        Some(port.map_or(host.clone(), |port| format!("{host},{port}")))
    }
}

impl Report {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        let of_servers = self.client_stats.iter().filter(|entry| entry.jobname != "All clients");
        self.jobs.iter().chain(of_servers)
    }

    pub fn elapsed_seconds(&self) -> u64 {
        self.jobs.iter().map(|entry| entry.elapsed).max().unwrap_or(0)
    }

    /// The timestamp in seconds since 1970, with its fraction where fio gives that.
    pub fn time(&self) -> Option<f64> {
        let seconds = self.timestamp.filter(|&seconds| seconds <= MAX_TIMESTAMP)?;
        Some(seconds as f64 + (self.timestamp_ms.unwrap_or(0) % 1000) as f64 / 1e3)
    }

    /// The start of the run, in seconds since 1970. It can be up to a second early.
    pub fn start(&self) -> Option<f64> {
        Some((self.time()? - self.elapsed_seconds() as f64).max(0.0))
    }

    /// Whether fio wrote this report before it had finished, judging by `eta`. An `eta` of
    /// `INT_MAX` is ignored, because fio gives that throughout its first seconds, even in a final
    /// report.
    pub fn is_interim(&self) -> bool {
        self.jobs.iter().any(|entry| (1.0..f64::from(i32::MAX)).contains(&entry.eta))
    }
}
