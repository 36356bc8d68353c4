//! The features that change what a drive measures, as the drive itself reports them.

use serde::{Deserialize, Serialize};
use vroom::{Admin, Select, spec::Feature};

/// Each is null if the drive lacks it, or does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct DriveFeatures {
    pub write_cache: Option<bool>,
    pub power_state: Option<u8>,
    /// In kelvins.
    pub temperature_threshold: Option<u16>,
}

impl DriveFeatures {
    pub fn read(admin: &Admin) -> Self {
        let current = |feature| admin.feature(feature, Select::Current).ok();
        Self {
            write_cache: current(Feature::WRITE_CACHE).map(|value| value & 1 == 1),
            power_state: current(Feature::POWER_STATE).map(|value| value as u8 & 0x1f),
            temperature_threshold: current(Feature::TEMPERATURE_THRESHOLD).map(|it| it as u16),
        }
    }

    /// Those that are known, as dword 0 of Get Features.
    pub fn values(&self) -> impl Iterator<Item = (Feature, u32)> + use<> {
        let all = [
            (Feature::WRITE_CACHE, self.write_cache.map(u32::from)),
            (Feature::POWER_STATE, self.power_state.map(u32::from)),
            (Feature::TEMPERATURE_THRESHOLD, self.temperature_threshold.map(u32::from)),
        ];
        all.into_iter().filter_map(|(feature, value)| Some((feature, value?)))
    }

    /// The first of the `asked` features that the drive reports with another value, in words.
    pub fn mismatch(&self, asked: &[(Feature, u32)]) -> Option<String> {
        self.values().find_map(|(feature, found)| {
            // The upper bits select another sensor or threshold than the one that was read.
            let (_, wanted) = asked.iter().find(|it| it.0 == feature && it.1 >> 16 == 0)?;
            let [wanted, found] = [*wanted, found].map(|value| feature.describe(value));
            (wanted != found)
                .then(|| format!("{feature} was set to {wanted}, and the drive reports {found}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_the_drive_ignored_is_named() {
        let found = DriveFeatures {
            write_cache: Some(true),
            power_state: Some(2),
            temperature_threshold: Some(343),
        };
        let (other_sensor, with_workload_hint) = (1 << 16 | 300, 1 << 5 | 2);
        let honoured = [
            (Feature::WRITE_CACHE, 1),
            (Feature::POWER_STATE, with_workload_hint),
            (Feature::TEMPERATURE_THRESHOLD, other_sensor),
        ];
        assert_eq!(found.mismatch(&honoured), None);
        assert_eq!(
            found.mismatch(&[(Feature::WRITE_CACHE, 0)]).unwrap(),
            "write-cache was set to off, and the drive reports on"
        );
    }
}
