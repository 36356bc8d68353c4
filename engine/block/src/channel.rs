//! One queue of a ublk device, from the server's side.
//!
//! Each tag has one command in the ring. That completes when the kernel has a request for the tag,
//! and the next one carries the request's result. The kernel copies the data from and to the address
//! that the command names, and only while this thread is in [`Channel::enter`].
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

/// The user data of the watches lies beyond every tag.
const FIRST_WATCH: u64 = 1 << 16;
const MAX_WATCHES: u32 = 2;

/// Only one open file of it can exist, and a dead server's lasts until its rings have been torn down.
pub fn open_character_device(host: &Host, id: u32) -> io::Result<File> {
    File::options().read(true).write(true).open(host.path(format!("/dev/ublkc{id}")))
}

pub enum Event {
    /// The tag's memory is ours until [`Channel::commit`].
    Request { tag: u16, request: IoDescriptor },
    /// The descriptor of this [watch](Channel::watch) has become readable.
    Readable(u8),
    /// The kernel has refused a command or, with ENODEV, has stopped the device.
    Ended(Errno),
}

/// How long to stay in the kernel if there is no event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    No,
    For(Duration),
    ForEver,
}

/// It belongs to the thread that made it, as the kernel's queue does.
pub struct Channel {
    ring: IoUring,
    queue: u16,
    depth: u16,
    descriptors: Option<NonNull<IoDescriptor>>,
}

impl Channel {
    pub fn new(device: &File, info: &DeviceInfo, queue: u16) -> io::Result<Self> {
        // Deferring lets a thread that polls see new requests in a flag, and spares it the interrupt.
        let mut builder = IoUring::builder();
        builder.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().dontfork();
        let ring = builder.setup_submit_all().build(u32::from(info.queue_depth) + MAX_WATCHES)?;
        ring.submitter().register_files(&[device.as_raw_fd()])?;
        Ok(Self { ring, queue, depth: info.queue_depth, descriptors: None })
    }

    fn descriptor_bytes(depth: usize) -> usize {
        (depth * size_of::<IoDescriptor>()).next_multiple_of(page_size())
    }

    /// Needed before any request can be read.
    pub fn map_descriptors(&mut self, device: &File) -> io::Result<()> {
        let offset = usize::from(self.queue) * Self::descriptor_bytes(abi::MAX_QUEUE_DEPTH);
        let (bytes, flags) =
            (Self::descriptor_bytes(self.depth.into()), MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the kernel picks an unused address.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), bytes, ProtFlags::READ, flags, device, offset as u64)
        }?;
        self.descriptors = NonNull::new(start.cast());
        // A child's copy of the mapping would keep the device from noticing our death.
        // SAFETY: this changes nothing for this process.
        Ok(unsafe { mm::madvise(start, bytes, Advice::LinuxDontFork) }?)
    }

    /// # Safety
    /// As for [`commit`](Self::commit).
    #[inline]
    unsafe fn send(&mut self, operation: u32, tag: u16, result: i32, memory: NonNull<u8>) {
        let addr = memory.as_ptr().expose_provenance() as u64;
        let command = zerocopy::transmute!(IoCommand { q_id: self.queue, tag, result, addr });
        let entry = opcode::UringCmd16::new(Fixed(0), operation).cmd(command).build();
        // SAFETY: the caller vouches for the memory.
        unsafe { self.push(&entry.user_data(tag.into())) }
    }

    /// # Safety
    /// What the entry names must stay until it completes.
    #[inline]
    unsafe fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller's contract is the same.
        unsafe { self.ring.submission().push(entry) }.expect("each tag and watch has an entry");
    }

    /// Asks for a tag's first request.
    ///
    /// # Safety
    /// As for [`commit`](Self::commit).
    pub unsafe fn fetch(&mut self, tag: u16, memory: NonNull<u8>) {
        // SAFETY: the caller's contract is the same.
        unsafe { self.send(abi::FETCH_REQ, tag, -1, memory) }
    }

    /// Ends a tag's request with a count of bytes or a negative errno, and asks for its next.
    ///
    /// # Safety
    /// `memory` must be as large as the device's largest request, or not be mapped at all. It must be
    /// neither used nor freed until the tag's next [`Event::Request`], or until this is dropped.
    #[inline]
    pub unsafe fn commit(&mut self, tag: u16, result: i32, memory: NonNull<u8>) {
        // SAFETY: the caller's contract is the same.
        unsafe { self.send(abi::COMMIT_AND_FETCH_REQ, tag, result, memory) }
    }

    /// Asks for one [`Event::Readable`] with this number. Two watches can be pending.
    pub fn watch(&mut self, number: u8, descriptor: BorrowedFd) {
        let entry = opcode::PollAdd::new(Fd(descriptor.as_raw_fd()), PollFlags::IN.bits().into());
        // SAFETY: it names no memory.
        unsafe { self.push(&entry.build().user_data(FIRST_WATCH + u64::from(number))) }
    }

    /// Hands over what was committed, and lets the kernel deliver. With nothing to do for either,
    /// and no wait, it makes no system call.
    #[inline]
    pub fn enter(&mut self, wait: Wait) -> io::Result<()> {
        let submissions = self.ring.submission();
        let (pending, has_work) = (submissions.len() as u32, submissions.taskrun());
        drop(submissions);
        let submitter = self.ring.submitter();
        let entered = match wait {
            Wait::No if pending == 0 && !has_work => return Ok(()),
            // SAFETY: this has no argument, and each entry was vouched for when it was pushed.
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
                // SAFETY: the tag is inside the mapping, and the kernel wrote it before the completion.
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
            // SAFETY: this is the whole mapping, and only copies were handed out of it.
            let _ = unsafe { mm::munmap(start.as_ptr().cast(), bytes) };
        }
    }
}
