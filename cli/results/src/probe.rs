//! The result of probing an IOTLB: latency against the number of pages in use.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Probe {
    pub page_size: u64,
    /// The backend that the probe used. Null for the emulator, and in results of vroom 0.1.0.
    #[serde(default)]
    pub backend: Option<String>,
    /// The estimated size of the IOTLB. Null if the curve has no knee.
    pub entries: Option<u64>,
    pub miss_ns: Option<f64>,
    /// The IOTLB entries that the queue's rings take, in addition to the pages of the curve.
    pub ring_pages: u64,
    pub curve: Vec<ProbePoint>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProbePoint {
    pub pages: u64,
    pub median_ns: f64,
    /// The standard error of `median_ns`.
    pub noise_ns: f64,
}
