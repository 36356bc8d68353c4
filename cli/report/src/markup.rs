//! Keeps users' and devices' text from becoming markup.

use vroom_base::units::printable;

/// Text for HTML, SVG or XML, in an element or in an attribute.
pub fn escaped(text: &str) -> String {
    let line = |line: &str| {
        let entity = |c: char| match c {
            '&' | '<' | '>' | '"' | '\'' => format!("&#{};", c as u32),
            // XML forbids these two characters, even as entities.
            '\u{fffe}' | '\u{ffff}' => c.escape_default().to_string(),
            _ => c.to_string(),
        };
        printable(line).chars().map(entity).collect::<String>()
    };
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}
