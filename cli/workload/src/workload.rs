//! A workload with its defaults filled in and its values checked.

use std::{ops::Range, time::Duration};

use serde::{Serialize, Serializer};
use vroom::{Error, Result, units::format_size};

use crate::{
    args::{IoPattern, RateProcess, WorkloadArgs},
    distribution::Distribution,
    measured::Operation,
    random,
    shares::{BlockSplit, Extent},
    values::{Count, IoCount, Percentage, Time},
    warning::Warning,
};

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);
const MAX_BLOCK_BYTES: u64 = 1 << 30;
const DEFAULT_DEPTH: usize = 32;

/// Sizes are in bytes, and times serialize as seconds.
#[derive(Clone, Debug, Serialize)]
pub struct Workload {
    pub rw: IoPattern,
    /// With `bssplit`, the largest size.
    pub bs: u64,
    pub bssplit: Option<BlockSplit>,
    pub iodepth: usize,
    pub numjobs: usize,
    #[serde(serialize_with = "optional_seconds")]
    pub runtime: Option<Duration>,
    #[serde(serialize_with = "seconds")]
    pub ramp_time: Duration,
    pub number_ios: Option<u64>,
    #[serde(serialize_with = "optional_extent")]
    pub size: Option<Extent>,
    #[serde(serialize_with = "extent")]
    pub offset: Extent,
    pub random_distribution: Distribution,
    /// 100 for a workload that only reads, and 0 for one that only writes or trims.
    pub rwmixread: u8,
    pub rate_iops: Option<u64>,
    pub rate_process: RateProcess,
    pub fsync: Option<u64>,
    pub fua: bool,
    /// Indices into the namespace's placement handles.
    pub plids: Vec<u16>,
    pub verify: bool,
    pub seed: u64,
    /// A multiple of `bs` times `iodepth`, or `bs` for one buffer that all writes share.
    pub buffer_size: u64,
    pub cpus: Vec<usize>,
    #[serde(skip)]
    pub has_own_depth: bool,
    #[serde(skip)]
    pub has_own_buffer_size: bool,
    /// For a trial: the most bytes of its range that it uses.
    #[serde(skip)]
    pub max_size: u64,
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

/// Bytes are a number, and a share is text.
fn extent<S: Serializer>(extent: &Extent, to: S) -> Result<S::Ok, S::Error> {
    match extent {
        Extent::Bytes(bytes) => bytes.serialize(to),
        Extent::Share(share) => share.serialize(to),
    }
}

fn optional_extent<S: Serializer>(size: &Option<Extent>, to: S) -> Result<S::Ok, S::Error> {
    match size {
        Some(size) => extent(size, to),
        None => to.serialize_none(),
    }
}

pub(crate) fn require(holds: bool, cause: &str, fix: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(cause, fix)) }
}

impl TryFrom<WorkloadArgs> for Workload {
    type Error = Error;

