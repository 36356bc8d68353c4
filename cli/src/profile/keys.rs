//! The keys that make up a case, whether they come from the target, a workload or a matrix.

use clap::ValueEnum;
use vroom::{
    Choice, PageSize, Result,
    profile::{Node, ProfileTarget},
    units::{parse_count, parse_duration, parse_io_count, parse_number, parse_size},
};

use crate::workload::{Access, CpuList, RateProcess, WorkloadArgs};

pub const WORKLOAD_KEYS: &[&str] = &[
    "rw",
    "bs",
    "iodepth",
    "numjobs",
    "runtime",
    "ramp_time",
    "number_ios",
    "size",
    "offset",
    "rwmixread",
    "rate_iops",
    "rate_process",
    "verify",
    "seed",
    "buffer_size",
    "cpus",
    "engine",
];

pub const PATTERNS: &[&str] = &["read", "write", "rw", "randread", "randwrite", "randrw"];

/// Every key that a matrix can vary.
pub fn case_keys() -> Vec<&'static str> {
    [WORKLOAD_KEYS, ProfileTarget::KEYS].concat()
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Engine {
    #[default]
    Native,
    Fio,
    IoUring,
    IoUringPolled,
    Libaio,
    Psync,
}

impl Engine {
    pub const NAMES: [&str; 6] =
        ["native", "fio", "io_uring", "io_uring_polled", "libaio", "psync"];
    const ALL: [Self; 6] =
        [Self::Native, Self::Fio, Self::IoUring, Self::IoUringPolled, Self::Libaio, Self::Psync];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn is_kernel(self) -> bool {
        !matches!(self, Self::Native | Self::Fio)
    }
}

/// All that the keys of one case have said.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys {
    pub target: ProfileTarget,
    pub args: WorkloadArgs,
    pub engine: Engine,
}

pub fn boolean(value: &Node) -> Result<bool> {
    Ok(value.word(&["false", "true", "no", "yes", "off", "on", "0", "1"])? % 2 == 1)
}

pub fn number<T: TryFrom<u64>>(value: &Node) -> Result<T> {
    value.parse(&[], parse_count)
}

/// The shortest exact spelling of a size.
fn size_label(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(4) * u32::from(bytes != 0);
    format!("{}{}", bytes >> (10 * power), ["", "k", "m", "g", "t"][power as usize])
}

/// A list of CPUs with commas between its items, and no spaces. Ranges stay as they were written.
fn cpus_label(list: &str) -> String {
    let items: Vec<_> = list.split([',', ' ', '[', ']']).filter(|item| !item.is_empty()).collect();
    items.join(",").replace(",-", "-").replace("-,", "-")
}

impl Keys {
    /// Takes one key's value. Returns it in one spelling, however it was written, for a case's name.
    pub fn set(&mut self, key: &str, value: &Node) -> Result<String> {
        let args = &mut self.args;
        let size =
            |place: &mut Option<u64>| Ok(size_label(*place.insert(value.parse(&[], parse_size)?)));
        let time = |place: &mut Option<_>| {
            Ok(humantime::format_duration(*place.insert(value.parse(&[], parse_duration)?))
                .to_string())
        };
        match key {
            "rw" => {
                let parse = |text: &str| {
                    Access::from_str(text, true)
                        .map_err(|_| format!("{text:?} is not one of {}", PATTERNS.join(", ")))
                };
                Ok(args.rw.insert(value.parse(PATTERNS, parse)?).name())
            }
            "bs" => size(&mut args.bs),
            "size" => size(&mut args.size),
            "offset" => size(&mut args.offset),
            "buffer_size" => size(&mut args.buffer_size),
            "number_ios" => {
                Ok(args.number_ios.insert(value.parse(&[], parse_io_count)?).to_string())
            }
            "runtime" => time(&mut args.runtime),
            "ramp_time" => time(&mut args.ramp_time),
            "iodepth" => Ok(args.iodepth.insert(number(value)?).to_string()),
            "numjobs" => Ok(args.numjobs.insert(number(value)?).to_string()),
            "rwmixread" => Ok(args
                .rwmixread
                .insert(value.parse(&[], WorkloadArgs::parse_rwmixread)?)
                .to_string()),
            "rate_iops" => Ok(args.rate_iops.insert(number(value)?).to_string()),
            "rate_process" => {
                let process = RateProcess::value_variants()[value.word(&RateProcess::NAMES)?];
                Ok(args.rate_process.insert(process).name().into())
            }
            "seed" => Ok(args.seed.insert(value.parse(&[], parse_number)?).to_string()),
            "verify" => {
                args.verify = boolean(value)?;
                Ok(args.verify.to_string())
            }
            "cpus" => {
                let list = value.items().iter().map(Node::text).collect::<Result<Vec<_>>>()?;
                let cpus: CpuList = list.join(",").parse().map_err(|why| value.error(why))?;
                args.cpus = Some(cpus);
                Ok(cpus_label(&list.join(",")))
            }
            "engine" => {
                self.engine = Engine::ALL[value.word(&Engine::NAMES)?];
                Ok(self.engine.name().into())
            }
            _ => self.set_target(key, value),
        }
    }

    fn set_target(&mut self, key: &str, value: &Node) -> Result<String> {
        let target = &mut self.target;
        target.set(key, value)?;
        Ok(match key {
            "device" => {
                target.devices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
            }
            "backend" => target.backend.to_string(),
            "page_size" => Choice::<PageSize>::to_string(&target.page_size),
            "protection" => target.protection.to_string(),
            _ => humantime::format_duration(target.timeout.unwrap_or_default()).to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn every_flag_of_bench_is_a_key() {
        let command = WorkloadArgs::augment_args(clap::Command::new("bench"));
        let flags = command.get_arguments().map(|flag| flag.get_id().as_str());
        assert!(flags.chain(["engine"]).eq(WORKLOAD_KEYS.iter().copied()));
    }
}
