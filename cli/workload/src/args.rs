//! A workload as it is asked for. Each field is a flag of `bench`, a key of a profile and of its
//! matrix, and a part of the schema of profiles.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    distribution::Distribution,
    shares::{BlockSplit, Extent},
    values::{Count, CpuList, IoCount, Percentage, PlacementList, Rate, Seed, Size, Time},
};

/// fio's `rw`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum IoPattern {
    Read,
    Write,
    #[value(alias = "readwrite")]
    #[serde(alias = "readwrite")]
    Rw,
    Trim,
    RandRead,
    RandWrite,
    RandRw,
    RandTrim,
    Append,
}

impl IoPattern {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_random(self) -> bool {
        matches!(self, Self::RandRead | Self::RandWrite | Self::RandRw | Self::RandTrim)
    }

    pub fn is_trim(self) -> bool {
        matches!(self, Self::Trim | Self::RandTrim)
    }

    pub fn is_mixed(self) -> bool {
        matches!(self, Self::Rw | Self::RandRw)
    }
}

/// How the I/Os of a rate arrive.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum RateProcess {
    #[default]
    Linear,
    Poisson,
}

impl RateProcess {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WorkloadArgs {
    /// The I/O pattern [default: randread]
    #[arg(long, ignore_case = true)]
    pub rw: Option<IoPattern>,
    /// The size of each I/O [default: 4k]
    #[arg(long, value_name = "SIZE")]
    pub bs: Option<Size>,
    /// A mix of sizes with their percentages, such as 4k/70:64k/30
    #[arg(long, value_name = "MIX")]
    pub bssplit: Option<BlockSplit>,
    /// I/Os in flight per job [default: 32, or the most that the drive takes]
    #[arg(long, value_name = "N")]
    pub iodepth: Option<Count>,
    /// Jobs per drive, each with a thread and a queue pair [default: 1]
    #[arg(long, value_name = "N")]
    pub numjobs: Option<Count>,
    /// How long to measure [default: 5s, or no limit with --number-ios]
    #[arg(long, value_name = "TIME")]
    pub runtime: Option<Time>,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME")]
    pub ramp_time: Option<Time>,
    /// Stop after measuring this many I/Os per job
    #[arg(long, value_name = "N")]
    pub number_ios: Option<IoCount>,
    /// The length of the range to use, such as 1g or 80% [default: to the end of the namespace]
    #[arg(long, value_name = "SIZE")]
    pub size: Option<Extent>,
    /// Where that range starts, in bytes or as a share [default: 0]
    #[arg(long, value_name = "SIZE")]
    pub offset: Option<Extent>,
    /// Skews random offsets: zipf:1.2, pareto:0.2 or zoned:80/20:20/80 [default: random]
    #[arg(long, value_name = "SHAPE")]
    pub random_distribution: Option<Distribution>,
    /// The share of reads in rw and randrw [default: 50]
    #[arg(long, value_name = "PERCENT")]
    pub rwmixread: Option<Percentage>,
    /// I/Os a second per job; latency then runs from when each was due
    #[arg(long, value_name = "N")]
    pub rate_iops: Option<Rate>,
    /// How the I/Os of --rate-iops arrive [default: linear]
    #[arg(long, value_name = "PROCESS", ignore_case = true)]
    pub rate_process: Option<RateProcess>,
    /// Send a flush after every N writes of a job
    #[arg(long, value_name = "N")]
    pub fsync: Option<IoCount>,
    /// Set Force Unit Access on writes, so that each is durable when it completes
    #[arg(long)]
    pub fua: bool,
    /// Place the writes by these handles in turn, counted as `fdp status` lists them, such as 0,2-3
    #[arg(long, visible_alias = "fdp-pli", value_name = "LIST")]
    pub plids: Option<PlacementList>,
    /// Afterwards, read back and check all that was written
    #[arg(long)]
    pub verify: bool,
    /// Repeat the offsets of an earlier run [default: a new seed]
    #[arg(long, value_name = "N")]
    pub seed: Option<Seed>,
    /// The DMA memory that each job cycles through [default: bs times iodepth]
    #[arg(long, value_name = "SIZE")]
    pub buffer_size: Option<Size>,
    /// Pin the jobs to these CPUs in turn, such as 2,4-7 [default: any of the drive's NUMA node]
    #[arg(long, value_name = "LIST")]
    pub cpus: Option<CpuList>,
}

impl WorkloadArgs {
    /// Drops what means nothing to its `rw`, for keys that several patterns share.
    pub fn drop_unsuited(&mut self) {
        let Some(rw) = self.rw else { return };
        self.rwmixread.take_if(|_| !rw.is_mixed());
        self.random_distribution.take_if(|_| !rw.is_random());
        if !rw.is_mixed()
            && !matches!(rw, IoPattern::Write | IoPattern::RandWrite | IoPattern::Append)
        {
            (self.fsync, self.fua, self.plids) = (None, false, None);
        }
    }
}
