//! A network workload as the user asks for it. Each field is a flag of `net`, and a key of a
//! profile and of its matrix.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{
    Error, Protection, Result,
    net::{CardSet, Options},
};
use vroom_results::{Count, Iops, NetMode, NetWorkload, Size, require};

const DEFAULT_BATCH: usize = 32;
const PACKET_BYTES: std::ops::RangeInclusive<usize> = 60..=1514;
const DESCRIPTOR_BYTES: usize = 16;

#[derive(clap::Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NetArgs {
    /// The command that makes this a workload for network cards
    #[arg(skip)]
    pub net: Option<NetMode>,
    /// The most packets to take from a ring, or give to one, at once [default: 32]
    #[arg(long, value_name = "N")]
    pub batch: Option<Count>,
    /// The descriptors in each ring: a multiple of 8, from 64 to 4096 [default: 512]
    #[arg(long, value_name = "N")]
    pub ring: Option<Count>,
    /// The size of a packet's buffer: 256, 512, 1024, 2048 or 4096 [default: 2048]
    #[arg(long, value_name = "SIZE")]
    pub buffer_bytes: Option<Size>,
    /// Stop after sending this many frames; the forwarder then still empties its rings
    #[arg(long, value_name = "N")]
    pub packets: Option<Iops>,
    /// The length of each frame, without its CRC: 60 to 1514 [default: 60]
    #[arg(long, value_name = "SIZE")]
    pub packet_bytes: Option<Size>,
    /// Frames a second [default: as many as the card takes]
    #[arg(long, value_name = "N")]
    pub rate: Option<Iops>,
}

impl NetArgs {
    /// Fills in the defaults, and checks the keys. With neither a `runtime` nor a number of
    /// packets, the workload runs until it is interrupted.
    pub fn workload(&self, net: NetMode, runtime: Option<Duration>) -> Result<NetWorkload> {
        let defaults = Options::default();
        let bytes = |Size(bytes)| bytes as usize;
        let packet_bytes = self.packet_bytes.map_or(*PACKET_BYTES.start(), bytes);
        let workload = NetWorkload {
            net,
            batch: self.batch.map_or(DEFAULT_BATCH, usize::from),
            ring: self.ring.map_or(defaults.ring_entries, usize::from),
            buffer_bytes: self.buffer_bytes.map_or(defaults.buffer_bytes, bytes),
            runtime,
            packets: self.packets.map(u64::from),
            packet_bytes: (net == NetMode::Gen).then_some(packet_bytes),
            rate: self.rate.map(u64::from),
        };
        card_options(&workload, Protection::Static).check().map_err(Error::from)?;
        let NetWorkload { batch, ring, buffer_bytes, .. } = workload;
        for (name, is_zero) in [
            ("runtime", runtime == Some(Duration::ZERO)),
            ("packets", workload.packets == Some(0)),
            ("rate", workload.rate == Some(0)),
        ] {
            require(!is_zero, &format!("{name} is zero"), "give more, or leave it out")?;
        }
        require(
            (1..ring).contains(&batch),
            &format!("a batch of {batch} does not fit a ring of {ring}"),
            &format!("use 1 to {}", ring - 1),
        )?;
        require(
            net == NetMode::Gen || (self.rate, self.packet_bytes) == (None, None),
            "the forwarder passes on what comes, so it takes no rate or packet size",
            "set them on the generator or, for an emulated one, as in emu-nic,rate=1m,frame=1500",
        )?;
        require(
            PACKET_BYTES.contains(&packet_bytes),
            &format!("Ethernet has no frames of {packet_bytes} bytes"),
            "use 60 to 1514, which leaves out the CRC",
        )?;
        require(
            packet_bytes <= buffer_bytes,
            &format!("a frame of {packet_bytes} bytes does not fit a buffer of {buffer_bytes}"),
            "raise buffer-bytes",
        )?;
        Ok(workload)
    }
}

pub fn card_options(workload: &NetWorkload, protection: Protection) -> Options {
    Options { ring_entries: workload.ring, buffer_bytes: workload.buffer_bytes, protection }
}

/// The DMA memory of the buffer pool for this many cards.
pub fn pool_bytes(workload: &NetWorkload, cards: usize) -> u64 {
    (CardSet::pool_buffers(cards, &card_options(workload, Protection::Static))
        * workload.buffer_bytes) as u64
}

/// Huber's equation 5.1. Each card keeps using the buffers of one ring and two batches, and two
/// rings of descriptors. As in his Table 5.1, a ring of descriptors takes whole pages of 4 KiB.
pub fn working_set_pages(workload: &NetWorkload, cards: usize, page_bytes: usize) -> u64 {
    let buffers = (workload.ring + 2 * workload.batch) * workload.buffer_bytes;
    let ring = (workload.ring * DESCRIPTOR_BYTES).next_multiple_of(4096);
    (cards * (buffers + 2 * ring)).div_ceil(page_bytes) as u64
}
