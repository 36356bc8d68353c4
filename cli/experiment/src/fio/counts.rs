//! The retries and resets that our fio engine has counted, for which fio's report has no place.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use vroom::holder::ServedCommands;

use super::figures::job_name;
use crate::results::sample::Sample;

pub const COUNTS_FILE: &str = "counts.jsonl";

/// What one job has appended to the file that `vroom_counts` names.
#[derive(Deserialize)]
struct Line {
    job: String,
    retries: u64,
    resets: u64,
    #[serde(default)]
    served_commands: ServedCommands,
}

/// Adds the counts in `text` to a sample whose drives each had `numjobs` jobs, in the sections
/// from `first` on.
pub fn add_counts(sample: &mut Sample, text: &str, first: usize, numjobs: usize) -> Result<()> {
    let lines: Vec<Line> = serde_json::Deserializer::from_str(text)
        .into_iter()
        .collect::<Result<_, _>>()
        .context("cannot read the counts of the fio engine")?;
    for (index, drive) in sample.drives.iter_mut().enumerate() {
        let name = job_name(first + index);
        let own: Vec<_> = lines.iter().filter(|line| line.job == name).collect();
        // A job without a line must not pass for one without retries.
        ensure!(own.len() == numjobs, "the fio engine has not counted the retries of every job");
        drive.retries = own.iter().map(|line| line.retries).sum();
        // Every job of a drive sees the same resets, and the same commands.
        drive.resets = own.iter().map(|line| line.resets).max().unwrap_or(0);
        let served = own.iter().map(|line| &line.served_commands).max_by_key(|it| it.count);
        sample.served_commands.push(served.cloned().unwrap_or_default());
        sample.total.retries += drive.retries;
        sample.total.resets += drive.resets;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drives_jobs_add_their_retries_and_share_their_resets() {
        let line = |drive, retries, resets| {
            format!("{{\"job\": \"drive{drive}\", \"retries\": {retries}, \"resets\": {resets}}}\n")
        };
        let lines = [line(1, 4, 2), line(0, 1, 1), line(0, 2, 1), line(1, 0, 2)];
        let mut sample = Sample { drives: vec![Default::default(); 2], ..Default::default() };
        assert!(add_counts(&mut sample.clone(), &lines[..3].concat(), 0, 2).is_err());
        add_counts(&mut sample, &lines.concat(), 0, 2).unwrap();
        let loads = [&sample.drives[0], &sample.drives[1], &sample.total];
        assert_eq!(loads.map(|load| (load.retries, load.resets)), [(3, 1), (4, 2), (7, 3)]);
    }
}