    fn try_from(args: WorkloadArgs) -> Result<Self> {
        let rw = args.rw.unwrap_or(IoPattern::RandRead);
        let largest = args.bssplit.iter().flat_map(BlockSplit::sizes).max();
        require(args.bs.and(largest).is_none(), "bs and bssplit both give sizes", "leave one out")?;
        let bs = largest.unwrap_or(args.bs.map_or(4096, u64::from));
        let iodepth = args.iodepth.map_or(DEFAULT_DEPTH, usize::from);
        for (name, is_zero) in [
            ("bs", bs == 0),
            ("iodepth", iodepth == 0),
            ("numjobs", args.numjobs == Some(Count(0))),
            ("runtime", args.runtime == Some(Time(Duration::ZERO))),
            ("number-ios", args.number_ios == Some(IoCount(0))),
            ("size", args.size.is_some_and(Extent::is_zero)),
            ("rate-iops", args.rate_iops.is_some_and(|rate| rate.iops == 0)),
        ] {
            require(!is_zero, &format!("{name} is zero"), "give more, or leave it out")?;
        }
        require(bs <= MAX_BLOCK_BYTES, "bs is too large", "use at most 1g")?;

        let rwmixread = match rw {
            IoPattern::Read | IoPattern::RandRead => 100,
            IoPattern::Write
            | IoPattern::RandWrite
            | IoPattern::Append
            | IoPattern::Trim
            | IoPattern::RandTrim => 0,
            IoPattern::Rw | IoPattern::RandRw => args.rwmixread.map_or(50, u8::from),
        };
        require(rwmixread <= 100, "rwmixread is a percentage", "use 0 to 100")?;
        require(
            args.rwmixread.is_none_or(|Percentage(asked)| asked == rwmixread),
            "rwmixread needs a mixed workload",
            "set rw to rw or randrw",
        )?;
        let writes = rwmixread < 100 && !rw.is_trim();
        let doing = if rw.is_trim() { "trims" } else { "reads" };
        let fix = "set rw to write, randwrite, rw or randrw";
        let cause = format!("verify checks what was written, and this workload only {doing}");
        require(!args.verify || writes, &cause, fix)?;
        // As in fio, 0 means never.
        let fsync = args.fsync.map(u64::from).filter(|&writes| writes > 0);
        // A mix may be swept up to 100% reads.
        for (name, is_set) in
            [("fsync", fsync.is_some()), ("fua", args.fua), ("plids", args.plids.is_some())]
        {
            let cause = format!("{name} is about writes, and this workload only {doing}");
            require(!is_set || writes || rw.is_mixed(), &cause, fix)?;
        }

        let random_distribution = args.random_distribution.unwrap_or_default();
        let is_uniform = random_distribution == Distribution::Uniform;
        require(
            is_uniform || rw.is_random(),
            "random-distribution needs a random workload",
            "set rw to randread, randwrite, randrw or randtrim",
        )?;
        require(
            is_uniform || !args.verify,
            "verify writes every place equally often",
            "leave verify or random-distribution out",
        )?;

        require(
            args.rate_process.is_none() || args.rate_iops.is_some(),
            "rate-process needs a rate",
            "set rate-iops too",
        )?;
        if let Some(rate) = args.rate_iops.filter(|rate| rate.could_be_list && rw.is_mixed()) {
            return Err(Error::invalid(
                format!(
                    "with its comma, rate-iops could be {rate} or, as in fio, a rate for each direction"
                ),
                "give the sum of reads and writes without a comma, and divide it with rwmixread",
            ));
        }

        let in_flight_bytes = bs.saturating_mul(iodepth as u64);
        let buffer_size = args.buffer_size.map_or(in_flight_bytes, u64::from);
        let is_shared =
            buffer_size == bs && rwmixread == 0 && writes && !args.verify && largest.is_none();
        require(
            buffer_size >= in_flight_bytes || is_shared,
            "buffer-size is less than the I/Os in flight need",
            &format!("give at least bs times iodepth, {}", format_size(in_flight_bytes)),
        )?;
        Ok(Self {
            rw,
            bs,
            bssplit: args.bssplit,
            iodepth,
            numjobs: args.numjobs.map_or(1, usize::from),
            runtime: args
                .runtime
                .map(Into::into)
                .or(args.number_ios.is_none().then_some(DEFAULT_RUNTIME)),
            ramp_time: args.ramp_time.map_or(Duration::ZERO, Into::into),
            number_ios: args.number_ios.map(Into::into),
            size: args.size,
            offset: args.offset.unwrap_or(Extent::Bytes(0)),
            random_distribution,
            rwmixread,
            rate_iops: args.rate_iops.map(|rate| rate.iops),
            rate_process: args.rate_process.unwrap_or_default(),
            fsync,
            fua: args.fua,
            plids: args.plids.map_or(Vec::new(), |list| list.indices()),
            verify: args.verify,
            seed: args.seed.map_or_else(random::new_seed, u64::from),
            buffer_size: if is_shared { bs } else { buffer_size - buffer_size % in_flight_bytes },
            cpus: args.cpus.map_or(Vec::new(), |list| list.cpus),
            has_own_depth: args.iodepth.is_some(),
            has_own_buffer_size: args.buffer_size.is_some(),
            max_size: u64::MAX,
        })
    }
}

impl Workload {
    /// Whether it writes or trims, and so needs consent.
    pub fn changes_data(&self) -> bool {
        self.rwmixread < 100
    }

    pub fn writes(&self) -> bool {
        self.changes_data() && !self.rw.is_trim()
    }

    /// What it does when it does not read.
    #[inline]
    pub(crate) fn change(&self) -> Operation {
        if self.rw.is_trim() { Operation::Trim } else { Operation::Write }
    }

    /// The size of each kind of its I/Os.
    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.bssplit.iter().flat_map(BlockSplit::sizes).chain([self.bs])
    }

    pub fn in_flight_bytes(&self) -> u64 {
        self.bs.saturating_mul(self.iodepth as u64)
    }

    /// The bytes that it asks for in a namespace of `end`, which they may exceed. A share is rounded
    /// inwards: its start to the smallest I/O, as in fio, and its end to a block.
    pub fn range(&self, block: u64, end: u64) -> Range<u64> {
        let (asked_start, start) = match self.offset {
            Extent::Bytes(bytes) => (bytes, bytes),
            Extent::Share(share) => {
                let smallest = self.sizes().fold(self.bs, u64::min);
                (share.of(end), share.of(end).checked_next_multiple_of(smallest).unwrap_or(end))
            }
        };
        let asked_end = match self.size {
            None => end,
            Some(Extent::Bytes(bytes)) => start.saturating_add(bytes),
            Some(Extent::Share(share)) => asked_start.saturating_add(share.of(end)) / block * block,
        };
        start..asked_end.clamp(start, start.saturating_add(self.max_size))
    }

    pub fn reads(&self) -> bool {
        self.rwmixread > 0
    }

    pub(crate) fn shares_buffer(&self) -> bool {
        self.buffer_size < self.in_flight_bytes()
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
        let each = if self.rw.is_trim() { 0 } else { self.buffer_size };
        each.saturating_mul(self.numjobs as u64).saturating_mul(drives as u64)
    }
}
