//! Temperature beside throughput, for the cases whose health was sampled.

use vroom_analysis::mean;
use vroom_base::units::compact;
use vroom_results::{CaseResult, HealthSample};

use crate::svg::{Axis, Line, line_charts, thinned};

/// A temperature chart and a throughput chart of the case's hottest repeat, over the same time
/// span. Returns `None` if the case's health was not sampled.
pub fn temperature_pair(case: &CaseResult) -> Option<String> {
    let peaks = case.samples.iter().enumerate().filter_map(|(repeat, sample)| {
        let readings = sample
            .disk()?
            .drives
            .iter()
            .flat_map(|drive| &drive.state)
            .flat_map(|state| &state.health);
        Some((repeat, readings.filter_map(|reading| reading.celsius).max()?))
    });
    let (repeat, _) = peaks.max_by_key(|&(_, celsius)| celsius)?;
    let drives = case.samples[repeat]
        .disk()?
        .drives
        .iter()
        .map_while(|drive| drive.state.as_ref().zip(drive.load.as_ref()));

    let mut speeds = Vec::new();
    let mut temperatures = Vec::new();
    for (index, (state, load)) in drives.enumerate() {
        let name = case.drives.get(index).map_or("", |drive| &drive.description.device);
        let throttled = state.health.iter().find(|reading| reading.throttled);
        let throttled =
            throttled.map(|reading| format!(", first throttled by {:.0} s", reading.second));
        let point = |reading: &HealthSample| Some((reading.second, f64::from(reading.celsius?)));
        temperatures.push(Line {
            name: format!("{name}{}", throttled.unwrap_or_default()),
            points: thinned(state.health.iter().filter_map(point).collect(), |values| {
                values.iter().copied().fold(f64::MIN, f64::max)
            }),
            ..Line::default()
        });
        let seconds = (1..).map(|second| f64::from(second).min(load.seconds));
        speeds.push(Line {
            name: name.into(),
            points: thinned(seconds.zip(load.series.iter().copied()).collect(), mean),
            ..Line::default()
        });
    }

    let points =
        |all: &[Line]| all.iter().flat_map(|series| series.points.clone()).collect::<Vec<_>>();
    let (speed_points, temperature_points) = (points(&speeds), points(&temperatures));
    let seconds = speed_points.iter().chain(&temperature_points).map(|point| point.0);
    let title = format!("Seconds, in repeat {}, the hottest", repeat + 1);
    let x = Axis::linear(&title, seconds.chain([0.0, 1.0]), compact);
    let iops = Axis::linear("IOPS", speed_points.iter().map(|point| point.1).chain([0.0]), compact);
    let with_margin = temperature_points.iter().flat_map(|point| [point.1 - 3.0, point.1 + 3.0]);
    let celsius = Axis::linear("Temperature (°C)", with_margin, compact);

    let speeds = line_charts(&format!("{}: throughput", case.name), &x, &iops, &speeds, &[]);
    let temperatures =
        line_charts(&format!("{}: temperature", case.name), &x, &celsius, &temperatures, &[]);
    let figures: String = speeds
        .into_iter()
        .zip(temperatures)
        .map(|(speed, temperature)| speed + &temperature)
        .collect();
    Some(format!(r#"<div class="charts pair">{figures}</div>"#))
}
