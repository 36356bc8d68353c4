use std::path::PathBuf;

use vroom::units::parse_percent;
use vroom_analysis::{Reference, history::Subject, judge};
use vroom_results::Metric;

use super::run::verdict;
use crate::{
    output::Format,
    saved::{self, Directory},
    terminal,
};

/// Judge saved results against a saved baseline
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vroomctl compare main/results.json new/results.json --out verdict"
)]
pub struct Args {
    /// The baseline: a results.json or its directory, a history, or the JSON of `bench` or fio
    old: PathBuf,
    /// The results to judge; in a directory, each JSON file of `bench` or fio is a repeat
    new: PathBuf,
    /// The tolerance for throughput [default: the profile's, or else 5%]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_regression: Option<f64>,
    /// The tolerance for p50 [default: the profile's, or else none]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_p50_regression: Option<f64>,
    /// The tolerance for p99 [default: the profile's, or else none]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    max_p99_regression: Option<f64>,
    /// Also write the judged results and their reports here
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let mut new = saved::results(&self.new)?;
        let subject = Subject {
            profile: new.imported_from.is_none().then_some(&new.name),
            cases: new.cases.iter().map(|case| case.name.clone()).collect(),
            results: Some(&new),
        };
        let old = saved::baseline(&self.old, &subject)?;
        let inputs = [self.old.as_path(), &self.new];
        let directory = self.out.map(|path| Directory::for_results(path, &inputs)).transpose()?;
        let tolerances = [self.max_regression, self.max_p50_regression, self.max_p99_regression];
        for (metric, percent) in Metric::ALL.into_iter().zip(tolerances) {
            let Some(percent) = percent else { continue };
            new.cases.iter_mut().for_each(|case| case.expect.override_tolerance(metric, percent));
        }
        judge(&mut new, &Reference::baseline(&old));
        if let Some(mut directory) = directory {
            directory.start(&new)?;
        }
        format.print(&new, terminal::results::text)?;
        verdict(&new)
    }
}
