//! Temperature beside throughput, for the cases whose health was sampled.

use vroom_experiment::{CaseResult, HealthSample, mean};

use crate::chart::{self, Axis, MAX_SERIES, Series, compact, thinned};

/// A pair of charts on the same seconds for each case. They show its hottest repeat.
pub fn charts(cases: &[&CaseResult]) -> Vec<String> {
    cases.iter().filter_map(|case| pair(case)).collect()
}

fn pair(case: &CaseResult) -> Option<String> {
    let peaks = case.samples.iter().enumerate().filter_map(|(repeat, sample)| {
        let readings = sample.states.iter().flat_map(|state| &state.health);
        Some((repeat, readings.filter_map(|it| it.celsius).max()?))
    });
    let (repeat, _) = peaks.max_by_key(|&(_, celsius)| celsius)?;
    let sample = &case.samples[repeat];

    let (mut speeds, mut temperatures) = (Vec::new(), Vec::new());
    for (index, (state, load)) in sample.states.iter().zip(&sample.drives).enumerate() {
        let name = case.drives.get(index).map_or("", |drive| &drive.description.device);
        let throttled = state.health.iter().find(|it| it.throttled);
        let throttled = throttled.map(|it| format!(", first throttled by {:.0} s", it.second));
        let point = |it: &HealthSample| Some((it.second, f64::from(it.celsius?)));
        temperatures.push(Series {
            name: format!("{name}{}", throttled.unwrap_or_default()),
            points: thinned(state.health.iter().filter_map(point).collect(), |values| {
                values.iter().copied().fold(f64::MIN, f64::max)
            }),
        });
        let seconds = (1..).map(|second| f64::from(second).min(load.seconds));
        speeds.push(Series {
            name: name.into(),
            points: thinned(seconds.zip(load.series.iter().copied()).collect(), mean),
        });
    }

    let points = |all: &[Series]| all.iter().flat_map(|it| it.points.clone()).collect::<Vec<_>>();
    let (speed_points, temperature_points) = (points(&speeds), points(&temperatures));
    let seconds = speed_points.iter().chain(&temperature_points).map(|point| point.0);
    let title = format!("Seconds, in repeat {}, the hottest", repeat + 1);
    let x = Axis::linear(&title, seconds.chain([0.0, 1.0]), compact);
    let iops = Axis::linear("IOPS", speed_points.iter().map(|it| it.1).chain([0.0]), compact);
    let with_margin = temperature_points.iter().flat_map(|it| [it.1 - 3.0, it.1 + 3.0]);
    let celsius = Axis::linear("Temperature (°C)", with_margin, compact);

    let parts = speeds.chunks(MAX_SERIES).zip(temperatures.chunks(MAX_SERIES));
    let figures: String = parts
        .map(|(speeds, temperatures)| {
            chart::lines(&format!("{}: throughput", case.name), &x, &iops, speeds)
                + &chart::lines(&format!("{}: temperature", case.name), &x, &celsius, temperatures)
        })
        .collect();
    Some(format!(r#"<div class="charts pair">{figures}</div>"#))
}
