//! Taking drives from the kernel, and giving them back.

mod bind;
mod claim;
mod doctor;
mod journal;
pub(crate) mod kept_features;
mod kernel;
mod lease;
mod leftovers;
mod plan;
mod ports;
mod unbind;
mod usage;

pub(crate) use self::claim::Claim;
pub use self::{
    bind::{BindOptions, Binding, Bound, ensure_serials_match},
    doctor::{Finding, Verdict, doctor},
    journal::{Journal, Record},
    kernel::{Disk, KernelView},
    lease::{Lease, unbind_abandoned},
    unbind::{Unbound, unbind},
    usage::Usage,
};
use crate::{
    BackendKind, Error, PciAddress, Result,
    dma::{Host, pci::Function},
};

const NVME_CLASS: u32 = 0x01_08_02;
const KERNEL_DRIVER: &str = "nvme";

/// Every NVMe controller in the machine.
pub fn controllers(host: &Host) -> Vec<Function> {
    Function::all(host).into_iter().filter(|found| found.class() == Some(NVME_CLASS)).collect()
}

/// The NVMe controller at `address`.
pub fn find_controller(host: &Host, address: PciAddress) -> Result<Function> {
    let function = Function::find(host, address)?;
    match function.class() {
        Some(NVME_CLASS) => Ok(function),
        class => Err(Error::invalid(
            format!("{address} is not an NVMe controller: its class is {:06x}", class.unwrap_or(0)),
            "find the drive's address with `vroomctl list`",
        )),
    }
}

/// Fails, with the command to run, unless `function` has the driver that `backend` needs.
pub fn ensure_bound(function: &Function, backend: BackendKind) -> Result<()> {
    let (address, driver) = (function.address(), function.driver());
    if driver.as_deref() == Some(backend.kernel_driver()) {
        return Ok(());
    }
    let flag = if backend == BackendKind::Phys { " --backend phys" } else { "" };
    let bind = format!("sudo vroomctl bind {address}{flag}");
    Err(match driver.as_deref() {
        None => Error::not_ready(format!("{address} is not bound to any driver"), bind),
        Some(KERNEL_DRIVER) => {
            Error::not_ready(format!("the kernel's nvme driver holds {address}"), bind)
        }
        Some(other) => Error::not_ready(
            format!("{address} is bound to {other}, which the {backend} backend cannot use"),
            format!("sudo vroomctl unbind {address} && {bind}"),
        ),
    })
}

fn is_user_space_driver(driver: &str) -> bool {
    BackendKind::ALL.iter().any(|backend| backend.kernel_driver() == driver)
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn ensure_root(verb: &str) -> Result<()> {
    if is_root() {
        return Ok(());
    }
    Err(Error::not_ready(format!("only root has permission to {verb} drives"), "run it with sudo"))
}
