//! One queue of a ublk device, from the server's side.
//!
//! Each tag has one `uring_cmd` in the ring. That command completes when the kernel has a block
//! request for the tag. The server returns the request's result in the tag's next `uring_cmd`. The
//! kernel copies the request's data to or from the buffer address in the command, and copies only
//! while this thread is in [`Channel::enter`].
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::fd::{AsRawFd, BorrowedFd},
    ptr::{self, NonNull},
    time::Duration,
};

use io_uring::{
    EnterFlags, IoUring, opcode, squeue,
    types::{Fd, Fixed, SubmitArgs, Timespec},
};
use rustix::{
    event::PollFlags,
    io::Errno,
    mm::{self, Advice, MapFlags, ProtFlags},
    param::page_size,
};
use vroom_dma::Host;
use vroom_host::ublk::abi::{self, DeviceInfo, IoCommand, IoDescriptor};

/// The `user_data` of [watch](Channel::watch) number 0. The value is higher than every tag, so that
/// the completions of watches and of tags cannot be confused.
const FIRST_WATCH: u64 = 1 << 16;
const MAX_WATCHES: u32 = 2;

/// Opens `/dev/ublkcN`, which the kernel allows to be open only once at a time. After a server
/// dies, the open fails with EBUSY until the kernel has torn down that server's rings.
pub fn open_character_device(host: &Host, id: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(host.path(format!("/dev/ublkc{id}")))
}

pub enum Event {
    /// A new request. The tag's buffer is ours until [`Channel::commit`].
    Request { tag: u16, request: IoDescriptor },
    /// The file descriptor of the [watch](Channel::watch) with this number has become readable.
    Readable(u8),
    /// The kernel has refused a command or, with ENODEV, has stopped the device.
    Ended(Errno),
}

/// How long `Channel::enter` blocks if there is no event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    For(Duration),
    ForEver,
}

/// The io_uring of one ublk queue. Only the thread that created it may use it, because the kernel
/// ties the queue to that thread.
pub struct Channel {
    ring: IoUring,
    queue: u16,
    depth: u16,
    descriptors: Option<NonNull<IoDescriptor>>,
}

impl Channel {
    pub fn new(device: &File, info: &DeviceInfo, queue: u16) -> io::Result<Self> {
        // With deferred task work, the kernel announces new requests in a ring flag, which a
        // polling thread can check without being interrupted.
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().dontfork();
        let ring = builder.setup_submit_all().build(u32::from(info.queue_depth) + MAX_WATCHES)?;
        ring.submitter().register_files(&[device.as_raw_fd()])?;
        Ok(Self { ring, queue, depth: info.queue_depth, descriptors: None })
    }

    fn descriptor_bytes(depth: usize) -> usize {
        (depth * size_of::<IoDescriptor>()).next_multiple_of(page_size())
    }

