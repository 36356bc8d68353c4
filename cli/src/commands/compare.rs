use std::path::PathBuf;

use super::run::{load_results, verdict};
use crate::{
    output::Format,
    profile::{
        gate::{self, Baseline},
        parse_percent,
    },
    report::{Directory, summary},
};

/// Judge saved results against a saved baseline
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vroomctl compare main/results.json new/results.json --out verdict"
)]
pub struct Args {
    /// The baseline: a results.json, or its directory
    old: PathBuf,
    /// The results to judge
    new: PathBuf,
    /// The tolerance for throughput [default: the profile's, or else 5%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_regression: Option<f64>,
    /// The tolerance for p99 [default: the profile's, or else none]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_p99_regression: Option<f64>,
    /// Also write the judged results and their reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let (old, mut new) = (load_results(&self.old)?, load_results(&self.new)?);
        let inputs = [self.old.as_path(), &self.new];
        let directory = self.out.map(|path| Directory::for_results(path, &inputs)).transpose()?;
        for expect in new.cases.iter_mut().map(|case| &mut case.expect) {
            expect.max_regression = self.max_regression.or(expect.max_regression);
            expect.max_p99_regression = self.max_p99_regression.or(expect.max_p99_regression);
        }
        gate::judge(&mut new, Some(&Baseline::new(&old)));
        if let Some(mut directory) = directory {
            directory.start(&new)?;
        }
        format.print(&new, summary::text)?;
        verdict(&new)
    }
}
