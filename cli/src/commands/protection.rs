use std::time::Duration;

use serde::Serialize;
use vroom::{
    DeviceName, Drive, Location, Protection,
    emulator::{IommuConfig, IommuKind},
    profile::ProfileTarget,
};
use vroom_workload::{
    BenchResult, IommuCounts, MappingFigures, Time, Workload, WorkloadArgs, prepare,
};

use crate::{
    consent::Consent,
    cost_model::{self, TABLE_1},
    interrupt,
    output::{Format, grouped, iops, table, time},
    progress::Progress,
    target::{self, Description, Intent, TargetArgs},
};

const ROUNDS: usize = 3;
const DEFAULT_RUNTIME: Duration = Duration::from_millis(500);

struct Mode {
    name: &'static str,
    /// What Malka et al. call it.
    paper_name: Option<&'static str>,
    protection: Protection,
    /// The emulator's IOMMU for it.
    iommu: Option<IommuKind>,
}

const MODES: [Mode; 6] = [
    Mode {
        name: "no IOMMU",
        paper_name: Some("none"),
        protection: Protection::Static,
        iommu: None,
    },
    Mode {
        name: "static",
        paper_name: None,
        protection: Protection::Static,
        iommu: Some(IommuKind::Table),
    },
    Mode {
        name: "strict",
        paper_name: Some("strict+"),
        protection: Protection::Strict,
        iommu: Some(IommuKind::Table),
    },
    Mode {
        name: "deferred",
        paper_name: Some("defer+"),
        protection: Protection::Deferred,
        iommu: Some(IommuKind::Table),
    },
    Mode {
        name: "ring, not coherent",
        paper_name: Some("riommu-"),
        protection: Protection::Ring,
        iommu: Some(IommuKind::Ring { is_coherent: false }),
    },
    Mode {
        name: "ring",
        paper_name: Some("riommu"),
        protection: Protection::Ring,
        iommu: Some(IommuKind::Ring { is_coherent: true }),
    },
];

/// Measure the DMA protection modes side by side
#[derive(clap::Args)]
#[command(
    after_help = "Each mode runs three times, in turn, for --runtime [default: 0.5s]; its median run is shown.\n\n\
    Example:\n  vroomctl protection 0000:01:00.0 --iodepth 1"
)]
pub struct Args {
    /// A PCI address, or emu [default: emu]
    device: Option<DeviceName>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten, next_help_heading = "Workload")]
    workload: WorkloadArgs,
}

#[derive(Serialize)]
struct Comparison {
    target: Description,
    measured: Vec<Measured>,
    /// Only for the emulator.
    modelled: Vec<Modelled>,
}

#[derive(Serialize)]
struct Measured {
    mode: &'static str,
    paper_mode: Option<&'static str>,
    iops: f64,
    p50_ns: u64,
    p99_ns: u64,
    #[serde(flatten)]
    costs: Option<MappingFigures>,
    iommu: Option<IommuCounts>,
}

#[derive(Serialize)]
struct Modelled {
    paper_mode: &'static str,
    #[serde(flatten)]
    costs: MappingFigures,
    cycles_from: &'static str,
    relative_throughput: f64,
}

impl Args {
    pub fn run(mut self, format: Format) -> anyhow::Result<()> {
        self.workload.runtime = self.workload.runtime.or(self
            .workload
            .number_ios
            .is_none()
            .then_some(Time(DEFAULT_RUNTIME)));
        let workload = Workload::try_from(self.workload)?;
        let mut base = target::or_emulator(self.target.select(self.device)?)?;
        base.may_use_kernel = false;
        base.devices.truncate(1);
        Intent::of(workload.writes()).check(&base.devices[0])?;
        let is_emulated = base.devices[0].is_emulated();
        let modes: Vec<_> = MODES
            .iter()
            .filter(|mode| is_emulated || mode.iommu == Some(IommuKind::Table))
            .collect();

        let (progress, mut runs) = (Progress::new(), vec![Vec::new(); modes.len()]);
        for _ in 0..ROUNDS {
            for (&&Mode { name, protection, iommu, .. }, runs) in modes.iter().zip(&mut runs) {
                let mut selection = ProfileTarget { protection, ..base.clone() };
                if let Location::Emulated(config) = &mut selection.devices[0].location {
                    config.iommu = iommu.map(|kind| IommuConfig::with_kind(config.iommu, kind));
                }
                progress.set_context(name);
                let drives = target::open(&selection, workload.buffer_bytes(1))?;
                self.consent.check_names_one_of(drives.iter().map(Drive::consent_token))?;
                let mut unlock = |drive: &_| self.consent.unlock(drive);
                let result =
                    prepare(&workload, &selection.devices, &drives, &mut unlock)?.run(&progress)?;
                interrupt::check()?;
                result
                    .failure
                    .as_ref()
                    .map_or(Ok(()), |failure| Err(anyhow::anyhow!("with {name}: {failure}")))?;
                runs.push(result);
            }
        }
        drop(progress);

        let target = runs[0][0].targets[0].info.drive.clone();
        let measured: Vec<_> =
            modes.iter().zip(runs).map(|(mode, runs)| median_run(mode, runs)).collect();
        let modelled = if is_emulated { model(&measured) } else { Vec::new() };
        format.print(&Comparison { target, measured, modelled }, text)
    }
}

