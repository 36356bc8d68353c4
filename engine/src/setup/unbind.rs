//! Gives drives back, and undoes what `bind` changed for them.

use serde::Serialize;

use super::{Journal, KERNEL_DRIVER, KernelView, ensure_root, is_user_space_driver};
use crate::{
    BackendKind, Choice, DeviceName, Drive, Error, Location, PageSize, PciAddress, Result, Target,
    dma::{
        Host,
        backend::{self, phys},
        pci::Function,
        setup::Change,
    },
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

/// Unbinds `devices`. A drive that the kernel holds already is left alone.
pub fn unbind(host: &Host, devices: &[DeviceName]) -> Result<Vec<Unbound>> {
    let known = Journal::load(host)?;
    let address_of = |device: &DeviceName| match device.location {
        // A drive that was unplugged while bound still has changes to undo.
        Location::Pci(address) if has_changes(&known, address) => Ok(address),
        _ => Ok(device.resolve(host)?.0.address()),
    };
    let mut addresses = devices.iter().map(address_of).collect::<Result<Vec<_>>>()?;
    addresses.sort();
    addresses.dedup();
    ensure_root("unbind")?;
    let _lock = Journal::lock(host)?;
    let mut journal = Journal::load(host)?;

    let present: Vec<_> =
        addresses.iter().filter_map(|&at| Function::find(host, at).ok()).collect();
    let ours = |function: &&Function| function.driver().is_some_and(|d| is_user_space_driver(&d));
    for function in present.iter().filter(ours) {
        backend::ensure_not_held(function)?;
        ensure_group_goes_together(function, &addresses)?;
    }
    for function in present.iter().filter(ours) {
        stop_orphaned_dma(function, &journal)?;
    }

    let was_attached = |journal: &Journal, at| {
        let mut changes = journal.changes.iter();
        changes.any(|entry| matches!(entry.change, Change::Attach { address, .. } if address == at))
    };
    // Drives that another tool bound have no changes of ours to undo.
    let foreign: Vec<_> = present.iter().filter(|f| !was_attached(&journal, f.address())).collect();
    let records: Vec<_> = addresses.iter().map(|address| journal.drives.remove(address)).collect();
    undo_changes(host, &mut journal, &addresses)?;
    foreign.into_iter().filter(ours).try_for_each(give_to_kernel)?;

    let outcome = |(address, record): (PciAddress, Option<super::Record>)| {
        let function = Function::find(host, address).ok();
        let disks = record.map_or(0, |record| record.disks);
        let view = function.as_ref().and_then(|function| KernelView::settled(function, disks));
        let disks = view.into_iter().flat_map(|view| view.disks);
        Unbound {
            address,
            driver: function.and_then(|function| function.driver()),
            block_devices: disks.map(|disk| format!("/dev/{}", disk.name)).collect(),
        }
    };
    Ok(addresses.into_iter().zip(records).map(outcome).collect())
}

fn has_changes(journal: &Journal, address: PciAddress) -> bool {
    journal.drives.contains_key(&address)
        || journal.changes.iter().any(|entry| entry.drives.contains(&address))
}

/// A kernel driver in the group would lock the drives that stay out of it.
fn ensure_group_goes_together(function: &Function, leaving: &[PciAddress]) -> Result<()> {
    let stays = |other: &Function| {
        other.class() == function.class()
            && other.driver() == function.driver()
            && !leaving.contains(&other.address())
    };
    function.group_neighbours().into_iter().find(stays).map_or(Ok(()), |other| {
        let (address, other) = (function.address(), other.address());
        Err(Error::not_ready(
            format!("{address} shares its IOMMU group with {other}, which is bound too"),
            format!("sudo vroomctl unbind {address} {other}"),
        ))
    })
}

/// Opening resets the controller, and only then frees the memory of a killed phys process.
fn stop_orphaned_dma(function: &Function, journal: &Journal) -> Result<()> {
    if phys::memory_files(function.host(), function.address()).is_empty() {
        return Ok(());
    }
    let page_size = journal.record(function).map_or(PageSize::Size2M, |record| record.page_size);
    let opened = Drive::open(&Target {
        backend: Choice::Exactly(BackendKind::Phys),
        page_size: Choice::Exactly(page_size),
        ..DeviceName::from(function.address()).into()
    });
    let is_clean = || phys::memory_files(function.host(), function.address()).is_empty();
    opened.map(drop).or_else(|error| if is_clean() { Ok(()) } else { Err(error) })
}

fn undo_changes(host: &Host, journal: &mut Journal, leaving: &[PciAddress]) -> Result<()> {
    // Saved first, so that consent is gone whatever else fails.
    journal.save(host)?;
    let mut outcome = Ok(());
    for index in (0..journal.changes.len()).rev() {
        let entry = &mut journal.changes[index];
        if !entry.drives.iter().all(|address| leaving.contains(address)) {
            entry.drives.retain(|address| !leaving.contains(address));
        } else if let Err(error) = entry.change.undo(host) {
            // A drive that is still attached needs all that was set up before it. Any other
            // change stays in the journal for another try, and holds nothing else up.
            if matches!(entry.change, Change::Attach { .. }) {
                return Err(error.into());
            }
            outcome = outcome.and(Err(error.into()));
        } else {
            journal.changes.remove(index);
        }
        journal.save(host)?;
    }
    outcome
}

fn give_to_kernel(function: &Function) -> Result<()> {
    let (address, driver) = (function.address(), function.driver().unwrap_or_default());
    let as_if_ours = [
        Change::Detach { address, driver: KERNEL_DRIVER.into() },
        Change::Override { address, driver: driver.clone(), previous: String::new() },
        Change::Attach { address, driver },
    ];
    Ok(as_if_ours.iter().rev().try_for_each(|change| change.undo(function.host()))?)
}
