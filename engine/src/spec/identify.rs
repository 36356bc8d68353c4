//! The Identify data structures. No content of their 4 KiB makes these accessors panic.

use std::time::Duration;

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    PAGE_BYTES,
    fields::{Decoded, number, text},
    identify_fields::{CONTROLLER, LBA_FORMAT, NAMESPACE, POWER_STATE},
};
use crate::units::printable;

type Page = Box<[u8; PAGE_BYTES]>;

/// A size given as two to the power of `exponent` pages, where zero means "no limit".
fn size_limit(exponent: u8) -> Option<u64> {
    (exponent != 0).then(|| (PAGE_BYTES as u64) << exponent.min(40))
}

/// Identify Controller. It serializes with the keys of `nvme id-ctrl`.
#[derive(Clone, Debug)]
pub struct IdentifyController(pub Page);

impl IdentifyController {
    /// SN, with control characters escaped.
    pub fn serial(&self) -> String {
        printable(&text(&self.0[4..24]))
    }

    /// MN, with control characters escaped.
    pub fn model(&self) -> String {
        printable(&text(&self.0[24..64]))
    }

    /// FR, with control characters escaped.
    pub fn firmware(&self) -> String {
        printable(&text(&self.0[64..72]))
    }

    /// MDTS in bytes, if there is a limit.
    pub fn max_transfer_bytes(&self) -> Option<u64> {
        size_limit(self.0[77])
    }

    /// VER, as major, minor and tertiary number. Controllers before 1.2 may leave it zero.
    pub fn version(&self) -> [u16; 3] {
        [number(&self.0[82..84]) as u16, self.0[81].into(), self.0[80].into()]
    }

    /// RTD3E: how long a shutdown typically takes.
    pub fn shutdown_time(&self) -> Duration {
        Duration::from_micros(number(&self.0[88..92]) as u64)
    }

    /// NN: the highest namespace ID.
    pub fn max_namespace_id(&self) -> u32 {
        number(&self.0[516..520]) as u32
    }

    /// Whether ONCS lists Dataset Management.
    pub fn can_trim(&self) -> bool {
        self.0[520] & 1 << 2 != 0
    }

    /// Whether ONCS lists Write Zeroes.
    pub fn can_write_zeroes(&self) -> bool {
        self.0[520] & 1 << 3 != 0
    }

    /// VWC: whether written data is lost in a power cut unless it was flushed.
    pub fn has_volatile_write_cache(&self) -> bool {
        self.0[525] & 1 != 0
    }
}

impl Serialize for IdentifyController {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let states = self.0[2048..3072].chunks(32).take(usize::from(self.0[263]) + 1);
        let states: Vec<_> = states.map(|state| Decoded(state, POWER_STATE)).collect();
        let mut map = serializer.serialize_map(None)?;
        Decoded(&self.0[..], CONTROLLER).add_to(&mut map)?;
        map.serialize_entry("psds", &states)?;
        map.end()
    }
}

/// One way that a namespace can be formatted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LbaFormat {
    /// LBADS: the base-2 logarithm of the block size.
    pub block_shift: u8,
    /// MS: bytes of metadata with each block.
    pub metadata_bytes: u16,
}

impl LbaFormat {
    /// The block size, unless the field is absurd.
    pub fn block_bytes(self) -> Option<u32> {
        1u32.checked_shl(self.block_shift.into()).filter(|&bytes| bytes >= 512)
    }
}

/// Identify Namespace. It serializes with the keys of `nvme id-ns`.
#[derive(Clone, Debug)]
pub struct IdentifyNamespace(pub Page);

impl IdentifyNamespace {
    /// NSZE.
    pub fn blocks(&self) -> u64 {
        number(&self.0[0..8]) as u64
    }

    /// Whether NCAP says that the namespace exists.
    pub fn is_active(&self) -> bool {
        number(&self.0[8..16]) != 0
    }

    fn format_entries(&self) -> impl Iterator<Item = &[u8]> {
        self.0[128..384].chunks(4).take(usize::from(self.0[25]) + 1)
    }

    /// Every format that it supports.
    pub fn formats(&self) -> impl Iterator<Item = LbaFormat> {
        self.format_entries().map(|entry| LbaFormat {
            block_shift: entry[2],
            metadata_bytes: number(&entry[..2]) as u16,
        })
    }

    /// Which of the formats is in use. FLBAS bits 6:5 count only beyond 16 formats.
    pub fn format_index(&self) -> usize {
        let (nlbaf, flbas) = (self.0[25], self.0[26]);
        usize::from(flbas & 0xf | if nlbaf >= 16 { flbas >> 1 & 0x30 } else { 0 })
    }

    /// The format in use, unless the drive names one that it does not list.
    pub fn format(&self) -> Option<LbaFormat> {
        self.formats().nth(self.format_index())
    }

    /// NOIOB: requests are slow if they cross a multiple of this many blocks.
    pub fn boundary_blocks(&self) -> u16 {
        number(&self.0[46..48]) as u16
    }
}

impl Serialize for IdentifyNamespace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let formats: Vec<_> = self.format_entries().map(|one| Decoded(one, LBA_FORMAT)).collect();
        let mut map = serializer.serialize_map(None)?;
        Decoded(&self.0[..], NAMESPACE).add_to(&mut map)?;
        map.serialize_entry("lbafs", &formats)?;
        map.end()
    }
}

/// The limits in the NVM command set's own Identify Controller structure.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NvmLimits {
    /// WZSL.
    pub write_zeroes_bytes: Option<u64>,
    /// The lesser of DMRSL and DMSL, as our commands carry one range each.
    pub trim_blocks: Option<u64>,
}

impl NvmLimits {
    pub fn parse(page: &Page) -> Self {
        let trim_limits = [number(&page[4..8]) as u64, number(&page[8..16]) as u64];
        Self {
            write_zeroes_bytes: size_limit(page[1]),
            trim_blocks: trim_limits.into_iter().filter(|&blocks| blocks != 0).min(),
        }
    }
}

/// The command set identifier in a namespace's descriptor list.
pub(crate) fn command_set_of(descriptors: &Page) -> Option<u8> {
    const COMMAND_SET_IDENTIFIER: u8 = 4;

    let mut rest = &descriptors[..];
    while let [kind, length @ 1..=255, _, _, content @ ..] = rest {
        if *kind == COMMAND_SET_IDENTIFIER {
            return content.first().copied();
        }
        rest = content.get(usize::from(*length)..)?;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_high_format_bits_count_only_beyond_16_formats() {
        let mut namespace = IdentifyNamespace(Box::new([0; PAGE_BYTES]));
        namespace.0[26] = 0b010_0001;
        namespace.0[25] = 15;
        assert_eq!(namespace.format_index(), 1);
        namespace.0[25] = 16;
        assert_eq!(namespace.format(), None);
        namespace.0[25] = 17;
        namespace.0[128 + 17 * 4 + 2] = 12;
        assert_eq!(namespace.format().unwrap().block_bytes(), Some(4096));
    }

    #[test]
    fn all_ones_decode_without_overflow() {
        let page = Box::new([0xff; PAGE_BYTES]);
        let controller = IdentifyController(page.clone());
        assert_eq!(controller.max_transfer_bytes(), Some(1 << 52));
        let json = serde_json::to_string(&controller).unwrap();
        assert!(json.contains(&format!("\"tnvmcap\":{}", u128::MAX)));
        assert_eq!(IdentifyNamespace(page.clone()).format().unwrap().block_bytes(), None);
        assert_eq!(command_set_of(&page), None);
    }
}
