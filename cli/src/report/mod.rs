//! Results, as people and other programs read them.

pub mod bench;
mod chart;
mod csv;
mod figures;
mod html;
pub mod iotlb;
mod junit;
mod markdown;
pub mod preview;
pub mod summary;

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use vroom::{Error, units::printable};

use crate::{
    output,
    profile::results::{self, Results},
};

type Exporter = fn(&Results) -> Result<String>;

/// The files that are made from `results.json`.
const DERIVED: [(&str, Exporter); 4] = [
    ("results.csv", csv::export),
    ("junit.xml", junit::export),
    ("summary.md", markdown::export),
    ("report.html", html::export),
];

/// Where a run's files go.
pub struct Directory(PathBuf);

impl Directory {
    /// Refuses a place where one of these files would replace one of `inputs`. It makes nothing yet.
    pub fn new(path: PathBuf, writes_results: bool, inputs: &[&Path]) -> Result<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let names = DERIVED
            .iter()
            .map(|(name, _)| *name)
            .chain(writes_results.then_some(results::FILE_NAME));
        let outputs: Vec<_> = names.filter_map(|name| identity(&path.join(name))).collect();
        match inputs
            .iter()
            .map(|input| Results::path(input))
            .find(|input| identity(input).is_some_and(|file| outputs.contains(&file)))
        {
            Some(input) => Err(Error::not_ready(
                format!("writing to {path:?} would overwrite {input:?}"),
                "give --out another directory",
            )
            .into()),
            None => Ok(Self(path)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A reader never finds half of a file.
    fn replace(&self, name: &str, content: &str) -> Result<()> {
        let write = || {
            fs::create_dir_all(&self.0)?;
            let mut draft = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(&self.0)?;
            draft.write_all(content.as_bytes())?;
            draft.persist(self.0.join(name)).map(drop).map_err(|failure| failure.error)
        };
        write().with_context(|| format!("cannot write {:?}", self.0.join(name)))
    }

    pub fn save_results(&self, results: &Results) -> Result<()> {
        self.replace(results::FILE_NAME, &(output::json(results)? + "\n"))
    }

    pub fn save_reports(&self, results: &Results) -> Result<()> {
        DERIVED.iter().try_for_each(|(name, export)| self.replace(name, &export(results)?))
    }
}

/// Text for HTML, SVG or XML, in an element or in an attribute.
fn escaped(text: &str) -> String {
    let line = |line: &str| {
        let entity = |c: char| match c {
            '&' | '<' | '>' | '"' | '\'' => format!("&#{};", c as u32),
            // XML has no way to hold these.
            '\u{fffe}' | '\u{ffff}' => c.escape_default().to_string(),
            _ => c.to_string(),
        };
        printable(line).chars().map(entity).collect::<String>()
    };
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}
