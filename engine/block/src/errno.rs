//! The error that a block device's user gets for a drive's status.

use rustix::io::Errno;
use vroom_spec::Status;

const INVALID_NAMESPACE_OR_FORMAT: u16 = 0x00b;

/// Whether the drive no longer has the namespace as we know it.
pub fn is_namespace_gone(status: Status) -> bool {
    status.code() == INVALID_NAMESPACE_OR_FORMAT
}

/// The error that the kernel's own driver gives for this status (`nvme_error_status`). The exception
/// is a namespace that is gone, for which the kernel would remove its disk, and so give EIO.
#[cold]
pub fn errno_for(status: Status) -> Errno {
    match status.code() {
        _ if status == Status::REMOVED => Errno::IO,
        // Capacity exceeded.
        0x081 => Errno::NOSPC,
        // Command interrupted, LBA out of range, and namespace not ready.
        0x021 | 0x080 | 0x082 => Errno::REMOTEIO,
        // Invalid opcode, invalid field, and conflicting attributes.
        0x001 | 0x002 | 0x180 => Errno::OPNOTSUPP,
        // A read-only range, and the media errors other than those of protection information.
        0x182 | 0x280 | 0x281 | 0x285..=0x287 => Errno::NODATA,
        // Protection information that is invalid, or does not match.
        0x181 | 0x282..=0x284 => Errno::ILSEQ,
        // Reservation conflict.
        0x083 => Errno::BADE,
        // Host pathing error.
        0x370 => Errno::NOLINK,
        _ => Errno::IO,
    }
}
