//! Checks a profile's `figures` against its cases.

use vroom::{Result, profile::Node};
use vroom_results::{Chart, ReferenceValues, XAxis};

use super::case::Case;

pub fn charts(root: &Node, cases: &[Case]) -> Result<Vec<Chart>> {
    let checked = |section: &Node| {
        let chart: Chart = section.read()?;
        mistake(&chart, cases).map_or(Ok(chart), |why| Err(section.error(why)))
    };
    root.get("figures").map_or(&[][..], Node::items).iter().map(checked).collect()
}

fn mistake(chart: &Chart, cases: &[Case]) -> Option<String> {
    let is_unknown = |name: &&String| !cases.iter().any(|case| case.workload_name == **name);
    if let Some(name) = chart.workloads.iter().find(is_unknown) {
        return Some(format!("there is no workload {name:?}; name one of this profile's"));
    }
    let parameters = || cases.iter().flat_map(|case| &case.parameters);
    let is_unknown =
        |pair: &&String| !parameters().any(|(key, value)| format!("{key}={value}") == **pair);
    if let Some(pair) = chart.except.iter().find(is_unknown) {
        return Some(format!("no case has {pair:?}; write it as in a case's name"));
    }
    if let Some(why) = chart.x.as_ref().and_then(|x| mistake_in_x(chart, x, cases)) {
        return Some(why);
    }
    let is_sound =
        |ReferenceValues { x, y, points, .. }: &ReferenceValues| match (x, y, &points[..]) {
            (None, Some(_), []) => true,
            (Some(_), None, []) | (None, None, [_, ..]) => {
                chart.x.is_some() && points.iter().all(|point| point.len() == 2)
            }
            _ => false,
        };
    chart.reference.iter().find(|values| !is_sound(values)).map(|values| {
        format!(
            "give the reference {:?} one of y, x and points such as [[1, 20k]]; bars take only y",
            values.name
        )
    })
}

fn mistake_in_x(chart: &Chart, x: &XAxis, cases: &[Case]) -> Option<String> {
    let XAxis::Key(x) = x else { return None };
    let is_shown = |case: &&Case| {
        chart.shows(&case.workload_name, case.parameters.iter().map(|(key, value)| (key, value)))
    };
    let parameters = cases.iter().filter(is_shown).flat_map(|case| &case.parameters);
    let values: Vec<_> = parameters.filter(|(key, _)| key == x).map(|(_, value)| value).collect();
    if values.is_empty() {
        return Some(format!(
            "x cannot be {x:?}; use a key of a matrix of the figure's workloads, or {}",
            XAxis::MEASURED.map(|(name, _)| name).join(", ")
        ));
    }
    values.iter().find(|value| XAxis::position(x, value).is_none()).map(|value| {
        format!("x cannot be {x:?}, as {value:?} is no count or size; leave x out to get bars")
    })
}
