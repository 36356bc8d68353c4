//! Reserves the devices of a run that uses `--bind`, so that no other run takes them or unbinds
//! them.

use std::collections::BTreeSet;

use vroom::{
    DeviceName, PciAddress, Result,
    dma::Host,
    setup::{self, Journal, Lease},
};

use super::{operator::Operator, survey::is_absent};
use crate::plan::build::Plan;

/// Cleans up after runs that were killed, and then leases every real device that the plan uses.
pub fn take_leases(plan: &Plan, operator: &dyn Operator) -> Result<Vec<Lease>> {
    if plan.cases.iter().flat_map(|case| &case.target.devices).all(DeviceName::is_emulated) {
        return Ok(Vec::new());
    }
    clean_up_after_killed_runs(plan, operator)?;
    let host = Host::live();
    let used = plan
        .cases
        .iter()
        .filter(|case| case.skipped.is_none())
        .flat_map(|case| &case.target.devices);
    let address = |device: &DeviceName| Ok(device.resolve_any(&host)?.address());
    let addresses: BTreeSet<PciAddress> = used
        .filter(|device| !device.is_emulated() && !is_absent(device))
        .map(address)
        .collect::<Result<_>>()?;
    addresses.into_iter().map(|address| Lease::take(&host, address)).collect()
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
