//! Keeps the kernel off a drive's disks while we change them behind its back.

use std::{io, os::fd::OwnedFd, thread, time::Duration};

use vroom_dma::{Context, pci::Function};
use vroom_error::Result;

use crate::{
    block::{ClaimedDisk, reread_disk},
    journal::Journal,
    ports::Identity,
    usage::Usage,
};

/// The pauses between attempts. udev opens a disk for a moment whenever it appears or was written to.
const RETRY_PAUSES: [Duration; 3] =
    [Duration::from_millis(50), Duration::from_millis(200), Duration::from_millis(750)];

/// While this lives, the kernel lets nothing mount or stack on the disks that it has taken.
#[derive(Default)]
pub struct Claim {
    disks: Vec<ClaimedDisk>,
    may_have_written: bool,
}

impl Claim {
    /// Claims all disks of a drive, on all of its ports. It fails if the drive is in use, or may be.
    /// A caller that has sent Identify passes the result as `identity`.
    pub fn take(&mut self, function: &Function, identity: Option<Identity>) -> Result<()> {
        let journal = Journal::load(function.host());
        let identity = identity.or_else(|| Identity::of(function, &journal));
        let (held_before, mut pauses) = (self.disks.len(), RETRY_PAUSES.into_iter());
        loop {
            let usage = Usage::claiming(function, identity.clone(), &journal, &mut self.disks);
            let outcome = usage.ensure_unused();
            if outcome.is_err() {
                self.disks.truncate(held_before);
            }
            match pauses.next().filter(|_| usage.may_soon_end()) {
                Some(pause) => thread::sleep(pause),
                None => return outcome,
            }
        }
    }

    /// Whether it holds any disk.
    pub fn is_taken(&self) -> bool {
        !self.disks.is_empty()
    }

    /// From now on, dropping this makes the kernel read the disks anew.
    pub fn expect_writes(&mut self) {
        self.may_have_written = true;
    }

    /// Has the kernel drop what it has cached of the disks, and read their partition tables anew.
    pub fn reread_disks(&mut self) -> Result<()> {
        self.may_have_written = false;
        self.disks.iter().try_for_each(|ClaimedDisk { name, file }| {
            let mut outcome = reread_disk(file);
            for pause in RETRY_PAUSES {
                if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
                {
                    thread::sleep(pause);
                    outcome = reread_disk(file);
                }
            }
            Ok(outcome.context(format!("have the kernel read the partitions of {name} anew"))?)
        })
    }

    /// Copies of its descriptors. The claim lasts until those are closed too.
    pub fn descriptors(&self) -> Result<Vec<OwnedFd>> {
        let copy =
            |disk: &ClaimedDisk| Ok(disk.file.try_clone().context("share the claim")?.into());
        self.disks.iter().map(copy).collect()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.may_have_written {
            // There is nobody left to tell of a failure.
            let _ = self.reread_disks();
        }
    }
}
