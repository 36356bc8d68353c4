//! YAML profiles: finding and reading one, and its `target`, which every front end uses.

mod node;
mod yaml;

use std::{fs::File, io::Read, path::Path, str::FromStr, time::Duration};

pub use self::node::Node;
use crate::{
    BackendKind, Choice, DeviceName, Error, PageSize, Protection, Result, Target, spec::Feature,
    units::parse_duration,
};

const MAX_BYTES: u64 = 256 << 10;

/// The keys at the top of a profile.
pub const KEYS: &[&str] = &[
    "version",
    "name",
    "target",
    "repeat",
    "max_repeat",
    "matrix",
    "prepare",
    "features",
    "steady_state",
    "workloads",
    "iotlb",
];

macro_rules! shipped {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../profiles/", $name, ".yaml")))),*]
    };
}

/// The names and texts of the profiles that come with vroom.
pub const SHIPPED: &[(&str, &str)] = shipped!(
    "smoke",
    "ci",
    "engines",
    "pirhonen-engines",
    "pirhonen-sweeps",
    "wuerth-backends",
    "wuerth-drives",
    "wuerth-pages",
    "snia-iops",
    "protection"
);

/// Reads the profile at `path` or, if there is no such file, the shipped one of that name.
pub fn load(path: &Path) -> Result<Node> {
    let origin = path.to_string_lossy();
    if let Some((_, text)) = SHIPPED.iter().find(|(name, _)| *name == origin && !path.is_file()) {
        return parse(&origin, text);
    }
    let unreadable = |why: String, fix: &str| {
        Error::invalid(format!("cannot read the profile {path:?}: {why}"), fix)
    };
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            let names: Vec<_> = SHIPPED.iter().map(|(name, _)| *name).collect();
            unreadable(error.to_string(), &format!("name a file, or one of {}", names.join(", ")))
        },
    )?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(unreadable(
            "it is larger than the limit of 256 KiB".into(),
            "use a matrix, or split it",
        ));
    }
    parse(
        &origin,
        str::from_utf8(&bytes)
            .map_err(|error| unreadable(error.to_string(), "save it as UTF-8"))?,
    )
}

/// Reads a profile from text, and checks its version and top keys. Errors name `origin`.
pub fn parse(origin: &str, text: &str) -> Result<Node> {
    // Text from a web page has no-break spaces, which look like any other.
    let text = text.trim_start_matches('\u{feff}').replace('\u{a0}', " ");
    // YAML forbids these, and its parser takes a NUL for the end of the file.
    let is_forbidden = |c: char| c.is_ascii_control() && !"\t\n\r".contains(c);
    if let Some(offset) = text.find(is_forbidden) {
        let (line, byte) = (text[..=offset].lines().count(), text.as_bytes()[offset]);
        let why = format!("it has the control character {byte:#04x}; save it as plain UTF-8 text");
        return Err(node::error_at(origin, line, why));
    }
    let root = yaml::parse(&origin.into(), &text)?;
    root.check_keys(KEYS)?;
    let version = root
        .get("version")
        .ok_or_else(|| root.error("it has no version; start it with `version: 1`"))?;
    match version.text()? {
        "1" => Ok(root),
        other => Err(version.error(format!(
            "this is a version {other} profile; write `version: 1`, or upgrade vroom"
        ))),
    }
}

/// A profile's devices, and the way to reach them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProfileTarget {
    /// None, one or several.
    pub devices: Vec<DeviceName>,
    /// The backend.
    pub backend: Choice<BackendKind>,
    /// The page size.
    pub page_size: Choice<PageSize>,
    /// The protection mode.
    pub protection: Protection,
    /// How long a command may take.
    pub timeout: Option<Duration>,
}

impl ProfileTarget {
    /// The keys of `target`.
    pub const KEYS: &[&str] = &["device", "backend", "page_size", "protection", "timeout"];

    /// The `target` section of a profile.
    pub fn of(profile: &Node) -> Result<Self> {
        let mut target = Self::default();
        if let Some(section) = profile.get("target") {
            section.check_keys(Self::KEYS)?;
            section
                .entries()?
                .iter()
                .try_for_each(|(key, value)| target.set(key.text()?, value))?;
        }
        Ok(target)
    }

    /// Takes the value of one of the [`KEYS`](Self::KEYS), and passes over any other.
    pub fn set(&mut self, key: &str, value: &Node) -> Result<()> {
        match key {
            "device" => {
                let parse = |item: &Node| item.parse(&["emu"], DeviceName::from_str);
                self.devices = value.items().iter().map(parse).collect::<Result<_>>()?;
            }
            "backend" => {
                self.backend = value.parse(&["auto", "phys", "vfio", "iommufd"], str::parse)?
            }
            "page_size" => self.page_size = value.parse(&["auto", "4k", "2m", "1g"], str::parse)?,
            "protection" => {
                self.protection =
                    value.parse(&["static", "strict", "deferred", "ring"], str::parse)?
            }
            "timeout" => self.timeout = Some(value.parse(&[], parse_timeout)?),
            _ => {}
        }
        Ok(())
    }

    /// What opens one device in this way.
    pub fn target(&self, device: &DeviceName, expected_buffer_bytes: u64) -> Target {
        let Self { backend, page_size, protection, timeout, .. } = *self;
        Target {
            backend,
            page_size,
            protection,
            timeout,
            expected_buffer_bytes,
            ..device.clone().into()
        }
    }
}

/// A profile's `features`, each with dword 11 of its Set Features.
pub fn features(profile: &Node) -> Result<Vec<(Feature, u32)>> {
    let setting = |(key, value): &(Node, Node)| {
        let feature: Feature =
            key.parse(&["write_cache", "power_state", "temperature_threshold"], str::parse)?;
        if !feature.suits_a_profile() {
            return Err(key.error(format!("a profile cannot set {feature}")));
        }
        let words: &[_] = if feature == Feature::WRITE_CACHE { &["on", "off"] } else { &[] };
        Ok((feature, value.parse(words, |text| feature.parse_value(text))?))
    };
    profile
        .get("features")
        .map_or(Ok(Vec::new()), |section| section.entries()?.iter().map(setting).collect())
}

/// Parses how long a command may take.
pub fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout =
        Some(parse_duration(text)?).filter(|timeout| *timeout >= Duration::from_millis(10));
    timeout.ok_or_else(|| {
        Error::malformed(format!("a timeout of {text} is too short; give at least 10ms"))
    })
}
