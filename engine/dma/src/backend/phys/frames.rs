//! Holds hugepages in place, and finds their physical addresses.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
};

use crate::{Context, Error, Host, Iova, Mapping, PageSize, Result};

const REGISTER_BUFFERS: usize = 0;
const UNREGISTER_BUFFERS: usize = 1;
const MAX_BUFFER_BYTES: usize = 1 << 30;

/// Pins pages for the long term, so that their physical addresses do not change. `mlock` is not
/// enough, because the kernel still migrates locked pages. The memory is registered with an
/// otherwise unused io_uring, which is the only way to pin it without a driver.
pub(super) struct Pin(OwnedFd);

impl Pin {
    pub fn new(memory: &Mapping) -> Result<Self> {
        let mut parameters = [0u64; 15];
        // SAFETY: the array has the size of `io_uring_params`, and zeroes are its defaults.
        let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1usize, &mut parameters) };
        if ring < 0 {
            return Err(Error::not_ready(
                format!("phys pins memory through io_uring: {}", io::Error::last_os_error()),
                "sudo sysctl kernel.io_uring_disabled=1 (root only), or use the vfio backend",
            ));
        }
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        let pin = Self(unsafe { OwnedFd::from_raw_fd(ring as i32) });
        let buffer = |offset: usize| libc::iovec {
            iov_base: memory.start().as_ptr().wrapping_add(offset).cast(),
            iov_len: MAX_BUFFER_BYTES.min(memory.bytes() - offset),
        };
        let buffers: Vec<_> = (0..memory.bytes()).step_by(MAX_BUFFER_BYTES).map(buffer).collect();
        pin.register(REGISTER_BUFFERS, &buffers).context("pin hugepages")?;
        Ok(pin)
    }

    fn register(&self, operation: usize, buffers: &[libc::iovec]) -> io::Result<()> {
        let list = if buffers.is_empty() { std::ptr::null() } else { buffers.as_ptr() };
        let ring = self.0.as_raw_fd() as usize;
        // SAFETY: the kernel only reads the list of buffers, and this io_uring never carries any
        // I/O.
        match unsafe {
            libc::syscall(libc::SYS_io_uring_register, ring, operation, list, buffers.len())
        } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        // Unregister the buffers to unpin the pages now. Closing the io_uring would unpin them too,
        // but only some time later.
        let _ = self.register(UNREGISTER_BUFFERS, &[]);
    }
}

pub(super) fn physical_addresses(
    host: &Host,
    memory: &Mapping,
    page_size: PageSize,
) -> Result<Vec<Iova>> {
    const PRESENT: u64 = 1 << 63;
    const FRAME_NUMBER: u64 = (1 << 55) - 1;

    let pagemap = File::open(host.path("/proc/self/pagemap")).context("open the page map")?;
    let cpu_page = rustix::param::page_size();
    let translate = |offset: usize| {
        let index = (memory.start().addr().get() + offset) / cpu_page;
        let mut entry = [0; 8];
        pagemap.read_exact_at(&mut entry, 8 * index as u64).context("read the page map")?;
        let entry = u64::from_ne_bytes(entry);
        if entry & PRESENT == 0 || entry & FRAME_NUMBER == 0 {
            return Err(Error::not_ready(
                "the kernel hides physical frame numbers from this process",
                "run as root with CAP_SYS_ADMIN, outside any user namespace, or use vfio",
            ));
        }
        Ok((entry & FRAME_NUMBER) * cpu_page as u64)
    };
    (0..memory.bytes()).step_by(page_size.bytes()).map(translate).collect()
}
