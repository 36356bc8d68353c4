//! The parts of a YAML profile that every front end uses: its `target` and its `features`.

use std::{fmt::Display, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use vroom_profile::parsed;

use crate::{
    BackendKind, Choice, CompletionMode, DataPointer, DeviceName, Error, PageSize, PiMode,
    Protection, Result, ShadowDoorbells, SqMemory, Target, spec::Feature, units::parse_duration,
};

pub use vroom_profile::{KEYS, Node, SHIPPED, load, load_yaml, parse, shipped};

const BACKENDS: &[&str] = &["auto", "phys", "vfio", "iommufd", "kernel"];
const PAGE_SIZES: &[&str] = &["auto", "4k", "2m", "1g"];
const PROTECTIONS: &[&str] =
    &["static", "strict", "deferred", "ring", "strict_linear", "deferred_linear"];
const COMPLETIONS: &[&str] = &["poll", "interrupt", "hybrid"];
const DATA_POINTERS: &[&str] = &["auto", "prp", "sgl"];
const SQ_MEMORIES: &[&str] = &["host", "cmb"];
const SHADOW_DOORBELLS: &[&str] = &["auto", "on", "off"];
const PI_MODES: &[&str] = &["auto", "host", "controller"];

/// A profile's devices, and the way to reach them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProfileTarget {
    /// PCI addresses, nodes such as /dev/nvme0n1, or emu.
    #[serde(rename = "device", deserialize_with = "devices", serialize_with = "each_as_text")]
    #[schemars(with = "Vec<String>")]
    pub devices: Vec<DeviceName>,
    /// How the drive's registers and our memory are mapped.
    #[serde(deserialize_with = "backend", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = BACKENDS))]
    pub backend: Choice<BackendKind>,
    /// The size of the pages of DMA memory.
    #[serde(deserialize_with = "page_size", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = PAGE_SIZES))]
    pub page_size: Choice<PageSize>,
    /// How long the drive can reach a buffer.
    #[serde(deserialize_with = "protection", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = PROTECTIONS))]
    pub protection: Protection,
    /// How a queue waits for completions.
    #[serde(deserialize_with = "completion", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = COMPLETIONS))]
    pub completion: Choice<CompletionMode>,
    /// How a command names its memory.
    #[serde(deserialize_with = "data_pointer", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = DATA_POINTERS))]
    pub data_pointer: Choice<DataPointer>,
    /// Where submission queues are.
    #[serde(deserialize_with = "sq_memory", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = SQ_MEMORIES))]
    pub sq_memory: SqMemory,
    /// Whether doorbell values go to memory.
    #[serde(deserialize_with = "shadow_doorbells", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = SHADOW_DOORBELLS))]
    pub shadow_doorbells: Choice<ShadowDoorbells>,
    /// Who makes and checks protection information.
    #[serde(deserialize_with = "pi_mode", serialize_with = "as_text")]
    #[schemars(with = "String", extend("examples" = PI_MODES))]
    pub pi_mode: Choice<PiMode>,
    /// How long a command may take.
    #[serde(deserialize_with = "timeout", serialize_with = "timeout_as_text")]
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub timeout: Option<Duration>,
    /// Lets `auto` take the kernel backend. No profile can: a forgotten `bind` must not change what
    /// it measures.
    #[serde(skip)]
    pub may_use_kernel: bool,
}

impl ProfileTarget {
    /// For devices that were named without a profile.
    pub fn without_profile() -> Self {
        Self { may_use_kernel: true, ..Self::default() }
    }

    /// The `target` section of a profile.
    pub fn of(profile: &Node) -> Result<Self> {
        Ok(profile.get("target").map(Node::read).transpose()?.unwrap_or_default())
    }

    /// What opens one device in this way.
    pub fn target(&self, device: &DeviceName, expected_buffer_bytes: u64) -> Target {
        Target {
            device: device.clone(),
            backend: self.backend,
            page_size: self.page_size,
            must_be_bound: !self.may_use_kernel,
            protection: self.protection,
            completion: self.completion,
            data_pointer: self.data_pointer,
            sq_memory: self.sq_memory,
            shadow_doorbells: self.shadow_doorbells,
            pi_mode: self.pi_mode,
            timeout: self.timeout,
            expected_buffer_bytes,
        }
    }

    /// Whether it names the kernel backend.
    pub fn is_kernel(&self) -> bool {
        self.backend == Choice::Exactly(BackendKind::Kernel)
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
    let entries = profile.get("features").map(Node::entries).transpose()?.unwrap_or_default();
    entries.iter().map(setting).collect()
}

/// Parses how long a command may take.
pub fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout =
        Some(parse_duration(text)?).filter(|timeout| *timeout >= Duration::from_millis(10));
    timeout.ok_or_else(|| {
        Error::malformed(format!("a timeout of {text} is too short; give at least 10ms"))
    })
}

fn devices<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<DeviceName>, D::Error> {
    struct Device(DeviceName);

    impl<'de> Deserialize<'de> for Device {
        fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
            parsed(value, &["emu"], DeviceName::from_str).map(Self)
        }
    }

    Ok(Vec::deserialize(value)?.into_iter().map(|Device(name)| name).collect())
}

fn backend<'de, D: Deserializer<'de>>(value: D) -> Result<Choice<BackendKind>, D::Error> {
    parsed(value, BACKENDS, str::parse)
}

fn page_size<'de, D: Deserializer<'de>>(value: D) -> Result<Choice<PageSize>, D::Error> {
    parsed(value, PAGE_SIZES, str::parse)
}

fn protection<'de, D: Deserializer<'de>>(value: D) -> Result<Protection, D::Error> {
    parsed(value, PROTECTIONS, str::parse)
}

fn completion<'de, D: Deserializer<'de>>(value: D) -> Result<Choice<CompletionMode>, D::Error> {
    parsed(value, COMPLETIONS, str::parse)
}

fn data_pointer<'de, D: Deserializer<'de>>(value: D) -> Result<Choice<DataPointer>, D::Error> {
    parsed(value, DATA_POINTERS, str::parse)
}

fn sq_memory<'de, D: Deserializer<'de>>(value: D) -> Result<SqMemory, D::Error> {
    parsed(value, SQ_MEMORIES, str::parse)
}

fn shadow_doorbells<'de, D: Deserializer<'de>>(
    value: D,
) -> Result<Choice<ShadowDoorbells>, D::Error> {
    parsed(value, SHADOW_DOORBELLS, str::parse)
}

fn pi_mode<'de, D: Deserializer<'de>>(value: D) -> Result<Choice<PiMode>, D::Error> {
    parsed(value, PI_MODES, str::parse)
}

fn timeout<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Duration>, D::Error> {
    parsed(value, &[], parse_timeout).map(Some)
}

fn as_text<S: Serializer>(value: &impl Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

fn each_as_text<S: Serializer>(devices: &[DeviceName], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(devices.iter().map(ToString::to_string))
}

fn timeout_as_text<S: Serializer>(timeout: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    timeout.map(|it| humantime::format_duration(it).to_string()).serialize(to)
}