fn median_run(mode: &Mode, mut runs: Vec<BenchResult>) -> Measured {
    let rate = |run: &BenchResult| run.totals.read.iops + run.totals.write.iops;
    runs.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
    let run = &runs[runs.len() / 2];
    let latencies =
        || [&run.totals.read, &run.totals.write].into_iter().filter_map(|side| side.latency_ns);
    Measured {
        mode: mode.name,
        paper_mode: mode.paper_name,
        iops: rate(run),
        p50_ns: latencies().map(|all| all.p50).max().unwrap_or(0),
        p99_ns: latencies().map(|all| all.p99).max().unwrap_or(0),
        costs: run.totals.mapping,
        iommu: run.targets[0].incidents.iommu,
    }
}

fn model(measured: &[Measured]) -> Vec<Modelled> {
    let from_table =
        TABLE_1.into_iter().map(|(mode, map, unmap)| (mode, map, unmap, "the paper's Table 1"));
    let rings = measured.iter().filter_map(|run| {
        let (mode, costs) =
            run.paper_mode.filter(|mode| mode.starts_with("riommu")).zip(run.costs)?;
        Some((
            mode,
            costs.cycles_per_map,
            cost_model::with_invalidation(costs.cycles_per_unmap),
            "our own map and unmap, above",
        ))
    });
    let all = [("none", 0.0, 0.0, "")].into_iter().chain(from_table).chain(rings);
    let modelled = |(paper_mode, cycles_per_map, cycles_per_unmap, cycles_from)| Modelled {
        paper_mode,
        costs: MappingFigures { cycles_per_map, cycles_per_unmap },
        cycles_from,
        relative_throughput: cost_model::relative_throughput(cycles_per_map, cycles_per_unmap),
    };
    all.map(modelled).collect()
}

fn cycles(costs: Option<MappingFigures>) -> [String; 2] {
    costs.map_or(["-".into(), "-".into()], |costs| {
        [costs.cycles_per_map, costs.cycles_per_unmap].map(|cycles| grouped(cycles.round() as u64))
    })
}

fn text(Comparison { target, measured, modelled }: &Comparison) -> String {
    let rows = measured.iter().map(|run| {
        let ([map, unmap], share) = (cycles(run.costs), 100.0 * run.iops / measured[0].iops);
        [
            run.mode.into(),
            run.paper_mode.unwrap_or("-").into(),
            iops(run.iops),
            format!("{share:.0}%"),
            time(run.p50_ns),
            time(run.p99_ns),
            map,
            unmap,
        ]
    });
    let heading =
        ["Mode", "In the paper", "IOPS", "Share", "p50", "p99", "Cycles to map", "To unmap"];
    let mut text =
        format!("MEASURED on {} ({})\n{}\n", target.device, target.access(), table(heading, rows));
    if modelled.is_empty() {
        return text
            + "Here deferred puts off the whole unmap, as VFIO cannot unmap without invalidating. That exposes more\n\
            than the paper's mode: every buffer stays reachable until the batch of 250 ends, cached or not.";
    }
    text += "These measure this CPU and the emulator's IOMMU models, not hardware.\n\n\
        MODELLED, for the network card of Malka et al., at 1,816 cycles and two buffers a packet\n";
    let rows = modelled.iter().map(|mode| {
        let [map, unmap] = cycles(Some(mode.costs));
        [
            mode.paper_mode.into(),
            format!("{:.0}%", 100.0 * mode.relative_throughput),
            map,
            unmap,
            mode.cycles_from.into(),
        ]
    });
    text + &table(["In the paper", "Throughput", "Cycles to map", "To unmap", "Cycles from"], rows)
}
