//! Progress bars. They are drawn on standard error, and only if that is a terminal.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use vroom_workload::Observer;

use crate::interrupt;

const STEPS: u64 = 1000;
const REDRAW_INTERVAL: Duration = Duration::from_millis(50);

pub struct Progress {
    bar: ProgressBar,
    next_redraw: Cell<Instant>,
    context: RefCell<String>,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{prefix:>10} [{bar:30}] {percent:>3}% {elapsed:>3}  {wide_msg}",
        )
        .expect("the template is valid")
        .progress_chars("=> ");
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, next_redraw: Instant::now().into(), context: RefCell::default() }
    }

    /// For a wait in which there may be no news: a clock shows that it goes on.
    pub fn keep_ticking(&self, activity: &'static str) {
        self.bar.set_prefix(activity);
        self.bar.enable_steady_tick(Duration::from_secs(1));
    }

    /// Says what all further activities are a part of.
    pub fn set_context(&self, context: &str) {
        *self.context.borrow_mut() = vroom::units::printable(context) + "  ";
    }

    /// Takes the bar off the screen for good.
    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Cheap enough to call for every chunk of data.
    pub fn update(&self, activity: &'static str, fraction: f64, detail: impl FnOnce() -> String) {
        let now = Instant::now();
        if now >= self.next_redraw.get() {
            self.next_redraw.set(now + REDRAW_INTERVAL);
            self.bar.set_prefix(activity);
            self.bar.set_position((fraction.clamp(0.0, 1.0) * STEPS as f64) as u64);
            self.bar.set_message(self.context.borrow().clone() + &detail());
        }
    }
}

impl Observer for Progress {
    fn progress(&self, activity: &'static str, fraction: f64, detail: &str) {
        self.update(activity, fraction, || detail.into());
    }

    fn is_interrupted(&self) -> bool {
        interrupt::is_requested()
    }
}
