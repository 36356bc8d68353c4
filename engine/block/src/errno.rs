//! Maps an NVMe status to the errno that the block device returns.

use rustix::io::Errno;
use vroom_spec::{Status, status_code as code};

/// Whether the status says that the namespace has been removed or reformatted.
pub fn is_namespace_gone(status: Status) -> bool {
    status.code() == code::INVALID_NAMESPACE
}

/// The errno that the kernel's own driver gives for this status (`nvme_error_status`). The
/// exception is a status that says the namespace is gone. That maps to EIO, because the kernel
/// would remove the namespace's disk, and I/O would then fail with EIO.
#[cold]
pub fn errno_for(status: Status) -> Errno {
    match status.code() {
        _ if status == Status::REMOVED => Errno::IO,
        code::CAPACITY_EXCEEDED => Errno::NOSPC,
        code::COMMAND_INTERRUPTED | code::LBA_OUT_OF_RANGE | code::NAMESPACE_NOT_READY => {
            Errno::REMOTEIO
        }
        code::INVALID_OPCODE | code::INVALID_FIELD | code::CONFLICTING_ATTRIBUTES => {
            Errno::OPNOTSUPP
        }
        code::WRITE_TO_READ_ONLY_RANGE
        | code::WRITE_FAULT
        | code::UNRECOVERED_READ_ERROR
        | code::COMPARE_FAILURE
        | code::ACCESS_DENIED
        | code::DEALLOCATED_OR_UNWRITTEN_BLOCK => Errno::NODATA,
        code::INVALID_PROTECTION_INFORMATION
        | code::GUARD_CHECK_ERROR
        | code::APPLICATION_TAG_CHECK_ERROR
        | code::REFERENCE_TAG_CHECK_ERROR => Errno::ILSEQ,
        code::RESERVATION_CONFLICT => Errno::BADE,
        code::HOST_PATHING_ERROR => Errno::NOLINK,
        _ => Errno::IO,
    }
}
