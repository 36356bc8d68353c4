//! Turns an error into a message and an exit status.

use std::process::ExitCode;

use vroom::ErrorKind;

use crate::output;

pub const HELP: &str = "Exit status: 0 success, 1 the operation failed, 2 bad usage or profile, \
    3 the machine is not ready or the request is not safe, 130 interrupted.";

pub fn report(error: &anyhow::Error) -> ExitCode {
    let kind = error.chain().find_map(|cause| cause.downcast_ref().map(vroom::Error::kind));
    output::diagnostic(&format!("vroomctl: {error:#}"));
    ExitCode::from(match kind {
        None | Some(ErrorKind::Failed) => 1,
        Some(ErrorKind::Usage) => 2,
        Some(ErrorKind::Refused) => 3,
        Some(ErrorKind::Interrupted) => 130,
    })
}

/// Ends the process where unwinding would wait for ever.
pub fn now(message: &str) -> ! {
    output::diagnostic(&format!("vroomctl: {message}"));
    std::process::exit(3)
}
