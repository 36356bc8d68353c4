use std::time::Duration;

use crate::{ConsentNeeded, Rejection, Status, dma, emulator, units::format_duration};

/// Everything that can go wrong. Each message names the cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller asked for something impossible.
    #[error("{0}")]
    Invalid(String),
    /// The machine cannot provide the device or its memory.
    #[error(transparent)]
    Host(#[from] dma::Error),
    /// The emulator could not be started.
    #[error(transparent)]
    Emulator(#[from] emulator::Error),
    /// Writing needs the drive's serial number.
    #[error(transparent)]
    ConsentNeeded(Box<ConsentNeeded>),
    /// The driver or the drive lacks something that the job needs.
    #[error("{0}")]
    Unsupported(String),
    /// A request was not submitted.
    #[error(transparent)]
    Rejected(#[from] Rejection),
    /// The drive reported a failure.
    #[error("{what} failed: {status}")]
    Command {
        /// The command, in words.
        what: String,
        /// The drive's answer.
        status: Status,
    },
    /// The drive did not answer in time.
    #[error("{what} did not finish within {}", format_duration(*after))]
    Timeout {
        /// What was waited for.
        what: String,
        /// How long.
        after: Duration,
    },
    /// The drive's registers no longer answer.
    #[error("the drive is gone: its registers read as all ones")]
    Removed,
    /// The controller reports a fatal error, or has stopped.
    #[error("the controller has stopped with a fatal error")]
    Fatal,
    /// The drive did something that the specification forbids.
    #[error("the drive misbehaves: {0}")]
    Protocol(String),
    /// The caller asked to stop.
    #[error("interrupted")]
    Interrupted,
    /// A format of several namespaces has stopped halfway.
    #[error("{cause}; only namespace {} had been formatted", list(formatted))]
    PartlyFormatted {
        /// The namespaces that are erased.
        formatted: Vec<u32>,
        /// Why the next one is not.
        cause: Box<Error>,
    },
    /// `unbind` has put back all that it could, and these are the rest.
    #[error("not all of the machine is as it was before `bind`:{}", lines(.0))]
    NotRestored(Vec<Error>),
}

/// Namespace IDs as `1, 2, 7`.
pub(crate) fn list(ids: &[u32]) -> String {
    ids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ")
}

fn lines(errors: &[Error]) -> String {
    errors.iter().map(|error| format!("\n- {error}")).collect()
}

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose turn it is to act on an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The drive failed.
    Failed,
    /// The request must change.
    Usage,
    /// The machine must change, or the request is not safe.
    Refused,
    /// Nobody's: the caller asked to stop.
    Interrupted,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_)
            | Self::Host(dma::Error::Invalid(_) | dma::Error::NoSuchDevice(_))
            | Self::Emulator(emulator::Error::Config(_)) => ErrorKind::Usage,
            Self::Rejected(Rejection::ReadOnly | Rejection::Unsupported(_))
            | Self::Host(_)
            | Self::Emulator(_)
            | Self::ConsentNeeded(_)
            | Self::NotRestored(_)
            | Self::Unsupported(_) => ErrorKind::Refused,
            Self::Rejected(_) => ErrorKind::Usage,
            Self::Command { .. }
            | Self::Timeout { .. }
            | Self::Removed
            | Self::Fatal
            | Self::Protocol(_) => ErrorKind::Failed,
            Self::Interrupted => ErrorKind::Interrupted,
            Self::PartlyFormatted { cause, .. } => cause.kind(),
        }
    }

    /// A request that makes no sense, with its fix.
    pub fn invalid(cause: impl AsRef<str>, fix: impl AsRef<str>) -> Self {
        Self::Invalid(format!("{}\n  fix: {}", cause.as_ref(), fix.as_ref()))
    }

    /// A machine that needs a change first, with that change.
    pub fn not_ready(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        dma::Error::not_ready(cause, fix).into()
    }

    /// Its message without the fix, for a caller that has a better one.
    pub fn cause(&self) -> String {
        self.to_string().split("\n  fix: ").next().unwrap_or_default().into()
    }
}
