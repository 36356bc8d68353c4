//! Reads the drives' temperature at intervals during a case's measured time.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use vroom::{
    Admin, DeviceName,
    holder::{Holder, Key},
    spec::SmartLog,
};
use vroom_results::{DriveState, HealthSample, Phase, Smart, smart, was_throttled};
use vroom_workload::{Observer, SoFar};

/// The process that holds the drives while a case runs, and so can read their SMART logs.
pub enum Holders<'a> {
    Ourselves(&'a [Admin]),
    Fio(&'a [DeviceName]),
}

impl Holders<'_> {
    fn smart_log(&self, index: usize) -> Option<SmartLog> {
        match self {
            Self::Ourselves(admins) => admins[index].smart_log().ok(),
            Self::Fio(devices) => {
                let key = devices[index].holder_key().ok().filter(|&key| key != Key::Private)?;
                Holder::if_prompt(key)?.smart_log().ok()
            }
        }
    }
}

/// An observer that reads the drives' temperatures, on the thread that watches the jobs.
pub struct HealthSampler<'a> {
    observer: &'a dyn Observer,
    holders: Holders<'a>,
    /// `None` if the profile has no `sample_health`.
    interval: Option<Duration>,
    next_due: Cell<Duration>,
    /// Each drive's state, and its latest log.
    drives: RefCell<Vec<(&'a mut DriveState, Smart)>>,
}

impl<'a> HealthSampler<'a> {
    pub fn new(
        observer: &'a dyn Observer,
        interval: Option<Duration>,
        holders: Holders<'a>,
        states: &'a mut [DriveState],
    ) -> Self {
        let with_log = |state: &'a mut DriveState| {
            let latest = state.smart_before.clone();
            (state, latest)
        };
        let drives = RefCell::new(states.iter_mut().map(with_log).collect());
        Self { observer, holders, interval, next_due: Cell::default(), drives }
    }
}

impl Observer for HealthSampler<'_> {
    fn measuring(&self, elapsed: Duration) {
        let Some(interval) = self.interval.filter(|_| elapsed >= self.next_due.get()) else {
            return;
        };
        self.next_due.set(interval.mul_f64(elapsed.div_duration_f64(interval).floor() + 1.0));
        for (index, (state, latest)) in self.drives.borrow_mut().iter_mut().enumerate() {
            // A missed reading is no failure. If the drive is failing, its I/O and the log after
            // the case show that.
            let Some(log) = self.holders.smart_log(index) else { continue };
            let now = smart(&log);
            state.health.push(HealthSample {
                second: elapsed.as_millis() as f64 / 1e3,
                celsius: log.celsius(),
                throttled: was_throttled(latest, &now),
            });
            *latest = now;
        }
    }

    fn enter(&self, phase: Phase, at: Instant) {
        self.observer.enter(phase, at);
    }

    fn progress(&self, activity: &'static str, fraction: f64, detail: &str) {
        self.observer.progress(activity, fraction, detail);
    }

    fn is_interrupted(&self) -> bool {
        self.observer.is_interrupted()
    }

    fn take_request_for_figures(&self) -> bool {
        self.observer.take_request_for_figures()
    }

    fn show_figures(&self, drives: &[SoFar]) {
        self.observer.show_figures(drives);
    }
}
