//! The Identify data structures. No content of their 4 KiB makes these accessors panic.

use std::time::Duration;

use serde::{Serialize, Serializer, ser::SerializeMap};
use vroom_dma::units::printable;

use crate::{
    PAGE_BYTES,
    fields::{Decoded, number, text},
    identify_fields::{CONTROLLER, LBA_FORMAT, NAMESPACE, POWER_STATE},
};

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
        Duration::from_micros(self.field("rtd3e").into())
    }

    fn field(&self, name: &str) -> u32 {
        let &(_, offset, bytes, _) =
            CONTROLLER.iter().find(|field| field.0 == name).expect("a field");
        number(&self.0[offset..offset + bytes]) as u32
    }

    pub(crate) fn flag(&self, field: &str, bit: u32) -> bool {
        self.field(field) >> bit & 1 == 1
    }

    /// Whether CMIC says that the drive may have several ports or controllers.
    pub fn may_have_other_controllers(&self) -> bool {
        self.0[76] & 0b11 != 0
    }

    /// Whether OACS lists Format NVM.
    pub fn can_format(&self) -> bool {
        self.flag("oacs", 1)
    }

    /// Whether OACS lists Namespace Management.
    pub fn manages_namespaces(&self) -> bool {
        self.flag("oacs", 3)
    }

    /// Whether OACS lists Device Self-test.
    pub fn can_self_test(&self) -> bool {
        self.flag("oacs", 4)
    }

    /// Whether ONCS says that features can be saved, and other values than the current one read.
    pub fn can_save_features(&self) -> bool {
        self.flag("oncs", 4)
    }

    /// Whether LPA says that a log can be read from an offset.
    pub fn can_read_logs_in_pieces(&self) -> bool {
        self.flag("lpa", 2)
    }

    /// Whether FNA says that a format, with or without a secure erase, hits every namespace.
    pub fn formats_all_namespaces(&self, erases_securely: bool) -> bool {
        self.flag("fna", 0) || erases_securely && self.flag("fna", 1)
    }

    /// Whether FNA lets one format name all namespaces.
    pub fn can_format_by_broadcast(&self) -> bool {
        !self.flag("fna", 3)
    }

    /// Whether FNA lists the cryptographic erase.
    pub fn can_crypto_erase(&self) -> bool {
        self.flag("fna", 2)
    }

    /// SANICAP's bit for a kind of sanitize.
    pub fn can_sanitize(&self, bit: u32) -> bool {
        self.flag("sanicap", bit)
    }

    /// Whether CTRATT lists the formats beyond the first 16.
    pub fn has_extended_formats(&self) -> bool {
        self.flag("ctratt", 15)
    }

    /// The notices in OAES that we ask for: changed namespaces, and new firmware.
    pub fn notices(&self) -> u32 {
        self.field("oaes") & 0b11 << 8
    }

    /// CRDT1 to CRDT3, after the delay of zero that a CRD of zero selects.
    pub fn retry_delays(&self) -> [Duration; 4] {
        let delay = |name| Duration::from_millis(100) * self.field(name);
        [Duration::ZERO, delay("crdt1"), delay("crdt2"), delay("crdt3")]
    }

    /// ELPE: how many entries the error log has.
    pub fn error_log_entries(&self) -> usize {
        self.field("elpe") as usize + 1
    }

    /// WCTEMP and CCTEMP, or zero where the drive has none.
    pub fn temperature_limits_kelvin(&self) -> [u16; 2] {
        ["wctemp", "cctemp"].map(|name| self.field(name) as u16)
    }

    /// The host memory buffer that it asks for, if it does.
    pub fn host_memory(&self) -> Option<HostMemoryWish> {
        let bytes = |name| u64::from(self.field(name)) * PAGE_BYTES as u64;
        (bytes("hmpre") > 0).then(|| HostMemoryWish {
            preferred_bytes: bytes("hmpre"),
            min_bytes: bytes("hmmin"),
            min_piece_bytes: bytes("hmminds"),
            max_pieces: Some(self.field("hmmaxd") as usize).filter(|&pieces| pieces > 0),
        })
    }

    fn power_state_entries(&self) -> impl Iterator<Item = &[u8]> {
        self.0[2048..3072].chunks(32).take(self.field("npss") as usize + 1)
    }

    /// Its power states, from the one with the most power.
    pub fn power_states(&self) -> impl Iterator<Item = PowerState> {
        self.power_state_entries().map(|entry| PowerState {
            max_watts: number(&entry[..2]) as f64
                / if entry[3] & 1 == 1 { 10_000.0 } else { 100.0 },
            is_operational: entry[3] & 2 == 0,
            entry_time: Duration::from_micros(number(&entry[4..8]) as u64),
            exit_time: Duration::from_micros(number(&entry[8..12]) as u64),
        })
    }

    /// NN: the highest namespace ID.
    pub fn max_namespace_id(&self) -> u32 {
        self.field("nn")
    }

    /// Whether ONCS lists Dataset Management.
    pub fn can_trim(&self) -> bool {
        self.flag("oncs", 2)
    }

    /// Whether ONCS lists Write Zeroes.
    pub fn can_write_zeroes(&self) -> bool {
        self.flag("oncs", 3)
    }

    /// VWC: whether written data is lost in a power cut unless it was flushed.
    pub fn has_volatile_write_cache(&self) -> bool {
        self.flag("vwc", 0)
    }
}

