//! How a front end follows a run, and stops it.

use vroom::{Error, Result};

/// It is called only from the thread that started the run.
pub trait Observer {
    /// `fraction` is how much of `activity` is done, from 0 to 1.
    fn progress(&self, activity: &'static str, fraction: f64, detail: &str);

    /// Whether the user has asked to stop.
    fn is_interrupted(&self) -> bool;

    fn check_interrupt(&self) -> Result<()> {
        if self.is_interrupted() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
