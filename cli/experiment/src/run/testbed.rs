//! The drives of a run: who they are, and putting them on the driver that each case needs.

use std::collections::{BTreeMap, btree_map::Entry};

use vroom::{
    Admin, BackendKind, DeviceName, Drive, Erase, Error, Format, Location, PciAddress, Result,
    dma::Host,
    emulator::Storage,
    holder::{Holding, Key},
    profile::ProfileTarget,
    setup::{self, Journal, KernelView, Lease},
};
use vroom_workload::QueueLimits;

use super::{
    binding::BindRequest,
    machine::{drive_record, smart},
    operator::Operator,
};
use crate::{
    plan::{
        build::Plan,
        case::{Case, buffer_bytes},
    },
    results::{case::DriveRecord, run::DriveAtStart},
};

pub const PURGE: Format =
    Format { block_bytes: None, erase: Erase::UserData, all_namespaces: false };

pub struct Testbed<'a> {
    pub operator: &'a dyn Operator,
    /// Whether it may bind and unbind.
    pub binds: bool,
    /// While it has these, no other run takes the drives or cleans up after this one.
    leases: BTreeMap<PciAddress, Lease>,
    /// While it has these, a query from another process waits for the drive's next holder, and does
    /// not open the drive between two cases.
    reservations: Vec<Holding>,
    /// Each device as it was at the start, by its stable name.
    pub known: BTreeMap<String, DriveAtStart>,
    /// The limits of those that were on our driver at the start.
    pub queue_limits: BTreeMap<String, QueueLimits>,
    /// The requests that the present binding serves. Their hugepages stay until it is undone.
    bound: Vec<BindRequest>,
    open: Option<OpenDrives>,
    /// How often drives were opened anew.
    pub openings: u64,
}

/// Drives stay open from one case to the next while it would open them in the same way.
struct OpenDrives {
    target: ProfileTarget,
    /// The amount of buffers from which `auto` chose the page size, if it did.
    deciding_bytes: Option<u64>,
    drives: Vec<Drive>,
}

/// What a plan does to one device.
struct Usage {
    device: DeviceName,
    writes: bool,
    purges: bool,
    /// Whether others must not use it. Only the kernel backend can share a drive, with a warning.
    is_exclusive: bool,
}

/// By each device's name in the plan.
fn usages(plan: &Plan) -> BTreeMap<String, Usage> {
    let mut all = BTreeMap::new();
    for case in plan.cases.iter().filter(|case| case.skipped.is_none() && case.net.is_none()) {
        for device in &case.target.devices {
            let unused =
                Usage { device: device.clone(), writes: false, purges: false, is_exclusive: false };
            let usage = all.entry(device.to_string()).or_insert(unused);
            usage.writes |= plan.writes_for(case);
            usage.is_exclusive |=
                !case.target.is_kernel() || case.engine.is_kernel() || !case.features.is_empty();
            usage.purges |= case.prepare.purge || plan.prepare_once.purge;
        }
    }
    all
}

