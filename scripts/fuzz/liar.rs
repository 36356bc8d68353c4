//! Builds an emulator that returns corrupted data, at positions that the fuzzer chooses.

use vroom::emulator::{Config, Patch, Storage};

/// Returns the configuration of an emulator that corrupts its answers as `input` specifies. Each
/// group of four input bytes picks an entry of `pages`, an offset below `bytes`, and the value to
/// report at that offset. Each entry of `pages` is an admin opcode, and a CNS value or a log page
/// ID.
pub fn config(input: &[u8], pages: &[(u8, u8)], bytes: u16) -> Config {
    let patch = |&[which, low, high, value]: &[u8; 4]| {
        let (opcode, page) = pages[usize::from(which) % pages.len()];
        Patch { opcode, page, offset: u16::from_le_bytes([low, high]) % bytes, value }
    };
    let patches = input.as_chunks().0.iter().map(patch).collect();
    Config { patches, storage: Storage::Nothing, queues: 1, queue_entries: 4, ..Config::default() }
}
