//! The counts that our fio engine records itself, because fio's report has no field for them.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use vroom_results::{EventCounts, EventKind, ServedCommands};

pub const COUNTS_FILE: &str = "counts.jsonl";

/// One line of the file that the option `vroom_counts` names, or the sum of a drive's lines.
#[derive(Default, Deserialize)]
pub struct EngineCounts {
    job: String,
    pub retries: u64,
    pub resets: u64,
    #[serde(default)]
    pub stray_completions: u64,
    #[serde(default)]
    pub served_commands: ServedCommands,
}

impl EngineCounts {
    pub fn events(&self) -> EventCounts {
        let mut counts = EventCounts::default();
        counts.add(EventKind::Retry, self.retries);
        counts.add(EventKind::Reset, self.resets);
        counts.add(EventKind::StrayCompletion, self.stray_completions);
        counts
    }

    /// The counts of the `numjobs` jobs in the section `name`, from the file's `text`.
    pub fn of_section(text: &str, name: &str, numjobs: usize) -> Result<Self> {
        let mut lines: Vec<Self> = serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect::<Result<_, _>>()
            .context("cannot read the counts of the fio engine")?;
        lines.retain(|line| line.job == name);
        // A job that left no line must not be taken for a job without retries.
        ensure!(lines.len() == numjobs, "the fio engine has not counted the retries of every job");
        Ok(Self {
            retries: lines.iter().map(|line| line.retries).sum(),
            // All jobs of a drive see the same resets and the same commands, so those do not add up.
            resets: lines.iter().map(|line| line.resets).max().unwrap_or(0),
            stray_completions: lines.iter().map(|line| line.stray_completions).max().unwrap_or(0),
            ..lines.into_iter().max_by_key(|line| line.served_commands.count).unwrap_or_default()
        })
    }
}

#[cfg(test)]
mod tests {
    use vroom_results::{Counts, DiskSample};

    use super::*;

    #[test]
    fn a_drives_jobs_add_their_retries_and_share_their_resets() {
        let line = |drive, retries, resets| {
            format!("{{\"job\": \"drive{drive}\", \"retries\": {retries}, \"resets\": {resets}}}\n")
        };
        let lines = [line(1, 4, 2), line(0, 1, 1), line(0, 2, 1), line(1, 0, 2)];
        assert!(EngineCounts::of_section(&lines[..3].concat(), "drive1", 2).is_err());
        let drives = ["drive0", "drive1"].map(|name| {
            let EngineCounts { retries, resets, .. } =
                EngineCounts::of_section(&lines.concat(), name, 2).unwrap();
            (Counts { retries, ..Counts::default() }, resets)
        });
        let sample =
            DiskSample::of(0, &drives.each_ref().map(|(counts, resets)| (vec![counts], *resets)));
        let loads = [Some(0), Some(1), None].map(|drive| sample.load(drive).unwrap());
        assert_eq!(loads.map(|load| (load.retries, load.resets)), [(3, 1), (4, 2), (7, 3)]);
    }
}
