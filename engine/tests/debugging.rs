//! Tests of `VROOM_LOG`, of a queue's report, and of a panic in a logger. These tests run in their
//! own process, because a logger is global.

use std::{
    env,
    ops::{Deref, DerefMut},
    panic::{self, AssertUnwindSafe},
    process::Command,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use vroom::{Drive, QueueState, Request, SlotActivity, Status};

fn open(name: &str) -> Drive {
    vroom_guest::Deadline::for_this_test();
    Drive::open(&name.parse().unwrap()).unwrap()
}

#[test]
fn vroom_log_shows_the_cold_paths_and_no_plain_io() {
    const NAME: &str = "vroom_log_shows_the_cold_paths_and_no_plain_io";
    if env::var_os(NAME).is_some() {
        let drive = open("emu,fault=busy@500");
        let mut io = drive.blocking(&drive.namespace().unwrap()).unwrap();
        return (0..1000).for_each(|lba| io.read_copied(lba, &mut [0; 512]).unwrap());
    }
    let log = |filter| {
        let mut child = Command::new(env::current_exe().unwrap());
        let output =
            child.args(["--exact", NAME, "--nocapture"]).env(NAME, "").env("VROOM_LOG", filter);
        String::from_utf8(output.output().unwrap().stderr).unwrap()
    };
    assert_eq!(log(""), "");
    let warnings = log("warn");
    assert_eq!(warnings.lines().count(), 1, "{warnings}");
    assert!(warnings.contains("drive 1: retry: Read of 1 block at block 499 in namespace 1"));
    let all = log("debug");
    for expected in ["opening emu", "Identify", "queue 1 is created", "shutting down"] {
        assert!(all.contains(expected), "{expected}: {all}");
    }
    assert!(all.lines().count() < 100, "{all}");
}

#[test]
fn a_report_says_what_each_command_waits_for() {
    let drive = open("emu,size=4m,zoned=1,zone_size=1m,latency=100ms");
    let namespace = drive.writable_namespace(&[]).unwrap();
    let mut queue = drive.queue_pair(4).unwrap();
    for lba in 0..2 {
        queue.submit_write(&namespace, lba, drive.allocate(512).unwrap(), lba).unwrap();
    }
    queue.ring();
    queue.submit(&namespace, Request::flush(), 2).unwrap();
    let activities: Vec<_> =
        queue.report().slots.iter().map(|slot| (slot.tag, slot.activity)).collect();
    assert_eq!(
        activities,
        [
            (0, SlotActivity::AtDrive(0)),
            (1, SlotActivity::AwaitsZone),
            (2, SlotActivity::AwaitsDoorbell)
        ]
    );
}

#[test]
fn a_queue_names_its_state() {
    let drive = open("emu,fault=remove@2");
    let namespace = drive.namespace().unwrap();
    let mut queue = drive.queue_pair(1).unwrap();
    assert_eq!(queue.state(), QueueState::Running);
    drive.reset().unwrap();
    assert_eq!(queue.state(), QueueState::Deleted);
    queue.flush(&namespace).unwrap();
    assert_eq!(queue.state(), QueueState::Running);
    queue.flush(&namespace).unwrap_err();
    assert_eq!(queue.state(), QueueState::Failed(Status::REMOVED));
}

/// A logger that panics when a read of block 777 is retried.
struct Panicking;

impl log::Log for Panicking {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        assert!(!record.args().to_string().contains("at block 777"), "the logger panics");
    }

    fn flush(&self) {}
}

#[repr(align(4096))]
struct Pages([u8; 1 << 16]);

/// Memory that sets `IS_FREED` when it is freed.
struct Watched(Box<Pages>);

static IS_FREED: AtomicBool = AtomicBool::new(false);

impl Deref for Watched {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0.0
    }
}

impl DerefMut for Watched {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        IS_FREED.store(true, SeqCst);
    }
}

#[test]
fn a_panic_while_a_queue_is_dropped_leaks_what_is_in_flight() {
    log::set_logger(&Panicking).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let drive = open("emu,fault=stall@1,fault=busy@1");
    let namespace = drive.namespace().unwrap();
    let register = || drive.register(Watched(Box::new(Pages([0; 1 << 16])))).unwrap();
    drop(register());
    assert!(IS_FREED.swap(false, SeqCst), "freeing is not being noticed");

    let mut queue = drive.queue_pair(2).unwrap();
    queue.submit_read(&namespace, 0, register(), 0).unwrap();
    queue.submit_read(&namespace, 777, drive.allocate(512).unwrap(), 1).unwrap();
    assert!(panic::catch_unwind(AssertUnwindSafe(|| drop(queue))).is_err());
    assert!(!IS_FREED.load(SeqCst));
}
