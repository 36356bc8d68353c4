use serde::Serialize;

use crate::{
    consent::OptionalSerial,
    output::Format,
    target::{DeviceArgs, Intent},
};

/// Reset a controller that is not in use, as new firmware may need
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl reset /dev/nvme0")]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    #[command(flatten)]
    serial: OptionalSerial,
}

#[derive(Serialize)]
struct Done {
    /// The revision that runs after the reset.
    firmware: String,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let admin = self.device.admin(Intent::Read)?;
        self.serial.check(&admin)?;
        admin.reset()?;
        format.print(&Done { firmware: admin.running_firmware()? }, |Done { firmware }| {
            format!("Reset the controller. It runs firmware {firmware}.")
        })
    }
}
