//! Progress bars. They are drawn on standard error, and only if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const STEPS: u64 = 1000;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{prefix:>10} [{bar:30}] {percent:>3}%  {wide_msg}")
                .expect("the template is valid")
                .progress_chars("=> ");
        Self(ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, activity: &'static str, fraction: f64, detail: String) {
        self.0.set_prefix(activity);
        self.0.set_position((fraction.clamp(0.0, 1.0) * STEPS as f64) as u64);
        self.0.set_message(detail);
    }
}
