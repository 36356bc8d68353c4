//! What an engine returns for one run of a workload.

use std::fmt;

use vroom_results::{DiskSample, EventCounts, Warning};

pub struct Outcome<S = DiskSample> {
    pub sample: S,
    pub warnings: Vec<Warning>,
    /// The message of an error that cannot be attributed to a single drive.
    pub failure: Option<String>,
    /// The outcome for each drive, in the order of the drives.
    pub drives: Vec<DriveOutcome>,
}

#[derive(Clone, Default)]
pub struct DriveOutcome {
    /// The drive's first error, in words.
    pub failure: Option<String>,
    /// The events that no driver in this process has logged, because fio did the I/O.
    pub unlogged: EventCounts,
}

impl<S> Outcome<S> {
    pub fn first_failure(&self) -> Option<&String> {
        self.drives.iter().find_map(|drive| drive.failure.as_ref()).or(self.failure.as_ref())
    }
}

/// The outermost `anyhow` context of an error that affects only one drive. It holds that drive's
/// name, so that the run can continue on the other drives.
#[derive(Debug)]
pub struct OnDrive(pub String);

impl OnDrive {
    pub fn named(device: impl ToString) -> Self {
        Self(device.to_string())
    }

    /// The name of the drive that `error` is about, and the error in words without that name.
    pub fn split(error: &anyhow::Error) -> Option<(&str, String)> {
        let Self(name) = error.downcast_ref()?;
        let causes: Vec<_> = error.chain().skip(1).map(ToString::to_string).collect();
        Some((name, causes.join(": ")))
    }
}

impl fmt::Display for OnDrive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