impl<'a> Testbed<'a> {
    /// Looks at every drive of the plan, and renames each real one there by its address, which is
    /// stable across rebinding. Unless this is a dry run, it also obtains consent, and cleans up
    /// after a run that was killed. It changes nothing else.
    pub fn survey(
        plan: &mut Plan,
        operator: &'a dyn Operator,
        binds: bool,
        is_dry_run: bool,
    ) -> Result<Self> {
        let mut testbed = Self {
            operator,
            binds,
            leases: BTreeMap::new(),
            reservations: Vec::new(),
            known: BTreeMap::new(),
            queue_limits: BTreeMap::new(),
            bound: Vec::new(),
            open: None,
            openings: 0,
        };
        let is_real = |case: &Case| !case.target.devices.iter().all(DeviceName::is_emulated);
        if binds && !is_dry_run && plan.cases.iter().any(is_real) {
            clean_up_after_killed_runs(plan, operator)?;
        }

        let on_cards = plan.cases.iter().filter(|case| case.net.is_some() && binds && !is_dry_run);
        for card in on_cards.flat_map(|case| &case.target.devices).filter(|it| !it.is_emulated()) {
            testbed.lease(card)?;
        }

        let (mut stable_names, mut serials) = (BTreeMap::new(), Vec::new());
        for (text, Usage { device, writes, purges, is_exclusive }) in usages(plan) {
            if binds && !is_dry_run && !device.is_emulated() {
                testbed.lease(&device)?;
            }
            if !writes {
                device.ensure_exists()?;
            }
            let admin = testbed.look_at(&if is_dry_run {
                without_new_image(&device)
            } else {
                device.clone()
            })?;
            // Only a drive that the kernel holds is claimed. Reading a bound one disturbs no other port.
            if admin.is_held_by_kernel() && is_exclusive {
                admin.claim()?;
            }
            let record = drive_record(&admin, &device)?;
            let name = match admin.function() {
                Some(function) => format!("{},ns={}", function.address(), record.nsid).parse()?,
                None => device,
            };
            if purges {
                match admin.check_format(&PURGE, &operator.consented_serials()) {
                    Ok(()) | Err(Error::ConsentNeeded(_)) => {}
                    Err(Error::Interrupted) => return Err(Error::Interrupted),
                    Err(refusal) => return Err(about_purge(refusal)),
                }
            }
            if writes && !is_dry_run {
                operator
                    .with_consent(&mut |destroy| admin.check_consent(Some(record.nsid), destroy))?;
            }
            serials.push(admin.consent_token());
            let limits = admin.drive().map(|drive| (name.to_string(), QueueLimits::of(drive)));
            testbed.queue_limits.extend(limits);
            let key = name.holder_key()?;
            if !is_dry_run && key != Key::Private {
                // If no socket can be made, opening the drive has warned of that already.
                testbed.reservations.extend(Holding::without_drive(key, &name.to_string()));
            }
            let smart = admin.smart_log().map(|log| smart(&log)).unwrap_or_default();
            testbed.known.insert(name.to_string(), DriveAtStart { drive: record, smart });
            stable_names.insert(text, name);
        }
        operator.check_serials(serials)?;
        let targets = plan
            .cases
            .iter_mut()
            .map(|case| &mut case.target)
            .chain(plan.iotlb.iter_mut().map(|probe| &mut probe.target));
        for device in targets.flat_map(|target| &mut target.devices) {
            *device = stable_names.get(&device.to_string()).unwrap_or(device).clone();
        }
        Ok(testbed)
    }

    fn lease(&mut self, device: &DeviceName) -> Result<()> {
        let address = device.resolve_any(&Host::live())?.address();
        if let Entry::Vacant(place) = self.leases.entry(address) {
            place.insert(Lease::take(&Host::live(), address)?);
        }
        Ok(())
    }

    fn look_at(&self, device: &DeviceName) -> Result<Admin> {
        if self.binds && !device.is_emulated() {
            let (function, _) = device.resolve(&Host::live())?;
            if KernelView::of(&function).is_none() {
                let address = function.address();
                let cause = format!(
                    "{address} is already bound, and --bind needs it on the kernel's driver"
                );
                return Err(Error::not_ready(
                    cause,
                    format!("leave --bind out, or first: sudo vroomctl unbind {address}"),
                ));
            }
        }
        let admin = self.operator.open_admin(device)?;
        if let Some(reason) = &admin.namespace()?.unsupported {
            return Err(Error::Unsupported(format!(
                "cannot use the namespace of {device}: {reason}"
            )));
        }
        Ok(admin)
    }

    /// Fails if this machine cannot give the cases of a turn their driver. It changes nothing.
    pub fn check_driver(&self, jobs: &[Case]) -> Result<()> {
        let case = &jobs[0];
        if let Some(workload) = &case.net {
            return super::net::check_cards(self, case, workload);
        }
        let Some(request) = BindRequest::of(&case.target, buffer_bytes(jobs)) else {
            return Ok(());
        };
        match (case.engine.is_kernel() || case.target.is_kernel(), self.binds) {
            (true, true) => Ok(()),
            (false, true) => request.plan(self.operator).map(drop),
            (needs_kernel, false) => request.addresses.iter().try_for_each(|&address| {
                let function = setup::find_controller(&Host::live(), address)?;
                match (
                    needs_kernel,
                    KernelView::of(&function).is_some(),
                    case.target.backend.explicit(),
                ) {
                    (true, true, _) | (false, false, None) => Ok(()),
                    (true, false, _) => Err(Error::not_ready(
                        format!("the kernel's driver does not hold {address}"),
                        "unbind it, and add --bind",
                    )),
                    (false, true, _) => Err(Error::not_ready(
                        format!("the kernel's driver holds {address}"),
                        "add --bind",
                    )),
                    (false, false, Some::<BackendKind>(backend)) => {
                        setup::ensure_bound(&function, backend)
                    }
                }
            }),
        }
    }

