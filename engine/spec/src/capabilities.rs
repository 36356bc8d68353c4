//! The capability bits of Identify Controller, in words.

use crate::IdentifyController;

/// A topic, its field, and the meaning of that field's bits from the lowest.
const TOPICS: &[(&str, &str, &[&str])] = &[
    (
        "I/O commands",
        "oncs",
        &[
            "compare",
            "write uncorrectable",
            "trim",
            "write zeroes",
            "",
            "reservations",
            "",
            "verify",
            "copy",
        ],
    ),
    (
        "Admin commands",
        "oacs",
        &[
            "security",
            "format",
            "firmware update",
            "namespace management",
            "self-test",
            "directives",
            "management interface",
            "virtualization",
            "shadow doorbells",
            "LBA status",
            "lockdown",
        ],
    ),
    ("Format", "fna", &["hits all namespaces", "erases all namespaces", "crypto erase"]),
    ("Sanitize", "sanicap", &["crypto erase", "block erase", "overwrite"]),
    (
        "Logs",
        "lpa",
        &[
            "SMART per namespace",
            "command effects",
            "reads in pieces",
            "telemetry",
            "persistent events",
        ],
    ),
    (
        "Sharing",
        "cmic",
        &["several ports", "several controllers", "a virtual function", "asymmetric access"],
    ),
    ("Write cache", "vwc", &["volatile"]),
    ("Power saving", "apsta", &["autonomous transitions"]),
];

impl IdentifyController {
    /// What the controller can do beyond the mandatory, by topic.
    pub fn capabilities(&self) -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
        TOPICS.iter().map(|&(topic, field, meanings)| {
            let is_set =
                |(bit, meaning): &(u32, &&str)| self.flag(field, *bit) && !meaning.is_empty();
            (topic, (0..).zip(meanings).filter(is_set).map(|(_, meaning)| *meaning).collect())
        })
    }
}
