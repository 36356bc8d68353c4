use std::{fmt::Display, slice, sync::Arc};

use vroom_error::{Error, Problem, Result};

use crate::source::Source;

/// A value in a profile: a scalar, a list or a map. A scalar is parsed like the same text on a
/// command line, whether or not it is quoted.
#[derive(Clone, Debug)]
pub struct Node {
    pub(crate) source: Arc<Source>,
    /// The node's index among all values in the profile's text. It is used to find the node's line
    /// number when an error is reported.
    pub(crate) number: usize,
    pub(crate) value: Arc<Value>,
}

#[derive(Debug)]
pub enum Value {
    Nothing,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// A "did you mean" hint that names the entry of `words` closest to `text`, if `text` looks like a
/// misspelling of it.
fn suggestion(text: &str, words: &[&str]) -> Option<String> {
    vroom_error::nearest_word(text, words).map(|word| format!("did you mean {word}?"))
}

impl Node {
    /// An error that names this node's file and line.
    pub fn error(&self, why: impl Into<Problem>) -> Error {
        self.source.error_on(self.line(), why)
    }

    pub(crate) fn line(&self) -> usize {
        self.source.line_of_value(self.number)
    }

    /// The node's text. Fails if the node is a list, a map or empty.
    pub fn text(&self) -> Result<&str> {
        match &*self.value {
            Value::Text(text) => Ok(text.trim()),
            Value::Nothing => Err(self.error("a value is missing; give one, or leave the key out")),
            _ => Err(self.error("a single value belongs here, not a list or a map")),
        }
    }

    /// Parses this node's text with `parse`. If that fails, the error suggests the entry of `words`
    /// that is closest to the text.
    pub fn parse<T, E: Display>(
        &self,
        words: &[&str],
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        let text = self.text()?;
        parse(text).map_err(|error| {
            self.error(Problem { cause: error.to_string(), fix: suggestion(text, words) })
        })
    }

    /// The index in `words` of this node's text, ignoring letter case.
    pub fn word(&self, words: &[&str]) -> Result<usize> {
        self.parse(words, |text| {
            let index = words.iter().position(|word| word.eq_ignore_ascii_case(text));
            index.ok_or_else(|| format!("{text:?} is not one of {}", words.join(", ")))
        })
    }

    /// Whether the node is a map.
    pub(crate) fn is_map(&self) -> bool {
        matches!(*self.value, Value::Map(_))
    }

    /// The items of this node if it is a list. Any other node is treated as a list whose only item
    /// is the node itself.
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

    /// A map's entries, except those whose keys start with `x-`. Such entries exist only so that
    /// YAML anchors can be defined in them.
    pub fn settings(&self) -> Result<impl Iterator<Item = &(Self, Self)>> {
        let is_for_anchors = |key: &Self| key.text().is_ok_and(|name| name.starts_with("x-"));
        Ok(self.entries()?.iter().filter(move |(key, _)| !is_for_anchors(key)))
    }

    /// Fails if a key of this map's [`settings`](Self::settings) is not among `known`.
    pub fn check_keys(&self, known: &[&str]) -> Result<()> {
        for (key, _) in self.settings()? {
            let name = key.text()?;
            if !known.contains(&name) {
                let fix = suggestion(name, known).unwrap_or(format!("use {}", known.join(", ")));
                return Err(key.error(Problem::new(format!("there is no key {name:?} here"), fix)));
            }
        }
        Ok(())
    }

    /// The value that this map has for `key`. Returns `None` if the key is missing or the node is
    /// not a map.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Value::Map(entries) = &*self.value else { return None };
        let found = entries.iter().find(|(name, _)| name.text().is_ok_and(|name| name == key));
        found.map(|(_, value)| value)
    }

    /// The node's content on one line, without comments, layout or anchors.
    pub fn canonical(&self) -> String {
        let joined = |parts: Vec<String>| parts.join(",");
        match &*self.value {
            Value::Nothing => "~".into(),
            Value::Text(text) => format!("{:?}", text.trim()),
            Value::List(items) => {
                format!("[{}]", joined(items.iter().map(Self::canonical).collect()))
            }
            Value::Map(entries) => {
                let entry =
                    |(key, value): &(Self, Self)| key.canonical() + ":" + &value.canonical();
                format!("{{{}}}", joined(entries.iter().map(entry).collect()))
            }
        }
    }

    /// A map with one entry, whose key is this node and whose value is `value`.
    pub fn with_value(&self, value: &Self) -> Self {
        Self { value: Arc::new(Value::Map(vec![(self.clone(), value.clone())])), ..self.clone() }
    }

    /// Returns a copy of this map, plus each entry of `defaults` whose key this map lacks.
    pub fn or(&self, defaults: &Self) -> Result<Self> {
        let is_open =
            |(key, _): &&(Self, Self)| key.text().is_ok_and(|name| self.get(name).is_none());
        let entries = self.settings()?.chain(defaults.settings()?.filter(is_open));
        Ok(Self { value: Arc::new(Value::Map(entries.cloned().collect())), ..self.clone() })
    }
}
