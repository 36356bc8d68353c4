//! A workload as it is asked for, and with its defaults filled in.

use std::{str::FromStr, time::Duration};

use serde::{Serialize, Serializer};
use vroom::{
    Error, Result,
    units::{format_size, parse_duration, parse_size},
};

use super::random;

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);
const MAX_BLOCK_BYTES: u64 = 1 << 30;
const MAX_CPU: usize = 1023;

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

/// CPUs as `0,2,4-7`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CpuList(pub Vec<usize>);

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (usize, usize) =
                (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last && last <= MAX_CPU).then_some(first..=last)
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let ranges = ranges.filter(|ranges| ranges.len() <= MAX_CPU + 1);
        let ranges = ranges.ok_or(format!("list CPUs from 0 to {MAX_CPU} like 0,2,4-7"))?;
        Ok(Self(ranges.into_iter().flatten().collect()))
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
    /// I/Os in flight per job [default: 32]
    #[arg(long, value_name = "N")]
    pub iodepth: Option<usize>,
    /// Jobs per drive, each with a thread and a queue pair [default: 1]
    #[arg(long, value_name = "N")]
    pub numjobs: Option<usize>,
    /// How long to measure [default: 5s, or no limit with --number-ios]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub runtime: Option<Duration>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub ramp_time: Option<Duration>,
    /// Stop after measuring this many I/Os per job
    #[arg(long, value_name = "N", value_parser = parse_size)]
    pub number_ios: Option<u64>,
    /// The length of the range to use [default: to the end of the namespace]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub size: Option<u64>,
    /// Where that range starts, in bytes [default: 0]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub offset: Option<u64>,
    /// The share of reads in rw and randrw [default: 50]
    #[arg(long, value_name = "PERCENT")]
    pub rwmixread: Option<u8>,
    /// At most this many I/Os a second per job
    #[arg(long, value_name = "N")]
    pub rate_iops: Option<u64>,
    /// Afterwards, read back and check all that was written
    #[arg(long)]
    pub verify: bool,
    /// Repeat the offsets of an earlier run [default: a new seed]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The DMA memory that each job cycles through [default: bs times iodepth]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub buffer_size: Option<u64>,
    /// Pin the jobs to these CPUs in turn, such as 2,4-7
    #[arg(long, value_name = "LIST")]
    pub cpus: Option<CpuList>,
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
    pub verify: bool,
    pub seed: u64,
    /// A whole number of I/Os for each place in the queue.
    pub buffer_size: u64,
    pub cpus: CpuList,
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
        let (bs, iodepth) = (args.bs.unwrap_or(4096), args.iodepth.unwrap_or(32));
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
            verify: args.verify,
            seed: args.seed.unwrap_or_else(random::new_seed),
            buffer_size: buffer_size - buffer_size % in_flight_bytes,
            cpus: args.cpus.unwrap_or_default(),
        })
    }
}

impl Workload {
    pub fn writes(&self) -> bool {
        self.rwmixread < 100
    }

    /// The DMA memory for all jobs on this many drives.
    pub fn buffer_bytes(&self, drives: usize) -> u64 {
        self.buffer_size.saturating_mul(self.numjobs as u64).saturating_mul(drives as u64)
    }
}
