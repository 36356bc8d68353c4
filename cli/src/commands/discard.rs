//! `trim` and `zero`, which differ only in the command that they send.

use anyhow::Context;
use vroom::{
    Error,
    units::{format_size, parse_size},
};

use super::{
    read::{Covered, range_in},
    zone::writable_part,
};
use crate::{
    consent::Consent,
    interrupt,
    output::Format,
    progress::Progress,
    target::{Intent, IoDeviceArgs},
};

/// How many commands are sent in one step. Ctrl-C takes effect between steps.
const STEP_COMMANDS: u64 = 16;
const MAX_STEP_BYTES: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("range").args(["offset", "all"]).required(true))]
pub struct Args {
    #[command(flatten)]
    device: IoDeviceArgs,
    /// Where to start, in bytes; whole blocks
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "length")]
    offset: Option<u64>,
    /// How many bytes; whole blocks
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "offset")]
    length: Option<u64>,
    /// The whole namespace
    #[arg(long, conflicts_with_all = ["offset", "length"])]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Trim,
    Zero,
}

impl Args {
    pub fn run(mut self, kind: Kind, format: Format) -> anyhow::Result<()> {
        let drive = self.device.drive(Intent::Write)?;
        let namespace = drive.namespace()?;
        let range = range_in(&namespace, self.offset.unwrap_or(0), self.length)?;
        if kind == Kind::Zero {
            writable_part(&drive, range.clone(), true)?;
        } else if namespace.zones().is_some() {
            let cause = "the namespace is zoned, so a trim would make no room in it";
            return Err(Error::not_ready(cause, "use `vroomctl zone reset`").into());
        }
        let covered = Covered { offset: range.start, bytes: range.end - range.start };
        let in_blocks = |bytes| namespace.blocks_in(bytes).map_err(Error::from);
        let first = in_blocks(range.start)?;
        let end = in_blocks(range.end)?;

        let mut io = drive.blocking(&self.consent.unlock(&drive)?)?;
        let (activity, verb) =
            if kind == Kind::Trim { ("trimming", "Trimmed") } else { ("zeroing", "Zeroed") };
        let command_blocks = match kind {
            Kind::Trim => namespace.max_trim_blocks(),
            Kind::Zero => namespace.max_write_zeroes_blocks(),
        };
        let most_blocks = MAX_STEP_BYTES / namespace.block_bytes() as u64;
        let progress = Progress::new();
        let step = (STEP_COMMANDS * command_blocks).clamp(1, most_blocks);
        for lba in (first..end).step_by(step as usize) {
            let done = (lba - first) * namespace.block_bytes() as u64;
            interrupt::check().with_context(|| format!("after {activity} {done} bytes"))?;
            progress.update(activity, done as f64 / covered.bytes as f64, || format_size(done));
            let blocks = step.min(end - lba);
            if kind == Kind::Trim { io.trim(lba, blocks) } else { io.write_zeroes(lba, blocks) }?;
        }
        io.flush()?;
        drop(progress);
        covered.print(format, verb)
    }
}
