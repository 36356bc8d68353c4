//! The engine's options: its own, and those in job files for libaio, io_uring, io_uring_cmd and SPDK.

use std::{ffi::CStr, fmt::Display, str::FromStr};

use vroom::{
    Choice, CompletionMode, DataPointer,
    profile::{self, ProfileTarget},
    units::{parse_number, printable},
};

use self::Treatment::*;
use crate::{
    Result,
    abi::{ThreadData, announce},
};

pub struct EngineOption {
    pub name: &'static CStr,
    treatment: Treatment,
}

enum Treatment {
    /// Honoured, with this line in `--enghelp`.
    Honoured(&'static CStr),
    /// It tunes a part of another engine's way to the drive that ours does not have.
    NoEffect,
    /// The same, for an option that needs no value.
    NoEffectSwitch,
    /// The drive gets the same commands, but the job's report differs in the way given.
    Noted(&'static str),
    /// Refused for the reason given, unless it has the value that asks for nothing.
    RefusedUnless(&'static str, &'static str),
    Refused(&'static str),
}

pub const NO_ZONES: &str = "this engine has no zones";
const NO_PROTECTION: &str = "this engine has no metadata or protection information";
const WHOLE_SGLS: &str = "this engine names a buffer in as few SGL descriptors as it can";
const NO_SCSI: &str = "this engine sends only NVMe commands";
const NO_BDEVS: &str = "this engine reaches the drive itself, without SPDK's block devices";
const NO_PRIORITIES: &str = "the cmdprio options have no effect: NVMe commands carry no priority, \
                             and latencies are not split by it";

const fn option(name: &'static CStr, treatment: Treatment) -> EngineOption {
    EngineOption { name, treatment }
}

#[rustfmt::skip]
pub const ALL: &[EngineOption] = &[
    option(c"backend", Honoured(c"How to reach the drive: auto, phys, vfio, iommufd or kernel")),
    option(c"page_size", Honoured(c"The pages of DMA memory: auto, 4k, 2m or 1g")),
    option(c"completion", Honoured(c"How to wait for the drive: poll, interrupt or hybrid")),
    option(c"data_pointer", Honoured(c"How a command names its memory: auto, prp or sgl")),
    option(c"sq_memory", Honoured(c"Where submission queues are: host or cmb")),
    option(c"shadow_doorbells", Honoured(c"Whether doorbell values go to memory: auto, on or off")),
    option(c"destroy", Honoured(c"Serial numbers of drives that may be written to, separated by commas or colons")),
    option(c"vroom_profile", Honoured(c"A YAML profile to take the target and the features from")),
    option(c"command_timeout", Honoured(c"How long a command may take before it is aborted")),
    option(c"vroom_counts", Honoured(c"A file to which each job appends its retries and resets, as JSON lines")),
    option(c"writefua", Honoured(c"With 1, writes have Force Unit Access, as with sync=1")),

    // libaio and io_uring
    option(c"userspace_reap", NoEffectSwitch),
    option(c"hipri", NoEffectSwitch),
    option(c"fixedbufs", NoEffectSwitch),
    option(c"registerfiles", NoEffectSwitch),
    option(c"sqthread_poll", NoEffectSwitch),
    option(c"sqthread_poll_cpu", NoEffect),
    option(c"libaio_vectored", NoEffect),
    option(c"nonvectored", NoEffect),
    option(c"nowait", NoEffect),
    option(c"uncached", NoEffect),
    option(c"force_async", NoEffect),
    option(c"cmdprio", Noted(NO_PRIORITIES)),
    option(c"cmdprio_bssplit", Noted(NO_PRIORITIES)),
    option(c"cmdprio_class", Noted(NO_PRIORITIES)),
    option(c"cmdprio_hint", Noted(NO_PRIORITIES)),
    option(c"cmdprio_percentage", Noted(NO_PRIORITIES)),

    // io_uring_cmd
    option(c"cmd_type", RefusedUnless("nvme", NO_SCSI)),
    option(c"cdb_len", RefusedUnless("0", NO_SCSI)),
    option(c"verify_bytchk", RefusedUnless("0", NO_SCSI)),
    option(c"read_mode", RefusedUnless("read", NO_SCSI)),
    option(c"readfua", RefusedUnless("0", "this engine sets Force Unit Access only on writes")),
    option(c"write_mode", RefusedUnless("write", "this engine writes only with the Write command")),
    option(c"verify_mode", RefusedUnless("read", "this engine verifies only by reading")),
    // This matters only with a write_mode that is refused.
    option(c"deac", NoEffect),

    // io_uring_cmd and SPDK
    option(c"md_per_io_size", RefusedUnless("0", NO_PROTECTION)),
    option(c"pi_act", Refused(NO_PROTECTION)),
    option(c"pi_chk", Refused(NO_PROTECTION)),
    option(c"apptag", Refused(NO_PROTECTION)),
    option(c"apptag_mask", Refused(NO_PROTECTION)),

    // SPDK
    option(c"mem_size_mb", NoEffect),
    option(c"shm_id", NoEffect),
    option(c"hostnqn", NoEffect),
    option(c"digest_enable", NoEffect),
    option(c"enable_vmd", NoEffect),
    option(c"log_flags", NoEffect),
    option(c"print_qid_mappings", NoEffect),
    option(c"spdk_tracing", NoEffect),
    option(c"enable_interrupts", Honoured(c"With 1, the same as completion=interrupt")),
    option(c"enable_wrr", RefusedUnless("0", "this engine leaves the drive on plain round robin")),
    // These five matter only with enable_wrr.
    option(c"arbitration_burst", NoEffect),
    option(c"low_weight", NoEffect),
    option(c"medium_weight", NoEffect),
    option(c"high_weight", NoEffect),
    option(c"wrr_priority", NoEffect),
    option(c"enable_sgl", Honoured(c"With 1, the same as data_pointer=sgl")),
    option(c"sge_size", Refused(WHOLE_SGLS)),
    option(c"disable_pcie_sgl_merge", RefusedUnless("0", WHOLE_SGLS)),
    option(c"bit_bucket_data_len", RefusedUnless("0", WHOLE_SGLS)),
    option(c"zone_append", RefusedUnless("0", NO_ZONES)),
    option(c"initial_zone_reset", RefusedUnless("0", NO_ZONES)),

    // SPDK's engine for its block devices
    option(c"spdk_mem", NoEffect),
    option(c"spdk_single_seg", NoEffect),
    option(c"env_context", NoEffect),
    option(c"spdk_conf", Refused(NO_BDEVS)),
    option(c"spdk_json_conf", Refused(NO_BDEVS)),
    option(c"spdk_rpc_listen_addr", Refused(NO_BDEVS)),
];

impl EngineOption {
    pub fn is_switch(&self) -> bool {
        matches!(self.treatment, NoEffectSwitch)
    }

    pub fn help(&self) -> Option<&'static CStr> {
        if let Honoured(help) = self.treatment { Some(help) } else { None }
    }
}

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

fn is_on(td: ThreadData, name: &CStr) -> Result<bool> {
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
