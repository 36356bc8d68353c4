//! `steady_state`: SNIA's rule for when a drive has reached steady state.

use schemars::JsonSchema;
use serde::Deserialize;
use vroom::Result;
use vroom_analysis::mean;
use vroom_profile::{MapOr, Node};
use vroom_results::Count;

use super::keys::{CaseKeys, parameter};

/// The limit on the repeats of a case, and on the rounds towards steady state.
pub const MAX_REPEATS: usize = 100;

pub type SteadyStateSection = MapOr<SteadyStateKeys, bool>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SteadyStateKeys {
    /// How many of the last rounds must agree [default: 5]
    window: Option<Count>,
    /// When to give up [default: 25]
    max_rounds: Option<Count>,
    /// How far apart the window's IOPS may be, as a share of their mean [default: 20%]
    #[serde(deserialize_with = "vroom_results::read_percent")]
    range: Option<f64>,
    /// How far a line fitted to the window's IOPS may rise or fall across the window [default: 10%]
    #[serde(deserialize_with = "vroom_results::read_percent")]
    slope: Option<f64>,
    /// The matrix values of the cases that decide when steady state is reached [default: all]
    #[serde(rename = "track")]
    _track: Vec<CaseKeys>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SteadyState {
    pub window: usize,
    pub max_rounds: usize,
    range_percent: f64,
    slope_percent: f64,
    /// The matrix values of the cases that decide when steady state is reached. If this is empty,
    /// all cases do.
    pub track: Vec<Vec<(String, String)>>,
}

impl Default for SteadyState {
    fn default() -> Self {
        Self {
            window: 5,
            max_rounds: 25,
            range_percent: 20.0,
            slope_percent: 10.0,
            track: Vec::new(),
        }
    }
}

impl SteadyState {
    /// The rule that a profile's `steady_state` gives, unless it is switched off.
    pub fn of(section: &Node) -> Result<Option<Self>> {
        let defaults = Self::default();
        let keys = match section.read::<SteadyStateSection>()? {
            MapOr::Map(keys) => keys,
            MapOr::Short(is_on) => return Ok(is_on.then_some(defaults)),
        };
        let parameters = |selector: &Node| {
            selector.settings()?.map(|(key, value)| parameter(key, value)).collect()
        };
        let selectors = section.get("track").map_or(&[][..], Node::items);
        let rule = Self {
            window: keys.window.map_or(defaults.window, usize::from),
            max_rounds: keys.max_rounds.map_or(defaults.max_rounds, usize::from),
            range_percent: keys.range.unwrap_or(defaults.range_percent),
            slope_percent: keys.slope.unwrap_or(defaults.slope_percent),
            track: selectors.iter().map(parameters).collect::<Result<_>>()?,
        };
        if rule.window < 2 || !(rule.window..=MAX_REPEATS).contains(&rule.max_rounds) {
            return Err(section.error(format!(
                "window must be at least 2, and max_rounds from that to {MAX_REPEATS}"
            )));
        }
        Ok(Some(rule))
    }

    pub fn tracks(&self, parameters: &[(String, String)]) -> bool {
        self.track.is_empty()
            || self.track.iter().any(|wanted| wanted.iter().all(|pair| parameters.contains(pair)))
    }

    /// Whether the IOPS in `rounds` have reached steady state: the last `window` values lie within
    /// the allowed range, and a line fitted to them is within the allowed slope.
    pub fn holds(&self, rounds: &[f64]) -> bool {
        let Some(start) = rounds.len().checked_sub(self.window) else { return false };
        let window = &rounds[start..];
        let last = (self.window - 1) as f64;
        let (low, high) = window
            .iter()
            .fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)));
        let centred = || (0..self.window).map(|round| round as f64 - last / 2.0);
        let slope = centred().zip(window).map(|(x, y)| x * y).sum::<f64>()
            / centred().map(|x| x * x).sum::<f64>();
        let one_percent = mean(window) / 100.0;
        high - low <= self.range_percent * one_percent
            && (slope * last).abs() <= self.slope_percent * one_percent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_the_range_and_the_slope_of_the_last_five_rounds_count() {
        let holds = |rounds: &[f64]| SteadyState::default().holds(rounds);
        assert!(
            holds(&[900.0, 100.0, 109.0, 91.0, 109.0, 100.0])
                && holds(&[104.0, 102.0, 100.0, 98.0, 96.0])
        );
        assert!(!holds(&[100.0; 4]));
        assert!(!holds(&[100.0, 111.0, 89.0, 111.0, 100.0]), "too wide");
        assert!(!holds(&[106.0, 103.0, 100.0, 97.0, 94.0]), "still falling");
    }
}
