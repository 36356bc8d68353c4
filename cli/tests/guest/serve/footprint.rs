//! A server's use of CPU and memory.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    fs,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::Duration,
};

use rustix::{
    fs::{FallocateFlags, fallocate},
    io::{IoSlice, ReadWriteFlags, pwritev2},
};
use vroom::serve::{self, ServeOptions};
use vroom_guest::shell;

use super::{
    GUEST_MIB, Server, bind,
    load::{Block, open_direct},
    scaled, unbind,
};
use crate::A;

pub fn it_needs_no_memory_and_no_time_when_idle() {
    bind("--destroy S0");
    let server = Server::start(A);
    let disk = &server.disk;
    let pid = server.child.id();
    let stat = |path: &str, field: usize| -> u64 {
        let stat = fs::read_to_string(format!("{path}/stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(field - 3).unwrap().parse().unwrap()
    };
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let tasks: Vec<_> = tasks.map(|task| task.unwrap().path().display().to_string()).collect();
    let is_queue = |task: &&String| {
        fs::read_to_string(format!("{task}/comm")).is_ok_and(|name| name == "queue0\n")
    };
    let queue = tasks.iter().find(is_queue).unwrap();
    const PF_MEMALLOC_NOIO: u64 = 0x8_0000;
    assert!(stat(queue, 9) & PF_MEMALLOC_NOIO != 0);

    let major_faults = stat(&format!("/proc/{pid}"), 12);
    let copy = scaled("", "cp /mnt/first /mnt/second; cmp /mnt/first /mnt/second");
    shell(&format!(
        "mkfs.ext4 -qF -E nodiscard,lazy_itable_init=0 -N 64 {disk}; mount {disk} /mnt
        dd if=/dev/zero of=/mnt/first bs=1M count={}; {copy}
        umount /mnt; echo 3 > /proc/sys/vm/drop_caches",
        scaled(16, 2 * GUEST_MIB)
    ));

    // Check context switches instead of CPU time: a busy host inflates a thread's CPU time, but
    // does not wake a sleeping thread.
    let switches = || shell(&format!("grep ctxt_switches {queue}/status"));
    let is_asleep =
        || fs::read_to_string(format!("{queue}/status")).unwrap().contains("(sleeping)");
    vroom_guest::wait_until("the queue sleeps", is_asleep);
    let ticks = || stat(&format!("/proc/{pid}"), 14) + stat(&format!("/proc/{pid}"), 15);
    let before = (switches(), ticks());
    let seconds = scaled(1, 30);
    thread::sleep(Duration::from_secs(seconds));
    println!("idle for {seconds} s, it used {} ticks of 10 ms", ticks() - before.1);
    assert!(switches() == before.0 && is_asleep());
    assert_eq!(stat(&format!("/proc/{pid}"), 12), major_faults);
    server.stop().succeeds();
    unbind();
}

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Serves from the test's own process, so that the counting allocator sees the server.
pub fn the_io_path_allocates_nothing() {
    bind("--destroy S0");
    let target: vroom::Target = A.parse().unwrap();
    let server =
        serve::Server::prepare(&target.device, ServeOptions::default(), Default::default());
    let mut device = server.unwrap().start(&vroom::Drive::open(&target).unwrap(), &[]).unwrap();
    let disk = open_direct(device.path().to_str().unwrap());
    let mut block = Block::of(7);

    let before = ALLOCATIONS.load(Relaxed);
    for offset in (0..100).map(|index| index << 20) {
        disk.write_all_at(&block.0, offset).unwrap();
        pwritev2(&disk, &[IoSlice::new(&block.0)], offset, ReadWriteFlags::DSYNC).unwrap();
        disk.read_exact_at(&mut block.0[..4096], offset).unwrap();
        fallocate(&disk, FallocateFlags::ZERO_RANGE, offset, 1 << 20).unwrap();
        disk.sync_all().unwrap();
    }
    assert_eq!(ALLOCATIONS.load(Relaxed), before);
    assert_eq!(device.counters()[0].writes.get(), 200);
    drop(disk);
    assert_eq!(device.stop_if_free().unwrap(), [""; 0]);
    drop(device);
    rustix::mm::munlockall().unwrap();
    unbind();
}
