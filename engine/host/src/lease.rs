//! Bindings that belong to one process, and cleaning up after one that was killed.

use std::{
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

/// How long the children of a killed process may take to follow it.
const EXIT_TIME: Duration = Duration::from_secs(10);

/// The sole right to bind and unbind a drive for a while. It ends with its process.
///
/// A [leased binding](crate::Binding::leased) whose lease has ended is abandoned.
pub struct Lease {
    _lock: File,
}

impl Lease {
    /// Fails if another process has the lease.
    pub fn take(host: &Host, address: PciAddress) -> Result<Self> {
        ensure_root("bind")?;
        let file = open_lock_file(host, &format!("lease-{address}"))?;
        file.try_lock().map(|()| Self { _lock: file }).map_err(|_| {
            Error::not_ready(
                format!("another `run --bind` is using {address}"),
                "wait for that run, or stop it",
            )
        })
    }
}

/// Unbinds every drive whose leased binding was abandoned.
pub fn unbind_abandoned(host: &Host, driver: &dyn Driver) -> Result<Vec<Unbound>> {
    let is_leased = |journal: &Journal, address| {
        journal.drives.get(&address).is_some_and(|record| record.is_leased)
    };
    let journal = Journal::load(host);
    let leased = journal.drives.keys().copied().filter(|&address| is_leased(&journal, address));
    let (abandoned, _leases): (Vec<_>, Vec<_>) =
        leased.filter_map(|address| Some((address, Lease::take(host, address).ok()?))).unzip();
    if abandoned.is_empty() {
        return Ok(Vec::new());
    }
    let started = Instant::now();
    let is_held = |&address: &PciAddress| {
        Function::find(host, address).is_ok_and(|found| backend::ensure_not_held(&found).is_err())
    };
    while abandoned.iter().any(is_held) && started.elapsed() < EXIT_TIME {
        thread::sleep(Duration::from_millis(50));
    }
    // A `bind` by hand may have taken a drive over meanwhile.
    unbind_if(host, abandoned, driver, is_leased)
}
