//! Lists of CPUs.

use super::{Result, invalid};

/// The highest CPU number that an affinity mask can hold.
const MAX_CPU: usize = 1023;

/// Parses CPUs such as `0,2,4-7`, `0 1` or `[0, 1]`, and keeps their order.
pub fn parse_cpus(text: &str) -> Result<Vec<usize>> {
    let list = text.trim();
    let list = list.strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(list);
    let list = list.split('-').map(str::trim).collect::<Vec<_>>().join("-");
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last <= MAX_CPU).then_some(first..=last)
    };
    let parts =
        list.split(',').flat_map(|part| part.trim().split(' ').filter(|word| !word.is_empty()));
    let ranges: Option<Vec<_>> = parts.map(range).collect();
    let ranges = ranges.filter(|ranges| (1..=MAX_CPU + 1).contains(&ranges.len()));
    let why = || format!("is not a list of CPUs from 0 to {MAX_CPU}; write it like 0,2,4-7");
    Ok(ranges.ok_or_else(|| invalid(text, &why()))?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::{super::assert_refuses, *};

    #[test]
    fn cpus_are_separated_by_commas_or_spaces() {
        for text in ["0,1", "0 1", "[0, 1]", "0-1", "0 - 1", " 0,  1 "] {
            assert_eq!(parse_cpus(text).unwrap(), [0, 1], "{text}");
        }
        assert_eq!(parse_cpus("7 2-4,0").unwrap(), [7, 2, 3, 4, 0]);
        assert_refuses(parse_cpus, &["", "[]", "3-1", "1024", "a", "1-", "[0"], "list of CPUs");
    }
}
