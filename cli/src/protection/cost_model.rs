//! The cost model of Malka et al., section 3.3. It assumes a core that does nothing but send
//! network packets. The cycles spent on DMA mapping add to the cycles per packet, and throughput
//! falls accordingly.
//!
//! Every cost here is taken from the paper. None is measured on this CPU, because cycle counts from
//! this CPU cannot be combined with those from the paper's machine.

use serde::Serialize;
use vroom_results::MappingFigures;

const CYCLES_PER_PACKET: f64 = 1816.0;
/// A packet has one buffer for its header, and one for its data.
const BUFFERS_PER_PACKET: f64 = 2.0;

/// For each of Linux's protection modes: its name, the cycles to map a buffer, and the cycles to
/// unmap it. From the paper's Table 1.
const TABLE_1: [(&str, f64, f64); 4] = [
    ("strict", 4618.0, 2999.0),
    ("strict+", 727.0, 3067.0),
    ("defer", 2251.0, 1137.0),
    ("defer+", 727.0, 1240.0),
];

/// Estimated CPU cycles for one map and one unmap with the ring IOMMU. The paper gives no totals.
/// The ring IOMMU's driver (Figure 11) has no table to walk and no address to look up. So these
/// sums use only some of Table 1's costs for the strict+ mode: "iova alloc" and "other" for a map,
/// and "iova free" and "other" for an unmap.
const RING_MAP: f64 = 92.0 + 45.0;
const RING_UNMAP: f64 = 62.0 + 25.0;
/// The invalidation cycles for each unmap. One invalidation takes 2,150 cycles (section 5.1), and
/// is shared by the 200 unmaps of one Netperf burst (section 4).
const RING_INVALIDATION: f64 = 2150.0 / 200.0;
/// The cycles for one memory barrier together with one cache flush. A packet needs four such pairs,
/// which cost 1,100 cycles in all (section 5.2 of the paper).
pub const FLUSH_CYCLES: f64 = 1100.0 / 4.0;

#[derive(Serialize)]
pub struct Modelled {
    pub paper_mode: &'static str,
    #[serde(flatten)]
    pub costs: MappingFigures,
    pub cycles_from: &'static str,
    /// The throughput, as a share of the throughput without an IOMMU.
    pub relative_throughput: f64,
}

pub fn seven_modes() -> Vec<Modelled> {
    let ring = |mode, flush: f64, from| {
        (mode, RING_MAP + flush, RING_UNMAP + RING_INVALIDATION + flush, from)
    };
    let linux = TABLE_1.map(|(mode, map, unmap)| (mode, map, unmap, "the paper's Table 1"));
    let rings = [
        ring("riommu-", FLUSH_CYCLES, "those of riommu, and the flushes of its section 5.2"),
        ring("riommu", 0.0, "strict+ without tables, and one invalidation for 200 unmaps"),
    ];
    let modelled = |(paper_mode, cycles_per_map, cycles_per_unmap, cycles_from)| Modelled {
        paper_mode,
        costs: MappingFigures { cycles_per_map, cycles_per_unmap },
        cycles_from,
        relative_throughput: CYCLES_PER_PACKET
            / (CYCLES_PER_PACKET + BUFFERS_PER_PACKET * (cycles_per_map + cycles_per_unmap)),
    };
    [("none", 0.0, 0.0, "")].into_iter().chain(linux).chain(rings).map(modelled).collect()
}
