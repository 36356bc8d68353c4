//! The drives of a run: who they are, and putting them on the driver that each case needs.

use std::collections::{BTreeMap, btree_map::Entry};

use vroom::{
    Admin, BackendKind, DeviceName, Drive, Erase, Error, Format, Location, PciAddress, Result,
    dma::Host,
    emulator::Storage,
    profile::ProfileTarget,
    setup::{self, BindOptions, Binding, Journal, KernelView, Lease},
};

use super::{
    machine::drive_record,
    plan::{Case, Plan},
    results::DriveRecord,
};
use crate::{
    consent::Consent,
    interrupt, output,
    target::{self, Intent},
    workload::QueueLimits,
};

/// What rings and PRP lists need, beyond a case's buffers.
const QUEUE_BYTES: u64 = 72 << 20;
pub const PURGE: Format =
    Format { block_bytes: None, erase: Erase::UserData, all_namespaces: false };

pub struct Rig {
    /// Whether it may bind and unbind.
    binds: bool,
    /// While it has these, no other run takes the drives or cleans up after this one.
    leases: BTreeMap<PciAddress, Lease>,
    /// Each device as it was at the start, by its lasting name.
    pub known: BTreeMap<String, DriveRecord>,
    /// Of those that were on our driver then.
    pub queue_limits: BTreeMap<String, QueueLimits>,
    pub consent: Consent,
    /// What the present binding serves. Hugepages of each size stay until it is undone.
    bound: Vec<Need>,
    /// Kept between cases with the same target, and with the buffer size that `auto` chose by.
    open: Option<((ProfileTarget, u64), Vec<Drive>)>,
    /// How often drives were opened anew.
    pub openings: u64,
}

/// The real drives of a target, and how they must be bound.
#[derive(Clone, PartialEq)]
struct Need {
    addresses: Vec<PciAddress>,
    target: ProfileTarget,
    memory_bytes: u64,
}

impl Need {
    fn of(target: &ProfileTarget, buffer_bytes: u64) -> Option<Self> {
        let address = |device: &DeviceName| {
            if let vroom::Location::Pci(address) = device.location { Some(address) } else { None }
        };
        let addresses: Vec<_> = target.devices.iter().filter_map(address).collect();
        let target = ProfileTarget {
            backend: target.backend,
            page_size: target.page_size,
            ..Default::default()
        };
        let memory_bytes =
            (buffer_bytes / addresses.len().max(1) as u64).saturating_add(QUEUE_BYTES);
        (!addresses.is_empty()).then_some(Self { addresses, target, memory_bytes })
    }

    fn devices(&self) -> Vec<DeviceName> {
        self.addresses.iter().map(|&address| address.into()).collect()
    }

    /// Whether a binding for `other` can be extended to this, without the kernel getting the drives.
    fn can_join(&self, other: &Self) -> bool {
        let driver = |need: &Self| {
            need.target.backend.explicit().unwrap_or(BackendKind::Vfio).kernel_driver()
        };
        // With `auto`, the page size would be that of the earlier binding.
        let has_own_pages = self.target.page_size.explicit().is_some()
            && other.target.page_size.explicit().is_some();
        self.addresses == other.addresses
            && driver(self) == driver(other)
            && (has_own_pages || self.target.page_size == other.target.page_size)
    }

    fn is_met_by(&self, other: &Self) -> bool {
        self.can_join(other)
            && self.target.page_size == other.target.page_size
            && self.memory_bytes <= other.memory_bytes
    }

    fn plan(&self) -> Result<Binding> {
        let ProfileTarget { backend, page_size, .. } = self.target;
        let options = BindOptions {
            backend,
            page_size,
            memory_bytes: Some(self.memory_bytes),
            ..Default::default()
        };
        let devices = self.devices();
        let plan = move || Binding::plan(&Host::live(), &devices, &options);
        Ok(interrupt::wait_for(plan)??.leased())
    }
}

