use vroom::DeviceName;

use crate::{
    consent::Consent,
    interrupt,
    output::Format,
    progress::Progress,
    report,
    target::TargetArgs,
    workload::{self, Workload, WorkloadArgs},
};

/// Measure throughput and latency under one workload
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vroomctl bench 0000:01:00.0 --rw randread --bs 4k --iodepth 32"
)]
pub struct Args {
    /// PCI addresses, nodes such as /dev/nvme0n1, or emu [default: emu]
    #[arg(value_name = "DEVICE")]
    devices: Vec<DeviceName>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten, next_help_heading = "Workload")]
    workload: WorkloadArgs,
}

impl Args {
    pub fn run(mut self, format: Format) -> anyhow::Result<()> {
        let workload = Workload::try_from(self.workload)?;
        let selection = self.target.select(self.devices)?.or_emulator()?;
        let drives = selection.open(workload.buffer_bytes(selection.devices.len()))?;
        let prepared =
            workload::prepare(&workload, &selection.devices, &drives, &mut self.consent)?;
        let result = prepared.run(&Progress::new());
        drop(drives);

        format.print(&result, report::bench::text)?;
        if let Some(failure) = &result.failure {
            anyhow::bail!("{failure}");
        }
        if result.interrupted {
            interrupt::check()?;
        }
        Ok(())
    }
}
