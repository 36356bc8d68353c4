//! Records the outcome of each drive's shutdown, so that no command succeeds after a shutdown has
//! failed. A drive shuts down when its last handle is dropped, where no error can be returned.

use std::sync::Mutex;

use vroom::{DeviceName, Drive, Error, Shutdown};

static WATCHED: Mutex<Vec<(String, Shutdown)>> = Mutex::new(Vec::new());

pub fn watch(drive: &Drive, name: &DeviceName) {
    WATCHED.lock().unwrap().push((name.to_string(), drive.shutdown()));
}

/// Returns an error if any drive in `WATCHED` did not shut down properly. Also empties `WATCHED`.
pub fn check() -> anyhow::Result<()> {
    let watched = std::mem::take(&mut *WATCHED.lock().unwrap());
    watched.into_iter().try_for_each(|(name, shutdown)| match shutdown.take_failure() {
        None => Ok(()),
        Some(error @ Error::Kernel(_)) => Err(anyhow::Error::from(error).context(name)),
        Some(error) => Err(anyhow::Error::from(error).context(format!(
            "{name} did not shut down, so a power cut now could lose what was not flushed"
        ))),
    })
}
