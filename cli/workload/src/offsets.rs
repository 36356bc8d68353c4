//! The order of a job's offsets. A *place* is an offset within the job's range, in units of its
//! smallest I/O.

use vroom_results::Distribution;

use crate::{
    distribution::{draw, is_ranked},
    random::{Random, mix},
};

pub struct Skew {
    pub distribution: Distribution,
    pub random: Random,
    /// The random key that decides which offsets are accessed most often.
    pub key: u64,
}

impl Skew {
    #[inline(never)]
    fn draw(&mut self, places: u64) -> u64 {
        let drawn = draw(&self.distribution, places, &mut self.random);
        if is_ranked(&self.distribution) { shuffle(drawn, places, self.key) } else { drawn }
    }
}

pub enum Offsets {
    Sequential {
        places: u64,
        next: u64,
    },
    /// Independent draws, as with fio's `norandommap`.
    Uniform {
        places: u64,
        random: Random,
    },
    /// Visits every offset once in a random order, and then repeats that order. So the last write
    /// to an offset can be computed from the number of writes, without a table.
    Shuffled {
        places: u64,
        next: u64,
        key: u64,
    },
    Skewed {
        places: u64,
        skew: Box<Skew>,
    },
}

impl Offsets {
    #[inline(always)]
    pub fn next(&mut self) -> u64 {
        match self {
            Self::Uniform { places, random } => random.below(*places),
            Self::Sequential { places, next } => step(next, *places),
            _ => self.next_scattered(),
        }
    }

    /// Returns the next offset index for the less common orders. This is not inlined, so that
    /// `next` needs no jump table for the two usual orders.
    #[inline(never)]
    fn next_scattered(&mut self) -> u64 {
        match self {
            Self::Shuffled { places, next, key } => shuffle(step(next, *places), *places, *key),
            Self::Skewed { places, skew } => skew.draw(*places),
            _ => self.next(),
        }
    }

    /// Chooses `length` consecutive offset indices for one I/O, and returns the first.
    pub fn next_run(&mut self, length: u64) -> u64 {
        match self {
            Self::Sequential { places, next } => {
                let first = if *next + length > *places { 0 } else { *next };
                *next = first + length;
                first
            }
            Self::Uniform { places, random } => random.below(*places - length + 1),
            &mut (Self::Shuffled { places, .. } | Self::Skewed { places, .. }) => {
                self.next().min(places - length)
            }
        }
    }
}

#[inline]
fn step(next: &mut u64, places: u64) -> u64 {
    std::mem::replace(next, if *next + 1 == places { 0 } else { *next + 1 })
}

/// Maps `index` through a permutation of `0..places` that `key` selects. The permutation is a
/// Feistel network whose domain is `places` rounded up to a power of four. It is applied repeatedly
/// until the result is below `places`.
#[inline(never)]
fn shuffle(mut index: u64, places: u64, key: u64) -> u64 {
    let half_bits = (u64::BITS - (places - 1).leading_zeros()).div_ceil(2);
    let mask = (1 << half_bits) - 1;
    loop {
        let (mut left, mut right) = (index >> half_bits, index & mask);
        for round in 0..4 {
            (left, right) = (right, left ^ mix(key ^ round, right) & mask);
        }
        index = left << half_bits | right;
        if index < places {
            return index;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(mut offsets: Offsets, count: u64) -> Vec<u64> {
        (0..count).map(|_| offsets.next()).collect()
    }

    #[test]
    fn a_shuffle_visits_every_place_once_and_then_repeats() {
        for places in (1..70).chain([1000, 4096, 4097]) {
            let mut visited = take(Offsets::Shuffled { places, next: 0, key: places }, 2 * places);
            let second_pass = visited.split_off(places as usize);
            assert_eq!(visited, second_pass);
            assert!(places < 20 || !visited.is_sorted());
            visited.sort();
            assert!(visited.into_iter().eq(0..places));
        }
    }

    #[test]
    fn random_offsets_spread_over_any_size_in_high_and_low_bits() {
        for places in [1600, 3 << 32, 5 << 52] {
            let uniform = Offsets::Uniform { places, random: Random(7) };
            for offsets in [uniform, Offsets::Shuffled { places, next: 0, key: 7 }] {
                let (mut by_position, mut by_remainder) = ([0; 16], [0; 16]);
                for place in take(offsets, 16_000) {
                    by_position[(place / (places / 16)) as usize] += 1;
                    by_remainder[(place % 16) as usize] += 1;
                }
                let is_even = |count: &i32| (850..1150).contains(count);
                assert!(by_position.iter().chain(&by_remainder).all(is_even), "{places}");
            }
        }
    }
}
