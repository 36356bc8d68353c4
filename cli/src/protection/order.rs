//! Finds where the protection modes' measured order of speed differs from that in the paper by
//! Malka et al., and explains why.

use vroom::units::iops;

use super::{Measured, cost_model::FLUSH_CYCLES};

/// The protection modes from fastest to slowest, according to Table 2 of the paper by Malka et al.
const PAPERS_ORDER: [&str; 7] =
    ["none", "riommu", "riommu-", "defer+", "defer", "strict+", "strict"];

fn cycles(run: &Measured) -> f64 {
    run.costs.map_or(0.0, |costs| costs.cycles_per_map + costs.cycles_per_unmap)
}

/// Returns an explanation for each pair of modes that are neighbours in `PAPERS_ORDER`, but were
/// measured in the opposite order.
pub fn differences(measured: &[Measured]) -> Vec<String> {
    let find = |name| measured.iter().find(|run| run.paper_mode == Some(name));
    let ranked: Vec<_> =
        PAPERS_ORDER.into_iter().filter_map(|name| find(name).zip(Some(name))).collect();
    let explain = |pair: &[(&Measured, &str)]| {
        let [(first, name), (second, other)] = [pair[0], pair[1]];
        let [more, less] = [first, second].map(|run| iops(cycles(run)));
        let cause = if cycles(first) > cycles(second) {
            let why = dearer_mapping(name, first, find("riommu"));
            format!("a buffer costs it {more} cycles against {less}, {why}")
        } else {
            let why = other_cause(first, second);
            format!("mapping is in the paper's order ({more} cycles against {less}), {why}")
        };
        format!("{name} is slower than {other} here: {cause}")
    };
    ranked.windows(2).filter(|pair| pair[0].0.iops < pair[1].0.iops).map(explain).collect()
}

fn dearer_mapping(name: &str, run: &Measured, coherent: Option<&Measured>) -> String {
    match (name, run.burst, coherent) {
        ("riommu-", Some(burst), Some(coherent)) => format!(
            "because a cache flush takes {} cycles on this CPU and {FLUSH_CYCLES} on the paper's, \
             the emulator's page tables need none where the paper's did, and an invalidation \
             serves {burst:.0} buffers and not 200",
            iops((cycles(run) - cycles(coherent)).max(0.0) / 2.0)
        ),
        ("defer", ..) => "because searching past the addresses that wait for their batch costs \
            more here than the invalidations that the batch saves"
            .into(),
        ("defer+" | "strict+", ..) => "because the two differ only in their allocator, and with \
            this load the linear one has so little to search that noise decides"
            .into(),
        _ => "though it does less work: that is noise, so run for longer on an idle machine".into(),
    }
}

fn other_cause(first: &Measured, second: &Measured) -> String {
    match first.misses_per_buffer().zip(second.misses_per_buffer()) {
        Some((more, fewer)) if more > fewer + 0.1 => format!(
            "but it has {more:.1} IOTLB misses a buffer against {fewer:.1}, and the emulator spends \
             their time on this CPU, where an IOMMU works beside it"
        ),
        _ => "so the rest of the run differed: run for longer on an idle machine".into(),
    }
}

#[cfg(test)]
mod tests {
    use vroom_results::{Description, IommuCounts, MappingFigures};

    use super::{super::MODES, *};

    /// Makes one measurement for each mode in `PAPERS_ORDER`. Each pair in `figures` gives a mode's
    /// IOPS and its cycles per map.
    fn runs(figures: [(f64, f64); 7]) -> Vec<Measured> {
        let target = Description::default();
        let run = |(name, (iops, cycles_per_map))| {
            let mode = MODES.iter().find(|mode| mode.paper_name == Some(name)).unwrap();
            let iommu = Some(IommuCounts { invalidations: 10, ..Default::default() });
            let costs = Some(MappingFigures { cycles_per_map, cycles_per_unmap: 0.0 });
            Measured { iops, costs, ..Measured::counted(mode, &target, 320, iommu) }
        };
        PAPERS_ORDER.into_iter().zip(figures).map(run).collect()
    }

    #[test]
    fn only_a_pair_that_is_out_of_order_is_explained_and_from_its_own_figures() {
        let mut figures =
            [(9., 0.), (8., 200.), (7., 700.), (5., 900.), (4., 2e3), (3., 3e3), (2., 7e3)];
        assert_eq!(differences(&runs(figures)), [""; 0]);
        (figures[2], figures[6].0) = ((4.5, 2200.0), 3.5);
        let [flush, noise] = differences(&runs(figures)).try_into().unwrap();
        for part in ["riommu- is slower than defer+", "takes 1,000 cycles", "serves 32 buffers"] {
            assert!(flush.contains(part), "{flush}");
        }
        assert!(noise.starts_with("strict+ is slower than strict here: mapping is in"), "{noise}");
    }
}
