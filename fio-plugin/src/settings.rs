//! What a job's options mean for this engine.

use std::ffi::CStr;

use vroom::{Drive, Namespace};

use crate::abi::ThreadData;

const READS: u32 = 1 << 0;
const WRITES: u32 = 1 << 1;
const TRIMS: u32 = 1 << 3;
const ZONE_MODE_ZBD: u32 = 3;

/// Options that would be ignored, or would make fio use a file descriptor, unless they are zero.
const UNSUPPORTED: [(&CStr, &str); 6] = [
    (c"io_submit_mode", "a queue pair belongs to one thread"),
    (c"pre_read", "there is no page cache"),
    (c"bs_unaligned", "a drive takes only whole blocks"),
    (c"atomic", "this engine does not promise atomic writes"),
    (c"fdp", "this engine has no data placement"),
    (c"dataplacement", "this engine has no data placement"),
];

fn unsupported(option: &str, why: &str) -> String {
    format!("the option {option} is not supported: {why}\n  fix: take it out of the job")
}

/// Makes the changes that let an ordinary job run here.
pub fn adapt(td: ThreadData) -> Result<(), String> {
    // One process holds the drive, so its jobs cannot be forked.
    td.set_number(c"thread", 1);
    // fio would also call fsync(2) on a descriptor that does not exist.
    if td.number(c"fsync_on_close") != 0 {
        td.set_number(c"fsync_on_close", 0);
        td.set_number(c"end_fsync", 1);
    }
    check_options(td)
}

/// With `create_serialize=0`, fio has forked before the engine hears of the job.
pub fn ensure_thread(td: ThreadData) -> Result<(), String> {
    if td.number(c"thread") == 0 {
        return Err("create_serialize=0 works only with threads\n  fix: add thread=1".into());
    }
    check_options(td)
}

fn check_options(td: ThreadData) -> Result<(), String> {
    if let Some((name, why)) = UNSUPPORTED.iter().find(|(name, _)| td.number(name) != 0) {
        return Err(unsupported(&name.to_string_lossy(), why));
    }
    if td.number(c"zonemode") == ZONE_MODE_ZBD {
        return Err(unsupported("zonemode=zbd", "this engine has no zones"));
    }
    if td.has_text(c"directory") {
        return Err(unsupported("directory", "devices are not in one"));
    }
    Ok(())
}

fn trims(td: ThreadData) -> bool {
    td.number(c"rw") & TRIMS != 0 || td.number(c"trim_percentage") != 0
}

pub fn changes_data(td: ThreadData) -> bool {
    trims(td) || td.number(c"rw") & WRITES != 0 && td.number(c"verify_only") == 0
}

/// The size of the buffers that fio fills and reads; zero for a job that only trims.
pub fn buffer_bytes(td: ThreadData) -> usize {
    let largest = td.size(c"bsrange", 1).max(td.size(c"bsrange", 3));
    if td.number(c"rw") & (READS | WRITES) == 0 { 0 } else { largest as usize }
}

/// Refuses, before any I/O, a job that could not run to its end on this namespace.
pub fn check_fit(td: ThreadData, drive: &Drive, namespace: &Namespace) -> Result<(), String> {
    if trims(td) && !drive.inventory().controller.can_trim() {
        return Err("the job trims, and the drive does not support that".into());
    }
    // A log has its own sizes and offsets, which are checked as they come.
    if td.has_text(c"read_iolog") {
        return Ok(());
    }
    let directions = [READS, WRITES, TRIMS].into_iter().enumerate();
    let used = directions.filter(|(_, direction)| td.number(c"rw") & direction != 0);
    // Every size that fio picks is a multiple of the smallest.
    let per_direction = used.flat_map(|(index, _)| {
        [("bs", td.size(c"bsrange", 2 * index)), ("blockalign", td.size(c"ba", index))]
    });
    let places =
        [("offset", td.size(c"offset", 0)), ("offset_increment", td.size(c"offset_increment", 0))];
    let block_bytes = namespace.block_bytes() as u64;
    let odd = per_direction.chain(places).find(|(_, bytes)| !bytes.is_multiple_of(block_bytes));
    odd.map_or(Ok(()), |(option, bytes)| {
        Err(format!(
            "{option} is {bytes} bytes, which is not a whole number of blocks\n  \
             fix: use a multiple of the namespace's block size, {block_bytes}"
        ))
    })
}
