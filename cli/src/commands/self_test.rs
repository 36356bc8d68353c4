use anyhow::ensure;
use vroom::SelfTest;

use crate::{
    interrupt,
    output::Format,
    progress::Progress,
    target::{DeviceArgs, Intent},
};

/// Have a drive test itself, and wait for the result; Ctrl-C aborts the test
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl self-test /dev/nvme0 --extended")]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// The long test, and not the one of up to two minutes
    #[arg(long)]
    extended: bool,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let (admin, progress) = (self.device.admin(Intent::Read)?, Progress::new());
        let (kind, name) = if self.extended {
            (SelfTest::Extended, "extended")
        } else {
            (SelfTest::Short, "short")
        };
        let result = admin.self_test(kind, |done| {
            interrupt::check().map(|()| progress.update("testing", done, String::new))
        })?;
        drop(progress);
        format.print(&result, |result| format!("The {name} self-test: {}.", result.words()))?;
        ensure!(result.result == 0, "the self-test did not pass");
        Ok(())
    }
}
