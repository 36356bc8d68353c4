//! Text logging, which is used only outside the fast I/O path.

use std::{env, io::Write, time::SystemTime};

const VARIABLE: &str = "VROOM_LOG";

/// Sends the log to standard error if the environment variable `VROOM_LOG` asks for it, as in
/// `VROOM_LOG=debug`. Opening a drive calls this.
///
/// It does nothing if the program has already installed a logger for the crate `log`. That logger
/// then gets the messages.
pub fn log_if_asked() {
    if env::var_os(VARIABLE).is_none_or(|filter| filter.is_empty()) {
        return;
    }
    let mut logger = env_logger::Builder::from_env(env_logger::Env::new().filter(VARIABLE));
    logger.format(|out, record| {
        let now = humantime::format_rfc3339_micros(SystemTime::now());
        // Escape control characters, because a message can quote text from the drive, and the
        // terminal must not interpret it.
        let message = crate::units::printable(&record.args().to_string());
        writeln!(out, "{now} {:5} {}: {message}", record.level(), record.target())
    });
    // The only possible failure is that there is a logger already.
    let _ = logger.try_init();
}
