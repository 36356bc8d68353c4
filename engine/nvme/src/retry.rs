//! Decides whether a failed command is retried, and after what delay.

use std::time::Duration;

use vroom_error::{Error, Result};
use vroom_spec::{Status, command::Command, status_code as code};

use crate::{
    events::{CommandSummary, Event, EventKind, EventLog},
    task::pause,
};

pub const MAX_RETRIES: u8 = 5;
/// The delay before the first retry, if the drive has not asked for a delay and an immediate retry
/// would be of no use.
const FIRST_DELAY: Duration = Duration::from_millis(100);

/// The delays that a controller can ask for, indexed by a status's CRD field.
pub type RetryDelays = [Duration; 4];

/// How long to wait before sending a failed command again. `retries` is the number of retries that
/// the command has had so far.
pub fn delay(status: Status, retries: u8, asked: &RetryDelays) -> Duration {
    let asked = asked[status.retry_delay()];
    if status.is_path_related() {
        // A lost path comes back only when a controller reset has ended, which can take a long
        // time.
        asked.max(FIRST_DELAY * 4u32.pow(retries.into()))
    } else if asked.is_zero() && status.is_not_ready() {
        FIRST_DELAY * 2u32.pow(retries.into())
    } else {
        asked
    }
}

/// Whether to retry an I/O command that has failed with `status`. Pass true for `may_change_path`
/// if the kernel can pick another controller for the retry.
pub fn is_retryable(status: Status, may_change_path: bool) -> bool {
    match status.code() {
        // A retry that happened to pass would hide corruption.
        code::COMPARE_FAILURE => false,
        _ if status.mismatch().is_some() => false,
        // The same controller would only refuse it again (Base 2.1, section 4.2.3.4).
        code::ANA_PERSISTENT_LOSS | code::ANA_INACCESSIBLE if !may_change_path => false,
        _ => status.may_retry(),
    }
}

/// Tracks the attempts to run one admin command, or one I/O command that is sent in the same way as
/// admin commands.
pub struct Tries<'a> {
    command: &'a Command,
    is_admin: bool,
    events: &'a EventLog,
    retries: u8,
}

impl<'a> Tries<'a> {
    pub fn new(command: &'a Command, is_admin: bool, events: &'a EventLog) -> Self {
        Self { command, is_admin, events, retries: 0 }
    }

    /// Records the outcome of one attempt. If the drive has asked for a retry, this waits until the
    /// retry is due, and returns true.
    pub async fn should_repeat(
        &mut self,
        outcome: &Result<u32>,
        delays: impl FnOnce() -> RetryDelays,
    ) -> bool {
        let Self { command, is_admin, events, retries } = *self;
        let summary = CommandSummary::of(command, is_admin);
        let Command { opcode, dwords, .. } = command;
        let log_try = |result: &dyn std::fmt::Display| {
            log::debug!("{events}: {summary} ({opcode:#04x}, dwords {dwords:x?}): {result}");
        };
        match outcome {
            Ok(result) => log_try(&format_args!("succeeded with {result:#x}")),
            Err(error) => log_try(error),
        }

        let failure = if is_admin { EventKind::AdminError } else { EventKind::Error };
        let event = |kind| Event::new(kind).on(summary);
        match *outcome {
            Ok(_) => {}
            Err(Error::Command { status, .. })
                if status.is_transient() && !command.is_sent_once && retries < MAX_RETRIES =>
            {
                events.record(event(EventKind::Retry).with_status(status));
                self.retries += 1;
                pause(delay(status, retries, &delays())).await;
                return true;
            }
            Err(Error::Command { status, .. }) => events.record(event(failure).with_status(status)),
            Err(Error::Timeout { .. }) => events.record(event(EventKind::Timeout)),
            Err(ref error) => events.record(event(failure).because(error)),
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(field: u16) -> Status {
        Status::check(field).unwrap_err()
    }

    #[test]
    fn data_that_differs_is_not_retried_even_if_the_drive_allows_it() {
        // These are Namespace Not Ready, a guard check error and a compare failure, all without the
        // Do Not Retry bit.
        let fields = [0x082, 0x282, 0x285];
        assert_eq!(fields.map(|field| is_retryable(status(field), false)), [true, false, false]);
    }

    #[test]
    fn an_inaccessible_namespace_is_retried_only_where_another_path_can_be_taken() {
        for field in [0x301, 0x302] {
            assert!(!is_retryable(status(field), false));
            assert!(is_retryable(status(field), true));
        }
    }
}
