use std::{fmt::Display, slice, sync::Arc};

use crate::{Error, Result, units::printable};

/// A part of a profile. Quoted or not, a value is read as the same text on a command line would be.
#[derive(Clone, Debug)]
pub struct Node {
    pub(super) origin: Arc<str>,
    pub(super) line: usize,
    pub(super) value: Arc<Value>,
}

#[derive(Debug)]
pub(super) enum Value {
    Nothing,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

pub(super) fn error_at(origin: &str, line: usize, why: impl Display) -> Error {
    Error::malformed(format!("{}, line {line}: {why}", printable(origin)))
}

/// The word that `text` is most likely a misspelling of, as advice.
fn suggestion(text: &str, words: &[&str]) -> Option<String> {
    let text: String = text.to_lowercase().chars().take(64).collect();
    let likeness = |word: &str| {
        strsim::normalized_damerau_levenshtein(&text, word) + strsim::jaro_winkler(&text, word)
    };
    let (best, word) =
        words.iter().map(|word| (likeness(word), word)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    (best > 1.1).then(|| format!("\n  fix: did you mean {word}?"))
}

impl Node {
    /// An error that names this node's file and line.
    pub fn error(&self, why: impl Display) -> Error {
        error_at(&self.origin, self.line, why)
    }

    /// A single value.
    pub fn text(&self) -> Result<&str> {
        match &*self.value {
            Value::Text(text) => Ok(text.trim()),
            Value::Nothing => Err(self.error("a value is missing; give one, or leave the key out")),
            _ => Err(self.error("a single value belongs here, not a list or a map")),
        }
    }

    /// Parses a single value. If that fails, the nearest of `words` is suggested.
    pub fn parse<T, E: Display>(
        &self,
        words: &[&str],
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        let text = self.text()?;
        parse(text).map_err(|error| {
            self.error(format!("{error}{}", suggestion(text, words).unwrap_or_default()))
        })
    }

    /// The index of a single value among `words`, in any letter case.
    pub fn word(&self, words: &[&str]) -> Result<usize> {
        self.parse(words, |text| {
            let index = words.iter().position(|word| word.eq_ignore_ascii_case(text));
            index.ok_or_else(|| format!("{text:?} is not one of {}", words.join(", ")))
        })
    }

    /// Whether it has keys.
    pub fn is_map(&self) -> bool {
        matches!(*self.value, Value::Map(_))
    }

    /// A list's items. Anything else is a list of one.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &*self.value { items } else { slice::from_ref(self) }
    }

    /// A map's keys and values.
    pub fn entries(&self) -> Result<&[(Self, Self)]> {
        match &*self.value {
            Value::Map(entries) => Ok(entries),
            Value::Nothing => Ok(&[]),
            _ => Err(self.error("keys with values belong here, as in `key: value`")),
        }
    }

    /// Fails unless it is a map of only these keys. Those that start with `x-` are for anchors.
    pub fn check_keys(&self, known: &[&str]) -> Result<()> {
        for (key, _) in self.entries()? {
            let name = key.text()?;
            if !known.contains(&name) && !name.starts_with("x-") {
                let advice = suggestion(name, known)
                    .unwrap_or_else(|| format!("\n  fix: use {}", known.join(", ")));
                return Err(key.error(format!("there is no key {name:?} here{advice}")));
            }
        }
        Ok(())
    }

    /// The value of a map's key.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let mut entries = self.entries().ok()?.iter();
        entries.find(|(name, _)| name.text().is_ok_and(|name| name == key)).map(|(_, value)| value)
    }
}
