//! The state that a plain command does not need. It is kept apart so that a slot fits in a cache
//! line.

use std::{mem, time::Duration};

use vroom_dma::Buffer;
use vroom_spec::Status;

use super::{
    command::{ExtraFields, IoCommand, Traits},
    metadata::{MetadataPlan, RequestMemory},
    mismatch::Search,
    request::Payload,
    split::{Part, Split},
};
use crate::data_pointer::Policy;

/// The state of one slot that a plain command does not need. If a field's comment names one of the
/// [`Traits`], the field is valid only while the slot's command has that trait. Requests without
/// the trait therefore need not clear the field.
#[derive(Default)]
pub struct SlotDetails {
    /// With `EXTRA_FIELDS`.
    pub extra: ExtraFields,
    /// With `PART`: which piece of its request the slot's command is.
    pub part: Part,
    /// With `PART`: the progress of the split request that this slot holds.
    pub split: Split,
    /// With `HELD`, for a request that involves metadata.
    pub metadata_plan: MetadataPlan,
    /// With `HELD`.
    pub payload: Payload,
    /// With `HELD`: the program's buffer for metadata.
    pub metadata: Option<Buffer>,
    /// The buffer through which a payload is copied if the drive cannot use it directly. It stays
    /// for the slot's next request, which then need not allocate.
    pub bounce: Option<Buffer>,
    /// The buffer in which the drive finds separate metadata, unless it uses the program's own. Like
    /// `bounce`, it stays for the next request.
    pub staged_metadata: Option<Buffer>,
    /// When the watchdog first saw the slot's command.
    pub watched_since: Duration,
    /// The retries and timeouts of the slot's command so far. Cleared when the command ends.
    pub tries: Tries,
    /// The total number of retries of all commands of the request that this slot holds. Cleared
    /// when the request ends.
    pub request_retries: u8,
    /// A controller that could not be stopped has one of the request's commands, and may still use
    /// its memory.
    pub is_exposed: bool,
}

/// What has gone wrong with a command so far.
#[derive(Default)]
pub struct Tries {
    pub retries: u8,
    pub timeouts: u8,
    /// When the command is due to be sent again. Until then its slot is idle, but not free.
    pub resend_at: Option<Duration>,
    /// The command was sent before and its completion was lost, so it may have taken effect.
    pub may_have_run: bool,
    pub search: Option<Search>,
}

impl SlotDetails {
    #[inline(always)]
    pub fn hold(&mut self, payload: Payload, metadata: Option<Buffer>) {
        // A free slot holds no buffers, so the old values are forgotten instead of dropped. The
        // compiler then emits no drop code.
        mem::forget(mem::replace(&mut self.payload, payload));
        mem::forget(mem::replace(&mut self.metadata, metadata));
    }

    /// Returns the further trait that a split request gets from the shape of its payload.
    #[inline(always)]
    pub fn choose_how_to_describe_parts(&mut self, traits: Traits, policy: &Policy) -> Traits {
        match &self.payload {
            _ if traits.contains(Traits::BOUNCED) => Traits::empty(),
            // Lending will change the buffer's address.
            Payload::Buffer(buffer)
                if buffer.is_contiguous()
                    && !traits.contains(Traits::LENT)
                    && self.split.make_contiguous(buffer.iova()) =>
            {
                Traits::CONTIGUOUS
            }
            Payload::None | Payload::Buffer(_) => Traits::empty(),
            payload if self.split.fit_to(payload.buffers(), policy) => Traits::empty(),
            _ => Traits::BOUNCED,
        }
    }

    /// The buffers in which the drive finds the data of a request that is held here.
    #[inline(always)]
    pub fn data(&self, traits: Traits) -> &[Buffer] {
        if traits.contains(Traits::BOUNCED) {
            self.bounce.as_slice()
        } else {
            self.payload.buffers()
        }
    }

    /// The buffers that `data` returns, but mutable, and without a shared buffer.
    #[inline(always)]
    pub fn owned_data(&mut self, traits: Traits) -> &mut [Buffer] {
        if traits.contains(Traits::BOUNCED) {
            self.bounce.as_mut_slice()
        } else {
            self.payload.owned_buffers()
        }
    }

    #[inline(always)]
    fn plan_and_memory(&mut self, traits: Traits) -> (&MetadataPlan, RequestMemory<'_>) {
        let memory = RequestMemory {
            payload: &mut self.payload,
            own_metadata: self.metadata.as_deref_mut(),
            bounce: self.bounce.as_deref_mut().filter(|_| traits.contains(Traits::BOUNCED)),
            staged_metadata: self.staged_metadata.as_deref_mut().unwrap_or_default(),
        };
        (&self.metadata_plan, memory)
    }

    /// Prepares the metadata on the host, before the request's first command. It fails if the
    /// program's own protection information is wrong.
    pub fn begin_metadata(&mut self, command: IoCommand) -> Result<(), Status> {
        let (plan, memory) = self.plan_and_memory(command.traits());
        plan.begin(memory, command.receives_data())
    }

    /// Checks the metadata of a finished request on the host. Returns `result`, or the mismatch
    /// that the check has found.
    pub fn finish_metadata(
        &mut self,
        command: IoCommand,
        result: Result<(), Status>,
    ) -> Result<(), Status> {
        let (plan, memory) = self.plan_and_memory(command.traits());
        match result {
            Ok(()) if command.receives_data() => plan.end_read(memory),
            Err(status)
                if plan.has_own_pi && status.mismatch().is_some() && status.block().is_none() =>
            {
                Err(plan.locate(memory, status))
            }
            _ => result,
        }
    }
}
