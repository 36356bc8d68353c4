//! Runs one fio job: submits fio's I/O units to the job's queue pairs, and returns the finished
//! units to fio. Errors are reported to fio as errno values.

mod special;

use std::{
    error::Error,
    fmt::Display,
    mem,
    time::{Duration, Instant},
};

use vroom::{
    Buffer, Completion, CompletionMode, Direction, Namespace, QueuePair, Rejected, Rejection,
    Status, dma::MemoryHold, spec::status_code::CAPACITY_EXCEEDED,
};

use crate::{
    Result,
    abi::{Action, IoU, ThreadData, log_error},
    counts::{self, CountsFile},
    device::{Device, IoMode},
    devices::DeviceRequest,
    names, numa,
    port::Port,
    registry, settings,
};

/// The most I/O errors that a job logs. Without a limit, a bad drive could flood the log when
/// `continue_on_error` is set.
const MAX_LOGGED_ERRORS: u32 = 20;

/// One of fio's I/O units, and the DMA buffer that it points to. A request's tag is its unit's
/// index.
struct Unit {
    io_u: IoU,
    buffer: Option<Buffer>,
}

pub struct Job {
    td: ThreadData,
    ports: Vec<Port>,
    /// For each of fio's files: the index in `ports` of the queue pair that serves the file, and
    /// the file's namespace.
    files: Vec<(usize, Namespace)>,
    io_modes: Vec<IoMode>,
    /// A copy of `files` that stops before the first file with a non-default `IoMode` (extended
    /// blocks, appends or data placement). The fast path looks files up here.
    plain_files: Vec<(usize, Namespace)>,
    units: Vec<Unit>,
    /// Keeps the memory of the units' buffers alive. fio goes on using that memory even if a failed
    /// queue never returns a unit's buffer.
    memory: Vec<MemoryHold>,
    /// The finished units. The first `reported` of them have been reported to fio. The latest
    /// batch, which fio is now fetching, starts at index `offered`.
    finished: Vec<IoU>,
    offered: usize,
    reported: usize,
    /// The errno of a failed flush. We keep it until the job ends, because fio clears the job's
    /// error whenever it continues after another error.
    flush_error: Option<i32>,
    /// Whether the drive has failed permanently. The buffers of the units that were in flight have
    /// then been detached.
    is_dead: bool,
    /// Whether the job's queues have interrupts, so that it can sleep.
    may_sleep: bool,
    logged_errors: u32,
    counts_file: Option<CountsFile>,
}

impl Job {
    pub fn new(td: ThreadData) -> Self {
        let depth = td.number(c"iodepth") as usize;
        Self {
            td,
            ports: Vec::new(),
            files: Vec::new(),
            io_modes: Vec::new(),
            plain_files: Vec::new(),
            units: Vec::with_capacity(depth),
            memory: Vec::new(),
            finished: Vec::with_capacity(2 * depth),
            offered: 0,
            reported: 0,
            flush_error: None,
            is_dead: false,
            may_sleep: false,
            logged_errors: 0,
            counts_file: None,
        }
    }

    /// Opens the job's drives and creates its queues. Call this on the job's own thread. `close`
    /// must be called afterwards, even if this fails.
    pub fn start(&mut self) -> Result<()> {
        let request = DeviceRequest::of(self.td)?;
        let demand = request.demand();
        let neighbours = registry::start_job(self.td, &demand)?;
        numa::move_job(self.td, &demand.nodes, neighbours)?;
        self.add_files(request.start()?)?;
        self.counts_file = CountsFile::open(self.td)?;
        if self.ports.is_empty() { Err(names::NO_DEVICE.into()) } else { Ok(()) }
    }

    /// Opens any files that fio has added since the job started. That happens when it replays an
    /// I/O log in chunks.
    pub fn find_new_files(&mut self) -> Result<()> {
        if self.files.len() == self.td.files().len() {
            return Ok(());
        }
        self.add_files(DeviceRequest::of(self.td)?.start()?)
    }

    fn add_files(&mut self, all: Vec<Device>) -> Result<()> {
        for device in all.into_iter().skip(self.files.len()) {
            let known =
                self.ports.iter().position(|port| port.drive.is_same_controller(&device.drive));
            if known.is_none() {
                let ramp_time = Duration::from_micros(self.td.size(c"ramp_time", 0));
                let iodepth = self.td.number(c"iodepth") as usize;
                self.ports.push(Port::new(&device, iodepth, ramp_time)?);
            }
            self.may_sleep = device.drive.completion_mode() != CompletionMode::Poll;
            let port = known.unwrap_or(self.ports.len() - 1);
            if device.io_mode == IoMode::default() && self.plain_files.len() == self.files.len() {
                self.plain_files.push((port, device.namespace));
            }
            self.files.push((port, device.namespace));
            self.io_modes.push(device.io_mode);
        }
        Ok(())
    }

