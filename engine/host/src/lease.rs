//! Bindings that last only as long as one process, and the cleanup after such a process has been
//! killed.

use std::{
    collections::BTreeMap,
    fs::File,
    thread,
    time::{Duration, Instant},
};

use vroom_dma::{
    Host, backend,
    pci::{Function, PciAddress},
};
use vroom_error::{Error, Result};

use crate::{
    devices::ensure_root,
    driver::Driver,
    journal::Journal,
    run_directory::open_lock_file,
    unbind::{Unbound, unbind_if},
};

/// How long the children of a killed process may take to exit and close the drive.
const EXIT_TIME: Duration = Duration::from_secs(10);

/// The exclusive right to bind and unbind a drive. It ends when dropped, or when its process exits.
///
/// Once the lease has ended, a [leased binding](crate::Binding::leased) of the drive counts as
/// abandoned, and `unbind_abandoned` undoes it.
pub struct Lease {
    _lock: File,
}

impl Lease {
    /// Takes the lease on the drive at `address`. Fails if another process has the lease.
    pub fn take(host: &Host, address: PciAddress) -> Result<Self> {
        ensure_root("bind")?;
        let file = open_lock_file(host, &format!("lease-{address}"))?;
        file.try_lock().map(|()| Self { _lock: file }).map_err(|_| {
            Error::not_ready(
                format!("another run has reserved {address}"),
                "wait for that run, or stop it",
            )
        })
    }
}

/// What [`unbind_abandoned`] did.
#[derive(Debug, Default)]
pub struct Cleanup {
    /// The drives that were unbound.
    pub unbound: Vec<Unbound>,
    /// The errors for drives that could not be unbound. They are not fatal, because the caller
    /// needs none of these drives.
    pub failures: Vec<Error>,
}

/// Unbinds every drive that was bound only for the duration of a lease, if that lease has ended.
///
/// `is_needed` says whether the caller needs a drive. If a process still holds a needed drive, this
/// waits for that process, unless the `while_waiting` callback ends the wait by returning an error.
/// Other drives are not waited for, and failing to unbind them is not an error.
pub fn unbind_abandoned(
    host: &Host,
    driver: &dyn Driver,
    is_needed: impl Fn(PciAddress) -> bool,
    mut while_waiting: impl FnMut() -> Result<()>,
) -> Result<Cleanup> {
    let is_leased = |journal: &Journal, address| {
        journal.drives.get(&address).is_some_and(|record| record.is_leased)
    };
    let find = |address| Function::find(host, address).ok();
    let is_held = |&address: &_| {
        find(address).is_some_and(|function| backend::ensure_not_held(&function).is_err())
    };

    // The drives of one IOMMU group can only be unbound together.
    let journal = Journal::load(host);
    let mut groups = BTreeMap::new();
    let mut leases = Vec::new();
    for &address in journal.drives.keys().filter(|&&address| is_leased(&journal, address)) {
        let Ok(lease) = Lease::take(host, address) else { continue };
        leases.push(lease);
        let group = find(address).and_then(|function| function.iommu_group());
        groups.entry(group.ok_or(address)).or_insert_with(Vec::new).push(address);
    }

    let started = Instant::now();
    let mut cleanup = Cleanup::default();
    for group in groups.into_values() {
        let is_needed = group.iter().any(|&address| is_needed(address));
        while is_needed && group.iter().any(is_held) && started.elapsed() < EXIT_TIME {
            while_waiting()?;
            thread::sleep(Duration::from_millis(50));
        }
        // `unbind_if` checks the journal again with `is_leased`, because a `bind` without a lease
        // may have taken a drive over meanwhile.
        match unbind_if(host, group, driver, is_leased) {
            Ok(unbound) => cleanup.unbound.extend(unbound),
            Err(error) if is_needed => return Err(error),
            Err(error) => cleanup.failures.push(error),
        }
    }
    Ok(cleanup)
}
