use vroom_dma::{Error, Result, protection::Protection};

use crate::registers::RCTL_BUFFER_SIZES;

/// How a card is set up. The defaults are those of the ixy driver.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// The number of descriptors in each of the two rings: a multiple of 8, from 64 to 4096.
    pub ring_entries: usize,
    /// The size of a packet's buffer: a power of two from 256 to 4096. Longer frames are dropped.
    pub buffer_bytes: usize,
    /// How long a buffer stays mapped, and so within the card's reach.
    pub protection: Protection,
}

impl Default for Options {
    fn default() -> Self {
        Self { ring_entries: 512, buffer_bytes: 2048, protection: Protection::Static }
    }
}

impl Options {
    /// Fails if the card does not support these values.
    pub fn check(&self) -> Result<()> {
        let entries = self.ring_entries;
        if !(64..=4096).contains(&entries) || !entries.is_multiple_of(8) {
            return Err(Error::malformed(format!(
                "a ring cannot have {entries} entries; use a multiple of 8 from 64 to 4096"
            )));
        }
        self.buffer_size_bits().map(drop)
    }

    pub(crate) fn buffer_size_bits(&self) -> Result<u32> {
        let known = RCTL_BUFFER_SIZES.into_iter().find(|&(bytes, _)| bytes == self.buffer_bytes);
        known.map(|(_, bits)| bits).ok_or_else(|| {
            Error::malformed(format!(
                "a packet's buffer cannot have {} bytes; use 256, 512, 1024, 2048 or 4096",
                self.buffer_bytes
            ))
        })
    }
}
