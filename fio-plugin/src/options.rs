//! Reads the engine's options of a job.

use std::{ffi::CStr, fmt::Display, str::FromStr};

use vroom::{
    Choice, CompletionMode, DataPointer,
    profile::{self, ProfileTarget},
    units::{parse_number, printable},
};

use crate::{
    Result,
    abi::{ThreadData, announce},
    option_table::{ALL, EngineOption, Treatment::*},
};

pub fn unsupported<T>(option: impl Display, why: &str) -> Result<T> {
    Err(format!("the option {option} is not supported: {why}\n  fix: take it out of the job")
        .into())
}

/// Refuses the options of other engines that ask for something that this one cannot do.
pub fn check(td: ThreadData) -> Result<()> {
    for EngineOption { name, treatment } in ALL {
        let Some(value) = td.engine_option(name) else { continue };
        match *treatment {
            Honoured(_) | NoEffect | NoEffectSwitch => {}
            Noted(note) => announce(note.into()),
            RefusedUnless(harmless, _) if value == harmless => {}
            RefusedUnless(_, why) | Refused(why) => {
                let setting = format!("{}={}", name.to_string_lossy(), printable(&value));
                return unsupported(setting, why);
            }
        }
    }
    Ok(())
}

/// The value of an honoured option, if it was given.
pub fn value<T, E: Display>(
    td: ThreadData,
    name: &CStr,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let parsed = td.engine_option(name).map(|text| parse(&text)).transpose();
    parsed.map_err(|error| format!("{}: {error}", name.to_string_lossy()).into())
}

pub fn is_on(td: ThreadData, name: &CStr) -> Result<bool> {
    Ok(value(td, name, parse_number::<u32>)?.unwrap_or(0) != 0)
}

/// `target`, with what the job's options say of the way to the drive.
pub fn overriding(td: ThreadData, target: ProfileTarget) -> Result<ProfileTarget> {
    let completion = choice(td, c"completion", (c"enable_interrupts", CompletionMode::Interrupt))?;
    let data_pointer = choice(td, c"data_pointer", (c"enable_sgl", DataPointer::Sgl))?;
    Ok(ProfileTarget {
        timeout: value(td, c"command_timeout", profile::parse_timeout)?.or(target.timeout),
        backend: value(td, c"backend", str::parse)?.unwrap_or(target.backend),
        page_size: value(td, c"page_size", str::parse)?.unwrap_or(target.page_size),
        completion: completion.unwrap_or(target.completion),
        data_pointer: data_pointer.unwrap_or(target.data_pointer),
        sq_memory: value(td, c"sq_memory", str::parse)?.unwrap_or(target.sq_memory),
        shadow_doorbells: value(td, c"shadow_doorbells", str::parse)?
            .unwrap_or(target.shadow_doorbells),
        pi_mode: value(td, c"pi_mode", str::parse)?.unwrap_or(target.pi_mode),
        ..target
    })
}

/// An option of ours, for one value of which SPDK has a switch.
fn choice<T: FromStr<Err: Display> + PartialEq>(
    td: ThreadData,
    name: &CStr,
    (switch, meaning): (&CStr, T),
) -> Result<Option<Choice<T>>> {
    let (own, meant) = (value(td, name, str::parse)?, Choice::Exactly(meaning));
    match (is_on(td, switch)?, own) {
        (false, own) => Ok(own),
        (true, Some(own)) if own != meant => unsupported(
            switch.to_string_lossy(),
            &format!("it contradicts {}", name.to_string_lossy()),
        ),
        (true, _) => Ok(Some(meant)),
    }
}

pub fn wants_durable_writes(td: ThreadData) -> Result<bool> {
    Ok(is_on(td, c"writefua")? || td.number(c"sync") != 0)
}
