//! One benchmark in the terminal.

use vroom::units::format_size;
use vroom_results::{
    BenchResult, BenchWorkload, Distribution, DriveProblem, Figures, Latency, Load, QueueChoices,
    RateProcess, Statistic, Warning,
};

use crate::output::{self, bandwidth, columns, counted, grouped, iops, table, time};

const BAR_WIDTH: u64 = 40;

pub fn text(result: &BenchResult) -> String {
    let totals = &result.totals;
    // The emulator's features explain no figure, and neither does its working set unless it models
    // an IOMMU.
    let is_emulated = result.targets.iter().all(|target| target.drive.is_emulated());
    let has_iommu = result.targets.iter().any(|target| target.incidents.iommu.is_some());
    let mut facts = Vec::new();
    let plain = QueueChoices::plain();
    for target in &result.targets {
        let (drive, nsid) = (&target.drive, target.nsid);
        let what = format!("{}, serial {}, namespace {nsid}", drive.model, drive.serial);
        facts.push(["Device".into(), format!("{} ({}): {what}", drive.device, drive.access())]);
        let features = target.features.values();
        let features =
            features.map(|(feature, value)| format!("{feature} {}", feature.describe(value)));
        let unusual = target.queues.known().filter(|&(key, value)| plain.get(key) != Some(value));
        let unusual = unusual.map(|(key, value)| format!("{} {value}", key.replace('_', " ")));
        let unusual = unusual.collect::<Vec<_>>().join(", ");
        facts.extend((!unusual.is_empty()).then(|| ["Queues".into(), unusual]));
        let features = features.collect::<Vec<_>>().join(", ");
        facts.extend((!is_emulated).then(|| ["Features".into(), features]));
        let amplification = target.write_amplification;
        facts.extend(amplification.map(|factor| {
            ["Amplification".into(), format!("{factor:.2} bytes to the media for each one written")]
        }));
    }
    facts.push(["Workload".into(), workload(&result.workload)]);
    facts.push(["Measured".into(), time((totals.seconds * 1e9) as u64)]);
    facts.extend(totals.rate.map(|rate| {
        let (done, due) = (grouped(rate.done_ios), counted(rate.due_ios, "I/O"));
        ["Rate".into(), format!("{done} done of {due} due")]
    }));
    if result.workload.keys.verify {
        facts.push(["Verified".into(), format_size(totals.verified_bytes)]);
    }
    facts.extend(
        totals.cpu_ns_per_io.map(|each| ["CPU".into(), format!("{} per I/O", time(each as u64))]),
    );
    let interrupts = totals.interrupts_per_io.filter(|&each| each > 0.0);
    facts.extend(interrupts.map(|each| ["Interrupts".into(), format!("{each:.3} per I/O")]));
    let pages = result.iommu_pages.filter(|_| !is_emulated || has_iommu);
    facts.extend(pages.map(|pages| ["Working set".into(), counted(pages, "IOMMU page")]));
    facts.extend(totals.mapping.map(|costs| {
        let (mode, map, unmap) = (&result.protection, costs.cycles_per_map, costs.cycles_per_unmap);
        ["Protection".into(), format!("{mode}: {map:.0} cycles to map, {unmap:.0} to unmap")]
    }));
    let troubles =
        [("Errors", totals.errors), ("Retries", totals.retries), ("Resets", totals.resets)];
    facts.extend(
        troubles
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| [name.to_string(), grouped(*count)]),
    );

    let mut sections = vec![columns("", &facts)];
    sections.extend(direction("Read", &totals.read));
    sections.extend(direction("Write", &totals.write));
    sections.extend(direction("Trim", &totals.trim));
    sections.extend(flushes(&totals.flush));
    if result.targets.len() > 1 {
        sections.push(per_drive(result));
    }
    // On the emulator, these add nothing to the warning that the figures are not a drive's.
    let goes_without_saying = |warning: &Warning| {
        matches!(
            warning,
            Warning::Bottleneck { .. }
                | Warning::Drive { problem: DriveProblem::UnwrittenReads { .. }, .. }
        )
    };
    let warnings =
        result.warnings.iter().filter(|warning| !is_emulated || !goes_without_saying(warning));
    sections.push(output::warnings(&warnings.collect::<Vec<_>>()));
    sections.join("\n")
}