    /// Binds the target's devices for one of our backends, if this run binds.
    pub fn bind_for(&mut self, target: &ProfileTarget, buffer_bytes: u64) -> Result<()> {
        if target.is_kernel() && !self.bound.is_empty() {
            self.restore()?;
        }
        let request =
            BindRequest::of(target, buffer_bytes).filter(|_| self.binds && !target.is_kernel());
        if let Some(request) =
            request.filter(|request| !self.bound.iter().any(|bound| request.is_met_by(bound)))
        {
            self.close();
            if !self.bound.iter().all(|bound| request.can_join(bound)) {
                self.restore()?;
            }
            request.plan(self.operator)?.apply(|_| self.operator.check_interrupt())?;
            self.bound.push(request);
        }
        Ok(())
    }

    /// The drives on one of our backends.
    pub fn drives(&mut self, target: &ProfileTarget, buffer_bytes: u64) -> Result<Vec<Drive>> {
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
            None => {
                self.close();
                self.openings += 1;
                self.operator.open(target, buffer_bytes)?
            }
        };
        self.open =
            Some(OpenDrives { target: target.clone(), deciding_bytes, drives: drives.clone() });
        drives
            .iter()
            .zip(&target.devices)
            .try_for_each(|(drive, name)| self.ensure_same(&drive.clone().into(), name))?;
        Ok(drives)
    }

    /// The drives on the kernel's driver, found anew and claimed.
    pub fn with_kernel(&mut self, target: &ProfileTarget) -> Result<Vec<Admin>> {
        self.restore()?;
        let open = |device: &DeviceName| {
            let admin = self.operator.open_admin(device)?;
            self.ensure_same(&admin, device)?;
            admin.claim().map(|()| admin)
        };
        target.devices.iter().map(open).collect()
    }

    fn ensure_same(&self, admin: &Admin, name: &DeviceName) -> Result<()> {
        let identity = |record: &DriveRecord| {
            (
                record.description.serial.clone(),
                record.description.model.clone(),
                record.size,
                record.block_size,
            )
        };
        if self.known.get(&name.to_string()).map(|known| identity(&known.drive))
            != Some(identity(&drive_record(admin, name)?))
        {
            return Err(Error::not_ready(
                format!("{name} has been replaced or reformatted since the run began"),
                "start the run again",
            ));
        }
        Ok(())
    }

    /// Lets go of the drives, so that another process can open them.
    pub fn close(&mut self) {
        self.open = None;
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
        // Only a panic gets here with something left to undo, and nowhere to report a failure.
        let _ = self.restore();
    }
}

fn clean_up_after_killed_runs(plan: &Plan, operator: &dyn Operator) -> Result<()> {
    operator.wait_for(|| Journal::wait_until_idle(&Host::live()))?;
    let needed: Vec<_> = plan.cases.iter().flat_map(|case| case.target.devices.clone()).collect();
    let cleanup = setup::unbind_abandoned(&Host::live(), &needed, || operator.check_interrupt())?;
    for failure in cleanup.failures {
        operator.announce(&format!("A drive of a killed run stays bound: {}", failure.cause()));
    }
    for address in cleanup.unbound.iter().map(|drive| drive.address) {
        operator.announce(&format!("Unbound {address}, which a killed run had left bound."));
    }
    Ok(())
}

/// Opening an image that is not there would create it.
fn without_new_image(device: &DeviceName) -> DeviceName {
    let mut stand_in = device.clone();
    if let (Err(_), Location::Emulated(config)) = (device.ensure_exists(), &mut stand_in.location) {
        config.storage = Storage::Nothing;
    }
    stand_in
}

fn about_purge(refusal: Error) -> Error {
    Error::not_ready(
        format!("the profile's purge is refused: {}", refusal.cause()),
        "take purge out of `prepare`",
    )
}
