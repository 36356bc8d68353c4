//! Runs workloads on each kind of engine.

use std::{fs::File, os::fd::OwnedFd, path::Path};

use anyhow::{Context, Result, anyhow};
use vroom::{Admin, Choice, DeviceName, Drive, Error, profile::ProfileTarget, spec::Feature};
use vroom_results::{BenchResult, BenchTarget, DriveRecord, Engine, EventKind, Workload};
use vroom_workload::{Observer, Unprepared, prepare_each, run_together};

use super::{machine::drive_record_for, operator::Operator};
use crate::{
    fio::{arguments::Files, installation::spdk_plugin, process::run_fio},
    outcome::{DriveOutcome, OnDrive, Outcome},
};

/// Workloads that run at the same time, and their devices. Each method that runs them returns an
/// outcome for each workload.
pub struct Run<'a> {
    pub workloads: &'a [Workload],
    pub devices: &'a [DeviceName],
    pub operator: &'a dyn Operator,
    pub observer: &'a dyn Observer,
}

impl Run<'_> {
    pub fn natively(&self, admins: &[Admin]) -> Result<Vec<Outcome>> {
        let drives: Vec<Drive> = admins.iter().filter_map(Admin::drive).cloned().collect();
        let mut unlock = |drive: &Drive| {
            let mut namespace = None;
            self.operator.with_consent(&mut |destroy| {
                drive.writable_namespace(destroy).map(|writable| namespace = Some(writable))
            })?;
            Ok(namespace.expect("consent was given"))
        };
        let blamed = |Unprepared { drive, error }| match drive {
            Some(index) => anyhow!(error).context(OnDrive::named(&self.devices[index])),
            None => anyhow!(error),
        };
        let prepared = (self.workloads.iter()).map(|workload| {
            prepare_each(workload, self.devices, &drives, &mut unlock).map_err(blamed)
        });
        let results = run_together(prepared.collect::<Result<_>>()?, self.observer)?;
        let of_drive =
            |target: BenchTarget| DriveOutcome { failure: target.failure, ..Default::default() };
        let outcome = |result: BenchResult| Outcome {
            sample: result.sample(),
            warnings: result.warnings,
            failure: None,
            drives: result.targets.into_iter().map(of_drive).collect(),
        };
        Ok(results.into_iter().map(outcome).collect())
    }

    pub fn on_kernel(&self, engine: Engine, admins: &[Admin]) -> Result<Vec<Outcome>> {
        let writer = self.workloads.iter().position(Workload::changes_data);
        let mut records = vec![Vec::new(); self.workloads.len()];
        let mut disks = Vec::new();
        let mut claims = Vec::new();
        for (admin, device) in admins.iter().zip(self.devices) {
            let nsid = admin.namespace()?.id;
            if writer.is_some() {
                admin.check_consent(Some(nsid), &self.operator.consented_serials())?;
            }
            let missing = || {
                let cause = format!("the kernel has no block device for {device}");
                Error::not_ready(cause, "look for the cause in dmesg")
            };
            disks.push(
                admin.block_device(nsid).ok_or_else(missing).context(OnDrive::named(device))?,
            );
            for (workload, records) in self.workloads.iter().zip(&mut records) {
                records.push(drive_record_for(engine, workload, admin, device)?);
            }
            claims.extend(admin.claim_for_child()?);
        }
        let watches = admins.iter().map(Admin::watch_kernel).collect::<Result<Vec<_>, _>>()?;
        let files = Files::Kernel(&disks);
        let mut outcomes =
            run_fio(engine, self.workloads, &files, claims, &records, self.observer)?;
        // fio does not notice if the kernel resets the controller, or if the drive is formatted
        // during its I/O.
        for (drive, health) in watches.iter().map(|watch| watch()).enumerate() {
            for outcome in &mut outcomes {
                outcome.sample.add_resets(drive, health.resets);
                let own = &mut outcome.drives[drive];
                own.unlogged.add(EventKind::Reset, health.resets);
                own.unlogged.add(EventKind::AsyncEvent, health.event_count);
                own.unlogged.add(EventKind::PathChange, health.path_changes);
                health.failure.iter().for_each(|why| fail_late(outcome, drive, why.clone()));
            }
        }
        // We flush here, because fio's own `end_fsync` would count towards the measured time.
        if let Some(outcome) = writer.map(|index| &mut outcomes[index]) {
            for (drive, disk) in disks.iter().enumerate() {
                if outcome.drives[drive].failure.is_none()
                    && let Err(error) = flush(disk)
                {
                    fail_late(outcome, drive, format!("{error:#}"));
                }
            }
        }
        Ok(outcomes)
    }

    /// Checks for the user's consent, and that nothing else is using the drives. SPDK makes neither
    /// check itself.
    pub fn claim_for_spdk(
        &self,
        admins: &[Admin],
        records: &[DriveRecord],
    ) -> Result<Vec<OwnedFd>> {
        let mut claims = Vec::new();
        for (admin, record) in admins.iter().zip(records) {
            if self.workloads.iter().any(Workload::changes_data) {
                admin.check_consent(Some(record.nsid), &self.operator.consented_serials())?;
            }
            claims.extend(admin.claim_for_child()?);
        }
        Ok(claims)
    }

    /// Runs fio with SPDK's plugin. The drives must already be bound, and this process must have
    /// closed them.
    pub fn on_spdk(
        &self,
        claims: Vec<OwnedFd>,
        records: &[Vec<DriveRecord>],
    ) -> Result<Vec<Outcome>> {
        let plugin = spdk_plugin()?.expect("the engine has been checked");
        run_fio(Engine::Spdk, self.workloads, &Files::Spdk(&plugin), claims, records, self.observer)
    }

    /// Runs fio with our engine. fio opens the drives itself, so this process must have closed
    /// them. Our engine flushes what it wrote.
    pub fn on_our_fio_engine(
        &self,
        target: &ProfileTarget,
        features: &[(Feature, u32)],
        records: &[Vec<DriveRecord>],
    ) -> Result<Vec<Outcome>> {
        let files = Files::Ours { target, features, destroy: &self.operator.consented_serials() };
        run_fio(Engine::Fio, self.workloads, &files, Vec::new(), records, self.observer)
    }
}

/// Records an error that fio has not seen, unless the drive has failed already.
fn fail_late(outcome: &mut Outcome, drive: usize, why: String) {
    if outcome.drives[drive].failure.is_none() {
        outcome.drives[drive].failure = Some(why);
        outcome.sample.add_error(drive);
    }
}

fn flush(disk: &Path) -> Result<()> {
    let flushed = File::open(disk).and_then(|disk| disk.sync_all());
    flushed.with_context(|| format!("the flush of {} failed", disk.display()))
}

/// `target`, with each `auto` replaced by what was chosen for `drive`.
pub fn as_opened(target: &ProfileTarget, drive: &Drive) -> ProfileTarget {
    ProfileTarget {
        backend: drive.backend().map_or(target.backend, Choice::Exactly),
        page_size: Choice::Exactly(drive.domain().page_size()),
        ..target.clone()
    }
}
