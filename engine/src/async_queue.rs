//! Requests as futures, for any runtime.

use std::{
    collections::{BTreeMap, HashMap},
    future::poll_fn,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{Arc, Mutex, MutexGuard},
    task::{Poll, Waker},
};

use crate::{
    Buffer, Completion, Direction, Error, Lba, Namespace, Payload, QueuePair, RejectedRequest,
    Request, Result, TransferError,
};

/// A queue pair whose requests are futures. Clones share it.
///
/// Some task must call [`process`](Self::process) whenever the queue's file descriptor is readable.
/// The `tokio` example shows how. Requests beyond the queue's depth wait until there is room.
///
/// Dropping a future is safe. If the drive already has the request, the request runs to its end,
/// and its buffer is freed only then. Dropping the last clone of the queue waits for such requests.
#[derive(Clone)]
pub struct AsyncQueue(Arc<Shared>);

struct Shared {
    descriptor: OwnedFd,
    state: Mutex<State>,
}

struct State {
    queue: QueuePair,
    next_tag: u64,
    /// The requests that wait for room in the queue, by tag.
    backlog: BTreeMap<u64, (Namespace, Request)>,
    /// The requests whose futures still exist, by tag.
    awaited: HashMap<u64, Awaited>,
}

#[derive(Default)]
struct Awaited {
    waker: Option<Waker>,
    outcome: Option<Result<Completion, RejectedRequest>>,
}

impl State {
    /// Submits waiting requests, and collects completions. Returns the wakers of the futures that
    /// are now ready.
    fn advance(&mut self) -> Vec<Waker> {
        let mut wakers = Vec::new();
        loop {
            let (tag, outcome) = if self.queue.in_flight() < self.queue.depth()
                && let Some((tag, (namespace, request))) = self.backlog.pop_first()
            {
                let Err(rejected) = self.queue.submit(&namespace, request, tag) else { continue };
                (tag, Err(rejected))
            } else {
                self.queue.ring();
                let Some(done) = self.queue.poll() else { break };
                (done.tag, Ok(done))
            };
            if let Some(awaited) = self.awaited.get_mut(&tag) {
                awaited.outcome = Some(outcome);
                wakers.extend(awaited.waker.take());
            }
        }
        self.queue.arm();
        wakers
    }
}

/// A guard inside each future. When the future is dropped, it makes the queue forget the request.
struct Interest<'a> {
    queue: &'a AsyncQueue,
    tag: u64,
}

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        let mut state = self.queue.state();
        state.backlog.remove(&self.tag);
        state.awaited.remove(&self.tag);
    }
}

impl AsyncQueue {
    /// Takes over a queue pair.
    ///
    /// # Panics
    /// If the queue pair has requests in flight.
    pub fn new(mut queue: QueuePair) -> Result<Self> {
        assert_eq!(queue.in_flight(), 0, "requests are still in flight");
        let descriptor = queue.descriptor()?;
        let state = State { queue, next_tag: 0, backlog: BTreeMap::new(), awaited: HashMap::new() };
        Ok(Self(Arc::new(Shared { descriptor, state: Mutex::new(state) })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    /// Completes the futures whose requests have finished. This never waits for the drive.
    pub fn process(&self) {
        let wakers = self.state().advance();
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Runs any request.
    pub async fn submit(
        &self,
        namespace: &Namespace,
        request: Request,
    ) -> Result<Completion, RejectedRequest> {
        let interest = {
            let mut state = self.state();
            let tag = state.next_tag;
            state.next_tag += 1;
            state.backlog.insert(tag, (*namespace, request));
            state.awaited.insert(tag, Awaited::default());
            Interest { queue: self, tag }
        };
        self.process();
        poll_fn(|context| {
            let mut state = self.state();
            let awaited = state.awaited.get_mut(&interest.tag).expect("it stays with its future");
            awaited.waker = Some(context.waker().clone());
            awaited.outcome.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Fills `buffer` from `lba`, and hands it back.
    pub async fn read(
        &self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
    ) -> Result<Buffer, TransferError> {
        let done = self.submit(namespace, Request::read(lba, buffer)).await.map_err(with_buffer)?;
        TransferError::check(done, Direction::Read, namespace, lba)
    }

    /// Writes `buffer` to `lba`, and hands it back.
    pub async fn write(
        &self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
    ) -> Result<Buffer, TransferError> {
        let done =
            self.submit(namespace, Request::write(lba, buffer)).await.map_err(with_buffer)?;
        TransferError::check(done, Direction::Write, namespace, lba)
    }

    /// Makes the writes that have completed by now survive a power cut.
    pub async fn flush(&self, namespace: &Namespace) -> Result<()> {
        let done = self.submit(namespace, Request::flush()).await?;
        done.result.map_err(|status| Error::Command { what: "the flush".into(), status })
    }
}

fn with_buffer(rejected: RejectedRequest) -> TransferError {
    let (Payload::Buffer(buffer), _) = rejected.request.into_memory() else {
        unreachable!("it was given one")
    };
    TransferError { error: rejected.reason.into(), buffer }
}

impl AsFd for AsyncQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.descriptor.as_fd()
    }
}

impl AsRawFd for AsyncQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.0.descriptor.as_raw_fd()
    }
}
