//! Gives drives back, and undoes what `bind` changed for them.
//!
//! It works out the state to reach, and takes each step only if that is still needed. So it can
//! start from wherever a killed process or a user's own hand has left the machine.

use std::collections::BTreeSet;

use serde::Serialize;
use vroom_dma::{
    Host,
    backend::{self, BackendKind, phys},
    pci::{Function, PciAddress},
};
use vroom_error::{Error, Result};
use vroom_spec::Feature;

use crate::{
    change::{Change, attach, detach, set_attribute},
    choice::Choice,
    claim::Claim,
    devices::{KERNEL_DRIVER, ensure_root, is_user_space_driver},
    driver::Driver,
    journal::{self, Journal},
    kept_features,
    kernel::KernelView,
    leftovers,
};

/// A drive that user space no longer has.
#[derive(Clone, Debug, Serialize)]
pub struct Unbound {
    /// Its address.
    pub address: PciAddress,
    /// The driver that holds it now.
    pub driver: Option<String>,
    /// Its block devices, whose names may differ from before.
    pub block_devices: Vec<String>,
}

/// Unbinds drives. A drive that the kernel holds, and that we know nothing of, is left alone.
///
/// If a part of the machine cannot be put back, the rest still is, and the error names that part.
pub fn unbind(
    host: &Host,
    addresses: Vec<PciAddress>,
    driver: &dyn Driver,
) -> Result<Vec<Unbound>> {
    unbind_if(host, addresses, driver, |_, _| true)
}

/// `is_wanted` is asked once nobody else can change the journal.
pub(crate) fn unbind_if(
    host: &Host,
    addresses: Vec<PciAddress>,
    driver: &dyn Driver,
    is_wanted: impl Fn(&Journal, PciAddress) -> bool,
) -> Result<Vec<Unbound>> {
    ensure_root("unbind")?;
    // Where the lock cannot be made, no `bind` can start either.
    let _lock = Journal::lock(host);
    let mut journal = Journal::recover(host);
    let leaving: BTreeSet<_> =
        addresses.into_iter().filter(|&at| is_wanted(&journal, at)).collect();
    if journal.is_damaged {
        journal.lost.extend(&leaving);
    }

    let present = leaving.iter().filter_map(|&address| Function::find(host, address).ok());
    let goals: Vec<_> = present.filter_map(|function| Goal::of(function, &journal)).collect();
    for goal in &goals {
        goal.check(&journal, &leaving)?;
    }
    for goal in goals.iter().filter(|goal| is_in_user_space(&goal.function)) {
        stop_orphaned_dma(&goal.function, driver)?;
        restore_features(&goal.function, driver);
    }

    let mut unbinding = Unbinding { host, journal, leaving, failures: Vec::new() };
    unbinding.run(&goals);
    let Unbinding { leaving, failures, .. } = unbinding;
    if !failures.is_empty() {
        return Err(Error::NotRestored(failures));
    }
    Ok(leaving.into_iter().map(|address| outcome(host, address)).collect())
}

fn outcome(host: &Host, address: PciAddress) -> Unbound {
    let function = Function::find(host, address).ok();
    let disks = function.iter().filter_map(KernelView::of).flat_map(|view| view.disks);
    Unbound {
        address,
        block_devices: disks.map(|disk| format!("/dev/{}", disk.name)).collect(),
        driver: function.and_then(|function| function.driver()),
    }
}

fn is_in_user_space(function: &Function) -> bool {
    function.driver().is_some_and(|driver| is_user_space_driver(&driver))
}

/// How a drive was before it was bound.
struct Goal {
    function: Function,
    driver: Option<String>,
    driver_override: String,
    group_type: Option<String>,
    disks: usize,
}

