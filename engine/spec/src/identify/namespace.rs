//! Identify Namespace.

use std::mem::offset_of;

use serde::{Serialize, Serializer};

use super::{
    Page,
    bits::{Dps, Flbas, Fpi},
    layout,
};
use crate::{
    PAGE_BYTES,
    wire::{Entries, U16},
};

/// NSFEAT's bit for the fields on performance.
const OPTPERF: u8 = 1 << 4;

/// A namespace's atomic sizes count from zero, but zero itself means that there is none.
fn one_based(size: U16) -> Option<u64> {
    (size.get() != 0).then(|| u64::from(size.get()) + 1)
}

/// Atomic boundaries lie at `offset`, and every `blocks` after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomicBoundary {
    /// NABO: the block at which the first boundary lies.
    pub offset: u64,
    /// NABSPF: the distance between two boundaries.
    pub blocks: u64,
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

impl From<Page> for IdentifyNamespace {
    fn from(page: Page) -> Self {
        Self(page)
    }
}

impl IdentifyNamespace {
    /// The structure as the drive sent it.
    pub fn as_bytes(&self) -> &[u8; PAGE_BYTES] {
        &self.0
    }

    /// Each single field, by its key in nvme-cli's JSON.
    pub fn values(&self) -> Vec<(String, String)> {
        Entries::of(self.fields()).texts().collect()
    }

    /// The offset and the bytes of the part that is the vendor's.
    pub fn vendor_specific(&self) -> (usize, &[u8]) {
        (offset_of!(layout::Namespace, vs), &self.fields().vs)
    }

    pub(super) fn fields(&self) -> &layout::Namespace {
        zerocopy::transmute_ref!(self.as_bytes())
    }

    /// NSZE.
    pub fn blocks(&self) -> u64 {
        self.fields().nsze.get()
    }

    /// Its size, unless the drive reports an absurd one.
    pub fn bytes(&self) -> Option<u64> {
        self.blocks().checked_mul(self.format()?.block_bytes()?.into())
    }

    /// Whether NCAP says that the namespace exists.
    pub fn is_active(&self) -> bool {
        self.fields().ncap.get() != 0
    }

    fn format_descriptors(&self) -> &[layout::LbaFormatDescriptor] {
        let all = &self.fields().lbaf;
        all.get(..=self.fields().nlbaf.into()).unwrap_or(all)
    }

    /// Every format that it supports.
    pub fn formats(&self) -> impl Iterator<Item = LbaFormat> {
        self.format_descriptors().iter().map(|format| LbaFormat {
            block_shift: format.lbads,
            metadata_bytes: format.ms.get(),
            relative_performance: format.rp.rank(),
        })
    }

    /// Which of the formats is in use. FLBAS bits 6:5 count only beyond 16 formats.
    pub fn format_index(&self) -> usize {
        let flbas = Flbas::from(self.fields().flbas);
        let high = if self.fields().nlbaf >= 16 { flbas.index_high() } else { 0 };
        usize::from(high << 4 | flbas.index_low())
    }

    /// The format in use, unless the drive names one that it does not list.
    pub fn format(&self) -> Option<LbaFormat> {
        self.formats().nth(self.format_index())
    }

    /// FLBAS: whether metadata follows each block, and has no buffer of its own.
    pub fn has_interleaved_metadata(&self) -> bool {
        Flbas::from(self.fields().flbas).extended()
    }

    /// DPS: the type of protection information, from 1 to 3, or 0 for none.
    pub fn protection_type(&self) -> u8 {
        Dps::from(self.fields().dps).kind()
    }

    /// DPS: whether the protection information comes first in the metadata.
    pub fn is_protection_first(&self) -> bool {
        Dps::from(self.fields().dps).first()
    }

    /// ENDGID, or zero if the drive has no endurance groups.
    pub fn endurance_group(&self) -> u16 {
        self.fields().endgid.get()
    }

    /// NMIC: whether it can be attached to several controllers at once.
    pub fn is_shared(&self) -> bool {
        self.fields().nmic & 1 != 0
    }

    /// NGUID and EUI64.
    pub fn unique_ids(&self) -> &[u8] {
        &self.0[offset_of!(layout::Namespace, nguid)..offset_of!(layout::Namespace, lbaf)]
    }

    /// FPI: how much of a format is left, if the drive tells.
    pub fn format_percent_left(&self) -> Option<u8> {
        let fpi = Fpi::from(self.fields().fpi);
        fpi.supported().then_some(fpi.percent_left().min(100))
    }

    /// Whether DLFEAT promises that trimmed blocks read as zeroes.
    pub fn trims_to_zeroes(&self) -> bool {
        self.fields().dlfeat & 0b111 == 1
    }

    /// NOIOB: requests are slow if they cross a multiple of this many blocks.
    pub fn boundary_blocks(&self) -> u16 {
        self.fields().noiob.get()
    }

    /// NPWG: the smallest write that is not slow, if the drive says.
    pub fn preferred_write_blocks(&self) -> Option<u64> {
        one_based(self.fields().npwg).filter(|_| self.fields().nsfeat & OPTPERF != 0)
    }

    /// NOWS: the size of the fastest write, if the drive says.
    pub fn optimal_write_blocks(&self) -> Option<u64> {
        one_based(self.fields().nows).filter(|_| self.fields().nsfeat & OPTPERF != 0)
    }

    /// NAWUPF: how many blocks one write stores wholly or not at all, even in a power cut. Without
    /// it, the controller's [AWUPF](super::IdentifyController::awupf_blocks) holds.
    pub fn nawupf_blocks(&self) -> Option<u64> {
        const NSABP: u8 = 1 << 1;
        one_based(self.fields().nawupf).filter(|_| self.fields().nsfeat & NSABP != 0)
    }

    /// The boundaries that a write must not cross if it is to be atomic in a power cut.
    pub fn atomic_boundary(&self) -> Option<AtomicBoundary> {
        let offset = self.fields().nabo.get().into();
        one_based(self.fields().nabspf).map(|blocks| AtomicBoundary { offset, blocks })
    }
}

impl Serialize for IdentifyNamespace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Entries::of(self.fields())
            .with_list("lbafs", self.format_descriptors())
            .serialize(serializer)
    }
}