    pub fn add_unit(&mut self, io_u: IoU) {
        self.units.push(Unit { io_u, buffer: None });
    }

    pub fn depth(&self) -> usize {
        self.units.len()
    }

    /// Points fio's units at DMA memory, so that no I/O needs a copy.
    pub fn adopt_units(&mut self) -> Result<()> {
        let all: Vec<_> = self.units.iter().map(|unit| unit.io_u).collect();
        let bytes = IoU::check_all(&all, self.td.memory())?;
        if bytes == 0 {
            return Ok(());
        }
        let drive = &self.ports[0].drive;
        let mut domain = drive.domain().clone();
        if self.td.is_given(c"numa_mem_policy") {
            domain = domain.on_node(None);
        }
        let buffers = domain.allocate_many(all.len(), bytes).map_err(|error| {
            registry::explain_shortage(drive, (all.len() * bytes) as u64, error.into())
        })?;
        self.memory.push(buffers[0].hold_memory());
        for (unit, mut buffer) in self.units.iter_mut().zip(buffers) {
            unit.io_u.move_into(&mut buffer);
            unit.buffer = Some(buffer);
        }
        Ok(())
    }

    /// Points the units at DMA memory again, after fio has replaced their buffers. fio does that
    /// when a replayed log has a larger I/O than any before: it waits for all I/O, and then gives
    /// every unit new memory.
    #[cold]
    fn adopt_again(&mut self, io_u: IoU) -> Result<(), i32> {
        if self.is_dead {
            return Err(libc::ENODEV);
        }
        self.adopt_units().map_err(|error| self.log(io_u, error, libc::ENOMEM))
    }

    #[inline(always)]
    pub fn queue(&mut self, io_u: IoU) -> Result<(), i32> {
        // The two calls are inlined separately, so the driver's code is specialised for each
        // direction.
        let is_queued = match io_u.action() {
            Action::Transfer(Direction::Read) => self.queue_as_before(io_u, Direction::Read),
            Action::Transfer(Direction::Write) => self.queue_as_before(io_u, Direction::Write),
            _ => false,
        };
        if is_queued { Ok(()) } else { self.queue_any(io_u) }
    }

    /// The fast path for queuing a unit. It applies if the unit transfers as many bytes as in its
    /// previous I/O, and no other unit is waiting for room in the queue. Returns false if the fast
    /// path does not apply.
    #[inline(always)]
    fn queue_as_before(&mut self, io_u: IoU, direction: Direction) -> bool {
        let is_ready = |buffer: &mut Buffer| {
            io_u.transfers_with(buffer) && buffer.len() as u64 == io_u.bytes()
        };
        let index = io_u.index();
        if let Some((port, namespace)) = self.plain_files.get(io_u.file_number())
            && let Some(Port { queue, backlog, .. }) = self.ports.get_mut(*port)
            && backlog.is_empty()
            && let Ok(lba) = namespace.blocks_in(io_u.offset())
            && let Some(Unit { buffer: place, .. }) = self.units.get_mut(index)
            && let Some(buffer) = place.take_if(is_ready)
        {
            let submitted = queue.submit_transfer(direction, namespace, lba, buffer, index as u64);
            return submitted.map_err(|rejected| *place = Some(rejected.buffer)).is_ok();
        }
        false
    }

    #[inline(never)]
    fn queue_any(&mut self, io_u: IoU) -> Result<(), i32> {
        let port = self.files.get(io_u.file_number()).and_then(|file| self.ports.get_mut(file.0));
        let Some(port) = port else { return Err(libc::EIO) };
        if port.has_room() && port.backlog.is_empty() {
            return self.submit_any(io_u.index());
        }
        port.backlog.push_back(io_u.index());
        Ok(())
    }

    fn ensure_adopted(&mut self, index: usize) -> Result<(), i32> {
        let Unit { io_u, buffer } = &self.units[index];
        if buffer.as_ref().is_some_and(|buffer| io_u.transfers_with(buffer)) {
            Ok(())
        } else {
            self.adopt_again(*io_u)
        }
    }

