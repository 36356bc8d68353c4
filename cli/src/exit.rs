//! Turns an error into a message and an exit status.

use std::{error::Error, fmt, process::ExitCode};

use vroom::{ErrorKind, Problem};

use crate::output;

pub const HELP: &str = "Exit status: 0 success, 1 the operation failed, 2 bad usage or profile, \
    3 the machine is not ready or the request is not safe, 4 a gate failed, 130 interrupted.";

/// The error for a run that did not pass the gate. It holds the reason.
#[derive(Debug)]
pub struct GateFailed(pub String);

impl fmt::Display for GateFailed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<output::PipeClosed>() {
        return ExitCode::SUCCESS;
    }
    let kind = error.chain().find_map(|cause| cause.downcast_ref().map(vroom::Error::kind));
    // A `Problem` that is not wrapped in a `vroom::Error` comes from parsing the user's input, so
    // it is a usage error.
    let kind = kind.or(error.chain().any(<dyn Error>::is::<Problem>).then_some(ErrorKind::Usage));
    output::diagnostic(&format!("vroomctl: {error:#}"));
    ExitCode::from(match kind {
        None if error.is::<GateFailed>() => 4,
        None | Some(ErrorKind::Failed) => 1,
        Some(ErrorKind::Usage) => 2,
        Some(ErrorKind::Refused) => 3,
        Some(ErrorKind::Interrupted) => 130,
    })
}
