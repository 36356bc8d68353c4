//! Recognises partition tables and file systems, so that the error for a refused write can say what
//! data would be destroyed.

use crate::{NamespaceInfo, Result};

const SAMPLE_BYTES: u64 = 128 << 10;
const MD_MAGIC: &[u8] = b"\xfc\x4e\x2b\xa9";

const AT_START: &[(usize, &[u8], &str)] = &[
    (512, b"EFI PART", "a GPT partition table"),
    (4096, b"EFI PART", "a GPT partition table"),
    (1080, b"\x53\xef", "an ext2, ext3 or ext4 file system"),
    (0, b"XFSB", "an XFS file system"),
    (65600, b"_BHRfS_M", "a btrfs file system"),
    (1024, b"\x10\x20\xf5\xf2", "an F2FS file system"),
    (3, b"NTFS    ", "an NTFS file system"),
    (3, b"EXFAT   ", "an exFAT file system"),
    (82, b"FAT32   ", "a FAT file system"),
    (54, b"FAT1", "a FAT file system"),
    (0, b"LUKS\xba\xbe", "a LUKS encrypted volume"),
    (512, b"LABELONE", "an LVM physical volume"),
    (0, b"bluestore", "a Ceph OSD"),
    (4086, b"SWAPSPACE2", "swap space"),
    (16416, b"version", "a ZFS pool member"),
    (0, MD_MAGIC, "an md RAID member"),
    (4096, MD_MAGIC, "an md RAID member"),
];

pub(super) fn find(
    info: &NamespaceInfo,
    read: impl Fn(u64, &mut [u8]) -> Result<()>,
) -> Result<Vec<&'static str>> {
    let size = info.bytes().unwrap_or(0);
    let bytes = SAMPLE_BYTES.min(size);
    let mut start = vec![0; bytes as usize];
    let mut end = vec![0; bytes as usize];
    read(0, &mut start)?;
    read(size - bytes, &mut end)?;
    Ok(recognise(&start, &end))
}

fn recognise(start: &[u8], end: &[u8]) -> Vec<&'static str> {
    let has =
        |offset: usize, magic| start.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let known = AT_START.iter().filter(|(offset, magic, _)| has(*offset, magic));
    let mut found: Vec<_> = known.map(|(_, _, name)| *name).collect();
    // Report an MBR only if nothing else was found, because GPT and several file systems have the
    // same signature.
    if found.is_empty() && has(510, b"\x55\xaa") {
        found.push("an MBR partition table");
    }
    if end.chunks(512).any(|sector| sector.starts_with(MD_MAGIC)) {
        found.push("an md RAID member");
    }
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protective_mbr_is_not_reported_beside_its_gpt() {
        let mut start = vec![0; 8192];
        let mut end = vec![0; 8192];
        assert_eq!(recognise(&start, &end), [""; 0]);
        start[510..512].copy_from_slice(b"\x55\xaa");
        assert_eq!(recognise(&start, &end), ["an MBR partition table"]);
        start[512..520].copy_from_slice(b"EFI PART");
        end[4096..4100].copy_from_slice(MD_MAGIC);
        assert_eq!(recognise(&start, &end), ["a GPT partition table", "an md RAID member"]);
    }
}
