//! The data that workloads write.
//!
//! Each 512-byte sector is the same fixed block of noise, with a pseudo-random key for that sector
//! added to every word. That takes a few vector instructions, and a compressor finds nothing in
//! common between two sectors. Three of the words also hold a [`Stamp`], so that a sector that
//! fails verification can be traced to the write that produced it.

use crate::random::{Random, mix};

pub const SECTOR_BYTES: usize = 512;
const WORDS: usize = SECTOR_BYTES / 8;
/// For each field of a `Stamp`, the index of the sector's word that holds it. Word 0 holds only the
/// sector's key.
const STAMP_WORDS: [usize; 3] = [1, 2, 3];
/// The index of the word in each sector that holds the serial number, which [`renew`] changes.
const SERIAL_WORD: usize = 4;
/// A flag in a stamp's sequence number. It marks data that is written many times, with a call to
/// [`renew`] between the writes.
pub const REUSABLE: u64 = 1 << 63;
/// The bytes that [`mark_unread`] writes at the start of each sector.
const UNREAD: [u8; 8] = *b"not read";

type Sector = [u8; SECTOR_BYTES];

static NOISE: [u64; WORDS] = {
    let mut words = [0; WORDS];
    let mut random = Random(0);
    let mut index = 0;
    while index < WORDS {
        words[index] = random.next();
        index += 1;
    }
    words
};

/// The values that identify one write. They are stored in each sector of its data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// The ID of the job that wrote the data. It differs between runs and between jobs, even with
    /// the same seed.
    pub writer: u64,
    /// The byte offset in the namespace.
    pub offset: u64,
    /// How many writes the job had made before.
    pub sequence: u64,
}

#[inline]
fn word(sector: &Sector, index: usize) -> u64 {
    u64::from_le_bytes(sector.as_chunks().0[index])
}

impl Stamp {
    /// The stamp and the key of each sector of the write.
    #[inline]
    fn sectors(self) -> impl Iterator<Item = (Self, u64)> {
        let write = mix(self.writer, self.sequence);
        (self.offset..).step_by(SECTOR_BYTES).map(move |offset| {
            (Self { offset, ..self }, Random(write ^ offset.wrapping_mul(NOISE[0] | 1)).next())
        })
    }

    /// The words that start a sector, before the noise and the key are added.
    #[inline]
    fn head(self) -> [u64; 4] {
        [0, self.writer, self.offset, self.sequence]
    }

    #[inline]
    fn fill_sector(self, key: u64, sector: &mut Sector) {
        let (head, rest) = sector.as_chunks_mut().0.split_at_mut(4);
        for ((word, noise), hidden) in head.iter_mut().zip(NOISE).zip(self.head()) {
            *word = noise.wrapping_add(key).wrapping_add(hidden).to_le_bytes();
        }
        for (word, noise) in rest.iter_mut().zip(&NOISE[4..]) {
            *word = noise.wrapping_add(key).to_le_bytes();
        }
    }

    /// Whether `sector` holds exactly the data that this stamp and `key` generate. The loop has no
    /// early exit, so that it is vectorised.
    #[inline]
    fn matches(self, key: u64, sector: &Sector) -> bool {
        let found = |index: usize| word(sector, index).wrapping_sub(NOISE[index]);
        let head = self.head().into_iter().enumerate();
        let head =
            head.fold(0, |wrong, (index, hidden)| wrong | found(index).wrapping_sub(hidden) ^ key);
        (4..WORDS).fold(head, |wrong, index| wrong | found(index) ^ key) == 0
    }

    /// The stamp that a sector holds, or `None` if the sector is not intact data from any write.
    fn read_from(sector: &Sector) -> Option<Self> {
        let found = |index: usize| word(sector, index).wrapping_sub(NOISE[index]);
        let [writer, offset, sequence] =
            STAMP_WORDS.map(|index| found(index).wrapping_sub(found(0)));
        // A corrupt offset near the top of the range would overflow in `sectors`.
        offset.checked_add(2 * SECTOR_BYTES as u64)?;
        let (stamp, key) = Self { writer, offset, sequence }.sectors().next()?;
        let mut sector = *sector;
        if sequence & REUSABLE != 0 {
            sector.as_chunks_mut().0[SERIAL_WORD] =
                NOISE[SERIAL_WORD].wrapping_add(key).to_le_bytes();
        }
        stamp.matches(key, &sector).then_some(stamp)
    }

