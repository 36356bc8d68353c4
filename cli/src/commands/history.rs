use std::path::PathBuf;

use vroom::Error;
use vroom_analysis::history::Acceptance;

use crate::{
    output::{self, Format, counted},
    saved::{self, HistoryDirectory},
    terminal,
};

/// Find the runs at which a drive's figures changed, and what else changed then
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl history nightly --out trends")]
pub struct Args {
    /// Each a tree with the JSON of `run`, `bench` or fio
    #[arg(value_name = "DIR", required = true)]
    directories: Vec<PathBuf>,
    /// Draw the charts in history.html here, beside history.csv
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Make each case's latest run, or this run, the level that a gate holds it to
    #[arg(long, value_name = "RUN", require_equals = true)]
    accept: Option<Option<PathBuf>>,
    /// Accept only the cases with this name, workload or key=value; * stands for any text
    #[arg(long, value_name = "PATTERN", requires = "accept")]
    only: Vec<String>,
    /// Accept only the levels of this drive
    #[arg(long, requires = "accept")]
    serial: Option<String>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let out = self.out.map(HistoryDirectory::new).transpose()?;
        if self.accept.is_some() && !matches!(&self.directories[..], [only] if only.is_dir()) {
            let fix = "name only the directory that the gate has as its baseline";
            return Err(Error::invalid("--accept saves its levels in one directory", fix).into());
        }
        let mut archive = saved::history(&self.directories)?;
        if archive.runs.is_empty() {
            return Err(Error::invalid(
                format!("{:?} has no run that counts", self.directories[0]),
                "name a directory with full runs of `run`, `bench -o json` or fio under it",
            )
            .into());
        }
        if let Some(run) = &self.accept {
            let asked = Acceptance {
                run: run.as_deref(),
                only: &self.only,
                serial: self.serial.as_deref(),
            };
            let count = saved::accept(&mut archive, &self.directories[0], &asked)?;
            output::diagnostic(&format!("Accepted the level of {}", counted(count as u64, "case")));
        }
        let history = archive.findings();
        format.print(&history, terminal::history::text)?;
        match out {
            Some(out) => {
                out.save(&history)?;
                output::diagnostic(&format!("The charts are in {}", out.page().display()));
            }
            None if format == Format::Text => output::diagnostic("For charts, add --out DIR"),
            None => {}
        }
        Ok(())
    }
}
