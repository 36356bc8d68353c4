use vroom::DeviceName;
use vroom_experiment::origin_now;
use vroom_results::{BenchResult, Workload, WorkloadArgs};
use vroom_workload::{prepare, seeded};

use crate::{
    consent::Consent,
    interrupt,
    output::Format,
    progress::Progress,
    tags::Tags,
    target::{self, Intent, MappingArgs, QueueArgs, TargetArgs},
    terminal,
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
    queues: QueueArgs,
    #[command(flatten)]
    mapping: MappingArgs,
    #[command(flatten)]
    tags: Tags,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten, next_help_heading = "Workload")]
    workload: WorkloadArgs,
}

impl Args {
    pub fn run(mut self, format: Format) -> anyhow::Result<()> {
        let origin = origin_now(self.tags.into_map()?);
        let workload = seeded(&Workload::try_from(self.workload)?, 0);
        let mut selection = self.queues.overriding(self.target.select(self.devices)?);
        // The result's own warning says that this is no drive.
        if selection.devices.is_empty() {
            selection.devices.push("emu".parse()?);
        }
        selection = self.mapping.overriding(selection);
        selection
            .devices
            .iter()
            .try_for_each(|device| Intent::of(workload.changes_data()).check(device))?;
        let drives = target::open(&selection, workload.buffer_bytes(selection.devices.len()))?;
        self.consent.check_names_one_of(drives.iter().map(vroom::Drive::consent_token))?;
        let mut unlock = |drive: &_| self.consent.unlock_among_others(drive);
        let result =
            prepare(&workload, &selection.devices, &drives, &mut unlock)?.run(&Progress::new())?;
        drop(drives);

        let result = BenchResult { origin, ..result };
        format.print(&result, terminal::bench::text)?;
        if let Some(failure) = &result.failure {
            anyhow::bail!("{failure}");
        }
        if result.interrupted {
            interrupt::check()?;
        }
        Ok(())
    }
}