    pub fn fill(self, data: &mut [u8]) {
        for (sector, (stamp, key)) in data.as_chunks_mut().0.iter_mut().zip(self.sectors()) {
            stamp.fill_sector(key, sector);
        }
    }

    /// Describes the first sector of `data` that is not what this write put there.
    pub fn find_mismatch(self, data: &[u8]) -> Option<String> {
        let mut sectors = data.as_chunks().0.iter().zip(self.sectors());
        let (sector, (Self { offset, .. }, _)) =
            sectors.find(|(sector, (stamp, key))| !stamp.matches(*key, sector))?;
        let diagnosis = match Self::read_from(sector) {
            None if sector.starts_with(&UNREAD) => "stale: the read moved no data".to_owned(),
            None if is_blank(sector) => "stale: it is blank, as if never written".to_owned(),
            None => "corrupt: it is not what any write put there".to_owned(),
            Some(found) if found.offset != offset && found.sequence & REUSABLE == 0 => {
                format!("misplaced: it holds the data for byte {}", found.offset)
            }
            Some(found) if found.writer != self.writer => {
                "stale: it is from an earlier run".to_owned()
            }
            Some(_) => "stale: it is from an earlier write".to_owned(),
        };
        Some(format!("the sector at byte {offset} is {diagnosis}"))
    }
}

/// Gives each sector of [reusable](REUSABLE) data a new serial number, so that the sector differs
/// from everything written before. The serial number's increment is large and odd, so that every
/// byte of the number changes.
#[inline]
pub fn renew(data: &mut [u8], serial: &mut u64) {
    for sector in data.as_chunks_mut::<SECTOR_BYTES>().0 {
        *serial = serial.wrapping_add(0x9e37_79b9_7f4a_7c15);
        sector.as_chunks_mut().0[SERIAL_WORD] = serial.to_le_bytes();
    }
}

/// Marks each sector of a buffer as unread, so that if a read transfers nothing, the buffer's old
/// content cannot pass verification.
pub fn mark_unread(data: &mut [u8]) {
    for sector in data.as_chunks_mut::<SECTOR_BYTES>().0 {
        sector[..UNREAD.len()].copy_from_slice(&UNREAD);
    }
}

/// Whether `data` starts like a block that was never written: with a sector of all zeroes or all
/// ones.
pub fn is_blank(data: &[u8]) -> bool {
    data.starts_with(&[0; SECTOR_BYTES]) || data.starts_with(&[0xff; SECTOR_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { writer: 1, offset: 8192, sequence: 5 };

    fn written_by(stamp: Stamp) -> Vec<u8> {
        let mut data = vec![0; 1024];
        stamp.fill(&mut data);
        data
    }

    #[test]
    fn each_kind_of_wrong_data_is_named() {
        assert_eq!(STAMP.find_mismatch(&written_by(STAMP)), None);
        let mut unread = written_by(STAMP);
        let mut reused = written_by(Stamp { writer: 2, offset: 0, sequence: REUSABLE });
        mark_unread(&mut unread);
        renew(&mut reused, &mut 0);
        for (data, diagnosis) in [
            (vec![0; 1024], "8192 is stale: it is blank"),
            (unread, "moved no data"),
            (written_by(Stamp { sequence: 4, ..STAMP }), "earlier write"),
            (written_by(Stamp { writer: 2, ..STAMP }), "earlier run"),
            (reused, "earlier run"),
            (
                written_by(Stamp { offset: 512, ..STAMP }),
                "misplaced: it holds the data for byte 512",
            ),
        ] {
            assert!(STAMP.find_mismatch(&data).unwrap().contains(diagnosis), "{diagnosis}");
        }
    }

    #[test]
    fn a_flip_of_any_bit_is_corruption() {
        for bit in 0..8 * 1024 {
            let mut data = written_by(STAMP);
            let at = bit / 8;
            data[at] ^= 1 << (bit % 8);
            let expected = format!("byte {} is corrupt", 8192 + at / 512 * 512);
            assert!(STAMP.find_mismatch(&data).unwrap().contains(&expected));
        }
    }
}
