//! Checks a request against its namespace, and works out which steps it needs.
//!
//! All of this module is inlined into the caller of `submit`. Most callers build their request
//! right at the call, so the compiler removes the checks for every feature that the request does
//! not use.

use std::num::NonZeroU64;

use vroom_error::Rejection;
use vroom_spec::{
    command::{FORCE_UNIT_ACCESS, Opcode},
    metadata::{MetadataFormat, PiType},
};

use super::{
    command::{IoCommand, Traits},
    request::{Operation, Parameters},
    zone_order::Zones,
};
use crate::{
    metadata_handling::{Handling, Place},
    namespace::Namespace,
};

const FUA: u64 = FORCE_UNIT_ACCESS as u64;

/// An internal rejection. The submission code is compiled in several copies, each for one set of
/// `Traits`, and a copy returns this if the request needs a trait outside its set. The next copy is
/// then tried. The last copy handles all traits, so a program never sees this rejection.
pub const NEEDS_OTHER_STEPS: Rejection = Rejection::Inconsistent("the request needs other steps");

/// Returns `needed` if all its traits are in `possible`, and otherwise fails with
/// `NEEDS_OTHER_STEPS`.
#[inline(always)]
pub fn need(needed: Traits, possible: Traits) -> Result<Traits, Rejection> {
    if possible.contains(needed) { Ok(needed) } else { Err(NEEDS_OTHER_STEPS) }
}

/// How a request becomes commands. A flush, a zone action or a raw command counts as one block.
#[derive(Clone, Copy)]
pub struct Plan {
    /// The first command, without its block count and its traits.
    pub command: IoCommand,
    pub traits: Traits,
    pub blocks: u64,
    /// The most blocks in one command.
    pub max_blocks: u64,
    /// How many bytes each block takes up in a transfer.
    pub block_bytes: usize,
    /// The zone size in blocks, if the request's commands must not cross a zone boundary.
    pub zone_blocks: Option<NonZeroU64>,
    /// The zones in which the request must wait for earlier requests, if it is
    /// [ordered](Traits::ORDERED).
    pub zones: Zones,
    /// How the request's commands treat metadata, or `None` if the request involves no metadata.
    pub metadata: Option<Handling>,
}

#[inline(always)]
fn require(holds: bool, rule: &'static str) -> Result<(), Rejection> {
    if holds { Ok(()) } else { Err(Rejection::Inconsistent(rule)) }
}

#[inline(always)]
fn supported(max_blocks: u64, what: &'static str) -> Result<u64, Rejection> {
    if max_blocks == 0 { Err(Rejection::Unsupported(what)) } else { Ok(max_blocks) }
}

impl Plan {
    /// Fails if the namespace cannot serve the request. `bytes` is the size of its payload, and
    /// `metadata_bytes` that of its buffer for metadata.
    #[inline(always)]
    pub fn new(
        possible: Traits,
        namespace: &Namespace,
        request: &Parameters,
        bytes: usize,
        metadata_bytes: Option<usize>,
        is_one_buffer: bool,
    ) -> Result<Self, Rejection> {
        let &Parameters { operation, lba, may_split, may_retry, .. } = request;
        // If this copy of the submission code is specialised for zones or for metadata, and the
        // namespace lacks that feature, leave the request to another copy. The rest of this copy
        // can then assume that the namespace has the feature.
        let is_for = |feature| possible.contains(feature) && !possible.is_all();
        if is_for(Traits::ORDERED) && namespace.zone_blocks.is_none()
            || is_for(Traits::DIRECT_METADATA) && namespace.metadata.is_none()
        {
            return Err(NEEDS_OTHER_STEPS);
        }
        if namespace.zone_blocks.is_some()
            && !matches!(operation, Operation::Flush | Operation::Trim { .. })
        {
            need(Traits::ORDERED, possible)?;
        }
        let metadata =
            handling_of(possible, namespace, request, metadata_bytes.is_some(), is_one_buffer)?;
        let (blocks, max_blocks, block_bytes) = sizes_of(namespace, request, bytes, metadata)?;
        namespace.check_range(lba, blocks)?;

        let mut traits = if may_retry { Traits::empty() } else { Traits::SENT_ONCE };
        if blocks > max_blocks {
            if !may_split {
                return Err(Rejection::TooLong { max_blocks });
            }
            traits |= need(Traits::PART, possible)?;
        }
        if let Some(bytes) = metadata_bytes {
            let needed = blocks as usize * namespace.metadata_bytes();
            if bytes != needed {
                return Err(Rejection::MetadataLength { bytes, needed });
            }
        }
        let last = lba.wrapping_add(blocks).wrapping_sub(1);
        if request.heeds_boundaries() && (lba ^ last) & namespace.boundary_mask != 0 {
            traits |= need(Traits::PART, possible)?;
        }

        if is_for(Traits::PART) && !traits.contains(Traits::PART) {
            return Err(NEEDS_OTHER_STEPS);
        } else if is_for(Traits::PART) {
            traits = Traits::PART | if may_retry { Traits::empty() } else { Traits::SENT_ONCE };
        }

        let mut plan = Self {
            command: IoCommand::new(operation.opcode(), namespace.id, lba, 0, Traits::empty()),
            traits,
            blocks,
            max_blocks,
            block_bytes,
            zone_blocks: None,
            zones: Zones::Several,
            metadata,
        };
        plan.heed_zones(possible, namespace, request)?;
        plan.command.dword_12 = flags_of(namespace, request)? | metadata.map_or(0, Handling::flags);
        match operation {
            Operation::Trim { .. } => plan.traits |= Traits::TRIM,
            Operation::Raw { dwords, .. } => {
                plan.traits |= Traits::RAW | Traits::EXTRA_FIELDS;
                plan.command.lba = dwords.dwords_10_11;
                plan.command.dword_12 |= dwords.dwords_12_13;
            }
            _ if metadata.is_some() => plan.traits |= Traits::EXTRA_FIELDS,
            _ => {}
        }
        Ok(plan)
    }

