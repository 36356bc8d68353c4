use std::{
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
};

use anyhow::{Context, bail};
use vroom::{
    Admin, Error,
    units::{format_size, parse_number, parse_size},
};

use super::{
    read::{Covered, range_in},
    zone::writable_part,
};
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
    /// The file to write [default: standard input]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Place the data by this handle, counted as `fdp status` lists them
    #[arg(long, value_name = "N", value_parser = parse_number::<u16>)]
    plid: Option<u16>,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(mut self, format: Format) -> anyhow::Result<()> {
        let mut input = files::input(self.input.as_deref())?;
        // Find the input's size, if it has one. Pipes and character devices don't.
        let size = input.stream_position().and_then(|start| {
            let end = input.seek(SeekFrom::End(0))?;
            input.seek(SeekFrom::Start(start)).map(|_| end.saturating_sub(start))
        });
        let size = size.ok().filter(|&size| size > 0);
        if let Some((length, size)) = self.length.zip(size).filter(|(length, size)| length > size) {
            let cause = format!("--length is {length} bytes, and the input has only {size}");
            return Err(Error::invalid(cause, "leave --length out").into());
        }

        let drive = self.device.drive(Intent::Write)?;
        let expected = self.length.or(size);
        let range = range_in(&drive.namespace()?, self.offset, expected)?;
        let range = writable_part(&drive, range, expected.is_some())?;
        let mut namespace = self.consent.unlock(&drive)?;
        if let Some(index) = self.plid {
            let id = Admin::from(drive.clone()).enable_placement(&[index])?[0];
            namespace = namespace.with_placement(id).map_err(Error::from)?;
        }
        let progress = Progress::new();
        let room = range.end - range.start;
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
                let what = if namespace.zones().is_some() { "zone" } else { "namespace" };
                bail!("the {what} ended before the input did; its first {bytes} bytes were written")
            }
            _ => Covered { offset: self.offset, bytes }.print(format, "Wrote and flushed"),
        }
    }
}
