use std::io;

use crate::pci::PciAddress;

/// Why a device or its memory could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name or value that makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// Nothing sits at this address.
    #[error("there is no PCI device at {0}\n  fix: find the drive's address with `vroomctl list`")]
    NoSuchDevice(PciAddress),
    /// The machine needs a change first.
    #[error("{cause}\n  fix: {fix}")]
    NotReady {
        /// What is wrong.
        cause: String,
        /// The command or setting that mends it.
        fix: String,
    },
    /// A system call failed for a reason that we have no advice for.
    #[error("cannot {action}: {error}")]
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