    /// Works out whether the request is split at the ends of zones, and whether it must wait for
    /// earlier writes.
    #[inline(always)]
    fn heed_zones(
        &mut self,
        possible: Traits,
        namespace: &Namespace,
        request: &Parameters,
    ) -> Result<(), Rejection> {
        let &Parameters { operation, lba, may_split, .. } = request;
        let names_a_zone =
            matches!(operation, Operation::ManageZone(_) | Operation::Transfer(Opcode::ZoneAppend));
        let Some(zone_blocks) =
            namespace.zone_blocks.filter(|_| possible.contains(Traits::ORDERED))
        else {
            return if names_a_zone {
                Err(Rejection::Unsupported("zones in this namespace"))
            } else {
                Ok(())
            };
        };
        let offset = lba % zone_blocks;
        if names_a_zone && offset != 0 {
            return Err(Rejection::NotAZone { lba, zone_blocks: zone_blocks.get() });
        }
        match operation {
            Operation::Transfer(Opcode::Write)
            | Operation::WriteZeroes { .. }
            | Operation::ManageZone(_) => self.traits |= Traits::ORDERED,
            Operation::Transfer(Opcode::Read | Opcode::Compare)
                if !namespace.reads_across_zones => {}
            // An append needs no check against the end of its zone, because its size limit is at
            // most one zone.
            _ => return Ok(()),
        }
        self.zone_blocks = Some(zone_blocks);
        let room = zone_blocks.get() - offset;
        if self.blocks <= room {
            self.zones = Zones::One { namespace_id: namespace.id, zone: lba / zone_blocks };
        } else if may_split {
            self.traits |= need(Traits::PART, possible)?;
        } else {
            return Err(Rejection::TooLong { max_blocks: room });
        }
        Ok(())
    }
}

/// Returns the number of blocks in the request, the most blocks in one command, and the bytes that
/// each block takes up in a transfer.
#[inline(always)]
fn sizes_of(
    namespace: &Namespace,
    request: &Parameters,
    bytes: usize,
    metadata: Option<Handling>,
) -> Result<(u64, u64, usize), Rejection> {
    Ok(match request.operation {
        Operation::Transfer(Opcode::Compare) if !namespace.can_compare => {
            return Err(Rejection::Unsupported("Compare"));
        }
        Operation::Transfer(opcode) => {
            let is_interleaved = metadata.is_some_and(Handling::is_interleaved);
            let block_bytes =
                namespace.block_bytes() + usize::from(is_interleaved) * namespace.metadata_bytes();
            let blocks = if !request.pi.has_extended_blocks {
                namespace.blocks_in(bytes as u64)?
            } else if bytes.is_multiple_of(block_bytes) {
                (bytes / block_bytes) as u64
            } else {
                return Err(Rejection::NotWholeBlocks { bytes: bytes as u64, block_bytes });
            };
            let max_blocks = match opcode {
                Opcode::ZoneAppend => {
                    supported(namespace.max_append_blocks, "appends to this namespace")?
                }
                _ => namespace.max_transfer_blocks,
            };
            (blocks, max_blocks, block_bytes)
        }
        Operation::Trim { .. } if request.is_fua => {
            return Err(Rejection::Unsupported("FUA on a trim"));
        }
        Operation::Trim { blocks } => {
            (blocks, supported(namespace.max_trim_blocks, "trim (Dataset Management)")?, 0)
        }
        Operation::WriteZeroes { blocks } => {
            (blocks, supported(namespace.max_write_zeroes_blocks, "Write Zeroes")?, 0)
        }
        Operation::Flush | Operation::ManageZone(_) => (1, 1, 0),
        Operation::Raw { .. } if bytes > namespace.max_transfer_bytes() => {
            return Err(Rejection::TooLong { max_blocks: namespace.max_transfer_blocks });
        }
        Operation::Raw { .. } => {
            require(bytes.is_multiple_of(4), "a raw command moves a multiple of 4 bytes")?;
            (1, 1, bytes)
        }
    })
}

