//! Reads memory at addresses that may be invalid. The kernel does the reading, so a bad address
//! gives an error instead of a crash.

use std::{
    io::{self, Read},
    mem::MaybeUninit,
    os::fd::AsRawFd,
};

/// A type for which every bit pattern is a valid value.
pub trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl Plain for usize {}

pub fn read<T: Plain>(address: usize) -> Option<T> {
    let (mut reader, writer) = io::pipe().ok()?;
    let source = std::ptr::with_exposed_provenance(address);
    // SAFETY: the kernel checks the address, and only reads from it.
    if unsafe { libc::write(writer.as_raw_fd(), source, size_of::<T>()) } != size_of::<T>() as isize
    {
        return None;
    }
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes[..size_of::<T>()]).ok()?;
    // SAFETY: every `Plain` type fits in the array, and any bit pattern is a valid value of such a
    // type.
    Some(unsafe { bytes.as_ptr().cast::<MaybeUninit<T>>().read_unaligned().assume_init() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_address_is_no_fault() {
        let value = 0x1122_3344_5566_7788_u64;
        assert_eq!(read((&raw const value).expose_provenance()), Some(value));
        assert_eq!([0, 8, usize::MAX - 3].map(read::<u64>), [None; 3]);
    }
}