impl Goal {
    /// None for a drive that has to stay as it is.
    fn of(function: Function, journal: &Journal) -> Option<Self> {
        let (address, is_lost) = (function.address(), journal.lost.contains(&function.address()));
        let mut goal = Self {
            function,
            driver: Some(KERNEL_DRIVER.into()),
            driver_override: String::new(),
            group_type: None,
            disks: journal.drives.get(&address).map_or(0, |record| record.disks),
        };
        // The oldest entry of each kind comes last, and so counts.
        let (mut we_moved_it, mut first_driver) = (false, None);
        for entry in journal.changes.iter().rev().filter(|entry| entry.drives.contains(&address)) {
            match &entry.change {
                Change::Override { previous, .. } => {
                    (we_moved_it, first_driver) = (true, None);
                    goal.driver_override.clone_from(previous);
                }
                Change::Detach { driver, .. } => {
                    (we_moved_it, first_driver) = (true, Some(driver.clone()));
                }
                Change::IdentityMap { previous, .. } => goal.group_type = Some(previous.clone()),
                _ => {}
            }
        }
        if we_moved_it && !is_lost {
            goal.driver = first_driver;
            return Some(goal);
        }
        // Another tool has moved it, or our record of that is lost.
        if !is_lost && goal.function.driver().is_some() && !is_in_user_space(&goal.function) {
            return None;
        }
        goal.driver_override.clear();
        goal.group_type = goal.group_type.or_else(|| leftovers::group_type(&goal.function));
        Some(goal)
    }

    fn has_wrong_group_type(&self) -> bool {
        self.group_type.is_some() && self.group_type != self.function.read("iommu_group/type")
    }

    /// Fails if the drive cannot go now. Nothing has been changed yet.
    fn check(&self, journal: &Journal, leaving: &BTreeSet<PciAddress>) -> Result<()> {
        let (function, address) = (&self.function, self.function.address());
        if is_in_user_space(function) {
            backend::ensure_not_held(function)?;
        }
        // A kernel driver in the group would lock the others out, and its type is theirs too.
        let shares_our_change = |other: &Function| {
            journal.changes.iter().any(|entry| {
                matches!(entry.change, Change::IdentityMap { .. })
                    && entry.drives.contains(&other.address())
            })
        };
        let is_bound_alike =
            |other: &Function| is_in_user_space(other) && other.class() == function.class();
        let mut staying = function.group_neighbours();
        staying.retain(|other| !leaving.contains(&other.address()));
        let bound = staying.iter().find(|other| is_bound_alike(other) || shares_our_change(other));
        bound.map(Function::address).map_or(Ok(()), |other| {
            Err(Error::not_ready(
                format!("{address} shares its IOMMU group with {other}, which is bound too"),
                format!("sudo vroomctl unbind {address} {other}"),
            ))
        })
    }

    /// Takes it from a driver that it is not to keep, or that stands in the way of its group's type.
    fn release(&self) -> Result<()> {
        let (function, driver) = (&self.function, self.function.driver());
        if driver == self.driver && !self.has_wrong_group_type() {
            return Ok(());
        }
        if driver.as_deref() == Some(KERNEL_DRIVER) && self.has_wrong_group_type() {
            KernelView::settled(function, self.disks);
            let mut claim = Claim::default();
            claim.take(function, None)?;
            return Ok(detach(function)?);
        }
        if is_in_user_space(function) { Ok(detach(function)?) } else { Ok(()) }
    }

    fn restore_group_type(&self) -> Result<()> {
        let Some(kind) = self.group_type.as_ref().filter(|_| self.has_wrong_group_type()) else {
            return Ok(());
        };
        let (function, address) = (&self.function, self.function.address());
        function.host().write(function.path("iommu_group/type"), kind).map_err(|_| {
            Error::not_ready(
                format!("IOMMU translation stays off for {address}"),
                "unbind it again once no device in its IOMMU group is in use, or reboot",
            )
        })
    }

    fn restore_driver(&self) -> Result<()> {
        let function = &self.function;
        set_attribute(function, "driver_override", &self.driver_override)?;
        match &self.driver {
            Some(driver) if function.driver().is_none() => Ok(attach(function, driver)?),
            _ => Ok(()),
        }
    }
}

struct Unbinding<'a> {
    host: &'a Host,
    journal: Journal,
    leaving: BTreeSet<PciAddress>,
    failures: Vec<Error>,
}

