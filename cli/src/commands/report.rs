use std::path::{Path, PathBuf};

use vroom_results::{FILE_NAME, Results};

use crate::{
    output::{self, Format},
    saved::{self, Directory},
    terminal,
};

/// Redraw the reports from saved results; several runs go side by side
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl report monday friday --out week")]
pub struct Args {
    /// Each a results.json or its directory, or the JSON of `bench` or fio
    #[arg(required = true)]
    results: Vec<PathBuf>,
    /// Where the reports go [default: beside the results, or for several, here]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let runs = self.results.iter().map(|path| Ok((path.as_path(), saved::results(path)?)));
        let results = side_by_side(runs.collect::<vroom::Result<_>>()?);
        let beside = Results::path(&self.results[0])
            .parent()
            .filter(|parent| self.results.len() == 1 && *parent != Path::new(""))
            .map(PathBuf::from);
        let inputs: Vec<_> = self.results.iter().map(PathBuf::as_path).collect();
        let directory = Directory::for_reports(self.out.or(beside).unwrap_or(".".into()), &inputs)?;
        directory.save_reports(&results)?;
        format.print(&results, terminal::results::text)?;
        output::diagnostic(&format!("The reports are in {}", directory.path().display()));
        Ok(())
    }
}

/// A run's name is that of its directory, or of its file if that is not a results.json.
fn label(path: &Path) -> String {
    let named = path.parent().filter(|_| path.ends_with(FILE_NAME)).unwrap_or(path);
    match named.to_string_lossy().trim_end_matches('/') {
        "" => ".".into(),
        name => name.into(),
    }
}

/// Merges runs into one set of results, in which `run` is a further key of each case's matrix.
fn side_by_side(mut runs: Vec<(&Path, Results)>) -> Results {
    if runs.len() > 1 {
        for (path, run) in &mut runs {
            let label = label(path);
            run.side_by_side.insert(label.clone(), run.origin());
            for claim in &mut run.claims {
                claim.name = format!("{label}: {}", claim.name);
                claim.case = format!("{label}: {}", claim.case);
            }
            for case in &mut run.cases {
                case.name = format!("{label}: {}", case.name);
                case.parameters.insert("run".into(), label.clone());
            }
        }
    }
    let merge = |mut all: Results, run: Results| {
        if all.name != run.name {
            all.name = format!("{} and {}", all.name, run.name);
        }
        all.verdict = all.verdict.max(run.verdict);
        all.complete &= run.complete;
        all.quick |= run.quick;
        all.failure = all.failure.or(run.failure);
        all.baseline = all.baseline.or(run.baseline);
        all.cases.extend(run.cases);
        all.missing.extend(run.missing);
        all.side_by_side.extend(run.side_by_side);
        all.claims.extend(run.claims);
        all.drives_at_start.extend(run.drives_at_start);
        all.iotlb.extend(run.iotlb);
        all.notes.extend(run.notes);
        all
    };
    runs.into_iter().map(|(_, run)| run).reduce(merge).expect("there is a run")
}
