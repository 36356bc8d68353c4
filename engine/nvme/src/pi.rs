//! Making and checking the protection information (PI) of one block, on the host.

use crc_fast::{CrcAlgorithm, Digest};
use vroom_spec::metadata::{Guard, MetadataFormat, PiField, PiFormat, PiType, prinfo};

use crate::options::PiMode;

/// What is written to the protection information, and what is checked in it. By default the guard
/// and the reference tag are checked, and the application tag is zero and unchecked, as in Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PiSettings {
    /// Who makes and checks the PI. By default that is the controller if the metadata holds only
    /// PI, and otherwise the host.
    pub mode: Option<PiMode>,
    /// Whether the guard is checked.
    pub checks_guard: bool,
    /// Whether the reference tag is checked. With type 3 protection, it never is.
    pub checks_reference_tag: bool,
    /// The application tag that writes store and reads expect. A block whose tag is 0xffff is not
    /// checked at all.
    pub application_tag: u16,
    /// The bits of the application tag that are checked.
    pub application_mask: u16,
}

impl Default for PiSettings {
    fn default() -> Self {
        Self {
            mode: None,
            checks_guard: true,
            checks_reference_tag: true,
            application_tag: 0,
            application_mask: 0,
        }
    }
}

impl PiSettings {
    pub(crate) fn mode_for(&self, format: MetadataFormat) -> PiMode {
        self.mode.unwrap_or(if format.spare_bytes() == 0 {
            PiMode::Controller
        } else {
            PiMode::Host
        })
    }

    /// The bits of dword 12 that ask the controller for these checks (PRCHK).
    pub(crate) fn checks(&self, pi: PiFormat) -> u32 {
        let checks_reference = self.checks_reference_tag && pi.kind != PiType::Three;
        (u32::from(self.checks_guard) * prinfo::CHECK_GUARD)
            | (u32::from(self.application_mask != 0) * prinfo::CHECK_APPLICATION_TAG)
            | (u32::from(checks_reference) * prinfo::CHECK_REFERENCE_TAG)
    }
}

/// Computes the guard, a CRC over `data` and over the metadata that precedes the PI. It uses the
/// CPU's carry-less multiply instruction if there is one.
fn guard_of(guard: Guard, data: &[u8], metadata: &[u8]) -> u64 {
    let algorithm = match guard {
        Guard::Crc16 => CrcAlgorithm::Crc16T10Dif,
        Guard::Crc64 => CrcAlgorithm::Crc64Nvme,
    };
    if metadata.is_empty() {
        return crc_fast::checksum(algorithm, data);
    }
    let mut digest = Digest::new(algorithm);
    digest.update(data);
    digest.update(metadata);
    digest.finalize()
}

fn number(field: &[u8]) -> u64 {
    field.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn store(field: &mut [u8], number: u64) {
    field.copy_from_slice(&number.to_be_bytes()[8 - field.len()..]);
}

/// One block, with its metadata cut into fields.
pub struct ProtectedBlock<'a> {
    format: PiFormat,
    data: &'a [u8],
    covered_metadata: &'a [u8],
    guard: &'a mut [u8],
    application_tag: &'a mut [u8],
    reference_tag: &'a mut [u8],
}

impl<'a> ProtectedBlock<'a> {
    #[inline(always)]
    pub fn new(format: PiFormat, data: &'a [u8], metadata: &'a mut [u8]) -> Self {
        let start = if format.is_first { 0 } else { metadata.len() - format.bytes() };
        let (covered_metadata, rest) = metadata.split_at_mut(start);
        let guard_bytes = if format.guard == Guard::Crc16 { 2 } else { 8 };
        let (guard, tags) = rest[..format.bytes()].split_at_mut(guard_bytes);
        let (application_tag, reference_tag) = tags.split_at_mut(2);
        Self { format, data, covered_metadata, guard, application_tag, reference_tag }
    }

    fn right_guard(&self) -> u64 {
        guard_of(self.format.guard, self.data, self.covered_metadata)
    }

    pub fn protect(self, settings: &PiSettings, reference_tag: u64) {
        let guard = self.right_guard();
        store(self.guard, guard);
        store(self.application_tag, settings.application_tag.into());
        store(self.reference_tag, reference_tag);
    }

    pub fn check(self, settings: &PiSettings, reference_tag: u64) -> Result<(), PiField> {
        let application = number(self.application_tag);
        let reference = number(self.reference_tag);
        let is_type_3 = self.format.kind == PiType::Three;
        let differing = application as u16 ^ settings.application_tag;
        // These escape values turn all checks off. A drive returns them for unwritten blocks.
        if application == 0xffff && (!is_type_3 || reference == self.format.reference_mask()) {
            Ok(())
        } else if settings.checks_guard && number(self.guard) != self.right_guard() {
            Err(PiField::Guard)
        } else if differing & settings.application_mask != 0 {
            Err(PiField::ApplicationTag)
        } else if settings.checks_reference_tag && !is_type_3 && reference != reference_tag {
            Err(PiField::ReferenceTag)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected 64-bit guards are the test vectors of the NVM Command Set specification. For
    /// 16-bit guards, that specification refers to SCSI Block Commands (SBC), whose test vectors
    /// are 32 bytes long.
    #[test]
    fn guards_match_the_test_vectors() {
        let patterns: [fn(usize) -> u8; 4] = [|_| 0, |_| 0xff, |at| at as u8, |at| !at as u8];
        let wide = [0x6482d367eb22b64e, 0xc0ddba7302eca3ac, 0x3e729f5f6750449c, 0x9a2df64b8e9e517e];
        for (guard, bytes, expected) in
            [(Guard::Crc64, 4096, wide), (Guard::Crc16, 32, [0, 0xa293, 0x0224, 0xa0b7])]
        {
            for (pattern, expected) in patterns.into_iter().zip(expected) {
                let data: Vec<_> = (0..bytes).map(pattern).collect();
                assert_eq!(guard_of(guard, &data, &[]), expected);
                assert_eq!(guard_of(guard, &data[..bytes - 8], &data[bytes - 8..]), expected);
            }
        }
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn guards_use_the_carry_less_multiply() {
        for algorithm in [CrcAlgorithm::Crc16T10Dif, CrcAlgorithm::Crc64Nvme] {
            let way = crc_fast::get_calculator_target(algorithm);
            assert_eq!(way.contains("clmul"), is_x86_feature_detected!("pclmulqdq"), "{way}");
        }
    }
}
