//! Keeps files open after this process has died, for as long as the kernel is still running
//! commands that the process submitted.
//!
//! A killed process's io_uring lives on until its last command has completed, and so do the files
//! that are registered with that io_uring. Each io_uring registers one end of a socket pair when it
//! is created. A file descriptor that is later sent to that socket, and never received, keeps its
//! file open for as long as the socket is open.

use std::{
    io::{self, IoSlice, Read},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// The kernel's SCM_MAX_FD.
const FILES_PER_MESSAGE: usize = 253;

pub struct Keeper {
    sender: UnixStream,
    receiver: UnixStream,
}

impl Keeper {
    /// Creates a keeper, and returns it with the socket that each io_uring must register.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (sender, receiver) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        let for_rings = receiver.try_clone()?.into();
        Ok((Self { sender, receiver }, for_rings))
    }

    pub fn keep(&self, files: &[BorrowedFd]) -> io::Result<()> {
        for files in files.chunks(FILES_PER_MESSAGE) {
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES_PER_MESSAGE))];
            let mut attached = SendAncillaryBuffer::new(&mut space);
            assert!(attached.push(SendAncillaryMessage::ScmRights(files)));
            sendmsg(&self.sender, &[IoSlice::new(&[0])], &mut attached, SendFlags::DONTWAIT)?;
        }
        Ok(())
    }

    /// Closes the files that are being kept open, without waiting for the io_urings to be freed.
    /// The kernel is slow to free an io_uring, even an idle one.
    pub fn release(&self) {
        // Each byte in the socket carries file descriptors (SCM_RIGHTS). Reading the byte with
        // `read` instead of `recvmsg` closes them.
        while let Ok(1) = (&self.receiver).read(&mut [0]) {}
    }
}
