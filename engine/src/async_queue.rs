//! Requests as futures, for any runtime.
//!
//! The functions that every request passes through are `#[inline]`, so that the compiler can
//! optimise them together with the calling program.

use std::{
    collections::VecDeque,
    future::poll_fn,
    mem,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker, ready},
};

use slab::Slab;

use crate::{
    Buffer, Completion, Direction, Error, Lba, Namespace, Payload, QueuePair, Rejected,
    RejectedRequest, Request, Result, TransferError,
};

/// A queue pair whose requests are futures. Clones share it.
///
/// Some task must call [`process`](Self::process) whenever the queue's file descriptor is readable.
/// The `tokio` example shows how. A future only queues its request, and makes the descriptor
/// readable. `process` then hands all such requests to the drive with one doorbell write. Requests
/// beyond the queue's depth wait until there is room.
///
/// Dropping a future is safe. If its request has already entered the queue pair, the request runs
/// to completion, and its buffer is freed only then. Dropping the last clone of the queue waits for
/// those requests to complete.
///
/// ```
/// use std::{pin::pin, task::{Context, Poll, Waker}};
///
/// let drive = vroom::Drive::open(&"emu".parse()?)?;
/// let namespace = drive.namespace()?;
/// let queue = drive.async_queue(8)?;
/// let mut read = pin!(queue.read(&namespace, 0, drive.allocate(4096)?));
///
/// // A runtime would sleep here until the descriptor is readable.
/// let buffer = loop {
///     match read.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
///         Poll::Ready(outcome) => break outcome?,
///         Poll::Pending => queue.process(),
///     }
/// };
/// assert_eq!(buffer.len(), 4096);
/// # Ok::<(), vroom::Error>(())
/// ```
#[derive(Clone)]
pub struct AsyncQueue(Arc<Shared>);

struct Shared {
    descriptor: OwnedFd,
    state: Mutex<State>,
}

struct State {
    queue: QueuePair,
    /// The state of each request. A request's key in this slab is also its tag in the queue pair.
    requests: Slab<Life>,
    /// The requests that wait for room in the queue, oldest first. Whenever this list is not empty,
    /// the queue is full.
    backlog: VecDeque<(usize, Namespace, Request)>,
    /// Whether a call to `process` is pending: new requests are waiting for a doorbell write, and
    /// the queue's file descriptor has already been made readable for them.
    is_process_due: bool,
    /// The memory in which `process` collects wakers. It is kept so that `process` need not allocate.
    wakers: Vec<Waker>,
}

/// The state of a request.
enum Life {
    /// The request is in the backlog or in the queue. The waker is `None` if the request's future
    /// was dropped.
    Running(Option<Waker>),
    Completed(Completion),
    /// The queue rejected the request when it was submitted from the backlog.
    Rejected(RejectedRequest),
}

impl State {
    #[inline(always)]
    fn has_room(&self) -> bool {
        self.queue.in_flight() < self.queue.depth()
    }

    /// Stores the outcome of the request `key`, and adds its waker to `wakers`. If the request's
    /// future was dropped, removes the request instead.
    #[inline(always)]
    fn settle(&mut self, key: usize, outcome: Life) {
        let life = &mut self.requests[key];
        if let Life::Running(waker) = life
            && let Some(waker) = waker.take()
        {
            // The waker has been taken, so the old value owns nothing. `mem::forget` keeps the
            // compiler from generating drop code for that value.
            mem::forget(mem::replace(life, outcome));
            self.wakers.push(waker);
        } else {
            self.requests.remove(key);
        }
    }

    #[cold]
    fn take_rejection(&mut self, key: usize) -> RejectedRequest {
        let Life::Rejected(rejected) = self.requests.remove(key) else {
            unreachable!("the request was rejected")
        };
        rejected
    }

    /// Moves requests from the backlog to the queue. Returns whether at least one request was
    /// submitted.
    fn submit_backlog(&mut self) -> bool {
        let before = self.queue.in_flight();
        while self.has_room()
            && let Some((key, namespace, request)) = self.backlog.pop_front()
        {
            if matches!(self.requests[key], Life::Running(None)) {
                self.requests.remove(key);
            } else if let Err(rejected) = self.queue.submit(&namespace, request, key as u64) {
                self.settle(key, Life::Rejected(rejected));
            }
        }
        self.queue.in_flight() > before
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.is_process_due = false;
        loop {
            self.queue.ring();
            while let Some(done) = self.queue.poll() {
                self.settle(done.tag as usize, Life::Completed(done));
            }
            if self.backlog.is_empty() || !self.submit_backlog() {
                break;
            }
        }
        self.queue.arm();
    }
}

/// A future's claim on the outcome of its request. Dropping it abandons the request.
struct Ticket<'a> {
    queue: &'a AsyncQueue,
    /// The request's key in `State::requests`. It is `None` before the request has started, and
    /// after its outcome has been taken.
    key: Option<usize>,
}

