//! A run on network cards in the terminal.

use vroom_results::{NetMode, NetResult, Statistic};

use crate::output::{self, counted, grouped, iops, time};

pub fn text(result: &NetResult) -> String {
    let NetResult { workload, figures, targets, .. } = result;
    let verb = if workload.net == NetMode::Fwd { "Forwarded" } else { "Sent" };
    let seconds = time((figures.seconds * 1e9) as u64);
    let received = figures.lost.map(|lost| {
        let [reordered, duplicated, corrupted] =
            [figures.reordered, figures.duplicated, figures.corrupted]
                .map(|count| grouped(count.unwrap_or(0)));
        format!(
            "{}: {} lost, {reordered} reordered, {duplicated} duplicated, {corrupted} corrupted",
            grouped(figures.received),
            grouped(lost)
        )
    });
    let latency = figures.latency_ns.map(|latency| {
        [Statistic::P50, Statistic::P99, Statistic::P99_9, Statistic::P99_99, Statistic::Max]
            .map(|statistic| {
                format!("{} {}", statistic.name(), time(latency.get(statistic) as u64))
            })
            .join(", ")
    });
    let mapping = result.mapping.map(|costs| {
        format!(
            "{} cycles to map a buffer, and {} to unmap it",
            iops(costs.cycles_per_map),
            iops(costs.cycles_per_unmap)
        )
    });
    let iotlb = figures.iommu.map(|iommu| {
        let per_packet = iommu.misses as f64 / figures.sent.max(1) as f64;
        format!(
            "{} misses ({per_packet:.3} a packet), {} invalidations",
            grouped(iommu.misses),
            grouped(iommu.invalidations)
        )
    });
    let lines = [
        (
            "Access",
            Some(format!("{}, {} protection", targets[0].description.access(), result.protection)),
        ),
        (
            verb,
            Some(format!(
                "{} in {seconds}, {} dropped",
                counted(figures.sent, "frame"),
                grouped(figures.dropped)
            )),
        ),
        ("Packets a second", Some(iops(figures.packets_per_second))),
        ("Effective batch", Some(format!("{:.1} of {}", figures.effective_batch, workload.batch))),
        ("Working set", figures.working_set_pages.map(|pages| counted(pages, "page"))),
        ("Received", received),
        ("Latency", latency),
        ("Mapping", mapping),
        ("IOTLB", iotlb),
    ];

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
    let facts = output::facts(Vec::from_iter(
        lines.into_iter().filter_map(|(name, text)| Some((name, text?))),
    ));
    format!("{facts}\n{}{}", output::table(heading, rows), output::warnings(&result.warnings))
}
