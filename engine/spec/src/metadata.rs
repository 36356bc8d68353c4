//! The metadata of a block, and the end-to-end protection information (PI) in it.

use std::fmt;

use crate::{
    IdentifyNamespace,
    identify::Page,
    wire::{U32, wire},
};

/// The bits of dword 12 that control protection information: PRINFO and PIREMAP.
pub mod prinfo {
    /// The controller generates the PI of a write, and strips the PI of a read (PRACT).
    pub const ACTION: u32 = 1 << 29;
    /// The controller checks the guard (PRCHK).
    pub const CHECK_GUARD: u32 = 1 << 28;
    /// The controller checks the application tag (PRCHK).
    pub const CHECK_APPLICATION_TAG: u32 = 1 << 27;
    /// The controller checks the reference tag (PRCHK).
    pub const CHECK_REFERENCE_TAG: u32 = 1 << 26;
    /// The controller adjusts the reference tags of a Zone Append to match the LBAs at which it
    /// writes the data (PIREMAP).
    pub const REMAP: u32 = 1 << 25;
}

/// A field of the protection information. Each variant's value is the status code for a mismatch in
/// that field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PiField {
    /// The checksum.
    Guard = 0x282,
    /// A number that the program chooses freely.
    ApplicationTag = 0x283,
    /// A number that ties a block to its address, so that misplaced data is detected.
    ReferenceTag = 0x284,
}

/// The checksum in the protection information.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// The 16-bit CRC of T10 DIF. The reference tag then has 32 bits.
    Crc16,
    /// NVMe's 64-bit CRC. The reference tag then has 48 bits.
    Crc64,
}

/// The type of protection, which decides what the reference tag means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PiType {
    /// The reference tag is the low bits of the LBA.
    One = 1,
    /// The reference tag starts at a value given in the command, and increases by one for each
    /// block.
    Two = 2,
    /// The reference tag is opaque, and is never checked.
    Three = 3,
}

/// The protection information of a namespace. All its fields are big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PiFormat {
    /// The type of protection.
    pub kind: PiType,
    /// The kind of checksum.
    pub guard: Guard,
    /// Whether the PI comes first in the metadata. If it comes last, the guard also covers the
    /// metadata before it.
    pub is_first: bool,
}

impl PiFormat {
    /// The size of the protection information.
    pub fn bytes(self) -> usize {
        if self.guard == Guard::Crc16 { 8 } else { 16 }
    }

    /// A mask of the bits that a reference tag has.
    pub fn reference_mask(self) -> u64 {
        if self.guard == Guard::Crc16 { (1 << 32) - 1 } else { (1 << 48) - 1 }
    }
}

/// The metadata that each block of a namespace has. `Display` describes it in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetadataFormat {
    /// The size of the metadata, including any protection information.
    pub bytes: usize,
    /// Whether each block's metadata follows its data in a transfer, instead of being in a separate
    /// buffer.
    pub is_interleaved: bool,
    /// The protection information in the metadata, if there is any.
    pub pi: Option<PiFormat>,
}

wire! {
    /// The NVM command set's Identify Namespace.
    struct NvmNamespace[4096] {
        0 => _reserved_0: [u8; 12],
        12 => elbaf: [U32; 64],
        268 => _reserved_268: [u8; 3828],
    }
}

impl MetadataFormat {
    /// The metadata format of a namespace, or the reason why the driver does not support it.
    ///
    /// If the drive supports extended LBA formats, pass the NVM command set's Identify Namespace
    /// (CNS 05h) as `extension`.
    pub fn of(
        identity: &IdentifyNamespace,
        extension: Option<&Page>,
    ) -> Result<Option<Self>, String> {
        let bytes = identity.format().map_or(0, |format| usize::from(format.metadata_bytes));
        if bytes == 0 {
            return Ok(None);
        } else if !bytes.is_multiple_of(4) {
            return Err(format!("its {bytes} bytes of metadata are not whole dwords"));
        }
        let format = Self { bytes, is_interleaved: identity.has_interleaved_metadata(), pi: None };
        let kind = match identity.protection_type() {
            0 => return Ok(Some(format)),
            1 => PiType::One,
            2 => PiType::Two,
            3 => PiType::Three,
            other => return Err(format!("it has the unknown protection type {other}")),
        };
        let extended = extension.map_or(0, |page| {
            let fields: &NvmNamespace = zerocopy::transmute_ref!(&**page);
            fields.elbaf[identity.format_index()].get()
        });
        // The storage tag's size (STS) is in bits 6:0, and the guard's format (PIF) in bits 8:7.
        let guard = match (extended & 0x7f, extended >> 7 & 0b11) {
            (0, 0) => Guard::Crc16,
            (0, 2) => Guard::Crc64,
            _ => {
                return Err("its protection information has a storage tag, or a guard of neither \
                    16 nor 64 bits; give it another format"
                    .into());
            }
        };
        let pi = PiFormat { kind, guard, is_first: identity.is_protection_first() };
        if bytes < pi.bytes() {
            return Err("its protection information does not fit its metadata".into());
        }
        Ok(Some(Self { pi: Some(pi), ..format }))
    }

    /// The bytes of metadata that are not protection information. A program can use them freely.
    pub fn spare_bytes(self) -> usize {
        self.bytes - self.pi.map_or(0, PiFormat::bytes)
    }
}

impl fmt::Display for MetadataFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.is_interleaved { "interleaved" } else { "separate" };
        write!(f, "{} bytes of metadata, {place}", self.bytes)?;
        let Some(PiFormat { kind, guard, is_first }) = self.pi else { return Ok(()) };
        let bits = if guard == Guard::Crc16 { 16 } else { 64 };
        write!(f, "; type {} protection with a {bits}-bit guard", kind as u8)?;
        match (self.spare_bytes(), is_first) {
            (0, _) => Ok(()),
            (_, true) => f.write_str(", first"),
            (_, false) => f.write_str(", last"),
        }
    }
}
