//! Swap on a served device.

use std::fs::{self, File};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use vroom_guest::shell;

use super::{Server, bind};
use crate::{A, common::*};

/// Pages the files in /run/vroom out to swap. The swap device has no server now, so reading one of
/// them would block until a server starts.
#[allow(unsafe_code)]
fn swap_our_files_out() {
    let swap_free = || shell("grep SwapFree /proc/meminfo");
    let before = swap_free();
    for entry in fs::read_dir("/run/vroom").unwrap().flatten() {
        let metadata = entry.metadata().unwrap();
        let bytes = metadata.len() as usize;
        if !metadata.is_file() || bytes == 0 {
            continue;
        }
        let file = File::open(entry.path()).unwrap();
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the mapping is new, and is never read or written.
        unsafe {
            let start = mmap(std::ptr::null_mut(), bytes, ProtFlags::READ, flags, file, 0).unwrap();
            madvise(start, bytes, Advice::LinuxPageOut).unwrap();
            munmap(start, bytes).unwrap();
        }
    }
    assert_ne!(swap_free(), before, "nothing was swapped out");
}

pub fn nothing_of_ours_waits_for_swap_on_the_device() {
    // Make each takeover read two files: the journal, which records the consent given by
    // `--destroy`, and the file of kept features, which records the write cache setting.
    bind("--destroy S0");
    json(&format!("feature set {A} write-cache off"));
    let server = Server::start(A);
    // Dropping the caches also drains the per-CPU page lists. Without that, `madvise` would skip
    // any page of our files that is on another CPU's list.
    shell(&format!(
        "mkswap -q {0} 4096; swapon {0}; echo 3 >/proc/sys/vm/drop_caches",
        server.disk
    ));
    server.kill();
    swap_our_files_out();
    assert_eq!(json("list")["drives"][0]["serial"], "S0");
    let server = Server::start(A);
    assert_eq!(json(&format!("feature get {A} write-cache"))["features"][0]["value"], 0);

    shell(&format!("swapoff {0}; swapon {0}; echo 3 >/proc/sys/vm/drop_caches", server.disk));
    let disk = server.kill();
    swap_our_files_out();
    vroomctl(&format!("serve {disk} --give-up")).succeeds();
}
