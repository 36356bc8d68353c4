//! A workload as it is asked for, and with its defaults filled in.

use std::{str::FromStr, time::Duration};

use serde::{Serialize, Serializer};
use vroom::{
    Error, Result,
    units::{
        format_size, parse_count, parse_cpus, parse_duration, parse_io_count, parse_number,
        parse_size,
    },
};

use super::random;

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);
const MAX_BLOCK_BYTES: u64 = 1 << 30;
const DEFAULT_DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Access {
    Read,
    Write,
    #[value(alias = "readwrite")]
    Rw,
    RandRead,
    RandWrite,
    RandRw,
}

impl Access {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_random(self) -> bool {
        matches!(self, Self::RandRead | Self::RandWrite | Self::RandRw)
    }

    pub fn is_mixed(self) -> bool {
        matches!(self, Self::Rw | Self::RandRw)
    }
}

/// How the I/Os of a rate arrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum RateProcess {
    #[default]
    Linear,
    Poisson,
}

impl RateProcess {
    pub const NAMES: [&str; 2] = ["linear", "poisson"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// CPUs as `0,2,4-7`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CpuList(pub Vec<usize>);

impl FromStr for CpuList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_cpus(text).map(Self)
    }
}

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
pub struct WorkloadArgs {
    /// The access pattern [default: randread]
    #[arg(long, ignore_case = true)]
    pub rw: Option<Access>,
    /// The size of each I/O [default: 4k]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub bs: Option<u64>,
    /// I/Os in flight per job [default: 32, or the most that the drive takes]
    #[arg(long, value_name = "N", value_parser = parse_count::<usize>)]
    pub iodepth: Option<usize>,
    /// Jobs per drive, each with a thread and a queue pair [default: 1]
    #[arg(long, value_name = "N", value_parser = parse_count::<usize>)]
    pub numjobs: Option<usize>,
    /// How long to measure [default: 5s, or no limit with --number-ios]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub runtime: Option<Duration>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub ramp_time: Option<Duration>,
    /// Stop after measuring this many I/Os per job
    #[arg(long, value_name = "N", value_parser = parse_io_count)]
    pub number_ios: Option<u64>,
    /// The length of the range to use [default: to the end of the namespace]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub size: Option<u64>,
    /// Where that range starts, in bytes [default: 0]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub offset: Option<u64>,
    /// The share of reads in rw and randrw [default: 50]
    #[arg(long, value_name = "PERCENT", value_parser = WorkloadArgs::parse_rwmixread)]
    pub rwmixread: Option<u8>,
    /// I/Os a second per job; latency then runs from when each was due
    #[arg(long, value_name = "N", value_parser = parse_count::<u64>)]
    pub rate_iops: Option<u64>,
    /// How the I/Os of --rate-iops arrive [default: linear]
    #[arg(long, value_name = "PROCESS", ignore_case = true)]
    pub rate_process: Option<RateProcess>,
    /// Afterwards, read back and check all that was written
    #[arg(long)]
    pub verify: bool,
    /// Repeat the offsets of an earlier run [default: a new seed]
    #[arg(long, value_name = "N", value_parser = parse_number::<u64>)]
    pub seed: Option<u64>,
    /// The DMA memory that each job cycles through [default: bs times iodepth]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub buffer_size: Option<u64>,
    /// Pin the jobs to these CPUs in turn, such as 2,4-7 [default: any of the drive's NUMA node]
    #[arg(long, value_name = "LIST")]
    pub cpus: Option<CpuList>,
}

impl WorkloadArgs {
    pub fn parse_rwmixread(text: &str) -> Result<u8> {
        parse_count(text.trim_end_matches('%'))
    }
}

/// Sizes are in bytes, and times serialize as seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub rw: Access,
    pub bs: u64,
    pub iodepth: usize,
    pub numjobs: usize,
    #[serde(serialize_with = "optional_seconds")]
    pub runtime: Option<Duration>,
    #[serde(serialize_with = "seconds")]
    pub ramp_time: Duration,
    pub number_ios: Option<u64>,
    pub size: Option<u64>,
    pub offset: u64,
    /// 100 for a workload that only reads, and 0 for one that only writes.
    pub rwmixread: u8,
    pub rate_iops: Option<u64>,
    pub rate_process: RateProcess,
    pub verify: bool,
    pub seed: u64,
    /// A whole number of I/Os for each place in the queue.
    pub buffer_size: u64,
    pub cpus: CpuList,
    #[serde(skip)]
    pub has_own_depth: bool,
    #[serde(skip)]
    pub has_own_buffer_size: bool,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(serializer)
}

