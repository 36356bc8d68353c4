//! The first pass over the YAML. It finds out which values are lists, maps and scalars, and
//! enforces the limits on size and depth.
//!
//! Two limits of serde_yaml make this pass necessary. First, serde_yaml keeps a scalar's spelling
//! only if the caller knows in advance that the next value is a scalar. Otherwise `100.000` and
//! `1.10` arrive as numbers. Second, serde_yaml reveals line numbers only in errors. So this pass
//! numbers the values, and [`line_of`] finds a value's line by repeating the pass and failing on
//! purpose at that value.

use std::{cell::Cell, fmt};

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

/// The most values that a profile may have, with every alias expanded.
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 16;
pub const MERGE_KEY: &str = "<<";
pub const TOO_DEEP: &str = "it nests deeper than the limit of 16";
const TOO_MANY: &str = "with its aliases expanded, it has more than the limit of 100,000 values";
const TOO_MANY_ALIASES: &str = "with its aliases expanded, it has more than the limit of 100,000 \
    values, or of 100 times its own";

pub struct Outline {
    /// The value's index among all values in the text.
    pub number: usize,
    pub kind: Kind,
}

pub enum Kind {
    Null,
    /// A scalar and its text. This first pass over the YAML learns the text only if YAML reads the
    /// scalar as a string.
    Scalar(String),
    List(Vec<Outline>),
    Map(Vec<(Outline, Outline)>),
}

pub struct Failure {
    pub line: usize,
    pub why: String,
}

/// Parses the structure of `text`, and returns an `Outline` for each YAML document in it.
pub fn of(text: &str) -> Result<Vec<Outline>, Failure> {
    let pass = Pass::default();
    pass.run(text).map_err(|error| match (error.location(), pass.broken_limit.get()) {
        (Some(at), Some(limit)) => Failure { line: at.line(), why: limit.into() },
        (Some(at), None) if text.as_bytes().get(at.index()) == Some(&b'\t') => {
            Failure { line: at.line(), why: "YAML does not indent with a tab; use spaces".into() }
        }
        (Some(at), None) => Failure { line: at.line(), why: error.to_string() },
        // The only error without a location is serde_yaml's own limit on aliases.
        (None, _) => Failure {
            line: line_of(text, pass.values.get().saturating_sub(1)),
            why: TOO_MANY_ALIASES.into(),
        },
    })
}

pub fn line_of(text: &str, number: usize) -> usize {
    let stopped = Pass { stop_at: Some(number), ..Pass::default() }.run(text).err();
    stopped.and_then(|error| error.location()).map_or(1, |at| at.line())
}

#[derive(Default)]
struct Pass {
    values: Cell<usize>,
    stop_at: Option<usize>,
    broken_limit: Cell<Option<&'static str>>,
}

impl Pass {
    fn run(&self, text: &str) -> serde_yaml::Result<Vec<Outline>> {
        let documents = serde_yaml::Deserializer::from_str(text);
        documents.map(|document| Walker { pass: self, depth: 0 }.deserialize(document)).collect()
    }
}

#[derive(Clone, Copy)]
struct Walker<'a> {
    pass: &'a Pass,
    /// How many lists and maps enclose the value.
    depth: usize,
}

impl Walker<'_> {
    fn next_number<E: de::Error>(self) -> Result<usize, E> {
        let number = self.pass.values.replace(self.pass.values.get() + 1);
        let limits = [(number >= MAX_VALUES, TOO_MANY), (self.depth > MAX_DEPTH, TOO_DEEP)];
        let broken = limits.into_iter().find_map(|(is_broken, why)| is_broken.then_some(why));
        self.pass.broken_limit.set(broken);
        if broken.is_some() || self.pass.stop_at == Some(number) {
            return Err(E::custom("stopped"));
        }
        Ok(number)
    }

    fn leaf<E: de::Error>(self, kind: Kind) -> Result<Outline, E> {
        Ok(Outline { number: self.next_number()?, kind })
    }

    fn inside(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for Walker<'_> {
    type Value = Outline;

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Outline, D::Error> {
        value.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident($type:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<Outline, E> {
            self.leaf(Kind::Scalar(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for Walker<'_> {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_str(&str), visit_bool(bool), visit_f64(f64));
    scalars!(visit_u64(u64), visit_i64(i64), visit_u128(u128), visit_i128(i128));

    fn visit_unit<E: de::Error>(self) -> Result<Outline, E> {
        self.leaf(Kind::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Outline, E> {
        self.leaf(Kind::Null)
    }

    /// A YAML tag such as `!size` is ignored.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Outline, A::Error> {
        let (IgnoredAny, value) = tagged.variant()?;
        value.newtype_variant_seed(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Outline, A::Error> {
        let number = self.next_number()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.inside())? {
            items.push(item);
        }
        Ok(Outline { number, kind: Kind::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Outline, A::Error> {
        let number = self.next_number()?;
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(self.inside())? {
            // The entries that `<<` merges become part of this map, so they do not count as nested
            // deeper.
            let is_merged = matches!(&key.kind, Kind::Scalar(text) if text == MERGE_KEY);
            entries.push((key, map.next_value_seed(if is_merged { self } else { self.inside() })?));
        }
        Ok(Outline { number, kind: Kind::Map(entries) })
    }
}
