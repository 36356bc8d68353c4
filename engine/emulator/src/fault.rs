//! Ways for the controller to misbehave on purpose.

use std::str::FromStr;

use crate::Error;

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// A write stores one wrong bit.
    CorruptWrite,
    /// A write lands one transfer further on.
    MisplaceWrite,
    /// A write succeeds and stores nothing.
    LoseWrite,
}

const NAMES: [(&str, FaultKind); 3] = [
    ("corrupt_write", FaultKind::CorruptWrite),
    ("misplace_write", FaultKind::MisplaceWrite),
    ("lose_write", FaultKind::LoseWrite),
];

/// One fault, written as `KIND@N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// What goes wrong.
    pub kind: FaultKind,
    /// Which write command it strikes, counting from 1.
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
