//! The data pointer of a command, and the choice between PRPs and an SGL for it.

pub mod prp;
mod segments;
mod sgl;

use std::slice;

use vroom_dma::Buffer;
use vroom_error::{Error, Result};
use vroom_spec::{
    PAGE_BYTES,
    command::{SubmissionEntry, USES_SGL, sgl_data_block},
};

pub use self::segments::{Position, Segment, Segments};
use crate::options::DataPointer;

/// When the driver chooses between PRPs and an SGL, it uses an SGL if the transfer's contiguous
/// segments have at least this average size. Linux uses the same threshold.
const SGL_THRESHOLD_BYTES: usize = 32 << 10;

/// Which data pointers a controller's I/O commands use.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// A buffer needs only PRP1 if the number of pages that it touches, not counting its first
    /// page, is below this limit. The limit is 1 normally, and 0 if PRPs may not be used at all.
    prp1_limit: usize,
    /// A transfer uses an SGL if its contiguous segments have at least this average size.
    sgl_from_bytes: usize,
    /// The alignment that an SGL's addresses and lengths need. It is `None` if SGLs may not be
    /// used.
    sgl_alignment: Option<usize>,
}

impl Policy {
    /// Creates the policy. `wanted` is the kind of data pointer to use, or `None` to choose
    /// automatically. `sgl_alignment` is the alignment that the drive needs in an SGL, or `None` if
    /// the drive does not support SGLs.
    pub fn new(wanted: Option<DataPointer>, sgl_alignment: Option<usize>) -> Result<Self> {
        match (wanted, sgl_alignment) {
            (Some(DataPointer::Sgl), None) => Err(Error::not_ready(
                "the drive does not support SGLs, or is known to mishandle them",
                "leave the data pointer on auto",
            )),
            (Some(DataPointer::Sgl), _) => {
                Ok(Self { prp1_limit: 0, sgl_from_bytes: 0, sgl_alignment })
            }
            (None, Some(_)) => {
                Ok(Self { prp1_limit: 1, sgl_from_bytes: SGL_THRESHOLD_BYTES, sgl_alignment })
            }
            _ => Ok(Self { prp1_limit: 1, sgl_from_bytes: usize::MAX, sgl_alignment: None }),
        }
    }

    /// The kind of data pointer that is used for one contiguous buffer of this size.
    pub fn for_bytes(&self, bytes: usize) -> DataPointer {
        if bytes >= self.sgl_from_bytes { DataPointer::Sgl } else { DataPointer::Prp }
    }

    /// Completes the data pointer of `entry` for `buffer`.
    ///
    /// The caller has set PRP1 to the buffer's address and PRP2 to zero. It has also checked that
    /// the buffer is dword-aligned and fits in one command.
    #[inline(always)]
    pub fn describe_buffer(&self, entry: &mut SubmissionEntry, buffer: &Buffer, list: &mut Buffer) {
        let pages = buffer.pages_after_first();
        if pages < self.prp1_limit {
            return;
        }
        rarely();
        if buffer.len() >= self.sgl_from_bytes && buffer.is_contiguous() {
            entry.header |= USES_SGL;
            entry.data_pointer = sgl_data_block(buffer.iova(), buffer.len());
        } else if pages <= prp::ENTRIES_PER_PAGE && buffer.is_contiguous() {
            entry.data_pointer[1] = prp::name_consecutive(buffer.iova(), pages, list);
        } else {
            self.describe_scattered(entry, buffer, list);
        }
    }

    #[cold]
    fn describe_scattered(&self, entry: &mut SubmissionEntry, buffer: &Buffer, list: &mut Buffer) {
        let whole = Segments::new(slice::from_ref(buffer), Position::default(), buffer.len());
        self.describe(entry, whole, list);
    }

    /// Sets the data pointer of `entry` to one dword-aligned piece of memory that fits in a command.
    #[inline(always)]
    pub fn describe_segment(
        &self,
        entry: &mut SubmissionEntry,
        segment: Segment,
        list: &mut Buffer,
    ) {
        let Segment { address, bytes } = segment;
        if bytes >= self.sgl_from_bytes {
            entry.header |= USES_SGL;
            entry.data_pointer = sgl_data_block(address, bytes);
            return;
        }
        entry.data_pointer = match (address as usize % PAGE_BYTES + bytes - 1) / PAGE_BYTES {
            0 => [address, 0],
            pages @ ..=prp::ENTRIES_PER_PAGE => {
                [address, prp::name_consecutive(address, pages, list)]
            }
            _ => prp::describe([segment].into_iter(), bytes, list),
        };
    }

    /// How many bytes from the start of `segments` one command can describe.
    pub fn reach(&self, segments: Segments) -> usize {
        match self.prp_reach(&segments) {
            all if all == segments.bytes => all,
            some => some.max(self.sgl_reach(&segments)),
        }
    }

    fn prp_reach(&self, segments: &Segments) -> usize {
        if self.prp1_limit == 0 { 0 } else { prp::reach(segments.clone()) }
    }

    fn sgl_reach(&self, segments: &Segments) -> usize {
        self.sgl_alignment.map_or(0, |alignment| sgl::reach(segments.clone(), alignment))
    }

    /// Sets the data pointer of `entry` to `segments`, which must all be within
    /// [`reach`](Self::reach).
    pub fn describe(&self, entry: &mut SubmissionEntry, segments: Segments, list: &mut Buffer) {
        let bytes = segments.bytes;
        let is_worth_it = || bytes / segments.clone().count() >= self.sgl_from_bytes;
        if self.sgl_reach(&segments) == bytes
            && (is_worth_it() || self.prp_reach(&segments) < bytes)
        {
            entry.header |= USES_SGL;
            entry.data_pointer = sgl::describe(segments, list);
        } else {
            entry.header &= !USES_SGL;
            entry.data_pointer = prp::describe(segments, bytes, list);
        }
    }
}

/// Marks the calling branch as cold. The compiler then optimises for small transfers, where the
/// instruction count matters most.
#[cold]
#[inline(always)]
pub fn rarely() {}
