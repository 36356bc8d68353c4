//! Records the commands that a holder ran for other processes during a measurement.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use serde::{Deserialize, Serialize};

/// The most commands that a recording lists. Without this limit, a client could make a benchmark
/// result and this process's memory grow without bound.
const MAX_LISTED: usize = 1000;

/// The admin commands that a drive's holder has run for other processes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ServedCommands {
    /// How many commands were run.
    pub count: u64,
    /// The first 1,000 of those commands.
    pub commands: Vec<ServedCommand>,
}

/// One admin command that was run for another process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ServedCommand {
    /// When the command began, in seconds since the measurement started.
    pub second: f64,
    /// How long the command took.
    pub duration_ns: u64,
    /// The command's name, with the ID of its log page, Identify structure or feature.
    pub command: String,
    /// The process that asked for the command.
    pub pid: u32,
}

pub struct Window {
    from: Instant,
    served: Mutex<ServedCommands>,
}

impl Window {
    /// Notes a command that has just ended.
    pub fn note(&self, command: &str, pid: u32, began: Instant) {
        let ended = Instant::now();
        if ended < self.from {
            return;
        }
        let mut served = self.served.lock().unwrap();
        served.count += 1;
        if served.commands.len() < MAX_LISTED {
            served.commands.push(ServedCommand {
                second: began.saturating_duration_since(self.from).as_secs_f64(),
                duration_ns: (ended - began).as_nanos() as u64,
                command: command.into(),
                pid,
            });
        }
    }
}

/// A guard that records the admin commands that this process runs for other processes, until it is
/// dropped.
pub struct Recording(pub(crate) Arc<Window>);

impl Recording {
    pub(crate) fn new(from: Instant) -> Self {
        Self(Arc::new(Window { from, served: Mutex::default() }))
    }

    /// The commands that were recorded so far.
    pub fn so_far(&self) -> ServedCommands {
        self.0.served.lock().unwrap().clone()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn all_are_counted_from_the_start_on_and_the_list_is_bounded() {
        let now = Instant::now();
        let [running, ramping] = [now, now + Duration::from_secs(3600)].map(Recording::new);
        for _ in 0..1500 {
            running.0.note("Identify 0x01", 1, now);
            ramping.0.note("Identify 0x01", 1, now);
        }
        assert_eq!((running.so_far().count, running.so_far().commands.len()), (1500, 1000));
        assert_eq!(ramping.so_far().count, 0);
    }
}
