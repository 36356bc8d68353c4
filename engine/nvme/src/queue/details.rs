//! The per-slot state that a plain read or write does not need. It is stored outside `Slot`, so
//! that a `Slot` fits in a cache line.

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

/// Extra state of one slot, which plain commands do not need. If a field's comment names one of
/// the [`Traits`], the field is valid only while the slot's command has that trait. Requests
/// without the trait therefore need not clear the field.
#[derive(Default)]
pub struct SlotDetails {
    /// With `EXTRA_FIELDS`.
    pub extra: ExtraFields,
    /// With `PART`: which piece of its request the slot's command is.
    pub part: Part,
    /// With `PART`: the progress of the split request that this slot holds.
    pub split: Split,
    /// How the request treats metadata. Valid only with `Traits::HELD`, and only if the request
    /// involves metadata.
    pub metadata_plan: MetadataPlan,
    /// With `HELD`.
    pub payload: Payload,
    /// With `HELD`: the program's buffer for metadata.
    pub metadata: Option<Buffer>,
    /// The buffer through which a payload is copied if the drive cannot use it directly. It stays
    /// for the slot's next request, which then need not allocate.
    pub bounce: Option<Buffer>,
    /// The driver's buffer for metadata that is transferred separately from the data, unless the
    /// drive uses the program's metadata buffer directly. Like `bounce`, it is kept for the slot's
    /// next request.
    pub staged_metadata: Option<Buffer>,
    /// When the watchdog first saw the slot's command.
    pub watched_since: Duration,
    /// The retries and timeouts of the slot's command so far. Cleared when the command ends.
    pub tries: Tries,
    /// The total number of retries of all commands of the request that this slot holds. Cleared
    /// when the request ends.
    pub request_retries: u8,
    /// Whether the controller may still access the request's memory, because one of the request's
    /// commands was in flight on a controller that could not be stopped.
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

    /// Chooses how the commands of a split request address its payload, and returns the trait to
    /// add: `CONTIGUOUS` if they can use one contiguous range, `BOUNCED` if the payload turns out
    /// to need a copy, and otherwise no trait.
    #[inline(always)]
    pub fn choose_how_to_describe_parts(&mut self, traits: Traits, policy: &Policy) -> Traits {
        match &self.payload {
            _ if traits.contains(Traits::BOUNCED) => Traits::empty(),
            // A `LENT` buffer cannot use `CONTIGUOUS`, because its device address will change when
            // it is mapped for this request.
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

    /// Returns the buffers that the drive transfers, for a request with `Traits::HELD`: the bounce
    /// buffer if the request is bounced, and otherwise the payload's buffers.
    #[inline(always)]
    pub fn data(&self, traits: Traits) -> &[Buffer] {
        if traits.contains(Traits::BOUNCED) {
            self.bounce.as_slice()
        } else {
            self.payload.buffers()
        }
    }

    /// Like `data`, but returns the buffers as mutable. A shared buffer is left out.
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
