//! `steady_state`: SNIA's rule for when rounds have settled.

use vroom::{Result, profile::Node};

use super::{
    expect::parse_percent,
    keys::{Keys, boolean, case_keys, number},
    statistics::mean,
};

pub const KEYS: &[&str] = &["window", "max_rounds", "range", "slope", "track"];

#[derive(Clone, Debug, PartialEq)]
pub struct SteadyState {
    pub window: usize,
    pub max_rounds: usize,
    range_percent: f64,
    slope_percent: f64,
    /// The matrix values of the cases that decide. With none, all do.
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
    pub fn parse(section: &Node, max_rounds_limit: usize) -> Result<Option<Self>> {
        let defaults = Self::default();
        if !section.is_map() {
            return Ok(boolean(section)?.then_some(defaults));
        }
        section.check_keys(KEYS)?;
        let percent = |key, default| {
            section.get(key).map_or(Ok(default), |value| value.parse(&[], parse_percent))
        };
        let selector = |item: &Node| {
            item.check_keys(&case_keys())?;
            let pair = |(key, value): &(Node, Node)| {
                Ok((key.text()?.to_owned(), Keys::default().set(key.text()?, value)?))
            };
            item.entries()?.iter().map(pair).collect::<Result<Vec<_>>>()
        };
        let rule = Self {
            window: section.get("window").map_or(Ok(defaults.window), number)?,
            max_rounds: section.get("max_rounds").map_or(Ok(defaults.max_rounds), number)?,
            range_percent: percent("range", defaults.range_percent)?,
            slope_percent: percent("slope", defaults.slope_percent)?,
            track: section
                .get("track")
                .map_or(Ok(Vec::new()), |track| track.items().iter().map(selector).collect())?,
        };
        if rule.window < 2 || !(rule.window..=max_rounds_limit).contains(&rule.max_rounds) {
            return Err(section.error(format!(
                "window must be at least 2, and max_rounds from that to {max_rounds_limit}"
            )));
        }
        Ok(Some(rule))
    }

    pub fn tracks(&self, parameters: &[(String, String)]) -> bool {
        self.track.is_empty()
            || self.track.iter().any(|wanted| wanted.iter().all(|pair| parameters.contains(pair)))
    }

    /// Whether the last rounds lie close together, and their fitted line is flat.
    pub fn holds(&self, rounds: &[f64]) -> bool {
        let Some(start) = rounds.len().checked_sub(self.window) else { return false };
        let (window, last) = (&rounds[start..], (self.window - 1) as f64);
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
