use std::io;

use crate::Problem;

/// Why this machine cannot provide a device or its memory.
///
/// The DMA crate exports this type as its `Error`. Its `Display` output is that of
/// [`problem`](Self::problem).
#[derive(Debug, thiserror::Error)]
#[error("{}", self.problem())]
#[non_exhaustive]
pub enum HostError {
    /// A name or value that makes no sense.
    Invalid(Problem),
    /// There is no device at this PCI address.
    NoSuchDevice(String),
    /// The machine's configuration must be changed before the operation can work.
    NotReady {
        /// What is wrong.
        cause: String,
        /// The command or setting that fixes it.
        fix: String,
    },
    /// A system call failed for a reason that we have no advice for.
    System {
        /// What was tried.
        action: String,
        /// The kernel's answer.
        error: io::Error,
    },
}

impl From<Problem> for HostError {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem)
    }
}

impl HostError {
    /// The error's cause and its fix, as separate strings.
    pub fn problem(&self) -> Problem {
        match self {
            Self::Invalid(problem) => problem.clone(),
            Self::NoSuchDevice(address) => Problem::new(
                format!("there is no PCI device at {address}"),
                "find the drive's address with `vroomctl list`",
            ),
            Self::NotReady { cause, fix } => Problem::new(cause, fix),
            Self::System { action, error } => format!("cannot {action}: {error}").into(),
        }
    }

    /// Makes a [`HostError::Invalid`] with no separate fix, for a `message` that already says what
    /// valid input looks like.
    pub fn malformed(message: impl Into<String>) -> Self {
        Self::Invalid(message.into().into())
    }

    /// Makes an [`HostError::NotReady`].
    pub fn not_ready(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::NotReady { cause: cause.into(), fix: fix.into() }
    }
}

/// Adds to a system call's error a description of what the call was meant to do.
pub trait Context<T> {
    /// Wraps the error as "cannot `action`".
    fn context(self, action: impl Into<String>) -> Result<T, HostError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Into<String>) -> Result<T, HostError> {
        self.map_err(|error| HostError::System { action: action.into(), error: error.into() })
    }
}