impl Unbinding<'_> {
    fn run(&mut self, goals: &[Goal]) {
        // First, so that consent is gone whatever else fails.
        for (_, record) in
            self.journal.drives.iter_mut().filter(|(at, _)| self.leaving.contains(at))
        {
            (record.may_destroy, record.binding_id) = (false, None);
        }
        // Every step but one can be repeated, so a journal that cannot be saved holds nothing up.
        let _ = self.journal.save(self.host);

        // A node goes with its driver, unless a neighbour keeps the group in VFIO.
        self.undo_all(|change| matches!(change, Change::Grant { .. }));
        // A group's type changes only while none of its devices has a driver.
        for step in [Goal::release, Goal::restore_group_type, Goal::restore_driver] {
            self.failures.extend(goals.iter().filter_map(|goal| step(goal).err()));
        }
        for goal in goals {
            KernelView::settled(&goal.function, goal.disks);
        }
        // A drive that is still in user space needs its memory.
        if goals
            .iter()
            .all(|goal| goal.function.driver() == goal.driver || !is_in_user_space(&goal.function))
        {
            self.free_memory();
        }

        // After a failure, the journal keeps all that another try needs.
        if self.failures.is_empty() {
            self.forget();
        }
        let saved = self.journal.save(self.host);
        self.failures.extend(saved.err());
    }

    fn free_memory(&mut self) {
        for &address in &self.leaving {
            phys::remove_memory_files(self.host, address);
        }
        self.undo_all(|change| {
            matches!(
                change,
                Change::MountHugepages { .. }
                    | Change::AddHugepages { .. }
                    | Change::LoadDriver { .. }
            )
        });
        if self.leaving.iter().any(|address| self.journal.lost.contains(address)) {
            self.failures.extend(leftovers::remove(self.host).err());
        }
    }

    /// Undoes, newest first, the changes of one kind that no other drive relies on.
    fn undo_all(&mut self, is_of_kind: impl Fn(&Change) -> bool) {
        for index in (0..self.journal.changes.len()).rev() {
            let entry = &self.journal.changes[index];
            if is_of_kind(&entry.change) && entry.drives.is_subset(&self.leaving) {
                let undone = self.journal.undo(self.host, index);
                self.failures.extend(undone.err());
            }
        }
    }

    fn forget(&mut self) {
        let Self { host, journal, leaving, failures } = self;
        for entry in &mut journal.changes {
            entry.drives.retain(|address| !leaving.contains(address));
        }
        journal.changes.retain(|entry| !entry.drives.is_empty());
        let mut was_lost = false;
        for address in &*leaving {
            kept_features::remove(host, *address);
            journal.drives.remove(address);
            was_lost |= journal.lost.remove(address);
        }
        if was_lost {
            failures.extend(leftovers::hugepages(host).map(|(pages, fix)| {
                let cause = format!(
                    "{} was damaged or deleted, so it is unknown how many of the {pages} `bind` reserved",
                    journal::FILE
                );
                Error::not_ready(cause, fix)
            }));
        }
    }
}

/// Opening resets the controller, and only then frees the memory of a killed phys process.
fn stop_orphaned_dma(function: &Function, driver: &dyn Driver) -> Result<()> {
    let orphaned = || phys::page_size_in_use(function.host(), function.address());
    let is_on_uio = function.driver().as_deref() == Some(BackendKind::Phys.kernel_driver());
    let Some(page_size) = orphaned().filter(|_| is_on_uio) else { return Ok(()) };
    let opened = driver.prove_dma(function, Choice::Exactly(BackendKind::Phys), page_size);
    opened.map(drop).or_else(|error| if orphaned().is_none() { Ok(()) } else { Err(error) })
}

/// The reset that follows should do this by itself, so a failure is none of `unbind`.
fn restore_features(function: &Function, driver: &dyn Driver) {
    let settings = kept_features::load(function);
    let originals: Vec<_> = settings.iter().map(|it| (Feature(it.id), it.original)).collect();
    if !originals.is_empty() {
        driver.restore_features(function, &originals);
    }
}
