//! A run on network cards: its workload, and what it counted.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    drive::{Description, IommuCounts},
    latency::Latency,
    load::MappingFigures,
    rate::RateFigures,
    scope::Measure,
};

/// One repeat of a case on network cards.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CardSample {
    pub cards: Vec<Description>,
    #[serde(flatten)]
    pub figures: NetFigures,
    #[serde(skip)]
    pub mapping: Option<MappingFigures>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NetMode {
    Fwd,
    Gen,
}

/// A network workload with its defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetWorkload {
    pub net: NetMode,
    pub batch: usize,
    pub ring: usize,
    pub buffer_bytes: usize,
    #[serde(with = "crate::workload::values::optional_seconds")]
    pub runtime: Option<Duration>,
    pub packets: Option<u64>,
    /// The length of each frame. Only the generator has this.
    pub packet_bytes: Option<usize>,
    pub rate: Option<u64>,
}

/// What `vroomctl net` prints.
#[derive(Clone, Serialize)]
pub struct NetResult {
    pub workload: NetWorkload,
    pub protection: String,
    pub targets: Vec<CardResult>,
    #[serde(flatten)]
    pub figures: NetFigures,
    pub mapping: Option<MappingFigures>,
    pub interrupted: bool,
    pub warnings: Vec<String>,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetFigures {
    pub seconds: f64,
    /// The frames that were received. The generator counts only intact frames that it sent itself,
    /// and counts each of them only once.
    pub received: u64,
    pub sent: u64,
    /// For the forwarder: frames that came in and did not leave. For the generator: frames that its
    /// card did not send, or that were lost.
    pub dropped: u64,
    /// The rate of the frames that were sent.
    pub packets_per_second: f64,
    /// The bytes that the cards counted as sent, which include each frame's CRC.
    pub bytes_per_second: f64,
    /// How well the generator kept to its requested rate. Null unless the generator was given a
    /// rate.
    pub rate: Option<RateFigures>,
    /// The mean size of the batches that were not empty.
    pub effective_batch: f64,
    /// The number of pages in use, computed with Huber's equation 5.1. Null if each packet gets a
    /// new buffer address.
    pub working_set_pages: Option<u64>,
    /// Ticks of the time stamp counter for each packet sent, including time spent waiting.
    pub cycles_per_packet: Option<f64>,
    /// The number of frames that were lost. This field and the next four are null unless the
    /// generator has a card to receive on.
    pub lost: Option<u64>,
    pub reordered: Option<u64>,
    pub duplicated: Option<u64>,
    pub corrupted: Option<u64>,
    pub latency_ns: Option<Latency>,
    /// What the emulator's IOMMU has counted.
    pub iommu: Option<IommuCounts>,
}

#[derive(Clone, Serialize)]
pub struct CardResult {
    /// A card's `serial` is its Ethernet address.
    #[serde(flatten)]
    pub description: Description,
    /// Null if the link is down at the end.
    pub link_megabits: Option<u32>,
    /// The frames as the driver counted them.
    pub received: u64,
    pub sent: u64,
    pub too_long: u64,
    /// The frames as the card's own counters have them.
    pub card: CardCounts,
}

#[derive(Clone, Serialize)]
pub struct CardCounts {
    pub received: u64,
    pub sent: u64,
    pub sent_bytes: u64,
    /// Frames for which the card had no buffer.
    pub missed: u64,
    /// Frames with a wrong CRC.
    pub damaged: u64,
}

impl NetFigures {
    /// The packets that count as throughput: those that came back if the generator has a card to
    /// receive on, and otherwise those that were sent.
    pub fn packets(&self) -> u64 {
        if self.lost.is_some() { self.received } else { self.sent }
    }

    pub(crate) fn value(&self, measure: Measure) -> Option<f64> {
        let counted_share = self.packets() as f64 / self.sent.max(1) as f64;
        match measure {
            Measure::Iops => Some(counted_share * self.packets_per_second),
            Measure::Bandwidth => Some(counted_share * self.bytes_per_second),
            Measure::Latency(statistic) => Some(self.latency_ns?.get(statistic)),
            Measure::Consistency => None,
        }
    }
}