fn optional_seconds<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(to)
}

fn require(holds: bool, cause: &str, fix: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(cause, fix)) }
}

impl TryFrom<WorkloadArgs> for Workload {
    type Error = Error;

    fn try_from(args: WorkloadArgs) -> Result<Self> {
        let rw = args.rw.unwrap_or(Access::RandRead);
        let (bs, iodepth) = (args.bs.unwrap_or(4096), args.iodepth.unwrap_or(DEFAULT_DEPTH));
        for (name, is_zero) in [
            ("bs", bs == 0),
            ("iodepth", iodepth == 0),
            ("numjobs", args.numjobs == Some(0)),
            ("runtime", args.runtime == Some(Duration::ZERO)),
            ("number-ios", args.number_ios == Some(0)),
            ("size", args.size == Some(0)),
            ("rate-iops", args.rate_iops == Some(0)),
        ] {
            require(!is_zero, &format!("{name} is zero"), "give more, or leave it out")?;
        }
        require(bs <= MAX_BLOCK_BYTES, "bs is too large", "use at most 1g")?;

        let rwmixread = match rw {
            Access::Read | Access::RandRead => 100,
            Access::Write | Access::RandWrite => 0,
            Access::Rw | Access::RandRw => args.rwmixread.unwrap_or(50),
        };
        require(rwmixread <= 100, "rwmixread is a percentage", "use 0 to 100")?;
        require(
            args.rwmixread.is_none_or(|asked| asked == rwmixread),
            "rwmixread needs a mixed workload",
            "set rw to rw or randrw",
        )?;
        require(
            !args.verify || rwmixread < 100,
            "verify checks what was written, and this workload only reads",
            "set rw to write, randwrite, rw or randrw",
        )?;

        require(
            args.rate_process.is_none() || args.rate_iops.is_some(),
            "rate-process needs a rate",
            "set rate-iops too",
        )?;

        let in_flight_bytes = bs.saturating_mul(iodepth as u64);
        let buffer_size = args.buffer_size.unwrap_or(in_flight_bytes);
        require(
            buffer_size >= in_flight_bytes,
            "buffer-size is less than the I/Os in flight need",
            &format!("give at least bs times iodepth, {}", format_size(in_flight_bytes)),
        )?;
        Ok(Self {
            rw,
            bs,
            iodepth,
            numjobs: args.numjobs.unwrap_or(1),
            runtime: args.runtime.or(args.number_ios.is_none().then_some(DEFAULT_RUNTIME)),
            ramp_time: args.ramp_time.unwrap_or_default(),
            number_ios: args.number_ios,
            size: args.size,
            offset: args.offset.unwrap_or(0),
            rwmixread,
            rate_iops: args.rate_iops,
            rate_process: args.rate_process.unwrap_or_default(),
            verify: args.verify,
            seed: args.seed.unwrap_or_else(random::new_seed),
            buffer_size: buffer_size - buffer_size % in_flight_bytes,
            cpus: args.cpus.unwrap_or_default(),
            has_own_depth: args.iodepth.is_some(),
            has_own_buffer_size: args.buffer_size.is_some(),
        })
    }
}

impl Workload {
    pub fn writes(&self) -> bool {
        self.rwmixread < 100
    }

    pub fn reads(&self) -> bool {
        self.rwmixread > 0
    }

    /// Lowers the depth to `most`, unless the user chose it.
    pub fn fit_default_depth(&mut self, most: usize) {
        if !self.has_own_depth && (1..self.iodepth).contains(&most) {
            let in_flight_bytes = self.bs * most as u64;
            let rounds =
                if self.has_own_buffer_size { self.buffer_size / in_flight_bytes } else { 1 };
            (self.iodepth, self.buffer_size) = (most, rounds * in_flight_bytes);
        }
    }

    pub fn lowered_depth_warning(&self) -> Option<String> {
        (!self.has_own_depth && self.iodepth < DEFAULT_DEPTH).then(|| {
            format!(
                "iodepth was lowered from its default of {DEFAULT_DEPTH} to {}, the most that fits",
                self.iodepth
            )
        })
    }

    /// The DMA memory for all jobs on this many drives.
    pub fn buffer_bytes(&self, drives: usize) -> u64 {
        self.buffer_size.saturating_mul(self.numjobs as u64).saturating_mul(drives as u64)
    }
}
