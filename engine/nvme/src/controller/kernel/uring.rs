//! Stands in for the controller of one queue pair: it passes each submission entry to the kernel
//! through io_uring, and posts what comes back as a completion entry.
//!
//! Buffers are addressed by this process's virtual addresses, and commands always describe them
//! with an SGL. An SGL data block descriptor then has the layout of an `iovec`, so a list of
//! descriptors can be passed to the kernel's vectored command as it is.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use io_uring::{IoUring, opcode::UringCmd80, types::Fixed};
use vroom_dma::{
    interrupt::Listener,
    mmio::{Register, SoftwareRegister},
};
use vroom_error::{Error, Result};
use vroom_spec::{
    Status,
    command::{CompletionEntry, SGL_LAST_SEGMENT, SubmissionEntry, USES_SGL},
    status_code::{ABORTED_BY_HOST, HOST_PATHING_ERROR, INVALID_NAMESPACE},
};

use super::{
    KernelLink, KernelObserver,
    registered::{self, Registered},
    stable_ring::StableRing,
};
use crate::{
    inventory::Inventory,
    ring::{CompletionPoster, Doorbells, Rings, SubmissionView},
};

/// NVME_URING_CMD_IO, and its vectored form.
const IO: u32 = 0xc048_4e80;
const IO_VEC: u32 = 0xc048_4e81;

/// A flag in `user_data` that marks a command with a registered buffer.
const REGISTERED: u64 = 1 << 63;
const TRIM_RANGE_BYTES: u64 = 16;

/// The io_uring of one queue pair. Only the thread that owns the queue pair ever locks this mutex.
#[derive(Clone)]
pub struct Uring(Arc<Mutex<State>>);

struct State {
    ring: StableRing,
    queue_id: u16,
    submissions: SubmissionView,
    completions: CompletionPoster,
    registered: Registered,
    /// The namespace ID of each file that is registered with the io_uring.
    namespace_ids: Vec<u32>,
    /// The metadata bytes per block of each namespace in `namespace_ids`.
    metadata_bytes: Vec<u64>,
    is_multipath: bool,
    /// The commands in flight. A command's index here, called its place, is in its `user_data`.
    commands: Vec<SubmissionEntry>,
    /// The io_uring submission slot of each entry of `commands`.
    ring_slots: Vec<usize>,
    free_places: Vec<usize>,
    observer: Arc<dyn KernelObserver>,
    /// Whether to use registered buffers. Cleared once the kernel has refused one.
    registers: bool,
    /// The timeout of each command. Zero selects the kernel's default timeout.
    timeout_ms: u32,
    kernel_timeout: Duration,
    allows_short_timeouts: Arc<AtomicBool>,
}

