//! Ways for the controller to misbehave on purpose.

use std::{str::FromStr, sync::atomic::Ordering};

use crate::{Error, controller::Controller};

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A write stores one wrong bit.
    CorruptWrite,
    /// A write lands one transfer further on.
    MisplaceWrite,
    /// A write succeeds and stores nothing.
    LoseWrite,
    /// A read fails with a media error.
    ReadError,
    /// A flush fails with a write fault.
    FlushError,
}

const NAMES: [(&str, FaultKind); 5] = [
    ("read_error", FaultKind::ReadError),
    ("flush_error", FaultKind::FlushError),
    ("corrupt_write", FaultKind::CorruptWrite),
    ("misplace_write", FaultKind::MisplaceWrite),
    ("lose_write", FaultKind::LoseWrite),
];

/// One fault, written as `KIND@N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// Which of its chances it takes, counting from 1.
    pub at: u64,
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, at) = text.split_once('@').unwrap_or((text, "1"));
        let kind = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        match (kind, at.parse()) {
            (Some(&(_, kind)), Ok(at @ 1..)) => Ok(Self { kind, at }),
            _ => Err(Error::Config(format!(
                "{text:?} is not a fault; write KIND@N, where N counts from 1 and KIND is one of {}",
                NAMES.map(|(name, _)| name).join(", ")
            ))),
        }
    }
}

impl Controller {
    /// Counts a chance for a fault of this kind, and returns whether it strikes.
    #[inline]
    pub fn strikes(&self, kind: FaultKind) -> bool {
        let of_kind = self
            .config
            .faults
            .iter()
            .zip(&self.fault_chances)
            .filter(|(fault, _)| fault.kind == kind);
        of_kind
            .filter(|(fault, chances)| chances.fetch_add(1, Ordering::Relaxed) + 1 == fault.at)
            .count()
            > 0
    }
}
