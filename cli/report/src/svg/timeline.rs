//! A chart of one metric over the runs of a history. It shows the metric's step changes, and its
//! level between them.

use vroom_analysis::history::{Curve, FailedRun};

use super::{Axis, COLOURS, Frame, WIDTH};

const SIZE: (f64, f64) = (WIDTH, 190.0);
/// The most runs for which every point is drawn. With more runs, consecutive points are grouped,
/// and only the lowest and the highest point of each group are drawn.
const MAX_POINTS: usize = 160;

pub struct Timeline<'a> {
    pub title: &'a str,
    /// The metric's name in a tooltip.
    pub name: &'a str,
    pub curve: &'a Curve,
    pub failures: &'a [FailedRun],
    pub accepted: Option<f64>,
    pub label: fn(f64) -> String,
    /// Given a run's index in the history, `day` returns the run's day, and `describe` returns its
    /// time and name.
    pub day: &'a dyn Fn(usize) -> String,
    pub describe: &'a dyn Fn(usize) -> String,
}

impl Timeline<'_> {
    /// The y axis. It does not start at zero, because a step of 2% would then be invisible. Old
    /// outliers do not extend the axis, and are drawn at its edge.
    fn axis(&self) -> Axis {
        let Curve { points, trend, .. } = self.curve;
        let is_shown = |index: &usize| !trend.is_outlier[*index] || index + 3 >= points.len();
        let values = (0..points.len()).filter(is_shown).map(|index| points[index].1);
        let room = trend.levels.iter().flat_map(|level| [0.97 * level.value, 1.03 * level.value]);
        Axis::linear("", values.chain(room).chain(self.accepted), self.label)
    }

    /// The indices of the points that are drawn.
    fn drawn(&self) -> Vec<usize> {
        let Curve { points, trend, .. } = self.curve;
        let all: Vec<_> = (0..points.len()).collect();
        if all.len() <= MAX_POINTS {
            return all;
        }
        let by_value = |a: &&usize, b: &&usize| points[**a].1.total_cmp(&points[**b].1);
        let stretches = all.chunks(all.len().div_ceil(MAX_POINTS / 2));
        let extremes = stretches
            .flat_map(|stretch| [stretch.iter().min_by(by_value), stretch.iter().max_by(by_value)]);
        let starts = trend.levels.iter().map(|level| level.runs.start);
        let mut drawn: Vec<_> =
            extremes.flatten().copied().chain(starts).chain([all.len() - 1]).collect();
        drawn.sort_unstable();
        drawn.dedup();
        drawn
    }

    pub fn draw(&self) -> String {
        let Curve { metric, points, trend } = self.curve;
        let y = self.axis();
        let mut frame = Frame {
            left: y.margin(),
            right: SIZE.0 - 8.0,
            top: 18.0,
            bottom: SIZE.1 - 22.0,
            svg: String::new(),
        };
        let last = points.len() - 1;
        let x = Axis::at("", false, [-0.5, last as f64 + 0.5], |_| String::new());
        frame.draw_y(&y);
        let days = [("start", 0, frame.left), ("end", last, frame.right)];
        let middle = (last > 1).then(|| ("middle", last / 2, frame.x(&x, (last / 2) as f64)));
        for (anchor, index, at) in days.into_iter().chain(middle) {
            frame.text(anchor, (at, frame.bottom + 17.0), &(self.day)(points[index].0));
        }

        let drawn = self.drawn();
        let place = |&index: &usize| (frame.x(&x, index as f64), frame.y(&y, points[index].1));
        let places: Vec<_> = drawn.iter().map(place).collect();
        let path: String = places.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        frame.add(format_args!(r#"<polyline class="runs" points="{path}"/>"#));
        if let Some(at) = self.accepted.map(|level| frame.y(&y, level)) {
            frame.line("limit", (frame.left, at), (frame.right, at));
        }
        let mut before = None;
        let mut free_from = f64::MIN;
        for level in &trend.levels {
            let [from, to] =
                [level.runs.start, level.runs.end].map(|run| frame.x(&x, run as f64 - 0.5));
            let at = frame.y(&y, level.value);
            frame.line("level", (from, at), (to, at));
            let Some(before) = before.replace(level.value) else { continue };
            let percent = 100.0 * (level.value / before - 1.0);
            let class = if metric.is_worsened_by(percent) { "worse" } else { "better" };
            frame.line(class, (from, frame.top - 3.0), (from, frame.bottom));
            if from >= free_from {
                frame.text("middle", (from.min(SIZE.0 - 32.0), 11.0), &format!("{percent:+.1}%"));
                free_from = from + 62.0;
            }
        }
        let radius = if drawn.len() > MAX_POINTS / 2 { 1.5 } else { 2.2 };
        for (index, place) in drawn.into_iter().zip(places) {
            let (run, value) = points[index];
            let has_failed =
                self.failures.binary_search_by_key(&run, |failure| failure.run_index).is_ok();
            let (colour, radius, remark) = if has_failed {
                (COLOURS[1], 2.0 * radius, ", failed")
            } else if trend.is_outlier[index] {
                (COLOURS[4], radius, ", an outlier")
            } else {
                (COLOURS[0], radius, "")
            };
            let tip =
                format!("{}: {}{remark}\n{}", self.name, metric.show(value), (self.describe)(run));
            frame.point(place, radius, colour, &tip);
        }
        frame.sized_figure(SIZE, self.title, "")
    }
}