impl Uring {
    /// Creates an io_uring, and connects the doorbells of a new queue pair's NVMe rings to it.
    pub fn new(
        link: &KernelLink,
        inventory: &Inventory,
        queue_id: u16,
        rings: &mut Rings,
        will_sleep: bool,
    ) -> Result<Self> {
        let io = link.io.as_ref().expect("a handle for admin commands makes no queues");
        let mut builder = IoUring::builder();
        builder.dontfork().setup_submit_all();
        // We reap completions ourselves, so the kernel need not interrupt this thread to post them.
        builder.setup_coop_taskrun().setup_taskrun_flag();
        if io.has_polled_queues && !will_sleep {
            builder.setup_iopoll();
        }
        let mut ring = StableRing::new(&builder, rings.entries()).map_err(explain)?;
        let (namespace_ids, mut files): (Vec<_>, Vec<_>) =
            io.namespaces.iter().map(|(id, node)| (*id, node.file.as_raw_fd())).unzip();
        files.push(io.kept_open.as_raw_fd());
        ring.uring.submitter().register_files(&files).map_err(explain)?;
        ring.uring.submitter().register_buffers_sparse(registered::SLOTS).map_err(explain)?;
        allow_one_worker(&ring).map_err(explain)?;
        probe(&mut ring).map_err(explain)?;
        let metadata_bytes = |&id: &u32| {
            let format = inventory.select(Some(id)).ok().and_then(|info| info.metadata);
            format.map_or(0, |format| format.bytes as u64)
        };

        let uring = Self(Arc::new(Mutex::new(State {
            ring,
            queue_id,
            submissions: rings.submissions.view(),
            completions: rings.completions.poster(),
            registered: Registered::new(link.memory.clone()),
            metadata_bytes: namespace_ids.iter().map(metadata_bytes).collect(),
            namespace_ids,
            is_multipath: io.is_multipath,
            commands: vec![SubmissionEntry::default(); rings.entries()],
            ring_slots: vec![0; rings.entries()],
            observer: io.observer.clone(),
            kernel_timeout: io.io_timeout,
            allows_short_timeouts: link.allows_short_timeouts.clone(),
            free_places: (0..rings.entries()).collect(),
            registers: true,
            timeout_ms: 0,
        })));
        link.timeout.into_iter().for_each(|timeout| uring.set_timeout(timeout));
        rings.set_doorbells(Doorbells {
            submission_tail: Register::software(SubmissionTail(uring.clone())),
            completion_head: Register::software(CompletionHead(uring.clone())),
        });
        Ok(uring)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Sets the time after which the kernel aborts a command, and then resets the controller. The
    /// time is raised to the kernel's own timeout unless short timeouts are allowed.
    pub fn set_timeout(&self, timeout: Duration) {
        let mut state = self.state();
        let may_be_short = state.allows_short_timeouts.load(Ordering::Relaxed);
        let timeout = if may_be_short { timeout } else { timeout.max(state.kernel_timeout) };
        state.timeout_ms = timeout.as_millis().clamp(1, u32::MAX.into()) as u32;
    }

    pub fn listen(&self) -> Result<Listener> {
        let listener = Listener::timer_only()?;
        // SAFETY: the ring stays open for as long as `self` lives.
        listener.watch(unsafe { BorrowedFd::borrow_raw(self.state().ring.uring.as_raw_fd()) })?;
        Ok(listener)
    }
}

/// Limits the threads on which io_uring retries a command that could not start at once.
///
/// The first such thread is created inside our system call. Later ones can be created on the return
/// from an interrupt, and a kernel with the x32 ABI, such as Debian's, takes those for 32-bit
/// programs. The nvme driver then cuts the addresses of data and metadata to 32 bits.
fn allow_one_worker(ring: &StableRing) -> io::Result<()> {
    // The zero keeps the limit for unbounded work, such as that on sockets.
    ring.uring.submitter().register_iowq_max_workers(&mut [1, 0])
}

/// Checks that the kernel has every io_uring feature that we need, by sending an invalid
/// `uring_cmd` with a registered buffer. If the kernel has them all, the command reaches the nvme
/// driver, which answers ENOTTY. Otherwise the command never gets that far.
fn probe(ring: &mut StableRing) -> io::Result<()> {
    // Linux 6.13 and 6.14 look the buffer up first, and answer EFAULT if its slot is empty.
    let mut buffer = [0u8; 512];
    registered::set(&ring.uring.submitter(), 0, buffer.as_mut_ptr().cast(), buffer.len())?;
    let unknown = UringCmd80::new(Fixed(0), 0).buf_index(Some(0)).build();
    // SAFETY: the command is refused before it can move any data.
    let slot = unsafe { ring.push(unknown) };
    while ring.uring.completion().is_empty() {
        (ring.uring.submit_and_wait(1))
            .or_else(|error| if is_transient(&error) { Ok(0) } else { Err(error) })?;
    }
    ring.release(slot);
    registered::set(&ring.uring.submitter(), 0, std::ptr::null_mut(), 0)?;
    match ring.uring.completion().next().map_or(0, |answer| -answer.result()) {
        libc::ENOTTY => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM))
}

fn explain(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES) => Error::not_ready(
            "io_uring is disabled here, and the kernel backend needs it",
            "sudo sysctl kernel.io_uring_disabled=0; in a container, allow io_uring in its seccomp profile; or bind the drive",
        ),
        Some(libc::ENOSYS | libc::EINVAL | libc::EOPNOTSUPP) => Error::not_ready(
            "this kernel has no NVMe passthrough through io_uring",
            "use Linux 6.1 or later with CONFIG_IO_URING, or bind the drive",
        ),
        _ => vroom_dma::Error::System { action: "set up io_uring".into(), error }.into(),
    }
}

impl State {
    fn submit(&mut self, tail: u32) {
        self.registered.forget_unmapped(&self.ring.uring.submitter());
        // SAFETY: only the ring's owner can ring this doorbell. The owner is ringing it now, and so
        // cannot be writing to the ring.
        while let Some((_, entry)) = unsafe { self.submissions.take_next(tail) } {
            // If the namespace was reformatted, the transfer would no longer match the buffer's
            // size.
            if !self.observer.may_use((entry.header >> 32) as u32) {
                let status = INVALID_NAMESPACE | Status::DO_NOT_RETRY;
                self.completions
                    .post(CompletionEntry::new(self.queue_id, entry.command_id(), status), 0);
                continue;
            }
            let place = self.free_places.pop().expect("there is one for each entry of the ring");
            self.commands[place] = entry;
            self.push(place);
        }
        self.run();
    }