    /// Submits the unit at `index`, which must not need extended blocks, an append or data
    /// placement. The caller has checked that the unit's queue pair has room.
    fn submit(&mut self, index: usize) -> Result<(), i32> {
        let io_u = self.units[index].io_u;
        let action = io_u.action();
        let bytes = io_u.bytes();
        let tag = index as u64;
        if matches!(action, Action::Transfer(_)) {
            self.ensure_adopted(index)?;
        }
        let (port, namespace) = &self.files[io_u.file_number()];
        let queue = &mut self.ports[*port].queue;
        let place = &mut self.units[index].buffer;
        let lba = namespace.blocks_in(io_u.offset());
        let submitted = match action {
            Action::Transfer(direction) => lba.and_then(|lba| {
                let buffer = take_fitted(place, bytes)?;
                let submitted = queue.submit_transfer(direction, namespace, lba, buffer, tag);
                submitted.map_err(|Rejected { reason, buffer }| {
                    *place = Some(buffer);
                    reason
                })
            }),
            Action::Trim => lba.and_then(|lba| {
                queue.submit_trim(namespace, lba, namespace.blocks_in(bytes)?, tag)
            }),
            Action::Flush => queue.submit_flush(namespace, tag),
            Action::Unknown(_) => Err(Rejection::Unsupported("this kind of I/O")),
        };
        submitted.map_err(|reason| self.refuse(io_u, reason))
    }

    #[cold]
    fn refuse(&mut self, io_u: IoU, reason: Rejection) -> i32 {
        let what = describe(io_u);
        match reason {
            Rejection::ReadOnly => self.log(
                io_u,
                format!("{what} is refused: the job did not start as one that writes"),
                libc::EROFS,
            ),
            _ => self.log(io_u, format!("{what} is refused: {reason}"), libc::EINVAL),
        }
    }

    /// Logs why a unit has failed, unless the job tells fio to ignore such errors silently. Returns
    /// `errno`.
    fn log(&mut self, io_u: IoU, message: impl Display, errno: i32) -> i32 {
        let is_read = io_u.action() == Action::Transfer(Direction::Read);
        if self.td.tolerates(is_read, errno) && self.td.number(c"error_dump") == 0 {
            return errno;
        }
        self.logged_errors = self.logged_errors.saturating_add(1);
        match self.logged_errors {
            ..MAX_LOGGED_ERRORS => log_error(&message.to_string()),
            MAX_LOGGED_ERRORS => log_error(&format!("{message} (later errors are not explained)")),
            _ => {}
        }
        errno
    }

    #[inline]
    pub fn commit(&mut self) {
        self.ports.iter_mut().for_each(|port| port.queue.ring());
    }

    /// Waits until `least` units have finished or `timeout` has passed. Then makes up to `most`
    /// finished units available to fio as events, and returns their number.
    #[inline]
    pub fn reap(&mut self, least: usize, most: usize, timeout: Option<Duration>) -> usize {
        if self.finished.len() - self.reported < most {
            self.finished.drain(..self.reported);
            self.reported = 0;
            let mut deadline = None;
            // This loop has no `pause` instruction, because a `pause` would add to latencies, and
            // QEMU takes a lock for each `pause`.
            loop {
                self.poll();
                let is_late = |timeout| {
                    *deadline.get_or_insert_with(|| Instant::now() + timeout) <= Instant::now()
                };
                if self.finished.len() >= least || timeout.is_some_and(is_late) {
                    break;
                }
                if self.may_sleep {
                    QueuePair::idle_together(
                        self.ports.iter_mut().map(|port| &mut port.queue),
                        deadline,
                    );
                }
            }
        }
        self.offered = self.reported;
        let count = most.min(self.finished.len() - self.reported);
        self.reported += count;
        count
    }

    #[inline]
    pub fn event(&self, index: usize) -> Option<IoU> {
        self.finished.get(self.offered + index).copied()
    }

    #[inline]
    fn poll(&mut self) {
        for port in 0..self.ports.len() {
            while let Some(other) =
                take_successes(&mut self.ports[port].queue, &mut self.units, &mut self.finished)
            {
                self.complete(port, other);
            }
            if !self.ports[port].backlog.is_empty() {
                self.work_off_backlog(port);
            }
        }
    }

