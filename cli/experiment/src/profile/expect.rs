//! `expect`, as a profile writes it.

use schemars::JsonSchema;
use serde::Deserialize;
use vroom_results::{Expect, LimitGroup, Limits};

pub type ExpectSection = (Group, TotalKey);
type Group = (Limits, GroupKeys);

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GroupKeys {
    /// Commands sent again, timeouts or resets, from opening to closing [default: 0]
    #[serde(deserialize_with = "vroom_results::read_count")]
    max_retries: Option<u64>,
    /// Completions that name no command in flight [default: 0]
    #[serde(deserialize_with = "vroom_results::read_count")]
    max_protocol_errors: Option<u64>,
    /// Limits on the reads alone
    read: Option<Limits>,
    /// Limits on the writes alone
    write: Option<Limits>,
}

#[derive(Default, Deserialize, JsonSchema)]
pub struct TotalKey {
    /// Limits on the sum of all drives; limits outside `total` apply to each drive
    total: Option<Group>,
}

/// Converts an `expect` section into its limits. `max_retries` defaults to 0, unless the section
/// sets it either for each drive or under `total`.
pub fn expectation((each, TotalKey { total }): ExpectSection) -> Expect {
    let group = |(both, GroupKeys { max_retries, max_protocol_errors, read, write }): Group| {
        LimitGroup { both, max_retries, max_protocol_errors, read, write }
    };
    let mut each = group(each);
    let total = total.map(group);
    if total.as_ref().is_none_or(|total| total.max_retries.is_none()) {
        each.max_retries.get_or_insert(0);
    }
    Expect { each, total }
}
