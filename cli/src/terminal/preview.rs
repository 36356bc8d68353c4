//! What a dry run shows.

use std::time::Duration;

use serde::Serialize;
use vroom::units::printable;
use vroom_experiment::Plan;
use vroom_report::summary::on_one_line;
use vroom_results::{Expect, Results, Settings};

use crate::output::{counted, table};

#[derive(Serialize)]
pub struct Preview {
    name: String,
    description: Option<String>,
    writes: bool,
    /// The time that measuring takes: `seconds` with the fewest repeats, and `most_seconds` with
    /// the most. Purging, filling and binding are not included.
    seconds: f64,
    most_seconds: f64,
    prepare_once: String,
    cases: Vec<PreviewedCase>,
}

#[derive(Serialize)]
struct PreviewedCase {
    name: String,
    repeats: usize,
    /// The time of each repeat. Null if a repeat ends after a given amount of work, and not after a
    /// given time.
    seconds: Option<f64>,
    settings: Settings,
    expect: Expect,
    skipped: Option<String>,
    failure: Option<String>,
}

impl Preview {
    /// `may_repeat` is whether a case that is too noisy gets further repeats.
    pub fn new(plan: &Plan, results: &Results, may_repeat: bool) -> Self {
        let previewed = plan.cases.iter().zip(&results.cases).map(|(case, result)| PreviewedCase {
            name: case.name.clone(),
            repeats: if result.is_runnable() { plan.samples_of(case) } else { 0 },
            seconds: case.duration().map(|duration| {
                let each_time = case.prepare.precondition * u32::from(case.steady_state.is_none());
                (duration + each_time).as_secs_f64()
            }),
            settings: result.settings.clone(),
            expect: case.expect.clone(),
            skipped: result.skipped.clone(),
            failure: result.failure.clone(),
        });
        let cases: Vec<_> = previewed.collect();
        let [seconds, most_seconds] = plan.seconds(may_repeat, |index| cases[index].repeats > 0);
        let writes = plan.cases.iter().any(|case| case.skipped.is_none() && plan.writes_for(case));
        Self {
            name: plan.name.clone(),
            description: plan.description.clone(),
            writes,
            seconds,
            most_seconds,
            prepare_once: plan.prepare_once.to_string(),
            cases,
        }
    }

    pub fn text(&self) -> String {
        let span = |seconds: f64| {
            let whole = if seconds < 10.0 {
                Duration::from_millis((seconds * 1e3).round() as u64)
            } else {
                Duration::from_secs(seconds.round() as u64)
            };
            humantime::format_duration(whole).to_string()
        };
        let rows = self.cases.iter().map(|case| {
            let note = match (
                &case.skipped,
                &case.failure,
                case.settings.disk_setup().and_then(|setup| setup.prepare),
            ) {
                (Some(why), ..) => format!("skipped: {why}"),
                (_, Some(why), _) => format!("cannot run: {}", on_one_line(why)),
                (.., Some(steps)) if !steps.is_nothing() => format!("first: {steps}"),
                _ => String::new(),
            };
            [
                printable(&case.name),
                case.repeats.to_string(),
                case.seconds.map_or("by count".into(), span),
                note,
            ]
        });
        let most = if self.most_seconds > self.seconds {
            format!(", and at most {}", span(self.most_seconds))
        } else {
            String::new()
        };
        let first = if self.prepare_once.is_empty() {
            String::new()
        } else {
            format!("First, once: {}.\n", self.prepare_once)
        };
        let about = self
            .description
            .iter()
            .map(|description| printable(&on_one_line(description)) + "\n\n");
        let about: String = about.collect();
        format!(
            "{about}{}\n{first}{}: {}. Measuring takes {}{most}, plus any purging, filling and binding.\nIt {}. Nothing was run.",
            table(["Case", "Repeats", "Each", ""], rows),
            printable(&self.name),
            counted(self.cases.len() as u64, "case"),
            span(self.seconds),
            if self.writes { "DESTROYS the data on its drives" } else { "only reads" },
        )
    }
}
