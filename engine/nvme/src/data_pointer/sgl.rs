//! Scatter gather lists (SGLs), which have a descriptor for each contiguous piece of a transfer
//! (Base 2.1, section 4.3.2).
//!
//! A single piece is described in the command itself. With more pieces, the command points to a
//! page of descriptors.

use vroom_dma::Buffer;
use vroom_spec::{
    PAGE_BYTES,
    command::{sgl_data_block, sgl_last_segment},
};

use super::segments::Segment;

const MAX_DESCRIPTORS: usize = PAGE_BYTES / 16;

/// How many bytes from the start of `segments` one command's SGL can describe, if each address and
/// length must be a multiple of `alignment`.
pub fn reach(segments: impl Iterator<Item = Segment>, alignment: usize) -> usize {
    let mut total = 0;
    for Segment { address, bytes } in segments.take(MAX_DESCRIPTORS) {
        if !address.is_multiple_of(alignment as u64) {
            break;
        }
        total += bytes - bytes % alignment;
        if !bytes.is_multiple_of(alignment) {
            break;
        }
    }
    total
}

/// Returns the data pointer for `segments`, which must all be within [`reach`]. If there are
/// several segments, their descriptors are written to `list`.
pub fn describe(segments: impl Iterator<Item = Segment>, list: &mut Buffer) -> [u64; 2] {
    let mut descriptors =
        segments.map(|segment| sgl_data_block(segment.address, segment.bytes)).peekable();
    let first = descriptors.next().unwrap_or_default();
    if descriptors.peek().is_none() {
        return first;
    }
    let qwords = first.into_iter().chain(descriptors.flatten());
    let mut written = 0;
    for (place, qword) in list.as_chunks_mut().0.iter_mut().zip(qwords) {
        *place = qword.to_le_bytes();
        written += 1;
    }
    sgl_last_segment(list.iova(), written / 2)
}
