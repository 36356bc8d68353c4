//! A run on network cards in the terminal.

use vroom_results::{NetMode, NetResult};

use crate::output::{self, counted, grouped, iops, time};

pub fn text(result: &NetResult) -> String {
    let NetResult { workload, figures, targets, .. } = result;
    let verb = if workload.net == NetMode::Fwd { "Forwarded" } else { "Sent" };
    let frames =
        format!("{} in {}", counted(figures.sent, "frame"), time((figures.seconds * 1e9) as u64));
    let mut lines = vec![
        (
            "Access",
            format!("{}, {} protection", targets[0].description.access(), result.protection),
        ),
        (verb, format!("{frames}, {} dropped", grouped(figures.dropped))),
        ("Packets a second", iops(figures.packets_per_second)),
        ("Effective batch", format!("{:.1} of {}", figures.effective_batch, workload.batch)),
    ];
    lines.extend(figures.working_set_pages.map(|pages| ("Working set", counted(pages, "page"))));
    if let Some(lost) = figures.lost {
        let [reordered, duplicated, corrupted] =
            [figures.reordered, figures.duplicated, figures.corrupted]
                .map(|count| grouped(count.unwrap_or(0)));
        let (received, lost) = (grouped(figures.received), grouped(lost));
        let faults =
            format!("{reordered} reordered, {duplicated} duplicated, {corrupted} corrupted");
        lines.push(("Received", format!("{received}: {lost} lost, {faults}")));
    }
    lines.extend(figures.latency_ns.map(|all| {
        let named = [
            ("p50", all.p50),
            ("p99", all.p99),
            ("p99.9", all.p99_9),
            ("p99.99", all.p99_99),
            ("max", all.max),
        ];
        ("Latency", named.map(|(name, ns)| format!("{name} {}", time(ns))).join(", "))
    }));
    lines.extend(result.mapping.map(|costs| {
        let [map, unmap] = [costs.cycles_per_map, costs.cycles_per_unmap].map(iops);
        ("Mapping", format!("{map} cycles to map a buffer, and {unmap} to unmap it"))
    }));
    lines.extend(figures.iommu.map(|iommu| {
        let each = iommu.misses as f64 / figures.sent.max(1) as f64;
        let [misses, invalidations] = [iommu.misses, iommu.invalidations].map(grouped);
        ("IOTLB", format!("{misses} misses ({each:.3} a packet), {invalidations} invalidations"))
    }));

    let rows = targets.iter().map(|target| {
        let link = target.link_megabits.map_or("down".into(), |speed| format!("{speed} Mbit/s"));
        let both = |ours, cards| format!("{} ({})", grouped(ours), grouped(cards));
        [
            target.description.device.clone(),
            target.description.serial.clone(),
            link,
            both(target.received, target.card.received),
            both(target.sent, target.card.sent),
            grouped(target.card.missed),
            grouped(target.card.damaged),
            grouped(target.too_long),
        ]
    });
    let heading = [
        "Card",
        "Address",
        "Link",
        "Received (its count)",
        "Sent (its count)",
        "Missed",
        "Bad CRC",
        "Too long",
    ];
    let (facts, table) = (output::facts(lines), output::table(heading, rows));
    format!("{facts}\n{table}{}", output::warnings(&result.warnings))
}
