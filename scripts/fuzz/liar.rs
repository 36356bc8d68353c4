//! An emulator that lies where the fuzzer says.

use vroom::emulator::{Config, Patch, Storage};

/// Makes an emulator that lies as `input` says. Each group of four input bytes picks one of
/// `pages`, an offset below `bytes`, and a value to report there. A page is given as an opcode,
/// with a CNS value or a log's ID.
pub fn config(input: &[u8], pages: &[(u8, u8)], bytes: u16) -> Config {
    let patch = |&[which, low, high, value]: &[u8; 4]| {
        let (opcode, page) = pages[usize::from(which) % pages.len()];
        Patch { opcode, page, offset: u16::from_le_bytes([low, high]) % bytes, value }
    };
    let patches = input.as_chunks().0.iter().map(patch).collect();
    Config { patches, storage: Storage::Nothing, queues: 1, queue_entries: 4, ..Config::default() }
}
