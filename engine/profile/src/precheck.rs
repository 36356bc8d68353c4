//! Rejects YAML that serde_yaml would misread, or would take minutes to parse.

use std::collections::HashMap;

use serde::de::{Deserialize, IgnoredAny};
use vroom_error::Result;

use crate::{outline::TOO_DEEP, source::Source};

/// The most brackets that may be open. This is far above the limit on nesting, because brackets in
/// comments and quotes are counted too.
const MAX_OPEN_BRACKETS: usize = 1000;
/// The most times that the text is parsed in order to tell real YAML anchors from text that only
/// looks like an anchor.
const MAX_ANCHOR_PROBES: usize = 64;

pub fn check(source: &Source) -> Result<()> {
    control_characters(source)?;
    brackets(source)?;
    anchors(source)
}

/// Refuses control characters. The YAML parser would refuse them too, but without naming the line.
fn control_characters(source: &Source) -> Result<()> {
    let is_forbidden = |(_, c): &(usize, char)| c.is_ascii_control() && !"\t\n".contains(*c);
    let Some((offset, c)) = source.text.char_indices().find(is_forbidden) else { return Ok(()) };
    let why = format!("it has the control character {:#04x}; save it as plain UTF-8 text", c as u8);
    Err(source.error_on(source.line_of_byte(offset), why))
}

/// Refuses too many open brackets, because the parser's time grows with the square of their number.
fn brackets(source: &Source) -> Result<()> {
    let mut open = 0usize;
    for (offset, byte) in source.text.bytes().enumerate() {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        if open > MAX_OPEN_BRACKETS {
            return Err(source.error_on(source.line_of_byte(offset), TOO_DEEP));
        }
    }
    Ok(())
}

/// Refuses an anchor that is defined twice. serde_yaml would resolve aliases of that anchor to the
/// value of the next anchor in the file, whatever the next anchor is called.
///
/// serde_yaml does not expose anchors. So each `&` whose name occurs twice is replaced by `@`, which
/// is harmless in a string or a comment, but cannot start a token. The parser then stops at the
/// first true anchor.
fn anchors(source: &Source) -> Result<()> {
    let suspects = repeated_names(&source.text);
    let mut probe = source.text.clone().into_bytes();
    suspects.iter().for_each(|&(offset, _)| probe[offset] = b'@');

    let mut first_offsets = HashMap::new();
    let mut left = &suspects[..];
    while !left.is_empty() {
        // After `MAX_ANCHOR_PROBES` probes, stop parsing, and assume that each remaining `&name` is
        // a real anchor.
        if first_offsets.len() < MAX_ANCHOR_PROBES {
            let Some(stop) = offset_of_first_error(&probe) else { break };
            // If the parser did not stop at an `@` that we put in, the original text has a syntax
            // error, which is reported later.
            let Some(index) = left.iter().position(|&(offset, _)| offset == stop) else { break };
            left = &left[index..];
        }
        let (offset, name) = left[0];
        left = &left[1..];
        probe[offset] = b'&';
        if let Some(first) = first_offsets.insert(name, offset) {
            let first = source.line_of_byte(first);
            let why =
                format!("the anchor &{name} is given twice, first on line {first}; rename one");
            return Err(source.error_on(source.line_of_byte(offset), why));
        }
    }
    Ok(())
}

/// Finds the names that follow an `&` more than once in `text`. Returns the offset of the `&` and
/// the name, for each such occurrence.
fn repeated_names(text: &str) -> Vec<(usize, &str)> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c);
    let with_name = |(offset, _): (usize, &str)| {
        let name = text[offset + 1..].split(ends_name).next().filter(|name| !name.is_empty())?;
        Some((offset, name))
    };
    let mut all: Vec<_> = text.match_indices('&').filter_map(with_name).collect();
    let mut counts = HashMap::<_, usize>::new();
    all.iter().for_each(|&(_, name)| *counts.entry(name).or_default() += 1);
    all.retain(|(_, name)| counts[name] > 1);
    all
}

fn offset_of_first_error(text: &[u8]) -> Option<usize> {
    let mut documents = serde_yaml::Deserializer::from_slice(text);
    let error = documents.find_map(|document| IgnoredAny::deserialize(document).err())?;
    Some(error.location()?.index())
}