    fn push(&mut self, place: usize) {
        let entry = self.commands[place];
        let (operation, address, length) = memory_of(&entry);
        let may_be_registered = self.registers && operation == IO && entry.header & USES_SGL != 0;
        let slot = may_be_registered
            .then(|| self.registered.slot_for(address, &self.ring.uring.submitter()))
            .flatten();
        let file = self.namespace_ids.iter().position(|&id| u64::from(id) == entry.header >> 32);
        let file = file.expect("a namespace without a node takes no requests");
        let metadata_bytes = match entry.metadata_pointer {
            0 => 0,
            _ => self.metadata_bytes[file] * (u64::from(entry.dwords_12_13 as u16) + 1),
        };

        // The kernel's `nvme_uring_cmd` is the submission entry without its command ID and flags,
        // followed by a timeout.
        let header = entry.header & !0xffff_ff00;
        let data_pointer = [address, length << 32 | metadata_bytes];
        let qwords = SubmissionEntry { header, data_pointer, ..entry }.qwords();
        let mut command = [0; 80];
        for (bytes, qword) in command.as_chunks_mut().0.iter_mut().zip(qwords) {
            *bytes = qword.to_ne_bytes();
        }
        command[64..68].copy_from_slice(&self.timeout_ms.to_ne_bytes());
        let request =
            UringCmd80::new(Fixed(file as u32), operation).cmd(command).buf_index(slot).build();
        let request = request.user_data(place as u64 | if slot.is_some() { REGISTERED } else { 0 });
        // SAFETY: the queue pair owns the command's memory until we post its completion.
        self.ring_slots[place] = unsafe { self.ring.push(request) };
    }

    /// Submits the waiting entries to the kernel, and posts an NVMe completion entry for each
    /// command that has completed. This never sleeps.
    fn run(&mut self) {
        let registered_before = self.registers;
        self.enter();
        self.post_completions();
        if self.registers != registered_before {
            self.run();
        }
    }

    fn enter(&mut self) {
        let is_polled = self.ring.uring.params().is_setup_iopoll();
        let queue = self.ring.uring.submission();
        let waiting = queue.len() as u32;
        let has_work = queue.taskrun();
        drop(queue);
        if waiting > 0 || has_work || is_polled && self.free_places.len() < self.commands.len() {
            let flags = io_uring::EnterFlags::GETEVENTS.bits();
            // SAFETY: we pass no signal mask or other pointer.
            let entered = unsafe {
                self.ring.uring.submitter().enter::<libc::sigset_t>(waiting, 0, flags, None)
            };
            // After a transient error, unsubmitted entries stay in the ring for the next call.
            assert!(
                entered.as_ref().err().is_none_or(is_transient),
                "io_uring has failed: {entered:?}"
            );
        }
    }

    fn post_completions(&mut self) {
        while let Some(answer) = { self.ring.uring.completion().next() } {
            let place = (answer.user_data() & !REGISTERED) as usize;
            self.ring.release(self.ring_slots[place]);
            // Before Linux 6.12, the kernel refuses a command that uses only part of a registered
            // buffer. Nothing has reached the drive, so send it again without registration.
            if answer.result() == -libc::EINVAL && answer.user_data() & REGISTERED != 0 {
                self.registers = false;
                self.push(place);
                continue;
            }
            let id = self.commands[place].command_id();
            let mut status = status_of(answer.result(), self.is_multipath);
            if status != 0 && self.observer.is_lost((self.commands[place].header >> 32) as u32) {
                status |= Status::DO_NOT_RETRY;
            }
            self.completions
                .post(CompletionEntry::new(self.queue_id, id, status), answer.big_cqe()[0]);
            self.free_places.push(place);
        }
    }
}

/// Returns the `uring_cmd` operation for a command, its data address, and its data length. The
/// length counts bytes for `IO`, and `iovec`s for `IO_VEC`.
fn memory_of(entry: &SubmissionEntry) -> (u32, u64, u64) {
    match entry.data_pointer {
        [0, _] => (IO, 0, 0),
        // On this backend, only a trim uses a PRP, which points to the trim's single range. The
        // length must be exact: a newer kernel builds an SGL of this length, and a drive may refuse
        // an SGL that is too long.
        [page, _] if entry.header & USES_SGL == 0 => (IO, page, TRIM_RANGE_BYTES),
        [list, length] if length & SGL_LAST_SEGMENT != 0 => {
            (IO_VEC, list, u64::from(length as u32) / 16)
        }
        [address, length] => (IO, address, length),
    }
}

/// Converts an io_uring result to an NVMe status. The result is the drive's status, or a negative
/// errno if the command never reached the drive or never completed.
fn status_of(result: i32, is_multipath: bool) -> u16 {
    match -result {
        ..=0 => result as u16,
        // A controller reset has cancelled the command.
        libc::EINTR => ABORTED_BY_HOST,
        libc::EAGAIN | libc::EIO | libc::ENOMEM => HOST_PATHING_ERROR,
        // A multipath node answers EINVAL while none of its paths is up.
        libc::EINVAL if is_multipath => HOST_PATHING_ERROR,
        _ => HOST_PATHING_ERROR | Status::DO_NOT_RETRY,
    }
}

struct SubmissionTail(Uring);

impl SoftwareRegister for SubmissionTail {
    fn write(&self, tail: u32) {
        self.0.state().submit(tail);
    }
}

struct CompletionHead(Uring);

impl SoftwareRegister for CompletionHead {
    fn write(&self, _head: u32) {}

    fn let_device_run(&self) {
        self.0.state().run();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trims_length_is_not_padded_to_a_page() {
        let trim = SubmissionEntry { data_pointer: [0x5000, 0], ..SubmissionEntry::default() };
        assert_eq!(memory_of(&trim), (IO, 0x5000, 16));
    }
}
