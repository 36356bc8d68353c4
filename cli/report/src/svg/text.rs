//! Estimates how much space text takes in a chart, because SVG neither wraps text nor makes room
//! for it.

/// The size of a chart's text, as style.css sets it.
const FONT_SIZE: f64 = 13.0;
pub const LINE_HEIGHT: f64 = 15.0;

/// The width of a text in a wide font, such as DejaVu Sans.
pub fn width(text: &str) -> f64 {
    let ems = |character: char| match character {
        ' ' | '.' | ',' | ':' | 'i' | 'j' | 'l' | 'I' => 0.34,
        '-' | '(' | ')' | '[' | ']' | '/' | 'f' | 'r' | 't' => 0.42,
        'M' | 'W' | 'm' | '%' | '@' => 1.0,
        'A'..='Z' | 'w' | '=' | '+' | '<' | '>' | '#' | '&' | '~' | '^' => 0.84,
        ..='\u{ff}' => 0.64,
        _ => 1.0,
    };
    FONT_SIZE * text.chars().map(ems).sum::<f64>()
}

pub fn widest(texts: impl IntoIterator<Item = impl AsRef<str>>) -> f64 {
    texts.into_iter().map(|text| width(text.as_ref())).fold(0.0, f64::max)
}

/// Wraps a label into lines that fit the width `room`. The label is never truncated, because any
/// part of it may be what distinguishes it from the next label.
pub fn wrapped(label: &str, room: f64) -> Vec<String> {
    /// No line has room for more characters than this.
    const MAX_COLUMNS: usize = 70;
    let wrap = |columns| {
        let options = textwrap::Options::new(columns);
        textwrap::wrap(label, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
    };
    let fitting = (2..=MAX_COLUMNS).rev().map(wrap).find(|lines| widest(lines) <= room);
    fitting.unwrap_or_else(|| wrap(1)).into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_label_loses_nothing() {
        assert_eq!(
            wrapped("sweep: bs=128k, iodepth=16, numjobs=2, randwrite", 220.0),
            ["sweep: bs=128k, iodepth=16,", "numjobs=2, randwrite"]
        );
        assert_eq!(wrapped(&"é".repeat(40), 250.0), ["é".repeat(30), "é".repeat(10)]);
    }

    #[test]
    fn capitals_wrap_sooner() {
        assert_eq!(wrapped(&"n".repeat(40), 390.0).len(), 1);
        assert_eq!(wrapped(&"W".repeat(40), 390.0), ["W".repeat(30), "W".repeat(10)]);
    }
}
