//! Reads a [`Node`] into a type that derives `Deserialize`.

use std::{cell::RefCell, fmt, marker::PhantomData};

use serde::{
    Deserialize,
    de::{
        self, DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess,
        SeqAccess, Visitor, value::MapAccessDeserializer,
    },
    forward_to_deserialize_any,
};

use crate::node::Node;

/// The words accepted for a boolean. Those at even indices mean false, and those at odd indices
/// mean true.
const SWITCHES: [&str; 8] = ["false", "true", "no", "yes", "off", "on", "0", "1"];
/// The type names that [`MapOr`] and [`parsed`] pass to `deserialize_enum`, so that the [`Reader`]
/// can recognise them.
const MAP_OR: &str = "MapOr";
const PARSED: &str = "a parsed value";

impl Node {
    /// Reads this node as a `T`, by these rules:
    ///
    /// - Every scalar is text. The value of a `bool` or an enum may be in any letter case.
    /// - A `Vec` takes a list, or a single item.
    /// - A struct refuses an unknown key, unless the key starts with `x-`.
    /// - The structs of a tuple are all read from one map. A key is refused if no struct knows it.
    pub fn read<T: DeserializeOwned>(&self) -> vroom_error::Result<T> {
        PhantomData.deserialize(Reader::of(self)).map_err(|error| error.at(self))
    }
}

/// A section of a profile that can be written in two forms: as a map, or as a single value or list.
#[derive(Clone, Debug, Deserialize)]
pub enum MapOr<M, S> {
    /// The long form, which is a map.
    Map(M),
    /// The short form, which is a single value or a list.
    Short(S),
}

/// Reads `true`, `yes`, `on`, `1` and their opposites.
pub fn parse_switch(text: &str) -> Option<bool> {
    SWITCHES.iter().position(|word| word.eq_ignore_ascii_case(text)).map(|index| index % 2 == 1)
}

/// Parses a scalar with `parse`. If that fails, the error suggests the entry of `words` that is
/// closest to the text. This is a helper for serde's `deserialize_with` attribute.
pub fn parsed<'de, D: Deserializer<'de>, T, E: fmt::Display>(
    value: D,
    words: &'static [&'static str],
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    struct Parser<P>(P);

    impl<T, E: fmt::Display, P: FnOnce(&str) -> Result<T, E>> Visitor<'_> for Parser<P> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a single value")
        }

        fn visit_str<F: de::Error>(self, text: &str) -> Result<T, F> {
            self.0(text).map_err(F::custom)
        }
    }

    value.deserialize_enum(PARSED, words, Parser(parse))
}

type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
enum Error {
    /// An error from a type's `Deserialize`, which does not know the line.
    Unplaced(String),
    Placed(vroom_error::Error),
}

impl Error {
    /// Converts this error into one that names the line of `node`. An error that already names the
    /// line of a more deeply nested value keeps that line.
    fn at(self, node: &Node) -> vroom_error::Error {
        match self {
            Self::Unplaced(why) => node.error(why),
            Self::Placed(error) => error,
        }
    }
}

impl From<vroom_error::Error> for Error {
    fn from(error: vroom_error::Error) -> Self {
        Self::Placed(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unplaced(why) => f.write_str(why),
            Self::Placed(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

impl de::Error for Error {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self::Unplaced(why.to_string())
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    node: &'a Node,
    /// When several structs in a tuple are read from the same YAML map, this holds the keys that
    /// belong to the structs read so far. At all other times it is `None`.
    shared_keys: Option<&'a RefCell<Vec<&'static str>>>,
}

impl<'a> Reader<'a> {
    fn of(node: &'a Node) -> Self {
        Self { node, shared_keys: None }
    }

    fn feed<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self).map_err(|error| error.at(self.node).into())
    }

    fn claim(self, keys: &[&'static str]) -> Result<()> {
        match self.shared_keys {
            Some(shared) => shared.borrow_mut().extend(keys),
            None => self.node.check_keys(keys)?,
        }
        Ok(())
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.node.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.node.word(&SWITCHES)? % 2 == 1)
    }

    /// An optional key may be left out, but if it is present it must have a value.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_seq(Items(self.node.items().iter().map(Reader::of)))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, parts: usize, visitor: V) -> Result<V::Value> {
        let keys = RefCell::default();
        let part = Reader { node: self.node, shared_keys: Some(&keys) };
        let value = visitor.visit_seq(Items(std::iter::repeat_n(part, parts)))?;
        self.claim(&keys.take()).map(|()| value)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.claim(keys)?;
        let mut own = Vec::new();
        for (key, value) in self.node.entries()? {
            let name = key.text()?;
            own.extend(keys.contains(&name).then_some((name, value)));
        }
        visitor.visit_map(Entries::new(own))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match name {
            PARSED => Ok(self.node.parse(words, |text| visitor.visit_str::<Error>(text))?),
            MAP_OR => {
                let variant = if self.node.is_map() { "Map" } else { "Short" };
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(vec![(
                    variant, self.node,
                )])))
            }
            _ => visitor.visit_enum(words[self.node.word(words)?].into_deserializer()),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        tuple_struct map identifier
    }
}

struct Items<I>(I);

impl<'de, 'a, I: Iterator<Item = Reader<'a>>> SeqAccess<'de> for Items<I> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|item| item.feed(seed)).transpose()
    }
}

struct Entries<'a> {
    rest: std::vec::IntoIter<(&'a str, &'a Node)>,
    value: Option<&'a Node>,
}

impl<'a> Entries<'a> {
    fn new(entries: Vec<(&'a str, &'a Node)>) -> Self {
        Self { rest: entries.into_iter(), value: None }
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(value);
        seed.deserialize(key.into_deserializer()).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        Reader::of(self.value.take().expect("its key came first")).feed(seed)
    }
}
