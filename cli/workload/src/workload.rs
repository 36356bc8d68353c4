//! A workload with its defaults filled in and its values checked.

use std::time::Duration;

use serde::{Serialize, Serializer};
use vroom::{Error, Result, units::format_size};

use crate::{
    args::{IoPattern, RateProcess, WorkloadArgs},
    random,
    values::{Count, IoCount, Iops, Percentage, Size, Time},
    warning::Warning,
};

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);
const MAX_BLOCK_BYTES: u64 = 1 << 30;
const DEFAULT_DEPTH: usize = 32;

/// Sizes are in bytes, and times serialize as seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub rw: IoPattern,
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
    /// A multiple of `bs` times `iodepth`, or `bs` for one buffer that all writes share.
    pub buffer_size: u64,
    pub cpus: Vec<usize>,
    #[serde(skip)]
    pub has_own_depth: bool,
    #[serde(skip)]
    pub has_own_buffer_size: bool,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    time.as_secs_f64().serialize(serializer)
}

pub(crate) fn optional_seconds<S: Serializer>(
    time: &Option<Duration>,
    to: S,
) -> Result<S::Ok, S::Error> {
    time.map(|time| time.as_secs_f64()).serialize(to)
}

pub(crate) fn require(holds: bool, cause: &str, fix: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(cause, fix)) }
}

impl TryFrom<WorkloadArgs> for Workload {
    type Error = Error;

    fn try_from(args: WorkloadArgs) -> Result<Self> {
        let rw = args.rw.unwrap_or(IoPattern::RandRead);
        let bs = args.bs.map_or(4096, u64::from);
        let iodepth = args.iodepth.map_or(DEFAULT_DEPTH, usize::from);
        for (name, is_zero) in [
            ("bs", bs == 0),
            ("iodepth", iodepth == 0),
            ("numjobs", args.numjobs == Some(Count(0))),
            ("runtime", args.runtime == Some(Time(Duration::ZERO))),
            ("number-ios", args.number_ios == Some(IoCount(0))),
            ("size", args.size == Some(Size(0))),
            ("rate-iops", args.rate_iops == Some(Iops(0))),
        ] {
            require(!is_zero, &format!("{name} is zero"), "give more, or leave it out")?;
        }
        require(bs <= MAX_BLOCK_BYTES, "bs is too large", "use at most 1g")?;

        let rwmixread = match rw {
            IoPattern::Read | IoPattern::RandRead => 100,
            IoPattern::Write | IoPattern::RandWrite => 0,
            IoPattern::Rw | IoPattern::RandRw => args.rwmixread.map_or(50, u8::from),
        };
        require(rwmixread <= 100, "rwmixread is a percentage", "use 0 to 100")?;
        require(
            args.rwmixread.is_none_or(|Percentage(asked)| asked == rwmixread),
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
        let buffer_size = args.buffer_size.map_or(in_flight_bytes, u64::from);
        let is_shared = buffer_size == bs && rwmixread == 0 && !args.verify;
        require(
            buffer_size >= in_flight_bytes || is_shared,
            "buffer-size is less than the I/Os in flight need",
            &format!("give at least bs times iodepth, {}", format_size(in_flight_bytes)),
        )?;
        Ok(Self {
            rw,
            bs,
            iodepth,
            numjobs: args.numjobs.map_or(1, usize::from),
            runtime: args
                .runtime
                .map(Into::into)
                .or(args.number_ios.is_none().then_some(DEFAULT_RUNTIME)),
            ramp_time: args.ramp_time.map_or(Duration::ZERO, Into::into),
            number_ios: args.number_ios.map(Into::into),
            size: args.size.map(Into::into),
            offset: args.offset.map_or(0, u64::from),
            rwmixread,
            rate_iops: args.rate_iops.map(Into::into),
            rate_process: args.rate_process.unwrap_or_default(),
            verify: args.verify,
            seed: args.seed.map_or_else(random::new_seed, u64::from),
            buffer_size: if is_shared { bs } else { buffer_size - buffer_size % in_flight_bytes },
            cpus: args.cpus.map_or(Vec::new(), |list| list.cpus),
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

    pub(crate) fn shares_buffer(&self) -> bool {
        self.buffer_size < self.bs.saturating_mul(self.iodepth as u64)
    }

    /// Lowers the depth to `most`, unless the user chose it.
    pub fn fit_default_depth(&mut self, most: usize) {
        if !self.has_own_depth && (1..self.iodepth).contains(&most) {
            let in_flight_bytes = self.bs * most as u64;
            let rounds =
                if self.has_own_buffer_size { self.buffer_size / in_flight_bytes } else { 1 };
            (self.iodepth, self.buffer_size) = (most, (rounds * in_flight_bytes).max(self.bs));
        }
    }

    pub fn lowered_depth_warning(&self) -> Option<Warning> {
        let is_lowered = !self.has_own_depth && self.iodepth < DEFAULT_DEPTH;
        is_lowered.then_some(Warning::LoweredDepth { from: DEFAULT_DEPTH, to: self.iodepth })
    }

    /// The DMA memory for all jobs on this many drives.
    pub fn buffer_bytes(&self, drives: usize) -> u64 {
        let each = self.buffer_size.max(self.bs.saturating_mul(self.iodepth as u64));
        each.saturating_mul(self.numjobs as u64).saturating_mul(drives as u64)
    }
}
