//! Where the drive finds a command's metadata, and whether the host or the controller generates and
//! checks the command's protection information (PI). For requests without PI options of their own,
//! these choices are made once for each namespace.

use vroom_spec::{
    command::Opcode,
    metadata::{MetadataFormat, PiFormat, PiType, prinfo},
};

use crate::{options::PiMode, pi::PiSettings};

/// The ways in which one request overrides its namespace's handling of metadata.
#[derive(Clone, Copy, Debug, Default)]
pub struct PiRequest {
    pub has_extended_blocks: bool,
    pub has_own_pi: bool,
    pub reference_tag: Option<u64>,
    /// The application tag, and the mask of the bits that are checked.
    pub application_tag: Option<(u16, u16)>,
}

impl PiRequest {
    #[inline(always)]
    pub fn has_tags(&self) -> bool {
        self.reference_tag.is_some() || self.application_tag.is_some()
    }

    #[inline(always)]
    pub fn overrides_anything(&self) -> bool {
        self.has_extended_blocks || self.has_own_pi || self.has_tags()
    }

    /// The namespace's settings, with this request's application tag.
    #[inline(always)]
    pub fn applied_to(&self, mut settings: PiSettings) -> PiSettings {
        if let Some(tag_and_mask) = self.application_tag {
            (settings.application_tag, settings.application_mask) = tag_and_mask;
        }
        settings
    }
}

/// Where a request's metadata is in memory while the drive executes the request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Place {
    /// No metadata is transferred, because the controller generates all of it on a write, and
    /// strips all of it on a read.
    #[default]
    Nowhere,
    /// In a buffer of its own.
    Separate,
    /// Interleaved after each block's data, in the slot's bounce buffer.
    Bounced,
    /// Interleaved after each block's data, in the program's own buffer.
    Payload,
}

/// What the host does with protection information.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum HostWork {
    #[default]
    None,
    Protect,
    Check,
}

/// How one kind of command treats metadata.
#[derive(Clone, Copy, Debug, Default)]
pub struct Handling {
    pub place: Place,
    pub host_work: HostWork,
    /// The top byte of dword 12, which has the PI bits.
    prinfo: u8,
}

impl Handling {
    /// Decides how a command with `opcode` treats metadata. `brings_metadata` says whether the
    /// program itself supplies the metadata of a write, or receives the metadata of a read.
    pub fn new(
        format: MetadataFormat,
        settings: PiSettings,
        opcode: Opcode,
        asked: PiRequest,
        brings_metadata: bool,
    ) -> Self {
        let settings = asked.applied_to(settings);
        let (host_work, flags) = format.pi.map_or((HostWork::None, 0), |pi| {
            divide_work(format, pi, &settings, opcode, &asked, brings_metadata)
        });
        let is_stripped = flags & prinfo::ACTION != 0 && format.spare_bytes() == 0;
        let place = if is_stripped || opcode == Opcode::WriteZeroes {
            Place::Nowhere
        } else if !format.is_interleaved {
            Place::Separate
        } else if asked.has_extended_blocks {
            Place::Payload
        } else {
            Place::Bounced
        };
        Self { place, host_work, prinfo: (flags >> 24) as u8 }
    }

    /// The protection information bits of dword 12.
    #[inline(always)]
    pub fn flags(self) -> u64 {
        u64::from(self.prinfo) << 24
    }

    #[inline(always)]
    pub fn is_interleaved(self) -> bool {
        matches!(self.place, Place::Bounced | Place::Payload)
    }
}

fn divide_work(
    format: MetadataFormat,
    pi: PiFormat,
    settings: &PiSettings,
    opcode: Opcode,
    asked: &PiRequest,
    brings_metadata: bool,
) -> (HostWork, u32) {
    if opcode == Opcode::WriteZeroes {
        // Write Zeroes may not ask for PI checks. The controller only generates the PI.
        return (HostWork::None, prinfo::ACTION);
    }
    let checks = settings.checks(pi);
    let is_append = opcode == Opcode::ZoneAppend;
    // Only the controller knows which LBA an append will be written to, so by default the
    // controller generates the reference tags.
    let mode = match settings.mode {
        None if is_append => PiMode::Controller,
        None if asked.has_extended_blocks => PiMode::Host,
        _ => settings.mode_for(format),
    };
    let (work, flags) = match (opcode, mode) {
        (Opcode::Read, PiMode::Host) => (HostWork::Check, 0),
        (Opcode::Read, _) if brings_metadata || format.spare_bytes() > 0 => {
            (HostWork::None, checks)
        }
        (_, PiMode::Host) if asked.has_own_pi => (HostWork::Check, checks),
        _ if asked.has_own_pi => (HostWork::None, checks),
        // Compare may not ask the controller to generate PI (PRACT), so the host does it.
        (_, PiMode::Host) | (Opcode::Compare, _) => (HostWork::Protect, checks),
        _ => (HostWork::None, prinfo::ACTION | checks),
    };
    let has_own_tags = pi.kind == PiType::Two && asked.reference_tag.is_some();
    let remaps = is_append && pi.kind != PiType::Three && !has_own_tags;
    (work, flags | (u32::from(remaps) * prinfo::REMAP))
}

/// A table of how each command treats metadata on one namespace. Each opcode has two entries: one
/// for when the program passes no metadata, and one for when it does.
#[derive(Clone, Copy, Debug, Default)]
pub struct HandlingTable {
    rows: [[Handling; 2]; Opcode::WITH_BLOCKS.len()],
    /// A mask as wide as the namespace's reference tag. It is zero if the namespace has no
    /// protection information.
    pub reference_mask: u64,
}

impl HandlingTable {
    pub fn new(format: MetadataFormat, settings: PiSettings) -> Self {
        let row = |opcode| {
            [false, true]
                .map(|brings| Handling::new(format, settings, opcode, PiRequest::default(), brings))
        };
        Self {
            rows: Opcode::WITH_BLOCKS.map(row),
            reference_mask: format.pi.map_or(0, PiFormat::reference_mask),
        }
    }

    #[inline(always)]
    pub fn get(&self, opcode: Opcode, brings_metadata: bool) -> Handling {
        let row =
            Opcode::WITH_BLOCKS.iter().position(|&known| known == opcode).expect("it has metadata");
        self.rows[row][usize::from(brings_metadata)]
    }
}
