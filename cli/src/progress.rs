//! Progress bars. They are drawn on standard error, and only if that is a terminal.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const STEPS: u64 = 1000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(50);

pub struct Progress {
    bar: ProgressBar,
    next_redraw: Cell<Instant>,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{prefix:>10} [{bar:30}] {percent:>3}%  {wide_msg}")
                .expect("the template is valid")
                .progress_chars("=> ");
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, next_redraw: Instant::now().into() }
    }

    /// Cheap enough to call for every chunk of data.
    pub fn update(&self, activity: &'static str, fraction: f64, detail: impl FnOnce() -> String) {
        let now = Instant::now();
        if now >= self.next_redraw.get() {
            self.next_redraw.set(now + REDRAW_INTERVAL);
            self.bar.set_prefix(activity);
            self.bar.set_position((fraction.clamp(0.0, 1.0) * STEPS as f64) as u64);
            self.bar.set_message(detail());
        }
    }
}
