//! Everything that fio printed: one or more reports, with notes and other formats around them.

use vroom_results::Unreadable;

use super::{
    damaged,
    report::{Entry, Report},
};

pub struct Output<'a> {
    /// The last report. With `--status-interval` fio prints many, and the last has the totals.
    pub report: Report,
    /// The text between the reports.
    notes: Vec<&'a str>,
}

impl<'a> Output<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Unreadable> {
        let mut notes = Vec::new();
        let mut last = None::<Report>;
        let mut rest = text;
        while let Some(start) = find_report(rest) {
            notes.push(&rest[..start]);
            let mut stream =
                serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Report>();
            let Some(report) = stream.next().transpose()? else { break };
            rest = &rest[start + stream.byte_offset()..];
            if last.is_some_and(|earlier| !is_same_run(&earlier, &report)) {
                return Err(damaged(
                    "it has several runs of fio, where each needs a file of its own",
                ));
            }
            last = Some(report);
        }
        notes.push(rest);
        let report = last.filter(|last| last.version.is_some()).ok_or(Unreadable::Foreign)?;
        Ok(Self { report, notes })
    }

    fn lines(&self) -> impl Iterator<Item = &'a str> {
        self.notes.iter().flat_map(|note| note.lines())
    }

    /// The reason why fio stopped early, if the output shows that it did.
    pub fn interruption(&self) -> Option<&'static str> {
        let says = |phrase: &str| self.lines().any(|line| line.contains(phrase));
        if says("fio: terminating on signal") || says(", got signal=") {
            Some("a signal stopped fio")
        } else if self.report.is_interim() {
            Some("fio was still running when it wrote its last report")
        } else {
            None
        }
    }

    /// The host of each server that the client says has failed, and what happened to it. A server
    /// that was lost has no entry in the report.
    pub fn failed_servers(&self) -> impl Iterator<Item = (&'a str, &'static str)> {
        const NOTES: [(&str, &str, &str); 3] = [
            ("client: host=", " disconnected", "disconnected"),
            ("fio: client ", " timed out", "timed out"),
            ("client <", ">: exited with error", "exited with an error"),
        ];
        self.lines().filter_map(|line| {
            NOTES.into_iter().find_map(|(before, after, event)| {
                Some((line.split_once(before)?.1.split_once(after)?.0, event))
            })
        })
    }
}

/// Where the next report starts.
fn find_report(text: &str) -> Option<usize> {
    if text.trim_start().starts_with('{') { Some(0) } else { text.find("\n{") }
}

/// Whether `earlier` and `later` are reports from the same run of fio. `fio --client` writes only
/// one report per run.
fn is_same_run(earlier: &Report, later: &Report) -> bool {
    let pairs = || earlier.jobs.iter().zip(&later.jobs);
    let continues = |(before, after): (&Entry, &Entry)| {
        (&before.jobname, &before.options) == (&after.jobname, &after.options)
            && before.ios() <= after.ios()
    };
    let has_same_jobs =
        !later.jobs.is_empty() && earlier.jobs.len() == later.jobs.len() && pairs().all(continues);
    let (Some(starts), Some(times)) =
        (earlier.start().zip(later.start()), earlier.time().zip(later.time()))
    else {
        return false;
    };
    // The start time computed from a report can be off by up to a second because of rounding. If a
    // run lasted over a second, the next run's start differs by more than that.
    let shift = (starts.1 - starts.0).abs();
    let has_same_start = shift <= 1.0 && earlier.elapsed_seconds() > 1;
    // In a run's first second, start times cannot tell runs apart. The reports are then known to be
    // from one run only if a job's runtime grew between them.
    let ran_on = pairs().any(|(before, after)| {
        after.seconds() - before.seconds() > (times.1 - times.0).abs() / 2.0
    });
    let had_not_begun = earlier.jobs.iter().all(|entry| entry.ios() == 0.0 && entry.error == 0);
    has_same_jobs && (has_same_start || (shift <= 2.0 && (ran_on || had_not_begun)))
}
