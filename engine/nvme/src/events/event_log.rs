//! Keeps a drive's latest events, and counts all of them.

use std::{
    collections::VecDeque,
    fmt,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
};

use super::{Event, EventCounts, EventKind, KINDS};

/// How many events of each kind the log keeps. Each kind has its own limit, so that a flood of
/// retries cannot push the reset that preceded them out of the log.
const KEPT_OF_EACH_KIND: usize = 1024;
/// The capacity of the inbox, the channel in which new events wait while another thread has the
/// event history locked.
const INBOX_EVENTS: usize = 256;

/// A place in a drive's log of events. The default is the log's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EventCursor(u64);

/// The events after a cursor.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Events {
    /// The events that the log still has, oldest first. It keeps the latest 1,024 of each kind.
    pub list: Vec<Event>,
    /// How many events after the cursor are missing from `list`, because the log has not kept them.
    pub dropped: u64,
    /// The cursor from which to read next time.
    pub next: EventCursor,
    /// The exact number of events of each kind since the drive was opened, including events before
    /// the cursor.
    pub counts: EventCounts,
}

/// One drive's log of events. Clones refer to the same log. `Display` prints the name by which log
/// messages refer to the drive.
#[derive(Clone)]
pub struct EventLog(Arc<Shared>);

struct Shared {
    drive_number: u64,
    counts: [AtomicU64; KINDS],
    history: Mutex<History>,
    /// Holds the events that are recorded while another thread has `history` locked. This is needed
    /// because `poll` records events, and must not wait for a lock.
    inbox: SyncSender<Event>,
    /// How many events were dropped because the inbox was full, since the inbox was last emptied.
    overflow: AtomicU64,
}

struct History {
    by_kind: [VecDeque<(EventCursor, Event)>; KINDS],
    end: EventCursor,
    inbox: Receiver<Event>,
}

impl History {
    fn push(&mut self, event: Event) {
        let kept = &mut self.by_kind[event.kind as usize];
        if kept.len() == KEPT_OF_EACH_KIND {
            kept.pop_front();
        }
        kept.push_back((self.end, event));
        self.end.0 += 1;
    }

    fn empty_inbox(&mut self, overflow: &AtomicU64) {
        for _ in 0..INBOX_EVENTS {
            let Ok(event) = self.inbox.try_recv() else { break };
            self.push(event);
        }
        self.end.0 += overflow.swap(0, Relaxed);
    }
}

impl Default for EventLog {
    fn default() -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);
        let (sender, inbox) = sync_channel(INBOX_EVENTS);
        let history = History { by_kind: Default::default(), end: EventCursor(0), inbox };
        Self(Arc::new(Shared {
            drive_number: NEXT_NUMBER.fetch_add(1, Relaxed),
            counts: Default::default(),
            history: Mutex::new(history),
            inbox: sender,
            overflow: AtomicU64::new(0),
        }))
    }
}

impl EventLog {
    /// Adds an event, and writes it to the text log. This never waits for another thread.
    #[cold]
    pub fn record(&self, event: Event) {
        let level = match event.kind {
            EventKind::ControllerFailure | EventKind::ShutdownFailure => log::Level::Error,
            EventKind::AdminError | EventKind::AsyncEvent => log::Level::Info,
            _ => log::Level::Warn,
        };
        log::log!(target: "vroom_nvme::events", level, "{self}: {event}");

        let Shared { counts, history, inbox, overflow, .. } = &*self.0;
        counts[event.kind as usize].fetch_add(1, Relaxed);
        if let Ok(mut history) = history.try_lock() {
            history.empty_inbox(overflow);
            history.push(event);
        } else if inbox.try_send(event).is_err() {
            overflow.fetch_add(1, Relaxed);
        }
    }

    /// How many events of each kind there have been.
    pub fn counts(&self) -> EventCounts {
        EventCounts(self.0.counts.each_ref().map(|count| count.load(Relaxed)))
    }

    /// The events from `cursor` on.
    pub fn since(&self, cursor: EventCursor) -> Events {
        let mut history = self.0.history.lock().unwrap_or_else(PoisonError::into_inner);
        history.empty_inbox(&self.0.overflow);
        let mut found = Vec::new();
        for kept in &history.by_kind {
            let first = kept.partition_point(|(place, _)| *place < cursor);
            found.extend(kept.range(first..).cloned());
        }
        let next = history.end;
        drop(history);

        found.sort_by_key(|(place, event)| (event.at, *place));
        Events {
            dropped: next.0.saturating_sub(cursor.0) - found.len() as u64,
            list: found.into_iter().map(|(_, event)| event).collect(),
            next,
            counts: self.counts(),
        }
    }
}

impl fmt::Display for EventLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "drive {}", self.0.drive_number)
    }
}

impl fmt::Debug for EventLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventLog({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_is_counted_exactly_and_pushes_out_no_other_kind() {
        let log = EventLog::default();
        log.record(Event::new(EventKind::Reset));
        (0..5000).for_each(|_| log.record(Event::new(EventKind::Retry)));
        let events = log.since(EventCursor::default());
        assert_eq!(events.list[0].kind, EventKind::Reset);
        assert_eq!(events.list.len(), 1 + KEPT_OF_EACH_KIND);
        assert_eq!(events.dropped, 5000 - KEPT_OF_EACH_KIND as u64);
        assert_eq!(events.counts[EventKind::Retry], 5000);
        assert_eq!(log.since(events.next).list, []);
    }

    #[test]
    fn recording_does_not_wait_for_a_reader() {
        let log = EventLog::default();
        let reading = log.0.history.lock().unwrap();
        (0..INBOX_EVENTS + 3).for_each(|_| log.record(Event::new(EventKind::Error)));
        drop(reading);
        let events = log.since(EventCursor::default());
        assert_eq!(events.list.len(), INBOX_EVENTS);
        assert_eq!(events.dropped, 3);
        assert_eq!(events.counts[EventKind::Error], INBOX_EVENTS as u64 + 3);
    }
}
