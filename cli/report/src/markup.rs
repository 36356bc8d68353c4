//! Escapes text that comes from users and devices, so that it is not interpreted as markup.

use vroom_base::units::printable;

/// Returns `text` escaped for HTML, SVG or XML, for use in an element or in an attribute.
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
