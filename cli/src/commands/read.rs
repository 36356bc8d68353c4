use std::path::PathBuf;

use serde::Serialize;
use vroom::{
    Error, Namespace,
    units::{format_size, parse_size},
};

use crate::{
    files::Output,
    output::{Format, hex_dump},
    progress::Progress,
    target::{Intent, IoDeviceArgs},
    transfer,
};

/// Copy any range of bytes to a file or a pipe
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl read 0000:01:00.0 --offset 1m --length 4k | xxd")]
pub struct Args {
    #[command(flatten)]
    device: IoDeviceArgs,
    /// Where to start, in bytes
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0")]
    offset: u64,
    /// How many bytes [default: to the end]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    length: Option<u64>,
    /// Where they go [default: standard output; a terminal gets a hex dump]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// The byte range that `read`, `write`, `trim` or `zero` has covered.
#[derive(Serialize)]
pub struct Covered {
    pub offset: u64,
    pub bytes: u64,
}

impl Covered {
    pub fn print(&self, format: Format, verb: &str) -> anyhow::Result<()> {
        format.print(self, |done| {
            format!("{verb} {} at byte {}.", format_size(done.bytes), done.offset)
        })
    }
}

/// The bytes from `offset`, to the end unless a length is given.
pub fn range_in(
    namespace: &Namespace,
    offset: u64,
    length: Option<u64>,
) -> vroom::Result<std::ops::Range<u64>> {
    let size = namespace.bytes();
    let end = length.map_or(Some(size.max(offset)), |length| offset.checked_add(length));
    end.filter(|&end| end <= size).map(|end| offset..end).ok_or_else(|| {
        let what = length.map_or(format!("byte {offset} lies"), |length| {
            format!("{length} bytes at byte {offset} reach")
        });
        Error::invalid(
            format!("{what} past the end"),
            format!("stay within the namespace's {size} bytes"),
        )
    })
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let drive = self.device.drive(Intent::Read)?;
        let namespace = drive.namespace()?;
        let range = range_in(&namespace, self.offset, self.length)?;
        let mut output = Output::open(self.output.as_deref())?;
        let Output { is_stdout, is_terminal, .. } = output;
        if is_stdout && format == Format::Json {
            return Err(Error::invalid(
                "the data and the JSON cannot share standard output",
                "add --output FILE",
            )
            .into());
        }

        let others = drive.other_users();
        if !others.is_empty() {
            crate::output::diagnostic(&format!(
                "The drive is in use, so the data may be torn: {}.",
                others.join("; ")
            ));
        }
        let covered = Covered { offset: range.start, bytes: range.end - range.start };
        let progress = Progress::new();
        let mut done = 0;
        transfer::read(&drive, namespace, range, |data| {
            if is_terminal {
                output.write(hex_dump(covered.offset + done, data).as_bytes())?;
            } else {
                output.write(data)?;
            }
            done += data.len() as u64;
            if !is_terminal {
                progress
                    .update("reading", done as f64 / covered.bytes as f64, || format_size(done));
            }
            Ok(())
        })?;
        output.finish()?;
        drop(progress);
        if is_stdout { Ok(()) } else { covered.print(format, "Read") }
    }
}
