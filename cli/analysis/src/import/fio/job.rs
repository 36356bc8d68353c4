//! Finds the jobs in a report. Without `group_reporting`, each clone of `numjobs` has an entry.

use std::collections::HashMap;

use super::{
    options::Options,
    report::{Entry, Report},
};

/// One job on one machine, with its clones.
pub struct Job<'a> {
    /// Never empty.
    pub entries: Vec<&'a Entry>,
    pub options: Options<'a>,
    /// The interim entries that a server sent while the job was still running. Their figures are
    /// already included in the later entries.
    pub interim_entries: Vec<&'a Entry>,
}

impl<'a> Job<'a> {
    /// The jobs in the order of their servers' names, and then in fio's order.
    pub fn all_of(report: &'a Report) -> Vec<Self> {
        let mut jobs = Vec::<Self>::new();
        let mut places = HashMap::new();
        let mut latest_of_name = HashMap::<_, usize>::new();
        for entry in report.entries() {
            let name = (entry.server(), &entry.jobname, entry.groupid);
            // Older releases of fio give the options only with the first of the clones.
            let original = latest_of_name
                .get(&name)
                .copied()
                .filter(|&place| entry.options.0.is_empty() && jobs[place].options.numjobs() > 1.0);
            let place = original.unwrap_or_else(|| {
                *places.entry((name.clone(), &entry.options)).or_insert(jobs.len())
            });
            if place == jobs.len() {
                let options = Options::of(entry, report);
                jobs.push(Self { entries: Vec::new(), options, interim_entries: Vec::new() });
            }
            jobs[place].entries.push(entry);
            latest_of_name.insert(name, place);
        }
        jobs.iter_mut().for_each(Self::set_interim_entries_aside);
        jobs.sort_by_cached_key(|job| job.first().server());
        jobs
    }

    /// With `--status-interval`, a client lists the job again for each report of its server. Added
    /// up like clones, those entries would multiply the IOPS.
    fn set_interim_entries_aside(&mut self) {
        if self.first().hostname.is_none() {
            return;
        }
        let is_group = self.entries.last().and_then(|last| last.threads()) > Some(1.0);
        let per_report = if is_group { 1 } else { self.options.numjobs() as usize };
        let interim = self.entries.len().saturating_sub(per_report);
        self.interim_entries = self.entries.drain(..interim).collect();
    }

    pub fn first(&self) -> &'a Entry {
        self.entries[0]
    }

    pub fn seconds(&self) -> f64 {
        self.entries.iter().map(|entry| entry.seconds()).fold(0.0, f64::max)
    }

    /// Whether `group_reporting` has merged other jobs into this one. fio's output does not show
    /// those jobs' options.
    pub fn hides_other_jobs(&self) -> bool {
        self.first().threads() > Some(self.options.numjobs())
    }
}
