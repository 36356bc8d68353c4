//! The protection modes in the terminal.

use vroom_results::MappingFigures;

use crate::{
    output::{columns, grouped, iops, table, time},
    protection::{Comparison, cost_model::Modelled, prefetchers::Prefetching},
};

const DEFERRED_ON_VFIO: &str = "Here deferred puts off the whole unmap, as VFIO cannot unmap without invalidating. That exposes more\n\
    than the paper's mode: every buffer stays reachable until the batch of 250 ends, cached or not.\n";
const EMULATED: &str = "These measure this CPU and the emulator's IOMMU models, not hardware. Each invalidation's cycles are\n\
    spent, and Burst is how many unmaps share one.\n";

fn cycles(costs: Option<MappingFigures>) -> [String; 2] {
    costs.map_or(["-".into(), "-".into()], |costs| {
        [costs.cycles_per_map, costs.cycles_per_unmap].map(|cycles| grouped(cycles.round() as u64))
    })
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn text(comparison: &Comparison) -> String {
    let Comparison { target, unit, measured, differences, modelled, prefetching } = comparison;
    let rows = measured.iter().map(|run| {
        let [map, unmap] = cycles(run.costs);
        let [p50, p99] = [run.p50_ns, run.p99_ns].map(|latency| latency.map_or("-".into(), time));
        [
            run.mode.into(),
            run.paper_mode.unwrap_or("-").into(),
            iops(run.iops),
            percent(run.iops / measured[0].iops),
            p50,
            p99,
            map,
            unmap,
            run.burst.map_or("-".into(), |burst| format!("{burst:.0}")),
        ]
    });
    let rate = if *unit == "packets" { "Packets/s" } else { "IOPS" };
    let heading =
        ["Mode", "In the paper", rate, "Share", "p50", "p99", "Cycles to map", "To unmap", "Burst"];
    let mut text =
        format!("MEASURED on {} ({})\n{}\n", target.device, target.access(), table(heading, rows));
    text += if modelled.is_empty() { DEFERRED_ON_VFIO } else { EMULATED };
    text.extend(differences.iter().map(|difference| format!("Note: {difference}.\n")));
    text.extend((!modelled.is_empty()).then(|| model_text(modelled)));
    text.extend(prefetching.iter().map(prefetching_text));
    text
}

fn model_text(modelled: &[Modelled]) -> String {
    let rows = modelled.iter().map(|mode| {
        let [map, unmap] = cycles(Some(mode.costs));
        [
            mode.paper_mode.into(),
            percent(mode.relative_throughput),
            map,
            unmap,
            mode.cycles_from.into(),
        ]
    });
    format!(
        "\nMODELLED, for the network card of Malka et al., at 1,816 cycles and two buffers a packet\n{}",
        table(["In the paper", "Throughput", "Cycles to map", "To unmap", "Cycles from"], rows)
    )
}

fn prefetching_text(
    Prefetching { accesses, history_entries, prefetchers, riommu }: &Prefetching,
) -> String {
    let sizes = history_entries.map(|entries| grouped(entries as u64));
    let mut rows = vec![[&["Entries of history".into()], &sizes[..]].concat()];
    rows.extend(prefetchers.iter().map(|replay| {
        let variant = if replay.keeps_invalidated { ", keeping invalidated pages" } else { "" };
        [&[format!("{}{variant}", replay.name)], &replay.predicted.map(percent)[..]].concat()
    }));
    format!(
        "\nPREFETCHED share of the IOTLB's misses, on a trace of {} accesses in the paper's strict mode\n{}\n\
         With two entries for each ring, riommu translated {} of the buffers without a table walk.\n",
        grouped(*accesses as u64),
        columns("", &rows),
        percent(*riommu)
    )
}
