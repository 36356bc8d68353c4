//! The I/O path: one thread that passes the kernel's requests to an NVMe queue pair, and returns
//! the results to the kernel.
//!
//! The thread allocates nothing and takes no lock, because the kernel may be waiting for our writes
//! in order to free memory.

use std::{
    fs::File,
    ops::ControlFlow,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use rustix::io::Errno;
use vroom_dma::{Buffer, Context};
use vroom_error::{Error, Rejection, Result};
use vroom_host::ublk::abi::{self, DeviceInfo, IoDescriptor, SECTOR_SHIFT};
use vroom_nvme::{Completion, CompletionMode, Direction, Namespace, Payload, QueuePair, Request};
use vroom_spec::Status;

use crate::{
    channel::{Channel, Event, Wait},
    counters::Counters,
    errno::{errno_for, is_namespace_gone},
    pace::Pace,
};

/// The numbers that identify the file descriptors passed to `Channel::watch`: one tells the thread
/// to exit, and the other signals an interrupt.
const LEAVE: u8 = 0;
const INTERRUPT: u8 = 1;

/// The most times that a request is issued again because the controller failed while the request
/// was in flight. Linux has the same limit.
const MAX_REISSUES: u8 = 5;

/// The queue pair, buffers and settings that one ublk queue uses.
pub struct Resources {
    pub pair: QueuePair,
    /// One buffer for each tag, as large as the largest request.
    pub buffers: Vec<Buffer>,
    pub namespace: Namespace,
    pub mode: CompletionMode,
    pub counters: Arc<Counters>,
}

struct Tag {
    /// `None` while the buffer is in flight in the queue pair.
    buffer: Option<Buffer>,
    request: IoDescriptor,
    reissues: u8,
}

pub struct Relay {
    /// Declared first, so that the channel is dropped before the buffers whose addresses it holds.
    channel: Channel,
    pair: QueuePair,
    tags: Box<[Tag]>,
    namespace: Namespace,
    pace: Pace,
    counters: Arc<Counters>,
    is_namespace_lost: Arc<AtomicBool>,
    /// The descriptor that signals the queue pair's interrupts, in interrupt mode.
    interrupt: Option<OwnedFd>,
    is_interrupt_watched: bool,
    needs_ring: bool,
    has_written: bool,
}

impl Relay {
    /// Sets up a ublk queue, and asks the kernel for a request on every tag. Making `leave`
    /// readable tells [`run`](Self::run) to return.
    pub fn new(
        (device, info, queue): (&File, &DeviceInfo, u16),
        Resources { mut pair, buffers, namespace, mode, counters }: Resources,
        leave: BorrowedFd,
        is_namespace_lost: Arc<AtomicBool>,
    ) -> Result<Self> {
        let mut channel = Channel::new(device, info, queue).context("set a ublk queue up")?;
        channel.map_descriptors(device).context("map a ublk queue")?;
        channel.watch(LEAVE, leave);
        let interrupt =
            (mode == CompletionMode::Interrupt).then(|| pair.descriptor()).transpose()?;
        assert_eq!(buffers.len(), usize::from(info.queue_depth));
        let tag = |(tag, buffer): (u16, Buffer)| {
            assert!(buffer.len() >= info.max_io_buf_bytes as usize);
            #[allow(unsafe_code)]
            // SAFETY: the buffer is large enough, and stays unused in its `Tag` until a request
            // comes.
            unsafe {
                channel.fetch(tag, buffer.as_raw())
            };
            Tag { buffer: Some(buffer), request: IoDescriptor::default(), reissues: 0 }
        };
        let tags = (0..).zip(buffers).map(tag).collect();
        let mut relay = Self {
            channel,
            pair,
            tags,
            namespace,
            pace: Pace::new(mode),
            counters,
            is_namespace_lost,
            interrupt,
            is_interrupt_watched: false,
            needs_ring: false,
            has_written: false,
        };
        relay.channel.enter(Wait::No).context("ask the kernel for requests")?;
        match relay.take_requests() {
            ControlFlow::Continue(_) => Ok(relay),
            ControlFlow::Break(ended) => {
                let reason = ended.err().unwrap_or(Errno::NODEV);
                Ok(Err(reason).context("ask the kernel for requests")?)
            }
        }
    }

    /// Serves until the device is stopped or `leave` becomes readable. Then flushes the drive, if
    /// this queue has written.
    pub fn run(mut self) -> Result<()> {
        let ended = self.serve();
        let Self { channel, mut pair, namespace, has_written, .. } = self;
        drop(channel);
        while pair.in_flight() > 0 {
            drop(pair.wait());
        }
        let flushed = if has_written { pair.flush(&namespace) } else { Ok(()) };
        ended.context("serve the kernel's requests").map_err(Error::from).and(flushed)
    }

    fn serve(&mut self) -> std::io::Result<()> {
        loop {
            let mut was_busy = match self.take_requests() {
                ControlFlow::Continue(has_taken) => has_taken,
                ControlFlow::Break(ended) => return Ok(ended?),
            };
            self.ring();
            while let Some(done) = self.pair.poll() {
                self.complete(done);
                was_busy = true;
            }
            self.ring();
            if let Some(interrupt) = &self.interrupt {
                self.pair.arm();
                if !std::mem::replace(&mut self.is_interrupt_watched, true) {
                    self.channel.watch(INTERRUPT, interrupt.as_fd());
                }
            }
            let wait = self.pace.wait(was_busy, || self.pair.next_deadline().is_some());
            self.channel.enter(wait)?;
        }
    }

    #[inline]
    fn ring(&mut self) {
        if std::mem::take(&mut self.needs_ring) {
            self.pair.ring();
        }
    }

    /// Issues the kernel's new requests. Returns `Continue` with whether there were any, or `Break`
    /// when the queue must end.
    #[inline]
    fn take_requests(&mut self) -> ControlFlow<Result<(), Errno>, bool> {
        let mut has_taken = false;
        while let Some(event) = self.channel.next_event() {
            match event {
                Event::Request { tag, request } => {
                    let state = &mut self.tags[usize::from(tag)];
                    (state.request, state.reissues, has_taken) = (request, 0, true);
                    self.issue(tag);
                }
                Event::Readable(INTERRUPT) => self.is_interrupt_watched = false,
                Event::Readable(_) | Event::Ended(Errno::NODEV) => {
                    return ControlFlow::Break(Ok(()));
                }
                Event::Ended(error) => return ControlFlow::Break(Err(error)),
            }
        }
        ControlFlow::Continue(has_taken)
    }

    #[inline]
    fn issue(&mut self, tag: u16) {
        // Once the namespace is gone, fail every request. A new namespace may get the same ID, and
        // must not receive writes meant for the old one.
        if self.is_namespace_lost.load(Ordering::Relaxed) {
            return self.commit(tag, Err(Errno::IO));
        }
        match self.submit(tag) {
            Ok(()) => self.needs_ring = true,
            Err(Rejection::Unsupported(_)) => self.fail(tag, Errno::OPNOTSUPP),
            Err(_) => self.commit(tag, Err(Errno::IO)),
        }
    }

    #[inline]
    fn submit(&mut self, tag: u16) -> Result<(), Rejection> {
        let namespace = &self.namespace;
        let Tag { buffer: resting, request, .. } = &mut self.tags[usize::from(tag)];
        let operation = request.op_flags as u8;
        let is_fua = request.op_flags & abi::IO_F_FUA != 0;
        // Handle a flush before looking at the start sector, which the kernel sets to all ones for
        // a flush.
        if operation == abi::OP_FLUSH {
            return self.pair.submit_flush(namespace, tag.into());
        }
        self.has_written |= operation != abi::OP_READ;
        let bytes = u64::from(request.nr_sectors) << SECTOR_SHIFT;
        let lba = namespace.blocks_in(request.start_sector.saturating_mul(1 << SECTOR_SHIFT))?;
        let general = match operation {
            abi::OP_READ | abi::OP_WRITE => {
                let fits = |buffer: &mut Buffer| (1..=buffer.capacity() as u64).contains(&bytes);
                let mut buffer = resting.take_if(fits).ok_or(Rejection::Empty)?;
                if buffer.len() != bytes as usize {
                    buffer.set_window(0..bytes as usize);
                }
                let direction = match operation {
                    abi::OP_READ => Direction::Read,
                    _ => Direction::Write,
                };
                if is_fua && direction == Direction::Write {
                    Request::write(lba, buffer)
                } else {
                    let submitted =
                        self.pair.submit_transfer(direction, namespace, lba, buffer, tag.into());
                    return submitted.map_err(|rejected| {
                        *resting = Some(rejected.buffer);
                        rejected.reason
                    });
                }
            }
            abi::OP_DISCARD => {
                return self.pair.submit_trim(
                    namespace,
                    lba,
                    namespace.blocks_in(bytes)?,
                    tag.into(),
                );
            }
            abi::OP_WRITE_ZEROES => Request::write_zeroes(lba, namespace.blocks_in(bytes)?),
            _ => return Err(Rejection::Unsupported("that operation")),
        };
        let general = if is_fua { general.fua() } else { general };
        self.pair.submit(namespace, general, tag.into()).map_err(|rejected| {
            if let (Payload::Buffer(buffer), _) = rejected.request.into_memory() {
                *resting = Some(buffer);
            }
            rejected.reason
        })
    }

    #[inline]
    fn complete(&mut self, done: Completion) {
        let tag = done.tag as u16;
        let state = &mut self.tags[usize::from(tag)];
        let bytes = done.buffer.as_ref().map_or(0, |buffer| buffer.len());
        if done.buffer.is_some() {
            state.buffer = done.buffer;
        }
        match done.result {
            Ok(()) => self.commit(tag, Ok(bytes)),
            // The controller has been reset. If the reset did not help, the retry fails at once.
            Err(Status::FATAL) if state.reissues < MAX_REISSUES => {
                state.reissues += 1;
                self.issue(tag);
            }
            Err(status) => {
                self.is_namespace_lost.fetch_or(is_namespace_gone(status), Ordering::Relaxed);
                self.fail(tag, errno_for(status));
            }
        }
    }

    /// Fails a request. For a read, write or flush, EOPNOTSUPP becomes EIO: the kernel takes
    /// EOPNOTSUPP to mean that the request was optional, so `fsync` would succeed after a failed
    /// flush.
    #[cold]
    fn fail(&mut self, tag: u16, error: Errno) {
        let operation = self.tags[usize::from(tag)].request.op_flags as u8;
        let is_essential = matches!(operation, abi::OP_READ | abi::OP_WRITE | abi::OP_FLUSH);
        let error = if error == Errno::OPNOTSUPP && is_essential { Errno::IO } else { error };
        self.commit(tag, Err(error));
    }

    #[inline]
    fn commit(&mut self, tag: u16, result: Result<usize, Errno>) {
        let Tag { buffer, request, .. } = &self.tags[usize::from(tag)];
        let Counters { reads, read_bytes, writes, written_bytes, errors } = &*self.counters;
        match (result, request.op_flags as u8) {
            (Ok(bytes), abi::OP_READ) => {
                reads.add(1);
                read_bytes.add(bytes as u64);
            }
            (Ok(bytes), abi::OP_WRITE) => {
                writes.add(1);
                written_bytes.add(bytes as u64);
            }
            (Ok(_), _) => {}
            (Err(_), _) => errors.add(1),
        }
        let result = result.map_or_else(|error| -error.raw_os_error(), |bytes| bytes as i32);
        let buffer = buffer.as_ref().expect("the drive is done with it");
        #[allow(unsafe_code)]
        // SAFETY: the buffer's window always starts at offset 0, so its full capacity is available.
        // The buffer stays unused in its `Tag` until the next request.
        unsafe {
            self.channel.commit(tag, result, buffer.as_raw())
        };
    }
}