    /// Maps the queue's request descriptors. Call this before reading any request.
    pub fn map_descriptors(&mut self, device: &File) -> io::Result<()> {
        let offset = usize::from(self.queue) * Self::descriptor_bytes(abi::MAX_QUEUE_DEPTH);
        let bytes = Self::descriptor_bytes(self.depth.into());
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), bytes, ProtFlags::READ, flags, device, offset as u64)
        }?;
        self.descriptors = NonNull::new(start.cast());
        // A forked child's copy of the mapping would hold the device open, and hide our death from
        // the kernel.
        // SAFETY: DONTFORK changes nothing for this process.
        Ok(unsafe { mm::madvise(start, bytes, Advice::LinuxDontFork) }?)
    }

    /// # Safety
    /// As for [`commit`](Self::commit).
    #[inline]
    unsafe fn send(&mut self, operation: u32, tag: u16, result: i32, memory: NonNull<u8>) {
        let addr = memory.as_ptr().expose_provenance() as u64;
        let command = zerocopy::transmute!(IoCommand { q_id: self.queue, tag, result, addr });
        let entry = opcode::UringCmd16::new(Fixed(0), operation).cmd(command).build();
        // SAFETY: the caller guarantees that the memory stays valid.
        unsafe { self.push(&entry.user_data(tag.into())) }
    }

    /// # Safety
    /// The memory that the entry points to must stay valid until the entry completes.
    #[inline]
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the ring's `push` has the same contract as this function.
        unsafe { self.ring.submission().push(entry) }.expect("each tag and watch has an entry");
    }

    /// Asks for a tag's first request.
    ///
    /// # Safety
    /// As for [`commit`](Self::commit).
    pub unsafe fn fetch(&mut self, tag: u16, memory: NonNull<u8>) {
        // SAFETY: `send` has the same contract as this function.
        unsafe { self.send(abi::FETCH_REQ, tag, -1, memory) }
    }

    /// Completes a tag's request with a byte count or a negative errno, and asks for the next
    /// request.
    ///
    /// # Safety
    /// `memory` must be as large as the device's largest request, or not be mapped at all. It must
    /// be neither used nor freed until the tag's next [`Event::Request`], or until the channel is
    /// dropped.
    #[inline]
    pub unsafe fn commit(&mut self, tag: u16, result: i32, memory: NonNull<u8>) {
        // SAFETY: `send` has the same contract as this function.
        unsafe { self.send(abi::COMMIT_AND_FETCH_REQ, tag, result, memory) }
    }

    /// Arranges for a single [`Event::Readable`], carrying `number`, to be delivered when
    /// `descriptor` becomes readable. At most two such watches can be pending.
    pub fn watch(&mut self, number: u8, descriptor: BorrowedFd) {
        let entry = opcode::PollAdd::new(Fd(descriptor.as_raw_fd()), PollFlags::IN.bits().into());
        // SAFETY: a poll entry points to no memory.
        unsafe { self.push(&entry.build().user_data(FIRST_WATCH + u64::from(number))) }
    }

    /// Submits the results queued by `commit`, and lets the kernel deliver new requests. Makes no
    /// system call if there is nothing to submit or deliver and `wait` is [`Wait::No`].
    #[inline]
    pub fn enter(&mut self, wait: Wait) -> io::Result<()> {
        let submissions = self.ring.submission();
        let pending = submissions.len() as u32;
        let has_work = submissions.taskrun();
        drop(submissions);
        let submitter = self.ring.submitter();
        let entered = match wait {
            Wait::No if pending == 0 && !has_work => return Ok(()),
            // SAFETY: we pass no pointer, and each entry's memory was vouched for when it was
            // pushed.
            Wait::No => unsafe {
                submitter.enter::<()>(pending, 0, EnterFlags::GETEVENTS.bits(), None)
            },
            Wait::For(limit) => {
                submitter.submit_with_args(1, &SubmitArgs::new().timespec(&Timespec::from(limit)))
            }
            Wait::ForEver => submitter.submit_and_wait(1),
        };
        match entered.as_ref().err().and_then(Errno::from_io_error) {
            // What was not submitted stays in the ring, for the next call.
            Some(Errno::TIME | Errno::INTR | Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => Ok(()),
            _ => entered.map(drop),
        }
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        let done = self.ring.completion().next()?;
        let descriptors = self.descriptors.filter(|_| done.user_data() < self.depth.into());
        Some(match (done.result(), descriptors) {
            (error @ ..0, _) => Event::Ended(Errno::from_raw_os_error(-error)),
            (_, None) => Event::Readable(done.user_data().wrapping_sub(FIRST_WATCH) as u8),
            (_, Some(descriptors)) => {
                let tag = done.user_data() as u16;
                // SAFETY: the tag's descriptor is inside the mapping, and the kernel wrote the
                // descriptor before posting the completion.
                let request = unsafe { descriptors.add(tag.into()).read_volatile() };
                Event::Request { tag, request }
            }
        })
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if let Some(start) = self.descriptors {
            let bytes = Self::descriptor_bytes(self.depth.into());
            // SAFETY: this is the whole mapping, and no reference into it exists, because
            // descriptors were only ever copied out.
            let _ = unsafe { mm::munmap(start.as_ptr().cast(), bytes) };
        }
    }
}
