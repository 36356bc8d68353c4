//! The cost model of Malka et al., section 3.3: a core that sends network packets does nothing
//! else, so its throughput falls as the cycles of mapping are added to those of a packet.

const CYCLES_PER_PACKET: f64 = 1816.0;
/// One for the header, and one for the data.
const BUFFERS_PER_PACKET: f64 = 2.0;
const INVALIDATION_CYCLES: f64 = 2150.0;
const UNMAPS_PER_BURST: f64 = 200.0;

/// The cycles to map and to unmap in Linux, from the paper's Table 1.
pub const TABLE_1: [(&str, f64, f64); 4] = [
    ("strict", 4618.0, 2999.0),
    ("strict+", 727.0, 3067.0),
    ("defer", 2251.0, 1137.0),
    ("defer+", 727.0, 1240.0),
];

/// Throughput, as a share of that with no IOMMU.
pub fn relative_throughput(map_cycles: f64, unmap_cycles: f64) -> f64 {
    CYCLES_PER_PACKET / (CYCLES_PER_PACKET + BUFFERS_PER_PACKET * (map_cycles + unmap_cycles))
}

/// An unmap of the ring IOMMU, with its share of the invalidation that hardware would need.
pub fn with_invalidation(unmap_cycles: f64) -> f64 {
    unmap_cycles + INVALIDATION_CYCLES / UNMAPS_PER_BURST
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_agrees_with_the_papers_measurements() {
        // Table 2, mlx stream: the ring IOMMU's throughput divided by each mode's, and by that of none.
        let (ring_over_mode, ring_over_none) = ([7.56, 4.28, 3.79, 2.57], 0.77);
        for ((mode, map, unmap), ratio) in TABLE_1.into_iter().zip(ring_over_mode) {
            let error = relative_throughput(map, unmap) / (ring_over_none / ratio) - 1.0;
            assert!(error.abs() < 0.1, "{mode}: {error}");
        }
    }
}
