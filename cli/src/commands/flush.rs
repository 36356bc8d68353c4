use serde::Serialize;

use crate::{
    output::Format,
    target::{Intent, IoDeviceArgs},
};

/// Make what was written to a namespace survive a power cut
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl flush 0000:01:00.0")]
pub struct Args {
    #[command(flatten)]
    device: IoDeviceArgs,
}

#[derive(Serialize)]
struct Flushed {
    nsid: u32,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let drive = self.device.drive(Intent::Read)?;
        let namespace = drive.namespace()?;
        drive.blocking(&namespace)?.flush()?;
        format.print(&Flushed { nsid: namespace.id() }, |done| {
            format!("Flushed namespace {}.", done.nsid)
        })
    }
}
