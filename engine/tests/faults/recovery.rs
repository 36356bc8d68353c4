//! Tests of recovery from faulty completions. The numbers in the tests' names refer to the list in
//! docs/faults.md.

use std::time::Instant;

use std::thread;

use vroom::{Admin, Select, spec::Feature};

use crate::*;

const OK: Result<(), Status> = Ok(());

#[test]
fn fault_03_a_fatal_status_fails_what_is_in_flight_and_the_drive_comes_back() {
    let subject = Subject::new("fault=fatal@3");
    assert_eq!(subject.read_all(4), [(Err(Status::FATAL), 0); 4]);
    assert_eq!(subject.works().drive.health().resets, 1);
}

#[test]
fn fault_03_a_queue_can_be_created_while_another_has_not_yet_seen_a_fatal_status() {
    let subject = Subject::new("fault=fatal@1");
    let mut first = subject.reading(1);
    first.ring();
    drop(subject.drive.queue_pair(1).unwrap());
    assert_eq!(subject.drive.health().resets, 1);
    assert_eq!(drain(&mut first)[0].result, Err(Status::FATAL));
}

#[test]
fn fault_04_removal_ends_the_waiting_of_every_thread() {
    let subject = Subject::of(&Target { timeout: None, ..target("latency=1h,fault=remove@12") });
    let queues = [(); 3].map(|()| subject.reading(4));
    thread::scope(|scope| {
        for mut queue in queues {
            let namespace = subject.namespace();
            scope.spawn(move || {
                let mut all = drain(&mut queue);
                assert!(all.iter().all(|done| done.result == Err(Status::REMOVED)));
                queue.submit_read(&namespace, 0, all.remove(0).buffer.unwrap(), 0).unwrap();
                assert_eq!(queue.wait().result, Err(Status::REMOVED));
            });
        }
    });
    assert!(matches!(subject.drive.queue_pair(1), Err(Error::Removed)));
}

#[test]
fn fault_16_reordering_a_lagging_head_and_rings_of_two() {
    for ring in ["", ",fault=mqes=1", ",thread=1"] {
        let subject = Subject::of(&Target {
            timeout: None,
            ..target(&format!("mdts=1,fault=reorder,fault=lagging_head{ring}"))
        });
        assert_eq!(subject.works().drive.health().resets, 0);
    }
}

#[test]
fn fault_17_completions_of_no_command_are_counted_and_release_nothing() {
    for (fault, strays) in [
        ("duplicate_completion", 8),
        ("stale_completion", 8),
        ("wild_completion", 8),
        ("wrong_queue", 8),
        ("wrong_head", 0),
    ] {
        let subject = Subject::new(&format!("fault={fault}@1+"));
        assert_eq!(subject.read_all(8), [(OK, 0); 8], "{fault}");
        assert_eq!(subject.drive.health().stray_completions, strays, "{fault}");
        subject.works();
    }
}

#[test]
fn fault_18_an_entry_counts_only_once_its_phase_has_come() {
    let subject = Subject::new("fault=late_phase@1+");
    assert_eq!(subject.read_all(40), [(OK, 0); 40]);
    subject.works();
}

#[test]
fn fault_19_a_late_command_is_aborted_and_a_lost_one_takes_a_reset() {
    for (faults, resets) in
        [("stall@2", 0), ("lose_completion@2", 1), ("stall@2,fault=ignore_abort", 1)]
    {
        let subject = Subject::new(&format!("fault={faults}"));
        let started = Instant::now();
        assert_eq!(subject.read_all(3), [(OK, 0), (OK, 1), (OK, 0)], "{faults}");
        let health = subject.drive.health();
        assert!(
            (health.timeouts, health.resets) == (1, resets)
                && started.elapsed() >= Duration::from_millis(90),
            "{health:?}"
        );
    }
    for faults in ["stall@1+", "lose_completion@1+"] {
        assert_eq!(
            Subject::new(&format!("fault={faults}")).read_all(2),
            [(Err(Status::TIMED_OUT), 1); 2],
            "{faults}"
        );
    }
}

#[test]
fn what_was_never_rung_does_not_time_out() {
    let subject = Subject::new("seed=0");
    let mut queue = subject.reading(2);
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(400) {
        assert!(queue.poll().is_none());
    }
    assert!(drain(&mut queue).iter().all(|done| done.result == OK && done.retries == 0));
    assert_eq!(subject.drive.health().timeouts, 0);
}

