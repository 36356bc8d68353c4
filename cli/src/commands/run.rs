use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use vroom::{DeviceName, Error, profile};

use crate::{
    consent::Consent,
    exit::GateFailed,
    output::{self, Format},
    profile::{MIN_REPEATS_TO_COMPARE, Plan, Runner, results::Results},
    report::{Directory, preview::Preview, summary},
};

/// Run a profile, and judge it
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo vroomctl run ci --device /dev/nvme1n1 --bind --destroy SERIAL --baseline main --out new"
)]
pub struct Args {
    /// A YAML file, or the name of a shipped profile
    profile: PathBuf,
    /// Use this device in place of the profile's; repeat for several
    #[arg(long, value_name = "DEVICE")]
    device: Vec<DeviceName>,
    /// Bind and unbind as each case needs, and give the drives back at the end
    #[arg(long)]
    bind: bool,
    /// Check for regressions against these results
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Where the results and reports go [default: results/NAME-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Shorten everything, for a trial
    #[arg(long)]
    quick: bool,
    /// Check the profile, and list its cases and their time
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let stem = self.profile.file_stem().unwrap_or_default().to_string_lossy();
        let mut plan = Plan::new(&profile::load(&self.profile)?, &stem, &self.device, self.quick)?;
        let baseline = self.baseline.as_deref().map(Results::load).transpose()?;
        if baseline.is_some() && plan.samples_per_case() < MIN_REPEATS_TO_COMPARE {
            return Err(Error::invalid(
                "a regression check needs at least three repeats",
                "add `repeat: 5` to the profile",
            )
            .into());
        }
        let inputs = Vec::from_iter(self.baseline.as_deref());
        let directory =
            Directory::new(self.out.unwrap_or_else(|| fresh_directory(&plan.name)), true, &inputs)?;

        let mut runner =
            Runner::new(&mut plan, baseline.as_ref(), self.bind, self.consent, self.dry_run)?;
        if self.dry_run {
            let results = runner.results.clone();
            let outcome = runner.into_first_error();
            return format.print(&Preview::new(&plan, &results), Preview::text).and(outcome);
        }
        runner.ensure_any_can_run()?;
        // This also replaces an earlier run's reports, which must not pass for this one's.
        directory
            .save_results(&runner.results)
            .and_then(|()| directory.save_reports(&runner.results))?;

        let mut next_save = Instant::now();
        let ran = runner.run(&mut |results| {
            let started = Instant::now();
            if started >= next_save {
                directory.save_results(results)?;
                // Only a huge file is put off, so that saving takes at most a tenth of the run.
                next_save =
                    started + 10 * started.elapsed().saturating_sub(Duration::from_millis(50));
            }
            Ok(())
        });
        let results = runner.results.clone();
        let saved =
            directory.save_results(&results).and_then(|()| directory.save_reports(&results));
        format.print(&results, summary::text)?;
        saved?;
        output::diagnostic(&format!(
            "The results and reports are in {}",
            directory.path().display()
        ));
        ran.and(runner.into_first_error()).and_then(|()| verdict(&results))
    }
}

pub fn verdict(results: &Results) -> anyhow::Result<()> {
    let why =
        summary::complaints(results).into_iter().next().unwrap_or("the run is not complete".into());
    if results.verdict.is_good() {
        Ok(())
    } else {
        Err(anyhow!(GateFailed(format!("the gate did not pass: {why}"))))
    }
}

fn fresh_directory(name: &str) -> PathBuf {
    let name: String = name
        .chars()
        .take(40)
        .map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' })
        .collect();
    let time = humantime::format_rfc3339_seconds(std::time::SystemTime::now())
        .to_string()
        .replace([':', '-'], "");
    let candidate = |attempt| {
        Path::new("results").join(format!(
            "{name}-{time}{}",
            if attempt == 1 { String::new() } else { format!("-{attempt}") }
        ))
    };
    (1..).map(candidate).find(|path| !path.exists()).expect("some name is free")
}
