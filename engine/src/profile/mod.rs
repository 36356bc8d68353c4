//! The parts of a YAML profile that every front end uses: its `target` and its `features`.

mod option;
mod target_section;

use crate::{Result, spec::Feature};

pub use crate::target::options::{OptionScope, ProfileTarget, TargetOption, parse_timeout};
pub use vroom_profile::{KEYS, Node, SHIPPED, load, load_yaml, parse, shipped};

/// Parses a profile's `features` section. Returns each feature with the value for dword 11 of its
/// Set Features command.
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