/// The flags of each of the request's commands, in dwords 12 and 13.
#[inline(always)]
fn flags_of(namespace: &Namespace, request: &Parameters) -> Result<u64, Rejection> {
    let forced = if request.is_fua { FUA } else { 0 };
    let durable = forced | namespace.write_flags & FUA;
    Ok(match (request.operation, request.placement) {
        (Operation::Transfer(Opcode::Write), None) => forced | namespace.write_flags,
        (Operation::Transfer(Opcode::Write), Some(id)) => durable | namespace.placement(id)?,
        (_, Some(_)) => return Err(Rejection::Inconsistent("only a write can be placed")),
        (Operation::Transfer(Opcode::ZoneAppend) | Operation::WriteZeroes { .. }, _) => durable,
        (Operation::ManageZone(action), _) => (action as u64) << 32,
        (Operation::Flush, _) => 0,
        (Operation::Raw { opcode, .. }, _) => {
            // Allow FUA only for opcodes that are known to have the bit. In any other command, the
            // same bit could be part of a length.
            let has_fua = Opcode::WITH_BLOCKS.iter().any(|&known| known as u8 == opcode);
            require(has_fua || !request.is_fua, "this raw command has no FUA bit")?;
            forced
        }
        _ => forced,
    })
}

/// Works out how the request's commands treat metadata. Returns `None` if the request involves no
/// metadata.
#[inline(always)]
fn handling_of(
    possible: Traits,
    namespace: &Namespace,
    request: &Parameters,
    has_metadata_buffer: bool,
    is_one_buffer: bool,
) -> Result<Option<Handling>, Rejection> {
    let opcode = match request.operation {
        Operation::Transfer(opcode) => Some(opcode),
        Operation::WriteZeroes { .. } => Some(Opcode::WriteZeroes),
        _ => None,
    };
    let (Some(opcode), Some(format)) = (opcode, &namespace.metadata) else {
        let rule = "the request has metadata or tags, but its namespace or its command has none";
        return require(!has_metadata_buffer && !request.pi.overrides_anything(), rule)
            .map(|()| None);
    };
    need(Traits::DIRECT_METADATA, possible)?;
    let brings_metadata = has_metadata_buffer || request.pi.has_extended_blocks;
    require(
        !request.pi.has_extended_blocks
            || format.is_interleaved && is_one_buffer && !has_metadata_buffer,
        "extended blocks need a single buffer for data and metadata, and a namespace that interleaves metadata",
    )?;
    require(
        !brings_metadata || opcode != Opcode::WriteZeroes,
        "only a request with data can have metadata",
    )?;
    if !request.pi.overrides_anything() {
        return Ok(Some(namespace.handling.get(opcode, brings_metadata)));
    }
    check_own_pi(format, request, brings_metadata)?;
    let handling = Handling::new(*format, namespace.pi, opcode, request.pi, brings_metadata);
    require(
        handling.place != Place::Nowhere || !request.pi.has_extended_blocks,
        "the controller makes all of this write's metadata; give it plain blocks",
    )?;
    Ok(Some(handling))
}

#[inline(always)]
fn check_own_pi(
    format: &MetadataFormat,
    request: &Parameters,
    brings_metadata: bool,
) -> Result<(), Rejection> {
    let &Parameters { operation, lba, pi: asked, .. } = request;
    require(
        !asked.has_own_pi || brings_metadata && operation.sends_data(),
        "only a write that has metadata can bring its own protection information",
    )?;
    let Some(pi) = format.pi else {
        let rule = "the namespace has no protection information";
        return require(!asked.has_tags() && !asked.has_own_pi, rule);
    };
    let tag = asked.reference_tag;
    let mask = pi.reference_mask();
    require(tag.is_none_or(|tag| tag <= mask), "the reference tag has too many bits")?;
    require(
        pi.kind != PiType::One || tag.is_none_or(|tag| tag == lba & mask),
        "with type 1 protection, the reference tag must be the LBA",
    )
}
