//! Results go to standard output, and everything else to standard error.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, SystemTime},
};

use anyhow::Context;
use rustix::pipe::PIPE_BUF;
use serde::Serialize;
use vroom::{
    spec::Timestamp,
    units::{format_duration, printable},
};
use vroom_results::json;

use crate::interrupt;

pub use vroom::units::{bandwidth, counted, grouped, hex, iops, time};
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "normal")]
    Text,
    Json,
}

impl Format {
    /// Prints one line of a continuous stream. Unlike `print`, this fails once the reader has
    /// closed the pipe.
    pub fn print_line(self, line: &str) -> anyhow::Result<()> {
        raw((if self == Self::Text { printable(line) } else { line.into() } + "\n").as_bytes())
    }

    /// Prints a command's result: `content` as JSON, or what `text` makes of it.
    pub fn print<T: Serialize>(
        self,
        content: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = match self {
            Self::Text => inert(text(content).trim_end()),
            Self::Json => json(content)?,
        };
        // A closed pipe is not an error here, so that the command's own exit status still counts.
        raw((text + "\n").as_bytes())
            .or_else(|error| if error.is::<PipeClosed>() { Ok(()) } else { Err(error) })
    }

    /// Like `print`, but in text format any given `bytes` are printed instead of the text.
    pub fn print_or_dump<T: Serialize>(
        self,
        bytes: Option<&[u8]>,
        content: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        match bytes {
            Some(bytes) if self == Self::Text => binary(0, bytes),
            _ => self.print(content, text),
        }
    }
}

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);

/// Whether standard output has got anything.
pub fn has_printed() -> bool {
    HAS_PRINTED.load(Ordering::Relaxed)
}

/// Prints bytes as they are.
pub fn raw(bytes: &[u8]) -> anyhow::Result<()> {
    HAS_PRINTED.store(true, Ordering::Relaxed);
    explain_stdout(print_to(io::stdout().lock(), bytes)?)
}

pub fn explain_stdout(written: io::Result<()>) -> anyhow::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::msg(PipeClosed))
        }
        written => written.context("cannot write to standard output"),
    }
}

pub fn diagnostic(text: &str) {
    // Ignore a failed write, because without standard error there is nowhere to report it.
    let _ = print_to(io::stderr().lock(), (inert(text) + "\n").as_bytes());
}

/// Writes `bytes` to a stream. The outer error means that a signal arrived while the reader had
/// stalled.
fn print_to(stream: impl AsFd, mut bytes: &[u8]) -> vroom::Result<io::Result<()>> {
    // After a signal, allow this long for the write, because an interrupted command's results are
    // still worth printing.
    let mut grace = Duration::from_secs(2);
    while !bytes.is_empty() {
        interrupt::wait_until_writable(stream.as_fd(), &mut grace)?;
        // A pipe that is writable takes this much without blocking.
        match rustix::io::write(&stream, &bytes[..bytes.len().min(PIPE_BUF)]) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) => return Ok(Err(error.into())),
        }
    }
    Ok(Ok(()))
}

/// Keeps line breaks, and escapes every other control character.
pub fn inert(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// Lays rows out in left-aligned columns.
pub fn columns<R: AsRef<[String]>>(indent: &str, rows: &[R]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.as_ref().get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let count = rows.iter().map(|row| row.as_ref().len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..count).map(width).collect();
    let line = |row: &R| {
        let cells =
            row.as_ref().iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        format!("{indent}{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// Columns under a heading.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    columns("", &[heading.map(String::from)].into_iter().chain(rows).collect::<Vec<_>>())
}

/// Lays out names and their values in two columns.
pub fn facts<'a>(lines: impl IntoIterator<Item = (&'a str, String)>) -> String {
    columns(
        "",
        &lines.into_iter().map(|(name, value)| [name.to_owned(), value]).collect::<Vec<_>>(),
    )
}

/// Formats the drive's timestamp: as a date if a host has set the drive's clock, and otherwise as
/// the time since a reset.
pub fn clock(time: Timestamp) -> String {
    const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
    match Duration::from_millis(time.milliseconds()) {
        since if !time.was_set() => format!("{} after a reset", format_duration(since)),
        since if since < YEAR_10000 => {
            humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since).to_string()
        }
        _ => format!("{} ms after 1970", grouped(time.milliseconds())),
    }
}

/// A hex dump. Each line has an offset, and sixteen bytes both in hexadecimal and as text.
pub fn hex_dump(start: u64, bytes: &[u8]) -> String {
    let line = |(offset, bytes): (u64, &[u8])| {
        let hex: String = bytes.iter().map(|byte| format!(" {byte:02x}")).collect();
        let shown =
            |&byte: &u8| if byte.is_ascii_graphic() || byte == b' ' { byte as char } else { '.' };
        format!("{offset:08x} {hex:48}  |{}|\n", bytes.iter().map(shown).collect::<String>())
    };
    (start..).step_by(16).zip(bytes.chunks(16)).map(line).collect()
}

/// Prints a drive's bytes as they are or, on a terminal, as a dump.
pub fn binary(start: u64, bytes: &[u8]) -> anyhow::Result<()> {
    if io::stdout().is_terminal() { raw(hex_dump(start, bytes).as_bytes()) } else { raw(bytes) }
}

/// Standard output was closed by its reader. That ends a command quietly, and is no failure.
#[derive(Debug)]
pub struct PipeClosed;

impl std::fmt::Display for PipeClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

pub fn warnings(all: &[impl Display]) -> String {
    all.iter().map(|warning| format!("Warning: {warning}.\n")).collect()
}
