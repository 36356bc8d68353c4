//! Checks a profile's `figures` against its cases.

use vroom::{Result, profile::Node};

use super::case::Case;
use crate::results::figures::{Figure, MEASURED_X, ReferenceValues};

pub fn figures(root: &Node, cases: &[Case]) -> Result<Vec<Figure>> {
    let checked = |section: &Node| {
        let figure: Figure = section.read()?;
        mistake(&figure, cases).map_or(Ok(figure), |why| Err(section.error(why)))
    };
    root.get("figures").map_or(&[][..], Node::items).iter().map(checked).collect()
}

fn mistake(figure: &Figure, cases: &[Case]) -> Option<String> {
    let is_unknown = |name: &&String| !cases.iter().any(|case| case.workload_name == **name);
    if let Some(name) = figure.workloads.iter().find(is_unknown) {
        return Some(format!("there is no workload {name:?}; name one of this profile's"));
    }
    let parameters = || cases.iter().flat_map(|case| &case.parameters);
    let is_unknown =
        |pair: &&String| !parameters().any(|(key, value)| format!("{key}={value}") == **pair);
    if let Some(pair) = figure.except.iter().find(is_unknown) {
        return Some(format!("no case has {pair:?}; write it as in a case's name"));
    }
    if let Some(why) = figure.x.as_ref().and_then(|x| mistake_in_x(figure, x, cases)) {
        return Some(why);
    }
    let is_sound =
        |ReferenceValues { x, y, points, .. }: &ReferenceValues| match (x, y, &points[..]) {
            (None, Some(_), []) => true,
            (Some(_), None, []) | (None, None, [_, ..]) => {
                figure.x.is_some() && points.iter().all(|point| point.len() == 2)
            }
            _ => false,
        };
    figure.reference.iter().find(|values| !is_sound(values)).map(|values| {
        format!(
            "give the reference {:?} one of y, x and points such as [[1, 20k]]; bars take only y",
            values.name
        )
    })
}

fn mistake_in_x(figure: &Figure, x: &str, cases: &[Case]) -> Option<String> {
    if MEASURED_X.contains(&x) {
        return None;
    }
    let is_excepted = |(key, value): &(_, _)| figure.except.contains(&format!("{key}={value}"));
    let is_shown = |case: &&Case| {
        (figure.workloads.is_empty() || figure.workloads.contains(&case.workload_name))
            && !case.parameters.iter().any(is_excepted)
    };
    let parameters = cases.iter().filter(is_shown).flat_map(|case| &case.parameters);
    let values: Vec<_> = parameters.filter(|(key, _)| key == x).map(|(_, value)| value).collect();
    if values.is_empty() {
        return Some(format!(
            "x cannot be {x:?}; use a key of a matrix of the figure's workloads, or {}",
            MEASURED_X.join(", ")
        ));
    }
    values.iter().find(|value| Figure::position(x, value).is_none()).map(|value| {
        format!("x cannot be {x:?}, as {value:?} is no count or size; leave x out to get bars")
    })
}
