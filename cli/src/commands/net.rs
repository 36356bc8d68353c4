use std::time::Duration;

use vroom::{BackendKind, Choice, DeviceName, PageSize, Protection, profile::ProfileTarget};
use vroom_results::{NetMode, Time};
use vroom_workload::{NetArgs, open_cards, run_on_cards};

use crate::{interrupt, output::Format, progress::Progress, terminal};

const DEFAULT_RUNTIME: Duration = Duration::from_secs(5);

/// Forward or generate frames on Intel 82574L network cards
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  vroomctl net fwd emu-nic emu-nic")]
pub enum Args {
    /// Pass every frame of each card on to the other, without a copy
    #[command(
        after_help = "Example:\n  vroomctl net fwd 0000:02:00.0 0000:03:00.0 --page-size 4k",
        mut_arg("rate", |flag| flag.hide(true)),
        mut_arg("packet_bytes", |flag| flag.hide(true))
    )]
    Fwd {
        /// Two PCI addresses, or emu-nic twice
        #[arg(value_name = "NIC", required = true)]
        cards: Vec<DeviceName>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Send numbered frames and, with a second card, measure their loss, order and latency
    #[command(after_help = "Example:\n  vroomctl net gen 0000:02:00.0 0000:03:00.0 --rate 100k")]
    Gen {
        /// The card to send on, and then any to receive on: PCI addresses, or emu-nic
        #[arg(value_name = "NIC", required = true)]
        cards: Vec<DeviceName>,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args)]
pub struct Flags {
    /// auto, phys, vfio or iommufd
    #[arg(long, default_value = "auto")]
    backend: Choice<BackendKind>,
    /// auto, 4k, 2m or 1g
    #[arg(long, value_name = "SIZE", default_value = "auto")]
    page_size: Choice<PageSize>,
    /// How long a card can reach a buffer: static, strict, deferred, ring, strict_linear or deferred_linear
    #[arg(long, value_name = "MODE", default_value = "static")]
    protection: Protection,
    /// How long to run [default: 5s; no limit with --packets, or for fwd on real cards]
    #[arg(long, value_name = "TIME")]
    runtime: Option<Time>,
    #[command(flatten)]
    workload: NetArgs,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let (mode, devices, flags) = match self {
            Self::Fwd { cards, flags } => (NetMode::Fwd, cards, flags),
            Self::Gen { cards, flags } => (NetMode::Gen, cards, flags),
        };
        let Flags { backend, page_size, protection, runtime, workload } = flags;
        let has_default =
            workload.packets.is_none() && (mode == NetMode::Gen || devices[0].is_emulated());
        let runtime = runtime.map(Duration::from).or(has_default.then_some(DEFAULT_RUNTIME));
        let workload = workload.workload(mode, runtime)?;
        let target =
            ProfileTarget { devices, backend, page_size, protection, ..Default::default() };
        let result = run_on_cards(
            &workload,
            &mut open_cards(&workload, &target)?,
            &target,
            &Progress::new(),
        )?;

        format.print(&result, terminal::net::text)?;
        if let Some(failure) = &result.failure {
            anyhow::bail!("{failure}");
        }
        // A run with no time or packet limit can only be ended by a signal, so for such a run a
        // signal is not an error.
        if result.interrupted && (runtime.is_some() || workload.packets.is_some()) {
            interrupt::check()?;
        }
        Ok(())
    }
}