impl Ticket<'_> {
    /// Starts the request. `place` is called with the request's key, and must put the request in
    /// the queue or in the backlog.
    #[inline(always)]
    fn start<E>(
        &mut self,
        context: &Context,
        place: impl FnOnce(&mut State, usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let waker = context.waker().clone();
        let state = &mut *self.queue.state();
        let key = state.requests.vacant_key();
        place(state, key)?;
        self.key = Some(state.requests.insert(Life::Running(Some(waker))));
        if !state.is_process_due {
            state.is_process_due = true;
            state.queue.wake();
        }
        Ok(())
    }

    #[inline(always)]
    fn poll(&mut self, context: &Context) -> Poll<Result<Completion, RejectedRequest>> {
        let key = self.key.expect("a future ends once");
        let mut state = self.queue.state();
        let done = match &mut state.requests[key] {
            Life::Completed(done) => Completion { buffer: done.buffer.take(), ..*done },
            Life::Running(Some(waker)) => {
                waker.clone_from(context.waker());
                return Poll::Pending;
            }
            _ => {
                self.key = None;
                return Poll::Ready(Err(state.take_rejection(key)));
            }
        };
        self.key = None;
        // The buffer has been taken, so the removed entry owns nothing. `mem::forget` keeps the
        // compiler from generating drop code for that entry.
        mem::forget(state.requests.remove(key));
        Poll::Ready(Ok(done))
    }
}

impl Drop for Ticket<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.queue.abandon(key);
        }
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
        let state = State {
            requests: Slab::with_capacity(queue.depth()),
            backlog: VecDeque::new(),
            is_process_due: false,
            wakers: Vec::with_capacity(queue.depth()),
            queue,
        };
        Ok(Self(Arc::new(Shared { descriptor, state: Mutex::new(state) })))
    }

    #[inline(always)]
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap()
    }

    /// Hands the queued requests to the drive, and completes the futures whose requests have
    /// finished. This never waits for the drive.
    #[inline]
    pub fn process(&self) {
        let mut state = self.state();
        state.advance();
        if !state.wakers.is_empty() {
            // Release the lock before waking. A waker may poll its future at once, and polling
            // takes the same lock.
            let mut wakers = mem::take(&mut state.wakers);
            drop(state);
            wakers.drain(..).for_each(Waker::wake);
            self.state().wakers = wakers;
        }
    }

    #[cold]
    fn abandon(&self, key: usize) {
        let mut state = self.state();
        let left = match &mut state.requests[key] {
            life @ Life::Running(_) => mem::replace(life, Life::Running(None)),
            _ => state.requests.remove(key),
        };
        // Release the lock first. Dropping a waker may drop a task that holds other futures of this
        // queue, and dropping those futures takes the same lock.
        drop(state);
        drop(left);
    }

    /// Runs any request.
    #[inline]
    pub async fn submit(
        &self,
        namespace: &Namespace,
        request: Request,
    ) -> Result<Completion, RejectedRequest> {
        let mut ticket = Ticket { queue: self, key: None };
        let mut unsent = Some(request);
        poll_fn(|context| {
            let Some(request) = unsent.take() else { return ticket.poll(context) };
            ticket.start(context, |state, key| {
                if state.has_room() {
                    return state.queue.submit(namespace, request, key as u64);
                }
                state.backlog.push_back((key, *namespace, request));
                Ok(())
            })?;
            Poll::Pending
        })
        .await
    }

    #[inline(always)]
    fn transfer<const IS_READ: bool>(
        &self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
    ) -> impl Future<Output = Result<Buffer, TransferError>> + Send {
        let mut ticket = Ticket { queue: self, key: None };
        let mut unsent = Some(buffer);
        poll_fn(
            #[inline(always)]
            move |context| {
                let direction = if IS_READ { Direction::Read } else { Direction::Write };
                let Some(buffer) = unsent.take() else {
                    let done = ready!(ticket.poll(context)).map_err(with_buffer)?;
                    return Poll::Ready(TransferError::check(done, direction, namespace, lba));
                };
                let started = ticket.start(context, |state, key| {
                    if state.has_room() {
                        return state
                            .queue
                            .submit_transfer(direction, namespace, lba, buffer, key as u64);
                    }
                    let request = if IS_READ {
                        Request::read(lba, buffer)
                    } else {
                        Request::write(lba, buffer)
                    };
                    state.backlog.push_back((key, *namespace, request));
                    Ok(())
                });
                started.map_err(|Rejected { reason, buffer }| TransferError {
                    error: reason.into(),
                    buffer,
                })?;
                Poll::Pending
            },
        )
    }

    /// Fills `buffer` with the blocks that start at `lba`, and returns the buffer.
    #[inline]
    pub fn read(
        &self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
    ) -> impl Future<Output = Result<Buffer, TransferError>> + Send {
        self.transfer::<true>(namespace, lba, buffer)
    }

    /// Writes `buffer` to the blocks that start at `lba`, and returns the buffer.
    #[inline]
    pub fn write(
        &self,
        namespace: &Namespace,
        lba: Lba,
        buffer: Buffer,
    ) -> impl Future<Output = Result<Buffer, TransferError>> + Send {
        self.transfer::<false>(namespace, lba, buffer)
    }

    /// Makes the writes that have completed by now survive a power cut.
    pub async fn flush(&self, namespace: &Namespace) -> Result<()> {
        let done = self.submit(namespace, Request::flush()).await?;
        done.result.map_err(|status| Error::Command { what: "the flush".into(), status })
    }
}

#[cold]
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
