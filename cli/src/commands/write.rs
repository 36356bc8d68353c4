use std::{
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
};

use anyhow::{Context, bail};
use vroom::units::{format_size, parse_size};

use super::read::{Covered, range_in};
use crate::{
    consent::Consent,
    files, interrupt,
    output::Format,
    progress::Progress,
    target::{Intent, IoDeviceArgs},
    transfer,
};

/// Write a file or a pipe to any offset, and flush it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vroomctl write 0000:01:00.0 --offset 0 --input disk.img --destroy SERIAL"
)]
pub struct Args {
    #[command(flatten)]
    device: IoDeviceArgs,
    /// Where to start, in bytes
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    offset: u64,
    /// Exactly this many bytes [default: all of the input]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    length: Option<u64>,
    /// Where they come from [default: standard input]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(mut self, format: Format) -> anyhow::Result<()> {
        let mut input = files::input(self.input.as_deref())?;
        // Pipes and character devices have no size.
        let size = input.stream_position().and_then(|start| {
            let end = input.seek(SeekFrom::End(0))?;
            input.seek(SeekFrom::Start(start)).map(|_| end.saturating_sub(start))
        });
        let size = size.ok().filter(|&size| size > 0);
        if let Some((length, size)) = self.length.zip(size).filter(|(length, size)| length > size) {
            let cause = format!("--length is {length} bytes, and the input has only {size}");
            return Err(vroom::Error::invalid(cause, "leave --length out").into());
        }

        let (drive, expected) = (self.device.drive(Intent::Write)?, self.length.or(size));
        let range = range_in(&drive.namespace()?, self.offset, expected)?;
        let namespace = self.consent.unlock(&drive)?;
        let (progress, room) = (Progress::new(), range.end - range.start);
        let show =
            |done| progress.update("writing", done as f64 / room as f64, || format_size(done));
        let bytes = transfer::write(&drive, namespace, range, &mut input, show)
            .context("only a part may have been written")?;
        drop(progress);

        let has_more = || anyhow::Ok(interrupt::wait_for(move || input.read(&mut [0]))?? > 0);
        match expected {
            Some(expected) if bytes < expected => {
                bail!("the input ended after {bytes} of {expected} bytes; those were written")
            }
            None if bytes == room && has_more()? => {
                bail!(
                    "the namespace ended before the input did; its first {bytes} bytes were written"
                )
            }
            _ => Covered { offset: self.offset, bytes }.print(format, "Wrote and flushed"),
        }
    }
}
