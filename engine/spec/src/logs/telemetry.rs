use super::page;
use crate::wire::{U16, U24, U32, wire};

wire! {
    struct Fields[512] {
        0 => lid: u8,
        1 => _reserved_1: [u8; 4],
        5 => ieee: U24,
        8 => last_blocks: [U16; 3],
        14 => _reserved_14: [u8; 2],
        16 => last_block_of_area_4: U32,
        20 => _reserved_20: [u8; 361],
        381 => host_generation: u8,
        382 => controller_data_available: u8,
        383 => controller_generation: u8,
        384 => reason: [u8; 128],
    }
}

/// Who started a capture of telemetry. The host's and the controller's captures have separate log
/// pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initiator {
    /// The host asked for the capture.
    Host,
    /// The controller made the capture by itself.
    Controller,
}

impl Initiator {
    /// The ID of the log page that holds this initiator's capture.
    pub fn page(self) -> u8 {
        match self {
            Self::Host => page::HOST_TELEMETRY,
            Self::Controller => page::CONTROLLER_TELEMETRY,
        }
    }
}

/// The header of a telemetry log, which is its first block. Only the drive's vendor can decode the
/// later blocks.
#[derive(Clone, Debug)]
pub struct TelemetryHeader(pub [u8; 512]);

impl TelemetryHeader {
    fn fields(&self) -> &Fields {
        zerocopy::transmute_ref!(&self.0)
    }

    /// The length of the log up to the end of data area `area`, which is from 1 to 4.
    pub fn bytes_through(&self, area: u8) -> u64 {
        let fields = self.fields();
        let ends = fields.last_blocks.into_iter().map(|block| block.get().into());
        // A drive may report zero as the last block of an area that it does not use, so take the
        // highest last block of all areas up to `area`.
        let last = ends.chain([fields.last_block_of_area_4.get()]).take(area.into()).max();
        512 * (u64::from(last.unwrap_or(0)) + 1)
    }

    /// The capture's generation number, which rises with each new capture. It is `None` if the log
    /// holds no capture.
    pub fn generation(&self, initiator: Initiator) -> Option<u8> {
        let fields = self.fields();
        match initiator {
            Initiator::Host => Some(fields.host_generation),
            Initiator::Controller => {
                (fields.controller_data_available != 0).then_some(fields.controller_generation)
            }
        }
    }
}