impl Serialize for IdentifyController {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let states: Vec<_> =
            self.power_state_entries().map(|state| Decoded(state, POWER_STATE)).collect();
        let mut map = serializer.serialize_map(None)?;
        Decoded(&self.0[..], CONTROLLER).add_to(&mut map)?;
        map.serialize_entry("psds", &states)?;
        map.end()
    }
}

/// What a drive without DRAM of its own wants of the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMemoryWish {
    /// HMPRE.
    pub preferred_bytes: u64,
    /// HMMIN.
    pub min_bytes: u64,
    /// HMMINDS.
    pub min_piece_bytes: u64,
    /// HMMAXD.
    pub max_pieces: Option<usize>,
}

/// One of a controller's power states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PowerState {
    /// The most that it draws.
    pub max_watts: f64,
    /// Whether it does I/O in this state.
    pub is_operational: bool,
    /// How long it takes to enter.
    pub entry_time: Duration,
    /// How long it takes to leave.
    pub exit_time: Duration,
}

/// One way that a namespace can be formatted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LbaFormat {
    /// LBADS: the base-2 logarithm of the block size.
    pub block_shift: u8,
    /// MS: bytes of metadata with each block.
    pub metadata_bytes: u16,
    /// RP: from 0, the best performance, to 3.
    pub relative_performance: u8,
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
            relative_performance: entry[3] & 0b11,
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

    /// FLBAS: whether metadata follows each block, and has no buffer of its own.
    pub fn has_interleaved_metadata(&self) -> bool {
        self.0[26] & 1 << 4 != 0
    }

    /// DPS: the type of protection information, from 1 to 3, or 0 for none.
    pub fn protection_type(&self) -> u8 {
        self.0[29] & 0b111
    }

    /// DPS: whether the protection information comes first in the metadata.
    pub fn is_protection_first(&self) -> bool {
        self.0[29] & 1 << 3 != 0
    }

    /// NMIC: whether it can be attached to several controllers at once.
    pub fn is_shared(&self) -> bool {
        self.0[30] & 1 != 0
    }

    /// NGUID and EUI64.
    pub fn unique_ids(&self) -> &[u8] {
        &self.0[104..128]
    }

    /// FPI: how much of a format is left, if the drive tells.
    pub fn format_percent_left(&self) -> Option<u8> {
        (self.0[32] & 0x80 != 0).then_some((self.0[32] & 0x7f).min(100))
    }

    /// Whether DLFEAT promises that trimmed blocks read as zeroes.
    pub fn trims_to_zeroes(&self) -> bool {
        self.0[33] & 0b111 == 1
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
pub struct NvmLimits {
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
pub fn command_set_of(descriptors: &Page) -> Option<u8> {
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
