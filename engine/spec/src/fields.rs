//! Decodes the fields of a data structure by a table, under the names that nvme-cli gives them.

use serde::{Serialize, Serializer, ser::SerializeMap};

/// How to read a field's bytes.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Number,
    /// A number's bits from the first of these, as many as the second.
    Bits(u32, u32),
    Text,
    Hex,
    Uuid,
}

/// A name, an offset, a length in bytes and a kind.
pub(crate) type Field = (&'static str, usize, usize, Kind);

/// A little-endian number of up to 16 bytes.
pub(crate) fn number(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

/// Text that is padded with spaces or ends at a NUL.
pub(crate) fn text(bytes: &[u8]) -> String {
    let content = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(content).trim().to_owned()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A structure's bytes with their table. It serializes as a map.
pub(crate) struct Decoded<'a>(pub &'a [u8], pub &'static [Field]);

impl Decoded<'_> {
    pub fn add_to<M: SerializeMap>(&self, map: &mut M) -> Result<(), M::Error> {
        self.1.iter().try_for_each(|&(name, offset, length, kind)| {
            let bytes = &self.0[offset..offset + length];
            match kind {
                Kind::Number => map.serialize_entry(name, &number(bytes)),
                Kind::Bits(first, count) => {
                    map.serialize_entry(name, &(number(bytes) >> first & ((1 << count) - 1)))
                }
                Kind::Text => map.serialize_entry(name, &text(bytes)),
                Kind::Hex => map.serialize_entry(name, &hex(bytes)),
                Kind::Uuid => {
                    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(&bytes[part]));
                    map.serialize_entry(name, &groups.join("-"))
                }
            }
        })
    }
}

impl Serialize for Decoded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.add_to(&mut map)?;
        map.end()
    }
}
