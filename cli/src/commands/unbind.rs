use serde::Serialize;
use vroom::{
    DeviceName,
    dma::Host,
    setup::{self, Journal, Unbound},
};

use crate::{interrupt, output::Format};

/// Give drives or network cards back, and undo what bind changed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo vroomctl unbind 0000:01:00.0")]
pub struct Args {
    /// PCI addresses
    #[arg(value_name = "DEVICE", required = true)]
    devices: Vec<DeviceName>,
}

#[derive(Serialize)]
struct Outcome {
    drives: Vec<Unbound>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        // A signal can interrupt only this wait. Once the unbind has begun, it runs to its end.
        interrupt::wait_for(|| Journal::wait_until_idle(&Host::live()))?;
        let outcome = Outcome { drives: setup::unbind(&Host::live(), &self.devices)? };
        format.print(&outcome, |outcome| outcome.drives.iter().map(line).collect())
    }
}

fn line(Unbound { address, driver, block_devices }: &Unbound) -> String {
    match (driver, block_devices.join(", ")) {
        (None, _) => format!("{address} has no driver.\n"),
        (Some(driver), disks) if disks.is_empty() => {
            format!("{address} is on the {driver} driver.\n")
        }
        (Some(driver), disks) => format!("{address} is on the {driver} driver, as {disks}.\n"),
    }
}
