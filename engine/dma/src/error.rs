use std::{fmt, io};

/// What is wrong and, where we know it, what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// What is wrong.
    pub cause: String,
    /// The command or setting that mends it.
    pub fix: Option<String>,
}

impl Problem {
    /// A problem with a known fix.
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: Some(fix.into()) }
    }
}

impl<T: Into<String>> From<T> for Problem {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), fix: None }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n  fix: {fix}"))
    }
}

/// Why a device or its memory could not be had. It displays as its [`problem`](Self::problem).
#[derive(Debug, thiserror::Error)]
#[error("{}", self.problem())]
#[non_exhaustive]
pub enum Error {
    /// A name or value that makes no sense.
    Invalid(Problem),
    /// Nothing sits at this PCI address.
    NoSuchDevice(String),
    /// The machine needs a change first.
    NotReady {
        /// What is wrong.
        cause: String,
        /// The command or setting that mends it.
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

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Its cause and its fix, apart.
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

    /// Makes an [`Error::Invalid`] whose message already says what would be right.
    pub fn malformed(message: impl Into<String>) -> Self {
        Self::Invalid(message.into().into())
    }

    /// Makes an [`Error::NotReady`].
    pub fn not_ready(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::NotReady { cause: cause.into(), fix: fix.into() }
    }
}

/// Says what a failed system call was for.
pub trait Context<T> {
    /// Wraps the error as "cannot `action`".
    fn context(self, action: impl Into<String>) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Into<String>) -> Result<T> {
        self.map_err(|error| Error::System { action: action.into(), error: error.into() })
    }
}
