//! The `target` section of a YAML profile, which every front end reads.

use std::{fmt, fs::File, io::Read, marker::PhantomData, path::Path, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, IgnoredAny, SeqAccess, Visitor},
};

use super::{Choice, DeviceName};
use crate::{BackendKind, Error, PageSize, Result};

const MAX_PROFILE_BYTES: u64 = 256 << 10;
const VERSION: u32 = 1;

/// A YAML scalar that is read as the same text on a command line would be, quoted or not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scalar<T>(pub T);

struct ScalarVisitor<T>(PhantomData<T>);

impl<T: FromStr<Err: fmt::Display>> Visitor<'_> for ScalarVisitor<T> {
    type Value = Scalar<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Scalar<T>, E> {
        text.trim().parse().map(Scalar).map_err(E::custom)
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Scalar<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ScalarVisitor(PhantomData))
    }
}

struct DevicesVisitor;

impl<'de> Visitor<'de> for DevicesVisitor {
    type Value = Vec<DeviceName>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a device or a list of devices")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![text.parse().map_err(E::custom)?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let next = || items.next_element::<Scalar<DeviceName>>().transpose();
        std::iter::from_fn(next).map(|item| Ok(item?.0)).collect()
    }
}

/// A profile's devices, backend and page size.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ProfileTarget {
    /// None, one or several.
    #[serde(deserialize_with = "devices")]
    pub device: Vec<DeviceName>,
    /// The backend.
    pub backend: Scalar<Choice<BackendKind>>,
    /// The page size.
    pub page_size: Scalar<Choice<PageSize>>,
}

fn devices<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<DeviceName>, D::Error> {
    deserializer.deserialize_any(DevicesVisitor)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Outline {
    version: Scalar<u32>,
    #[serde(default)]
    target: ProfileTarget,
    #[serde(default, rename = "name")]
    _name: IgnoredAny,
}

impl ProfileTarget {
    /// Reads the `target` section of the profile at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        let Outline { version: Scalar(version), target, .. } = load(path)?;
        if version != VERSION {
            let cause = format!("{path:?} is a version {version} profile");
            return Err(Error::invalid(cause, "write `version: 1`, or upgrade vroom"));
        }
        Ok(target)
    }
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let invalid = |why: String| Error::Invalid(format!("cannot read the profile {path:?}: {why}"));
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PROFILE_BYTES + 1).read_to_string(&mut text))
        .map_err(|error| invalid(error.to_string()))?;
    if text.len() as u64 > MAX_PROFILE_BYTES {
        return Err(invalid("it is larger than the limit of 256 KiB".into()));
    }
    serde_yaml::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| invalid(error.to_string()))
}
