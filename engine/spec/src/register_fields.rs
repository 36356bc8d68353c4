//! The controller's registers, field by field.

use serde::Serialize;
use vroom_base::units::{format_duration, format_size};

use crate::registers::*;

/// Describes one field of a register. The elements are its abbreviation, its first bit, its width
/// in bits, its description, and a function that formats its value.
type Field = (&'static str, u32, u32, &'static str, fn(u64) -> String);

fn yes_or_no(value: u64) -> String {
    if value == 0 { "no" } else { "yes" }.into()
}

fn plain(value: u64) -> String {
    value.to_string()
}

fn from_zero(value: u64) -> String {
    (value + 1).to_string()
}

fn page(value: u64) -> String {
    format_size(4096 << value)
}

fn entry(value: u64) -> String {
    format_size(1 << value)
}

fn time(value: u64) -> String {
    format_duration(TIMEOUT_UNIT * value as u32)
}

fn address(value: u64) -> String {
    format!("{:#x}", value << 12)
}

fn one_of(names: &[&str], value: u64) -> String {
    (*names.get(value as usize).unwrap_or(&"reserved")).into()
}

const REGISTERS: &[(&str, usize, usize, &[Field])] = &[
    (
        "cap",
        CAP,
        8,
        &[
            ("mqes", 0, 16, "most entries in a queue", from_zero),
            ("cqr", 16, 1, "queues must be contiguous", yes_or_no),
            ("ams", 17, 1, "weighted round robin", yes_or_no),
            ("to", 24, 8, "time to get ready", time),
            ("dstrd", 32, 4, "doorbell stride", |value| format_size(4 << value)),
            ("nssrs", 36, 1, "subsystem reset", yes_or_no),
            ("css", 37, 8, "NVM command set", |value| yes_or_no(value & 0b100_0001)),
            ("bps", 45, 1, "boot partitions", yes_or_no),
            ("mpsmin", 48, 4, "smallest memory page", page),
            ("mpsmax", 52, 4, "largest memory page", page),
            ("pmrs", 56, 1, "persistent memory region", yes_or_no),
            ("cmbs", 57, 1, "controller memory buffer", yes_or_no),
            ("crms", 59, 2, "has the CRTO register", yes_or_no),
        ],
    ),
    (
        "vs",
        VS,
        4,
        &[
            ("mjr", 16, 16, "major version", plain),
            ("mnr", 8, 8, "minor version", plain),
            ("ter", 0, 8, "tertiary version", plain),
        ],
    ),
    (
        "cc",
        CC,
        4,
        &[
            ("en", 0, 1, "enabled", yes_or_no),
            ("css", 4, 3, "command sets", |value| {
                one_of(&["NVM", "", "", "", "", "", "all", "admin only"], value)
            }),
            ("mps", 7, 4, "memory page", page),
            ("ams", 11, 3, "arbitration", |value| {
                one_of(&["round robin", "weighted round robin"], value)
            }),
            ("shn", 14, 2, "shutdown asked for", |value| {
                one_of(&["no", "normal", "abrupt"], value)
            }),
            ("iosqes", 16, 4, "submission entry", entry),
            ("iocqes", 20, 4, "completion entry", entry),
        ],
    ),
    (
        "csts",
        CSTS,
        4,
        &[
            ("rdy", 0, 1, "ready", yes_or_no),
            ("cfs", 1, 1, "fatal error", yes_or_no),
            ("shst", 2, 2, "shutdown", |value| one_of(&["no", "under way", "complete"], value)),
            ("nssro", 4, 1, "the subsystem was reset", yes_or_no),
            ("pp", 5, 1, "paused", yes_or_no),
        ],
    ),
    (
        "aqa",
        AQA,
        4,
        &[
            ("asqs", 0, 12, "admin submission entries", from_zero),
            ("acqs", 16, 12, "admin completion entries", from_zero),
        ],
    ),
    ("asq", ASQ, 8, &[("asqb", 12, 52, "admin submission queue", address)]),
    ("acq", ACQ, 8, &[("acqb", 12, 52, "admin completion queue", address)]),
    (
        "crto",
        CRTO,
        4,
        &[
            ("crwmt", 0, 16, "time to get ready with media", time),
            ("crimt", 16, 16, "time to get ready without", time),
        ],
    ),
];

/// One register, as it was read.
#[derive(Clone, Debug, Serialize)]
pub struct RegisterDump {
    /// The register's abbreviation.
    pub name: &'static str,
    /// The register's offset in BAR 0.
    pub offset: usize,
    /// The value of the whole register.
    pub value: u64,
    /// The register's fields.
    pub fields: Vec<FieldDump>,
}

/// One field of a register.
#[derive(Clone, Debug, Serialize)]
pub struct FieldDump {
    /// The field's abbreviation.
    pub name: &'static str,
    /// The field's value.
    pub value: u64,
    /// The field's description, and its value in words.
    pub meaning: String,
}

/// Decodes every register. `read` returns the dword at an offset, and `has_crto` says whether the
/// optional CRTO register exists.
pub fn dump(read: impl Fn(usize) -> u32, has_crto: bool) -> Vec<RegisterDump> {
    let present = REGISTERS.iter().filter(|register| register.1 != CRTO || has_crto);
    let decode = |&(name, offset, bytes, fields): &(_, usize, usize, &[Field])| {
        let halves = (0..bytes).step_by(4).map(|at| u64::from(read(offset + at)) << (8 * at));
        let value = halves.sum::<u64>();
        let field = |&(name, first, bits, what, words): &Field| {
            let value = value >> first & ((1 << bits) - 1);
            FieldDump { name, value, meaning: format!("{what}: {}", words(value)) }
        };
        RegisterDump { name, offset, value, fields: fields.iter().map(field).collect() }
    };
    present.map(decode).collect()
}
