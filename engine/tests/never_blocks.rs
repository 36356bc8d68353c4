//! Tests that `poll` never sleeps, spins or waits for a lock. This test runs in its own process,
//! because an `mmap` on another test's thread could put the polling thread to sleep.

use std::{fs, thread, time::Duration};

use vroom::{Completion, Drive, QueuePair, Target};

/// The most times that one `poll` may read a register or check for an admin completion. Starting
/// the emulated controller takes about 50 such accesses in all, if there is no waiting.
const MAX_LOOKS: u64 = 100;

/// How often this thread has given up the CPU, as it does to sleep or to wait for a lock.
fn sleeps() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

#[derive(Debug)]
struct Counts {
    sleeps: u64,
    /// The most times that any one `poll` has read a register or checked for an admin completion. A
    /// high count means that `poll` was spinning.
    most_looks: u64,
    polls: u64,
}

/// Polls until one request completes. Between polls, it sleeps until the queue's next deadline.
fn poll_to_the_end(drive: &Drive, queue: &mut QueuePair) -> (Completion, Counts) {
    let emulator = drive.emulator().unwrap();
    let mut counts = Counts { sleeps: 0, most_looks: 0, polls: 0 };
    queue.ring();
    loop {
        let before = (sleeps(), emulator.looks());
        let done = queue.poll();
        counts.most_looks = counts.most_looks.max(emulator.looks() - before.1);
        counts.sleeps += sleeps() - before.0;
        counts.polls += 1;
        match done {
            Some(done) => return (done, counts),
            None => thread::sleep(queue.next_deadline().unwrap() - std::time::Instant::now()),
        }
    }
}

fn reading(faults: &str) -> (Drive, QueuePair) {
    let slow_to_reset = "emu,fault=slow_disable=300@1,fault=slow_enable=300@2";
    let target: Target = format!("{slow_to_reset},{faults}").parse().unwrap();
    let drive = Drive::open(&target).unwrap();
    let mut queue = drive.queue_pair(1).unwrap();
    queue.set_timeout(Duration::from_millis(40));
    queue.submit_read(&drive.namespace().unwrap(), 0, drive.allocate(512).unwrap(), 0).unwrap();
    (drive, queue)
}

fn through_its_own_reset() -> Counts {
    let (drive, mut queue) = reading("fault=stall@1,fault=ignore_abort");
    let (done, counts) = poll_to_the_end(&drive, &mut queue);
    let health = drive.health();
    assert_eq!((done.result, done.retries, health.timeouts, health.resets), (Ok(()), 1, 1, 1));
    assert_eq!(queue.next_deadline(), None);
    counts
}

/// Polls while another thread resets the controller. That thread holds the controller's lock the
/// whole time.
fn through_another_threads_reset() -> Counts {
    let (drive, mut queue) = reading("seed=0");
    thread::scope(|scope| {
        let looks = drive.emulator().unwrap().looks();
        scope.spawn(|| drive.reset().unwrap());
        vroom_guest::wait_until("the reset has begun", || {
            drive.emulator().unwrap().looks() > looks + 20
        });
        let (done, counts) = poll_to_the_end(&drive, &mut queue);
        done.result.unwrap();
        counts
    })
}

#[test]
fn no_poll_waits_for_a_drive_that_stalls_ignores_abort_and_is_slow_to_reset() {
    vroom_guest::Deadline::for_this_test();
    // Discard the first run, which may sleep while its code is read from the disk.
    through_its_own_reset();
    let own = through_its_own_reset();
    assert!(own.sleeps == 0 && own.most_looks <= MAX_LOOKS && own.polls > 4, "{own:?}");
    let other = through_another_threads_reset();
    assert_eq!(other.sleeps, 0, "{other:?}");
}
