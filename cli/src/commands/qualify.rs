use std::path::PathBuf;

use vroom::DeviceName;

use super::run::Options;
use crate::{interrupt, output::Format};

/// Qualify a drive: steady state, corners, sweeps and latency. It erases the drive
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo vroomctl qualify /dev/nvme1n1 --bind --destroy SERIAL --datasheet claims.yaml"
)]
pub struct Args {
    /// A PCI address, a node such as /dev/nvme0n1, or emu. Several run at once
    #[arg(value_name = "DEVICE", required = true)]
    devices: Vec<DeviceName>,
    /// The vendor's claims, in YAML. A miss exits with 4
    #[arg(long, value_name = "FILE")]
    datasheet: Option<PathBuf>,
    /// Your own copy of what `vroomctl profiles qualify` prints
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        // Load the built-in `qualify` profile directly, so that a file of the same name cannot take
        // its place.
        let profile = match &self.profile {
            Some(path) => crate::target::load_profile(path)?,
            None => vroom::profile::shipped("qualify").expect("it is shipped")?,
        };
        let mut plan = self.options.plan(&profile, "qualify", &self.devices)?;
        if let Some(path) = self.datasheet {
            // The datasheet can come through a pipe whose writer may stall, so a signal must be
            // able to end the read.
            let read = move || vroom::profile::load_yaml("datasheet", &path);
            plan.hold_to(&interrupt::wait_for(read)??)?;
        }
        self.options.run(plan, format)
    }
}
