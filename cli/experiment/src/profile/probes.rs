//! The items of a profile's `iotlb`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use vroom::{BackendKind, PageSize};
use vroom_profile::{MapOr, parse_switch, parsed};
use vroom_results::Count;

/// An item of `iotlb`.
pub type ProbeSection = MapOr<ProbeKeys, ProbedPages>;

#[derive(Deserialize, JsonSchema)]
pub struct ProbeKeys {
    /// 4k, 2m or 1g
    #[schemars(with = "String")]
    pub page_size: ProbedPages,
    /// [default: the target's]
    #[schemars(with = "Option<String>")]
    pub backend: Option<BackendKind>,
    /// Whether to write to random blocks, as Würth does, rather than read a single block
    #[serde(default)]
    pub write: bool,
    /// I/Os for each point [default: 8192]
    pub samples: Option<Count>,
}

/// The page size to probe. `None` stands for `false`, which switches the probe off.
#[derive(JsonSchema)]
pub struct ProbedPages(#[schemars(with = "String")] pub Option<PageSize>);

impl<'de> Deserialize<'de> for ProbedPages {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        parsed(value, &["4k", "2m", "1g"], |text| match parse_switch(text) {
            Some(is_on) => Ok(Self(is_on.then_some(PageSize::Size4K))),
            None => text.parse().map(|size| Self(Some(size))),
        })
    }
}
