//! Puts the devices of a run on the driver that each case needs, and keeps them open between cases.

use std::{rc::Rc, time::Instant};

use anyhow::{Context, anyhow};
use vroom::{
    Admin, DeviceName, Drive, Error, Result,
    dma::Host,
    profile::ProfileTarget,
    setup::{self, Lease},
};
use vroom_results::Phase;
use vroom_workload::Recorder;

use super::{
    binding::BindRequest,
    operator::Operator,
    survey::{Survey, is_absent},
};
use crate::outcome::OnDrive;

pub struct Testbed<'a> {
    pub operator: &'a dyn Operator,
    /// Whether the run may bind and unbind its devices.
    pub binds: bool,
    /// The reservations that keep other runs from taking the devices. They are held until the
    /// devices' bindings have been restored.
    _leases: Vec<Lease>,
    pub survey: Survey,
    pub recorder: Rc<Recorder>,
    /// The index of the first of the concurrent cases that are now using the drives. The drives'
    /// events are attributed to those cases.
    pub turn: Option<usize>,
    /// The drives that have dropped out of the cases that are now running. These drives may stay
    /// bound.
    pub dropped: Vec<DeviceName>,
    /// The requests that the devices are currently bound for. The hugepages for these requests stay
    /// reserved until the devices are unbound.
    bound: Vec<BindRequest>,
    open: Option<OpenDrives>,
    /// How often drives have been opened. A volatile emulator loses its data each time.
    pub openings: u64,
}

/// Drives that are kept open for the next case, which reuses them if it would open them in the same
/// way.
struct OpenDrives {
    target: ProfileTarget,
    /// The amount of buffer memory on which `auto` based its choice of page size. `None` if `auto`
    /// did not choose the page size.
    deciding_bytes: Option<u64>,
    drives: Vec<Drive>,
}

impl<'a> Testbed<'a> {
    pub fn new(
        operator: &'a dyn Operator,
        binds: bool,
        leases: Vec<Lease>,
        survey: Survey,
        recorder: Rc<Recorder>,
    ) -> Self {
        Self {
            operator,
            binds,
            _leases: leases,
            survey,
            recorder,
            turn: None,
            dropped: Vec::new(),
            bound: Vec::new(),
            open: None,
            openings: 0,
        }
    }

    /// Binds the target's devices for one of our backends, if this run binds.
    pub fn bind_for(&mut self, target: &ProfileTarget, buffer_bytes: u64) -> Result<()> {
        if target.is_kernel() && !self.bound.is_empty() {
            self.restore()?;
        }
        let request =
            BindRequest::of(target, buffer_bytes).filter(|_| self.binds && !target.is_kernel());
        if let Some(request) = request.filter(|request| {
            !self.bound.iter().any(|bound| request.is_met_by(&bound.without(&self.dropped)))
        }) {
            self.close();
            if !self.bound.iter().all(|bound| request.can_join(bound)) {
                self.restore()?;
            }
            request.plan(self.operator)?.apply(|_| self.operator.check_interrupt())?;
            self.bound.push(request);
        }
        Ok(())
    }

    /// Opens the target's drives on one of our backends.
    pub fn drives(
        &mut self,
        target: &ProfileTarget,
        buffer_bytes: u64,
    ) -> anyhow::Result<Vec<Drive>> {
        // Check for an absent drive first. All drives are bound in one step, so an absent drive
        // would make binding fail for all of them.
        if let Some(gone) = target.devices.iter().find(|device| is_absent(device)) {
            return Err(anyhow!(Error::Removed).context(OnDrive::named(gone)));
        }
        self.bind_for(target, buffer_bytes)?;
        let decides_pages = target.page_size.explicit().is_none()
            && !target.devices.iter().all(DeviceName::is_emulated);
        let deciding_bytes = decides_pages.then_some(buffer_bytes);
        let is_reusable = |open: &&OpenDrives| {
            (&open.target, open.deciding_bytes) == (target, deciding_bytes)
                && open.drives.iter().all(|drive| drive.health().failure.is_none())
        };
        let drives = match self.open.as_ref().filter(is_reusable) {
            Some(open) => open.drives.clone(),
            None => self.open_anew(target, buffer_bytes)?,
        };
        self.open =
            Some(OpenDrives { target: target.clone(), deciding_bytes, drives: drives.clone() });
        for (drive, name) in drives.iter().zip(&target.devices) {
            self.recorder.hand_over(&name.to_string(), self.turn);
            self.survey.ensure_same(&drive.clone().into(), name).context(OnDrive::named(name))?;
        }
        Ok(drives)
    }

    fn open_anew(
        &mut self,
        target: &ProfileTarget,
        buffer_bytes: u64,
    ) -> anyhow::Result<Vec<Drive>> {
        self.close();
        self.openings += 1;
        self.recorder.enter(Phase::Opening, Instant::now());
        let mut drives = Vec::new();
        for (opened, name) in
            self.operator.open(target, buffer_bytes).into_iter().zip(&target.devices)
        {
            opened.iter().for_each(|drive| self.recorder.follow(drive, name.to_string()));
            self.recorder.hand_over(&name.to_string(), self.turn);
            drives.push(opened.context(OnDrive::named(name)));
        }
        drives.into_iter().collect()
    }

    /// Gives the target's drives to the kernel's driver, and opens and claims them there.
    pub fn with_kernel(&mut self, target: &ProfileTarget) -> anyhow::Result<Vec<Admin>> {
        self.restore()?;
        let open = |device: &DeviceName| {
            self.recorder.hand_over(&device.to_string(), self.turn);
            let admin = self.operator.open_admin(device)?;
            self.survey.ensure_same(&admin, device)?;
            admin.claim().map(|()| admin)
        };
        target.devices.iter().map(|device| open(device).context(OnDrive::named(device))).collect()
    }

    /// Lets go of the drives, so that another process can open them.
    pub fn close(&mut self) {
        self.recorder.enter(Phase::Closing, Instant::now());
        self.open = None;
        self.recorder.note_closed();
    }

    /// Undoes the binding, if there is one.
    pub fn restore(&mut self) -> Result<()> {
        self.close();
        std::mem::take(&mut self.bound)
            .first()
            .map_or(Ok(()), |request| setup::unbind(&Host::live(), &request.devices()).map(drop))
    }
}

impl Drop for Testbed<'_> {
    fn drop(&mut self) {
        // A binding is still left to undo here only after a panic, and then there is nowhere to
        // report a failure.
        let _ = self.restore();
    }
}