fn workload(BenchWorkload { keys: workload, seed }: &BenchWorkload) -> String {
    let mut parts = vec![workload.rw.name()];
    parts.extend(workload.rw.is_mixed().then(|| format!("{}% reads", workload.rwmixread)));
    parts.push(workload.bssplit.as_ref().map_or(format_size(workload.bs), ToString::to_string));
    let skew = &workload.random_distribution;
    parts.extend((*skew != Distribution::Uniform).then(|| skew.to_string()));
    parts.extend(workload.fua.then(|| "FUA".into()));
    let handles = workload.plids.len() as u64;
    parts.extend((handles > 0).then(|| counted(handles, "placement handle")));
    parts
        .extend(workload.fsync.map(|writes| format!("a flush after {}", counted(writes, "write"))));
    parts.push(format!("depth {}", workload.iodepth));
    parts.push(counted(workload.numjobs as u64, "job"));
    parts.extend(workload.iops_per_job().map(|rate| format!("{} IOPS each", grouped(rate))));
    parts
        .extend((workload.rate_process == RateProcess::Poisson).then(|| "Poisson arrivals".into()));
    parts.push(format!("seed {seed}"));
    parts.join(", ")
}

fn latencies(figures: &Figures) -> Option<String> {
    let values = |latency: Latency| {
        Statistic::ALL.map(|statistic| time(latency.get(statistic) as u64)).to_vec()
    };
    let mut rows = vec![Statistic::ALL.map(Statistic::name).to_vec(), values(figures.latency_ns?)];
    if let Some(service) = figures.service_latency_ns {
        rows.push(values(service));
        for (row, label) in rows.iter_mut().zip(["", "from due", "service"]) {
            row.insert(0, label.into());
        }
    }
    Some(columns("  ", &rows))
}

fn direction(name: &str, figures: &Figures) -> Option<String> {
    Some(format!(
        "{name}: {} IOPS, {} ({}, {})\n{}\n{}",
        iops(figures.iops),
        bandwidth(figures.bytes_per_second),
        counted(figures.ios, "I/O"),
        format_size(figures.bytes),
        latencies(figures)?,
        histogram(figures),
    ))
}

fn flushes(figures: &Figures) -> Option<String> {
    let (rate, all) = (iops(figures.iops), grouped(figures.ios));
    Some(format!("Flush: {rate} a second ({all} in all)\n{}", latencies(figures)?))
}

fn histogram(figures: &Figures) -> String {
    let tallest = figures.histogram.iter().map(|row| row.ios).max().unwrap_or(1);
    let all: f64 = figures.histogram.iter().map(|row| row.ios as f64).sum();
    let lines = figures.histogram.iter().map(|row| {
        // Even one I/O leaves a mark, because the tail is what people look for.
        let eighths = (8.0 * BAR_WIDTH as f64 * (row.ios as f64 / tallest as f64)).ceil() as usize;
        let bar = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
        let share = 100.0 * row.ios as f64 / all;
        let (from, to, width) = (time(row.from_ns), time(row.to_ns), BAR_WIDTH as usize);
        format!("  {from:>7} to {to:>7} │{bar:width$} {share:6.2}%  {}\n", grouped(row.ios))
    });
    lines.collect()
}

fn per_drive(result: &BenchResult) -> String {
    let trims = result.workload.keys.rw.is_trim();
    let changes = if trims { "Trim IOPS" } else { "Write IOPS" };
    let heading = ["Device", "Read IOPS", "p99", changes, "p99", "Bandwidth", "Errors"];
    let p99 =
        |figures: &Figures| figures.latency_ns.as_ref().map_or("-".into(), |all| time(all.p99));
    let rows = result.targets.iter().map(|target| {
        let Load { read, write, trim, .. } = &target.load;
        let write = if trims { trim } else { write };
        [
            format!("{}, namespace {}", target.drive.device, target.nsid),
            iops(read.iops),
            p99(read),
            iops(write.iops),
            p99(write),
            bandwidth(read.bytes_per_second + write.bytes_per_second),
            grouped(target.load.errors),
        ]
    });
    table(heading, rows)
}
