//! Refuses the texts that serde_yaml would misread, or take minutes over.

use std::collections::HashMap;

use vroom_error::Result;

use crate::{outline::TOO_DEEP, source::Source};

/// The most brackets that may be open. This is far above the limit on nesting, because brackets in
/// comments and quotes are counted too.
const MAX_OPEN_BRACKETS: usize = 1000;

pub fn check(source: &Source) -> Result<()> {
    control_characters(source).and(brackets(source)).and(anchors(source))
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

/// Refuses an anchor that is defined twice. serde_yaml would give its aliases the value of the next
/// anchor in the file, whatever its name.
///
/// serde_yaml does not expose anchors, so this searches the text, and would rather find too many
/// than too few.
fn anchors(source: &Source) -> Result<()> {
    let mut first_lines = HashMap::new();
    for (number, line) in (1..).zip(source.text.lines()) {
        for name in anchors_in(without_comment(line)) {
            if let Some(first) = first_lines.insert(name, number) {
                let why =
                    format!("the anchor &{name} is given twice, first on line {first}; rename one");
                return Err(source.error_on(number, why));
            }
        }
    }
    Ok(())
}

/// The line without its comment. A `#` could be inside a quoted string, so it starts a comment only
/// if no quote follows it, or if nothing precedes it.
fn without_comment(line: &str) -> &str {
    let start = line.find(" #").or(line.starts_with('#').then_some(0));
    match start.map(|start| line.split_at(start)) {
        Some((code, comment)) if code.trim().is_empty() || !comment.contains(['"', '\'']) => code,
        _ => line,
    }
}

fn anchors_in(line: &str) -> impl Iterator<Item = &str> {
    let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c);
    line.match_indices('&').filter_map(move |(offset, _)| {
        let starts_token = !line[..offset].ends_with(char::is_alphanumeric);
        line[offset + 1..].split(ends_name).next().filter(|name| starts_token && !name.is_empty())
    })
}
