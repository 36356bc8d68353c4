//! The state that only the slow path needs. It is kept apart so that a slot fits in a cache line.

use std::time::Duration;

use vroom_dma::Buffer;
use vroom_spec::Status;

use super::{
    metadata::RequestMemory,
    mismatch::Search,
    request::Payload,
    slot::IoCommand,
    split::{Part, Split},
};
use crate::data_pointer::Policy;

/// The slow path's state for one slot.
#[derive(Default)]
pub struct SlotDetails {
    pub command: CommandDetails,
    pub request: RequestDetails,
    /// The buffer through which a payload is copied if the drive cannot use it directly. It stays
    /// for the slot's next request, because freeing it in `poll` could wait for the allocator's
    /// lock.
    pub bounce: Option<Buffer>,
    /// The buffer in which the drive reads or writes separate metadata. Like `bounce`, it stays for
    /// the next request.
    pub staged_metadata: Option<Buffer>,
}

#[derive(Default)]
pub struct CommandDetails {
    /// Which part of which request this command is. It is `None` if the command took a fast path.
    pub part: Option<Part>,
    pub watched_since: Duration,
    pub retries: u8,
    pub timeouts: u8,
    /// When the command is due to be sent again. Until then its slot is idle, but not free.
    pub resend_at: Option<Duration>,
    /// The command was sent before and its completion was lost, so it may have taken effect.
    pub may_have_run: bool,
    pub search: Option<Search>,
}

#[derive(Default)]
pub struct RequestDetails {
    pub split: Option<Split>,
    pub payload: Payload,
    /// The program's buffer for metadata.
    pub metadata: Option<Buffer>,
    /// Dwords 0 and 1 of the request's latest completion.
    pub value: u64,
    /// How many retries the request's commands have had in total.
    pub retries: u8,
    /// A controller that could not be stopped has one of the request's commands, and may still use
    /// its memory.
    pub is_exposed: bool,
}

impl SlotDetails {
    /// The next command of this slot's request. There is none once all are sent or one has failed.
    pub fn take_part(&mut self, owner: usize, policy: &Policy) -> Option<(IoCommand, Part)> {
        let split =
            self.request.split.as_mut().filter(|split| !split.is_sent() && split.result.is_ok())?;
        let buffers =
            if split.is_bounced { self.bounce.as_slice() } else { self.request.payload.buffers() };
        Some(split.take_part(owner, buffers, policy))
    }

    /// The buffers that hold the data and the metadata of this slot's request.
    #[inline]
    pub fn memory(&mut self, is_bounced: bool) -> RequestMemory<'_> {
        RequestMemory {
            payload: &mut self.request.payload,
            metadata: &mut self.request.metadata,
            bounce: &mut self.bounce,
            staged_metadata: &mut self.staged_metadata,
            is_bounced,
        }
    }

    /// Checks the metadata of a finished request on the host. Returns `result`, or the mismatch
    /// that the check has found.
    pub fn finish_metadata(&mut self, result: Result<(), Status>) -> Result<(), Status> {
        let Some(split) = &self.request.split else { return result };
        let is_bounced = split.is_bounced;
        let is_read = split.operation.receives_data();
        match (split.metadata, result) {
            (Some(_), _) if self.request.is_exposed => {
                // The drive may still use the staged metadata, so that memory must never be freed.
                std::mem::forget(self.staged_metadata.take());
                result
            }
            (Some(plan), Ok(())) if is_read => plan.end_read(self.memory(is_bounced)),
            (Some(plan), Err(status))
                if plan.has_own_pi && status.mismatch().is_some() && status.block().is_none() =>
            {
                Err(plan.locate(self.memory(is_bounced), status))
            }
            _ => result,
        }
    }
}