#[test]
fn fault_20_dma_after_a_timeout_an_abort_or_a_failed_reset_reaches_no_live_buffer() {
    // The drive ignores the Abort and delivers the data late. The queue must still own the buffer
    // then.
    let subject = Subject::new("fault=stall=170,fault=ignore_abort");
    assert_eq!(subject.read_all(1)[0].0, OK);

    // Only the I/O queue gets a short timeout, because admin commands would time out whenever the
    // emulator's thread is starved. The driver gives up after about 4 s, and the stall makes the
    // data arrive well after that.
    let stuck = target("thread=1,fault=stall=12000@1+,fault=ignore_abort,fault=unstoppable");
    let subject = Subject::of(&Target { timeout: None, ..stuck });
    let emulator = subject.drive.emulator().unwrap().clone();
    let mut queue = subject.reading(2);
    queue.set_timeout(Duration::from_millis(100));
    let failed = drain(&mut queue);
    assert!(
        failed.iter().all(|done| done.result == Err(Status::FATAL))
            && subject.drive.health().failure.is_some()
    );
    drop((queue, subject));
    vroom_guest::wait_until("the drive has done its DMA", || emulator.counters().reads == 2);
    assert!(failed.iter().all(|done| done.buffer.as_ref().unwrap()[..] == [POISON; 512]));
    assert_eq!(emulator.violations(), [""; 0]);
}

#[test]
fn fault_21_retries_follow_the_status_and_one_failed_part_fails_its_request() {
    assert_eq!(Subject::new("fault=busy@1,fault=busy@2").read_all(1), [(OK, 2)]);
    let [(Err(status), 5)] = Subject::new("fault=busy@1+").read_all(1)[..] else {
        panic!("no end to the retries")
    };
    assert_eq!(status.words(), "command interrupted");
    let [(Err(status), 0)] = Subject::new("fault=read_error").read_all(1)[..] else {
        panic!("it was retried")
    };
    assert_eq!(status.words(), "unrecovered read error");

    let started = Instant::now();
    assert_eq!(Subject::new("fault=busy=3").read_all(1), [(OK, 1)]);
    assert!(started.elapsed() >= Duration::from_millis(300));

    let subject = Subject::new("mdts=1,fault=busy@3,fault=busy@30,fault=read_error@60").works();
    let mut io = subject.drive.blocking(&subject.namespace()).unwrap();
    let failure = io.read(8, subject.drive.allocate(1 << 20).unwrap()).unwrap_err();
    assert!(
        failure.to_string().contains("2048 blocks at block 8 (byte 4096) failed: unrecovered")
            && failure.buffer.len() == 1 << 20
    );
    drop(io);
    subject.works();
}

#[test]
fn fault_22_a_storm_of_events_holds_no_command_up() {
    let subject = Subject::new("fault=event_storm=500").works();
    let admin = Admin::from(subject.drive.clone());
    assert!((0..100).all(|_| admin.firmware_log().unwrap().active_slot() == 1));
    let health = subject.drive.health();
    assert_eq!((health.event_count, health.events.len()), (500, 32));
    assert_eq!(health.events[0].to_string(), "a temperature beyond a threshold");
}

#[test]
fn features_outlast_a_reset_of_our_own() {
    let subject = Subject::new("seed=0");
    let admin = Admin::from(subject.drive.clone());
    admin.set_feature(Feature::WRITE_CACHE, 0, false, &[]).unwrap();
    subject.drive.reset().unwrap();
    assert_eq!(admin.feature(Feature::WRITE_CACHE, Select::Current).unwrap(), 0);
}

#[test]
fn a_reset_does_not_replace_a_saved_feature_with_an_older_value() {
    let subject = Subject::new("seed=0");
    let admin = Admin::from(subject.drive.clone());
    admin.set_feature(Feature::POWER_STATE, 1, false, &[]).unwrap();
    admin.set_feature(Feature::WRITE_CACHE, 1, false, &[]).unwrap();
    admin.set_feature(Feature::WRITE_CACHE, 0, true, &[]).unwrap();
    subject.drive.reset().unwrap();
    let current = |feature| admin.feature(feature, Select::Current).unwrap();
    assert_eq!([Feature::WRITE_CACHE, Feature::POWER_STATE].map(current), [0, 1]);
}

#[test]
fn a_queue_that_cannot_be_rebuilt_fails_its_requests() {
    let subject = Subject::new("fault=refuse_queue@2");
    let mut queue = subject.reading(2);
    subject.drive.reset().unwrap();
    assert!(drain(&mut queue).iter().all(|done| done.result == Err(Status::FATAL)));
    drop(queue);
    subject.works();
}

#[test]
fn a_busy_queue_collects_events_by_itself() {
    let subject = Subject::new("fault=event_storm=100000");
    let mut io = subject.drive.blocking(&subject.namespace()).unwrap();
    let mut last = subject.drive.health().event_count;
    vroom_guest::wait_until("more events were collected than asking for them does", || {
        (0..1000).for_each(|_| io.read_copied(0, &mut [0; 512]).unwrap());
        let count = subject.drive.health().event_count;
        count - std::mem::replace(&mut last, count) > 16
    });
}
