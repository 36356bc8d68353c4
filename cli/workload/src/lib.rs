//! Makes load on drives and measures it. It never prompts, draws or exits: a front end supplies
//! consent to [`prepare`], and follows a run as its [`Observer`].
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only vroomctl's own crates use it")]

mod args;
mod assignment;
mod audience;
mod cpus;
mod description;
mod distribution;
mod features;
mod footprint;
mod histogram;
mod incidents;
mod iotlb;
mod job;
mod knee;
mod live;
mod measured;
mod net;
mod observer;
mod offsets;
mod pattern;
mod prepare;
mod random;
mod result;
mod runner;
mod schedule;
mod shares;
mod slots;
mod stream;
mod tally;
mod text;
mod values;
mod warning;
mod workload;
mod write_pool;
mod zones;

pub use args::{IoPattern, RateProcess, WorkloadArgs};
pub use assignment::assign;
pub use cpus::{check_cpus, node_cpus};
pub use description::{Description, QueueChoices};
pub use distribution::Distribution;
pub use features::DriveFeatures;
pub use incidents::IommuCounts;
pub use iotlb::{Probe, ProbeSettings, probe};
pub use net::{NetArgs, NetFigures, NetMode, NetResult, NetWorkload};
pub use observer::{Observer, SoFar};
pub use pattern::is_blank;
pub use prepare::{QueueLimits, prepare};
pub use random::{Random, job_seed, new_seed};
pub use result::{
    BenchResult, Interval, IntervalFigures, MappingFigures, Totals, interval_lengths,
};
pub use runner::run_together;
pub use schedule::RateFigures;
pub use shares::{Extent, Share};
pub use tally::{Figures, Latency, Tally};
pub use text::{bandwidth, counted, grouped, grouped_wide, iops, time};
pub use values::{Count, IoCount, Iops, Rate, Size, Time};
pub use warning::{DriveProblem, MAX_BLANK_SHARE, Warning};
pub use workload::Workload;
pub use zones::ZoneMap;