    #[cold]
    fn complete(&mut self, port: usize, completion: Completion) {
        let Completion { tag, buffer, result, retries, .. } = completion;
        if buffer.is_some() {
            self.units[tag as usize].buffer = buffer;
        }
        self.ports[port].retries += u64::from(retries);
        let error = result.err().map(|status| self.explain(tag as usize, status));
        self.finish(tag as usize, error);
    }

    #[cold]
    fn explain(&mut self, index: usize, status: Status) -> i32 {
        let Unit { io_u, buffer } = &self.units[index];
        self.is_dead |= matches!(io_u.action(), Action::Transfer(_))
            && buffer.as_ref().is_some_and(|buffer| !io_u.transfers_with(buffer));
        let errno = match status {
            Status::TIMED_OUT => libc::ETIMEDOUT,
            Status::REMOVED => libc::ENODEV,
            _ if status.code() == CAPACITY_EXCEEDED => libc::ENOSPC,
            _ if status.mismatch().is_some() => libc::EILSEQ,
            _ => libc::EIO,
        };
        self.log(*io_u, format!("{} failed: {status}", describe(*io_u)), errno)
    }

    fn finish(&mut self, index: usize, error: Option<i32>) {
        let io_u = self.units[index].io_u;
        self.finished.push(io_u);
        if let Some(errno) = error {
            self.fail(io_u, errno);
        }
    }

    #[cold]
    fn fail(&mut self, io_u: IoU, errno: i32) {
        io_u.set_error(errno);
        // Older releases of fio overlook the error of a flush.
        if io_u.action() == Action::Flush {
            self.td.fail(errno);
            if !self.td.tolerates(false, errno) {
                self.flush_error = Some(errno);
            }
        }
    }

    #[cold]
    fn work_off_backlog(&mut self, port: usize) {
        while self.ports[port].has_room()
            && let Some(index) = self.ports[port].backlog.pop_front()
        {
            if let Err(errno) = self.submit_any(index) {
                self.finish(index, Some(errno));
            }
        }
        self.ports[port].queue.ring();
    }

    /// Flushes what the job wrote, and reports its retries and resets. Returns every error from
    /// those steps.
    pub fn close(mut self) -> Vec<Box<dyn Error>> {
        self.td.fail(self.flush_error.unwrap_or(0));
        let has_written = settings::changes_data(self.td);
        let mut errors = Vec::new();
        for (index, port) in self.ports.iter_mut().enumerate() {
            let written = self.files.iter().filter(|(port, _)| has_written && *port == index);
            errors.extend(port.leave(written.map(|(_, namespace)| *namespace)).err());
        }
        counts::note(&self.ports);
        errors.extend(self.counts_file.and_then(|file| file.append(&self.ports).err()));
        errors
    }
}

/// Moves each read or write that succeeded without a retry from `queue` to `finished`. Stops at the
/// first completion of any other kind, and returns it. Returns `None` when the queue has no more
/// completions.
#[inline(never)]
fn take_successes(
    queue: &mut QueuePair,
    units: &mut [Unit],
    finished: &mut Vec<IoU>,
) -> Option<Completion> {
    loop {
        let done = queue.poll()?;
        if done.buffer.is_none() || done.result.is_err() || done.retries > 0 {
            return Some(done);
        }
        let unit = &mut units[done.tag as usize];
        // `unit.buffer` is `None` while the unit is in flight. Passing that old value to
        // `mem::forget` keeps the compiler from putting a buffer's drop code in this loop.
        mem::forget(mem::replace(&mut unit.buffer, done.buffer));
        finished.push(unit.io_u);
    }
}

/// Takes a unit's buffer out of `place`, and sets the buffer's window to its first `bytes` bytes.
fn take_fitted(place: &mut Option<Buffer>, bytes: u64) -> Result<Buffer, Rejection> {
    let fits = |buffer: &mut Buffer| (1..=buffer.capacity() as u64).contains(&bytes);
    let mut buffer = place.take_if(fits).ok_or(Rejection::Empty)?;
    buffer.set_window(0..bytes as usize);
    Ok(buffer)
}

fn describe(io_u: IoU) -> String {
    let verb = match io_u.action() {
        Action::Transfer(Direction::Read) => "read",
        Action::Transfer(Direction::Write) => "write",
        Action::Trim => "trim",
        Action::Flush => return "a flush".into(),
        Action::Unknown(number) => return format!("an I/O of fio's direction {number}"),
    };
    format!("the {verb} of {} bytes at byte {}", io_u.bytes(), io_u.offset())
}
