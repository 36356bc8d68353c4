//! The data that workloads write.
//!
//! Every 512-byte sector is a fresh pseudo-random stream, so no drive can compress or deduplicate
//! it. Its first word is the stream's seed, and the next three hide a [`Stamp`] in the stream, by
//! which a wrong sector can say what it is.

use crate::random::{Random, mix};

const SECTOR_BYTES: usize = 512;

/// What makes a write unique.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    /// Differs between runs and jobs, even with the same seed.
    pub writer: u64,
    /// The byte offset in the namespace.
    pub offset: u64,
    /// How many writes the job had made before.
    pub sequence: u64,
}

impl Stamp {
    fn of_sector(self, index: usize) -> Self {
        Self { offset: self.offset + (index * SECTOR_BYTES) as u64, ..self }
    }

    #[inline]
    fn fill_sector(self, sector: &mut [u8; SECTOR_BYTES]) {
        let seed = mix(mix(self.writer, self.offset), self.sequence);
        let (words, mut stream) = (sector.as_chunks_mut().0, Random(seed));
        words[0] = seed.to_le_bytes();
        for (word, hidden) in words[1..4].iter_mut().zip([self.writer, self.offset, self.sequence])
        {
            *word = (stream.next() ^ hidden).to_le_bytes();
        }
        words[4..].iter_mut().for_each(|word| *word = stream.next().to_le_bytes());
    }

    fn matches(self, sector: &[u8; SECTOR_BYTES]) -> bool {
        let mut expected = [0; SECTOR_BYTES];
        self.fill_sector(&mut expected);
        expected == *sector
    }

    /// The stamp of a sector that is whole, whichever write it came from.
    fn read_from(sector: &[u8; SECTOR_BYTES]) -> Option<Self> {
        let word = |index: usize| u64::from_le_bytes(sector.as_chunks().0[index]);
        let mut stream = Random(word(0));
        let [writer, offset, sequence] = [1, 2, 3].map(|index| word(index) ^ stream.next());
        Some(Self { writer, offset, sequence }).filter(|stamp| stamp.matches(sector))
    }

    pub fn fill(self, data: &mut [u8]) {
        for (index, sector) in data.as_chunks_mut().0.iter_mut().enumerate() {
            self.of_sector(index).fill_sector(sector);
        }
    }

    /// The first sector of `data` that this write did not put there, in words.
    pub fn find_mismatch(self, data: &[u8]) -> Option<String> {
        let mut sectors = data.as_chunks().0.iter().enumerate();
        let (index, sector) =
            sectors.find(|(index, sector)| !self.of_sector(*index).matches(sector))?;
        let offset = self.of_sector(index).offset;
        let diagnosis = match Self::read_from(sector) {
            None if is_blank(sector) => "stale: it is blank, as if never written".to_owned(),
            None => "corrupt: it is not what any write put there".to_owned(),
            Some(found) if found.offset != offset => {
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

/// Whether `data` starts as a block that was never written reads: all zeroes or all ones.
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
        for (data, diagnosis) in [
            (vec![0; 1024], "8192 is stale: it is blank"),
            (written_by(Stamp { sequence: 4, ..STAMP }), "earlier write"),
            (written_by(Stamp { writer: 2, ..STAMP }), "earlier run"),
            (
                written_by(Stamp { offset: 512, ..STAMP }),
                "misplaced: it holds the data for byte 512",
            ),
        ] {
            assert!(STAMP.find_mismatch(&data).unwrap().contains(diagnosis), "{diagnosis}");
        }
    }

    #[test]
    fn a_flip_in_any_byte_is_corruption() {
        for at in 0..1024 {
            let mut data = written_by(STAMP);
            data[at] ^= 1 << (at % 8);
            let expected = format!("byte {} is corrupt", 8192 + at / 512 * 512);
            assert!(STAMP.find_mismatch(&data).unwrap().contains(&expected));
        }
    }
}
