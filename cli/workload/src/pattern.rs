//! The data that workloads write.
//!
//! Each 512-byte sector is the same fixed block of noise, with a pseudo-random key for that sector
//! added to every word. That takes a few vector instructions, and a compressor finds nothing in
//! common between two sectors. Three of the words also hold a [`Stamp`], so that a sector that
//! fails verification can be traced to the write that produced it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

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

/// The low bits of a writer's ID are random. The others hold the time at which it was made.
const RANDOM_WRITER_BITS: u32 = 22;
/// 2026-01-01. No writer's ID had a time before that.
const FIRST_DATED_WRITER: Duration = Duration::from_secs(1_767_225_600);

pub type Sector = [u8; SECTOR_BYTES];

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

/// Makes the ID of a job that writes. It holds the present time in milliseconds, so that data which
/// is found later says when its run began.
pub fn new_writer() -> u64 {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    now << RANDOM_WRITER_BITS | fastrand::u64(..1 << RANDOM_WRITER_BITS)
}

/// When a writer's run began. `None` if its ID holds no plausible time, as with vroom 0.2.0.
pub fn start_of_writer(writer: u64) -> Option<SystemTime> {
    let start = UNIX_EPOCH + Duration::from_millis(writer >> RANDOM_WRITER_BITS);
    (UNIX_EPOCH + FIRST_DATED_WRITER..=SystemTime::now()).contains(&start).then_some(start)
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
    pub fn read_from(sector: &Sector) -> Option<Self> {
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

    // Inlined, this would load its vector constants also for each write that reuses its data.
    #[inline(never)]
    pub fn fill(self, data: &mut [u8]) {
        for (sector, (stamp, key)) in data.as_chunks_mut().0.iter_mut().zip(self.sectors()) {
            stamp.fill_sector(key, sector);
        }
    }

    /// Whether `data` is exactly what this write put there.
    pub fn is_in(self, data: &[u8]) -> bool {
        let mut sectors = data.as_chunks().0.iter().zip(self.sectors());
        sectors.all(|(sector, (stamp, key))| stamp.matches(key, sector))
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

pub fn is_unread(sector: &Sector) -> bool {
    sector.starts_with(&UNREAD)
}

/// Whether `data` starts like a block that was never written: with a sector of all zeroes or all
/// ones.
pub fn is_blank(data: &[u8]) -> bool {
    data.starts_with(&[0; SECTOR_BYTES]) || data.starts_with(&[0xff; SECTOR_BYTES])
}
