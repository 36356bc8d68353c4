//! Tests of the drive's event record, which holds everything other than ordinary completions.

use vroom::{Admin, Event, EventCursor, EventKind, Request};

use crate::*;

impl Subject {
    pub fn events(&self) -> Vec<Event> {
        self.drive.events_since(EventCursor::default()).list
    }

    pub fn event_kinds(&self) -> Vec<EventKind> {
        self.events().iter().map(|event| event.kind).collect()
    }
}

#[test]
fn a_healthy_drive_has_no_events_from_opening_to_shutdown() {
    let subject = Subject::new("").works();
    let shutdown = subject.drive.shutdown();
    drop(subject);
    assert_eq!(shutdown.events_since(EventCursor::default()).list, []);
}

#[test]
fn an_error_names_its_time_its_command_and_its_status() {
    let subject = Subject::new("mdts=1,fault=read_error@2");
    let mut queue = subject.drive.queue_pair(1).unwrap();
    let before = std::time::Instant::now();
    let read = Request::read(100, subject.drive.allocate(20 << 10).unwrap());
    queue.submit(&subject.namespace(), read, 0).unwrap();
    assert!(queue.wait().result.is_err());

    let [event] = &subject.events()[..] else { panic!("{:?}", subject.events()) };
    assert!(event.at >= before && event.at <= std::time::Instant::now());
    assert_eq!(
        event.to_string(),
        "error: Read of 16 blocks at block 116 in namespace 1: \
         unrecovered read error (NVMe status 0x281)"
    );
}

#[test]
fn each_step_of_a_recovery_is_recorded_in_order() {
    use EventKind::*;
    for (fault, expected) in [
        ("busy", &[Retry][..]),
        ("stall", &[Timeout, Abort, Retry]),
        ("lose_completion", &[Timeout, Reset, Retry]),
        ("fatal", &[Reset, Error]),
        ("remove", &[Reset, ControllerFailure, Error]),
        ("wild_completion", &[StrayCompletion]),
    ] {
        let subject = Subject::new(&format!("fault={fault}"));
        subject.read_all(1);
        assert_eq!(subject.event_kinds(), expected, "{fault}");
    }
}

#[test]
fn an_admin_commands_failure_is_recorded_apart() {
    let subject = Subject::new("");
    assert!(Admin::from(subject.drive.clone()).read_log(0x55, 0, 0, &mut [0; 4]).is_err());
    assert_eq!(subject.event_kinds(), [EventKind::AdminError]);
    assert_eq!(subject.events()[0].command.unwrap().name, "Get Log Page");
}

#[test]
fn a_storm_is_counted_exactly() {
    let subject = Subject::new("fault=wild_completion@1+");
    (0..30).for_each(|_| drop(subject.read_all(100)));
    let events = subject.drive.events_since(EventCursor::default());
    assert_eq!(events.counts[EventKind::StrayCompletion], 3000);
    assert_eq!(events.list.len() as u64 + events.dropped, 3000);
}

#[test]
fn asynchronous_events_are_recorded() {
    let subject = Subject::new("fault=event_storm=2");
    assert_eq!(subject.drive.health().event_count, 2);
    assert_eq!(subject.event_kinds(), [EventKind::AsyncEvent; 2]);
}

#[test]
fn a_failed_shutdown_can_be_read_after_the_drive_is_closed() {
    let subject = Subject::new("fault=remove");
    let mut queue = subject.reading(1);
    queue.ring();
    let shutdown = subject.drive.shutdown();
    let cursor = subject.drive.events_since(EventCursor::default()).next;
    drop((queue, subject));
    assert_eq!(shutdown.events_since(cursor).counts[EventKind::ControllerFailure], 1);

    shutdown.report(Error::Fatal);
    let last = shutdown.events_since(cursor).list.pop().unwrap();
    assert_eq!(last.kind, EventKind::ShutdownFailure);
}
