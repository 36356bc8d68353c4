//! The NVMe controllers of a machine, and which driver holds each.

use std::fmt::Display;

use vroom_dma::{
    Host,
    backend::BackendKind,
    pci::{Function, PciAddress},
};
use vroom_error::{Error, Result};

use crate::cards::{CARD_DRIVER, cards, is_card};

const NVME_CLASS: u32 = 0x01_08_02;
pub(crate) const KERNEL_DRIVER: &str = "nvme";

/// Every NVMe controller on the machine's PCI buses.
pub fn controllers(host: &Host) -> Vec<Function> {
    Function::all(host).into_iter().filter(|found| found.class() == Some(NVME_CLASS)).collect()
}

/// Every device that `bind` can take: the drives, and then the network cards.
pub(crate) fn bindable(host: &Host) -> Vec<Function> {
    [controllers(host), cards(host)].concat()
}

/// The name of the kernel's own driver for a drive or a network card.
pub(crate) fn kernel_driver(function: &Function) -> &'static str {
    if is_card(function) { CARD_DRIVER } else { KERNEL_DRIVER }
}

pub(crate) fn is_on_kernel_driver(function: &Function) -> bool {
    function.driver().as_deref() == Some(kernel_driver(function))
}

pub(crate) fn is_on_nvme_driver(function: &Function) -> bool {
    function.driver().as_deref() == Some(KERNEL_DRIVER)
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

/// Fails unless `function` has the driver that `backend` needs. The error includes the command that
/// fixes the problem.
pub fn ensure_bound(function: &Function, backend: BackendKind) -> Result<()> {
    backend.ensure_needs_no_socket()?;
    let address = function.address();
    if backend == BackendKind::Kernel {
        if is_on_nvme_driver(function) {
            return Ok(());
        }
        return Err(Error::not_ready(
            format!("the kernel's nvme driver does not hold {address}"),
            format!("sudo vroomctl unbind {address}"),
        ));
    }
    let driver = function.driver();
    if driver.as_deref() == Some(backend.kernel_driver()) {
        return Ok(());
    }
    let flag = if backend == BackendKind::Phys { " --backend phys" } else { "" };
    let bind = format!("sudo vroomctl bind {address}{flag}");
    Err(match driver.as_deref() {
        None => Error::not_ready(format!("{address} is not bound to any driver"), bind),
        Some(own) if own == kernel_driver(function) => {
            Error::not_ready(format!("the kernel's {own} driver holds {address}"), bind)
        }
        Some(other) => Error::not_ready(
            format!("{address} is bound to {other}, which the {backend} backend cannot use"),
            format!("sudo vroomctl unbind {address} && {bind}"),
        ),
    })
}

pub(crate) fn is_user_space_driver(driver: &str) -> bool {
    BackendKind::ALL.iter().any(|backend| backend.kernel_driver() == driver)
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn ensure_root(verb: &str) -> Result<()> {
    if is_root() {
        return Ok(());
    }
    Err(Error::not_ready(format!("only root has permission to {verb} drives"), "run it with sudo"))
}

/// The text that a user must give to consent to writes: the drive's serial number, or its
/// address if the serial number is blank.
pub fn consent_token(serial: &str, address: impl Display) -> String {
    if serial.is_empty() { address.to_string() } else { serial.to_owned() }
}