impl Rig {
    /// Looks at every drive of the plan, and gives each real one a name that outlasts rebinding.
    /// Unless this is a dry run, it also obtains consent, and cleans up after a run that was killed.
    /// It changes nothing else.
    pub fn survey(
        plan: &mut Plan,
        binds: bool,
        consent: Consent,
        is_dry_run: bool,
    ) -> Result<Self> {
        let mut rig = Self {
            binds,
            leases: BTreeMap::new(),
            known: BTreeMap::new(),
            queue_limits: BTreeMap::new(),
            consent,
            bound: Vec::new(),
            open: None,
            openings: 0,
        };
        let is_real = |case: &Case| !case.target.devices.iter().all(DeviceName::is_emulated);
        if binds && !is_dry_run && plan.cases.iter().any(is_real) {
            clean_up_after_killed_runs(plan)?;
        }
        // Each device as it was named: whether it is written to, and purged.
        let mut uses: BTreeMap<String, (DeviceName, bool, bool)> = BTreeMap::new();
        for case in plan.cases.iter().filter(|case| case.skipped.is_none()) {
            for device in &case.target.devices {
                let entry =
                    uses.entry(device.to_string()).or_insert((device.clone(), false, false));
                entry.1 |= plan.writes_for(case);
                entry.2 |= case.prepare.purge || plan.prepare_once.purge;
            }
        }

        let (mut lasting, mut serials) = (BTreeMap::new(), Vec::new());
        for (text, (device, writes, purges)) in uses {
            if binds && !is_dry_run && !device.is_emulated() {
                rig.lease(&device)?;
            }
            let admin = match is_dry_run && writes {
                true => rig.look_at(&without_new_image(&device), Intent::Write),
                false => rig.look_at(&device, Intent::of(writes)),
            }?;
            let record = drive_record(&admin, &device)?;
            let name = match admin.function() {
                Some(function) => format!("{},ns={}", function.address(), record.nsid).parse()?,
                None => device,
            };
            if purges {
                match admin.check_format(&PURGE, &rig.consent.destroy) {
                    Ok(()) | Err(Error::ConsentNeeded(_)) => {}
                    Err(Error::Interrupted) => return Err(Error::Interrupted),
                    Err(refusal) => return Err(about_purge(refusal)),
                }
            }
            if writes && !is_dry_run {
                rig.consent.grant(|destroy| admin.check_consent(Some(record.nsid), destroy))?;
            }
            serials.push(admin.consent_token());
            rig.queue_limits
                .extend(admin.drive().map(|drive| (name.to_string(), QueueLimits::of(drive))));
            rig.known.insert(name.to_string(), record);
            lasting.insert(text, name);
        }
        rig.consent.check_names_one_of(serials)?;
        let targets = plan.cases.iter_mut().map(|case| &mut case.target).chain(&mut plan.iotlb);
        for device in targets.flat_map(|target| &mut target.devices) {
            *device = lasting.get(&device.to_string()).unwrap_or(device).clone();
        }
        Ok(rig)
    }

    fn lease(&mut self, device: &DeviceName) -> Result<()> {
        let address = device.resolve(&Host::live())?.0.address();
        if let Entry::Vacant(place) = self.leases.entry(address) {
            place.insert(Lease::take(&Host::live(), address)?);
        }
        Ok(())
    }

    fn look_at(&self, device: &DeviceName, intent: Intent) -> Result<Admin> {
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
        let admin = target::open_admin(&device.clone().into(), intent)?;
        // Reading a bound drive disturbs no other port.
        if admin.drive().is_none() {
            admin.claim()?;
        }
        if let Some(reason) = &admin.namespace()?.unsupported {
            return Err(Error::Unsupported(format!(
                "cannot use the namespace of {device}: {reason}"
            )));
        }
        Ok(admin)
    }

    /// Fails if this machine cannot give the case its driver. It changes nothing.
    pub fn check_driver(&self, case: &Case) -> Result<()> {
        let Some(need) =
            Need::of(&case.target, case.workload.buffer_bytes(case.target.devices.len()))
        else {
            return Ok(());
        };
        match (case.engine.is_kernel(), self.binds) {
            (true, true) => Ok(()),
            (false, true) => need.plan().map(drop),
            (needs_kernel, false) => need.addresses.iter().try_for_each(|&address| {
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

    /// The drives on our own driver.
    pub fn drives(&mut self, target: &ProfileTarget, buffer_bytes: u64) -> Result<Vec<Drive>> {
        let need = Need::of(target, buffer_bytes).filter(|_| self.binds);
        if let Some(need) =
            need.filter(|need| !self.bound.iter().any(|bound| need.is_met_by(bound)))
        {
            self.close();
            if !self.bound.iter().all(|bound| need.can_join(bound)) {
                self.restore()?;
            }
            need.plan()?.apply(|_| interrupt::check())?;
            self.bound.push(need);
        }
        let decides_pages = target.page_size.explicit().is_none()
            && !target.devices.iter().all(DeviceName::is_emulated);
        let key = (target.clone(), if decides_pages { buffer_bytes } else { 0 });
        let is_well = |drive: &Drive| drive.health().failure.is_none();
        if self
            .open
            .as_ref()
            .is_none_or(|(open, drives)| *open != key || !drives.iter().all(is_well))
        {
            self.close();
            self.open = Some((key, target::open(target, buffer_bytes)?));
            self.openings += 1;
        }
        let drives = self.open.as_ref().expect("they are open").1.clone();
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
            let admin = target::open_admin(&device.clone().into(), Intent::Write)?;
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
        if self.known.get(&name.to_string()).map(identity)
            != Some(identity(&drive_record(admin, name)?))
        {
            return Err(Error::not_ready(
                format!("{name} is not the drive that it was when the run began"),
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
            .map_or(Ok(()), |need| setup::unbind(&Host::live(), &need.devices()).map(drop))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        // Only a panic gets here with something left to undo, and nowhere to report a failure.
        let _ = self.restore();
    }
}

fn clean_up_after_killed_runs(plan: &Plan) -> Result<()> {
    interrupt::wait_for(|| Journal::wait_until_idle(&Host::live()))?;
    let needed: Vec<_> = plan.cases.iter().flat_map(|case| case.target.devices.clone()).collect();
    let cleanup = setup::unbind_abandoned(&Host::live(), &needed, interrupt::check)?;
    for failure in cleanup.failures {
        output::diagnostic(&format!("A drive of a killed run stays bound: {}", failure.cause()));
    }
    for drive in cleanup.unbound {
        output::diagnostic(&format!(
            "Unbound {}, which a killed run had left bound.",
            drive.address
        ));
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
