//! "Did you mean": what to offer for a word that is mistyped.

/// A command, flag or value whose name contains one of these strings can destroy data, or interrupt
/// access to data.
const DESTRUCTIVE: &[&str] = &[
    "write",
    "rw",
    "trim",
    "zero",
    "append",
    "copy",
    "format",
    "sanitize",
    "erase",
    "purge",
    "fill",
    "precondition",
    "delete",
    "detach",
    "destroy",
    "reset",
    "commit",
    "replace",
    "activate",
    "crypto",
    "all_namespaces",
];

/// Words that contain one of the strings in `DESTRUCTIVE`, but are harmless.
const HARMLESS: &[&str] =
    &["output_format", "sanitize_log", "write_cache", "rwmixread", "rwmixwrite"];

fn normal(word: &str) -> String {
    let letters = word.trim().trim_start_matches('-').chars().take(64);
    letters.map(|letter| if letter == '-' { '_' } else { letter.to_ascii_lowercase() }).collect()
}

fn sorted_letters(word: &str) -> Vec<char> {
    let mut letters: Vec<_> = word.chars().filter(|&letter| letter != '_').collect();
    letters.sort_unstable();
    letters
}

/// The entry of `words` that `typed` is most likely a typo for, if any is close.
///
/// A word that can destroy data or interrupt access to it is suggested only if `typed` has exactly
/// the same letters, in the same order or with one pair of adjacent letters swapped. If a letter
/// was added, dropped or changed, the user may have meant something harmless, as with `formats`,
/// `rest` or `randrd`.
pub fn nearest_word<'a>(typed: &str, words: &[&'a str]) -> Option<&'a str> {
    let typed = normal(typed);
    let distance = |word: &str| {
        let word = normal(word);
        let distance = strsim::osa_distance(&typed, &word);
        let is_destructive =
            DESTRUCTIVE.iter().any(|part| word.contains(part)) && !HARMLESS.contains(&&*word);
        let is_close = if is_destructive {
            distance <= 1 && sorted_letters(&typed) == sorted_letters(&word)
        } else {
            distance <= (word.len() + 1) / 4
        };
        is_close.then_some(distance)
    };
    words
        .iter()
        .filter_map(|&word| Some((distance(word)?, word)))
        .min_by_key(|candidate| candidate.0)
        .map(|candidate| candidate.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_offered_only_when_close_and_no_more_dangerous() {
        let words = ["randread", "randwrite", "randrw", "format", "reset", "doctor", "--iodepth"];
        for (typed, offered) in [
            ("randraed", Some("randread")),
            ("randwirte", Some("randwrite")),
            ("Rand-Write", Some("randwrite")),
            ("--io-depth", Some("--iodepth")),
            ("randrd", Some("randread")),
            ("randtrim", None),
            ("formats", None),
            ("rest", None),
            ("id-ctrl", None),
        ] {
            assert_eq!(nearest_word(typed, &words), offered, "{typed}");
        }
    }
}
