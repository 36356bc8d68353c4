//! The options for metadata and protection information. They have the same names as in fio's
//! io_uring_cmd engine and SPDK's engine.

use std::ffi::CStr;

use vroom::{Namespace, PiMode, PiSettings, units::parse_number};

use crate::{
    Result,
    abi::ThreadData,
    options::{unsupported, value},
    settings,
};

const OPTIONS: [&CStr; 4] = [c"pi_act", c"pi_chk", c"apptag", c"apptag_mask"];

fn mode(td: ThreadData) -> Result<Option<PiMode>> {
    value(td, c"pi_act", |text| match text {
        "0" => Ok(PiMode::Host),
        "1" => Ok(PiMode::Controller),
        _ => Err("use 0 or 1"),
    })
}

/// Parses `pi_chk`. Returns whether to check the guard, the reference tag and the application tag.
fn parse_checks(text: &str) -> Result<[bool; 3], &'static str> {
    const FIELDS: [&str; 3] = ["GUARD", "REFTAG", "APPTAG"];
    let words: Vec<_> = text.split([',', '|', ' ']).filter(|word| !word.is_empty()).collect();
    if words.iter().all(|word| FIELDS.contains(word)) {
        Ok(FIELDS.map(|field| words.contains(&field)))
    } else {
        Err("list any of GUARD, REFTAG and APPTAG")
    }
}

/// Applies the job's options for protection information to `namespace`. If the job gives any of
/// these options, the rest default to the same values as in io_uring_cmd and SPDK, so that a job
/// sends the same tags with every engine.
pub fn apply(td: ThreadData, namespace: Namespace) -> Result<Namespace> {
    let Some(given) = OPTIONS.into_iter().find(|name| td.engine_option(name).is_some()) else {
        return Ok(namespace);
    };
    if namespace.pi_mode().is_none() {
        return unsupported(given.to_string_lossy(), "the namespace has no protection information");
    }
    let mode = match (mode(td)?, namespace.pi_settings().mode) {
        (Some(theirs), Some(ours)) if theirs != ours => {
            return unsupported("pi_act", "it contradicts pi_mode");
        }
        (theirs, ours) => theirs.or(ours).or(Some(PiMode::Controller)),
    };
    let [checks_guard, checks_reference_tag, checks_application_tag] =
        value(td, c"pi_chk", parse_checks)?.unwrap_or_default();
    let application_tag = value(td, c"apptag", parse_number)?.unwrap_or(0x1234);
    let mask = value(td, c"apptag_mask", parse_number)?.unwrap_or(0xffff);
    let application_mask = if checks_application_tag { mask } else { 0 };
    Ok(namespace.with_pi(PiSettings {
        mode,
        checks_guard,
        checks_reference_tag,
        application_tag,
        application_mask,
    })?)
}

/// The size of a block plus its metadata, if the job's sizes include metadata, as in `bs=4160`.
/// Jobs for io_uring_cmd and SPDK include metadata in their sizes whenever interleaved metadata is
/// transferred to or from the host.
pub fn extended_block_bytes(td: ThreadData, namespace: &Namespace) -> Result<Option<u64>> {
    let Some(format) = namespace.metadata().filter(|format| format.is_interleaved) else {
        return Ok(None);
    };
    let plain = namespace.block_bytes() as u64;
    let mode = namespace.pi_settings().mode;
    let extended = plain + format.bytes as u64;
    let fits = |block: u64| settings::sizes(td).all(|(_, bytes)| bytes.is_multiple_of(block));
    let is_stripped = mode == Some(PiMode::Controller) && format.spare_bytes() == 0;
    let is_for_those_engines = td.engine_option(c"pi_act").is_some();
    if is_stripped
        || settings::replays(td)
        || !fits(extended)
        || fits(plain) && !is_for_those_engines
    {
        return Ok(None);
    } else if format.pi.is_some() && td.number(c"verify") != 0 {
        return Err(format!(
            "verify would find protection information in place of its own data\n  \
             fix: use a bs that is a multiple of {plain}, which leaves the metadata to the engine"
        )
        .into());
    } else if namespace.zones().is_some() {
        return Err(format!(
            "zones count only data\n  fix: use a bs that is a multiple of {plain}"
        )
        .into());
    }
    Ok(Some(extended))
}
