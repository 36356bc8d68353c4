//! The NVM command set's Identify Controller, and the descriptors that name a namespace's command set.

use zerocopy::FromBytes;

use super::{Page, size_limit};
use crate::wire::{U32, U64, wire};

wire! {
    struct NvmController[4096] {
        0 => vsl: u8,
        1 => wzsl: u8,
        2 => wusl: u8,
        3 => dmrl: u8,
        4 => dmrsl: U32,
        8 => dmsl: U64,
        16 => _reserved_16: [u8; 4080],
    }
}

wire! {
    /// The header of a Namespace Identification Descriptor. It is followed by `nidl` bytes of
    /// content.
    struct Descriptor[4] {
        0 => nidt: u8,
        1 => nidl: u8,
        2 => _reserved_2: [u8; 2],
    }
}

/// The limits in the NVM command set's own Identify Controller structure.
#[derive(Clone, Copy, Debug, Default)]
pub struct NvmLimits {
    /// The most bytes in one Write Zeroes command (WZSL).
    pub write_zeroes_bytes: Option<u64>,
    /// The most blocks in one trim. Our commands carry one range each, so this is the lesser of the
    /// limits per range (DMRSL) and per command (DMSL).
    pub trim_blocks: Option<u64>,
}

impl NvmLimits {
    /// Parses the NVM command set's Identify Controller structure (CNS 06h).
    pub fn parse(page: &Page) -> Self {
        let fields: &NvmController = zerocopy::transmute_ref!(&**page);
        let trim_limits = [fields.dmrsl.get().into(), fields.dmsl.get()];
        Self {
            write_zeroes_bytes: size_limit(fields.wzsl),
            trim_blocks: trim_limits.into_iter().filter(|&blocks| blocks != 0).min(),
        }
    }
}

/// The command set identifier in a namespace's descriptor list.
pub fn command_set_of(descriptors: &Page) -> Option<u8> {
    const COMMAND_SET_IDENTIFIER: u8 = 4;
    descriptor(descriptors, COMMAND_SET_IDENTIFIER)?.first().copied()
}

/// The UUID in a namespace's identification descriptor list, if there is one. The Identify
/// Namespace structure has no UUID, only an NGUID and an EUI64.
pub fn uuid_of(descriptors: &Page) -> Option<[u8; 16]> {
    const UUID: u8 = 3;
    descriptor(descriptors, UUID)?.try_into().ok()
}

/// The content of the first Namespace Identification Descriptor whose type (NIDT) is `kind`.
fn descriptor(descriptors: &Page, kind: u8) -> Option<&[u8]> {
    let mut rest = &descriptors[..];
    while let Ok((Descriptor { nidt, nidl: nidl @ 1.., .. }, content)) =
        Descriptor::read_from_prefix(rest)
    {
        if nidt == kind {
            return content.get(..usize::from(nidl));
        }
        rest = content.get(usize::from(nidl)..)?;
    }
    None
}
