//! Shadow doorbells. The controller takes doorbell values only from the shadows in memory. It asks
//! the host to write the real doorbell register only when the controller would otherwise miss a
//! change to a shadow.

use std::sync::atomic::{Ordering, fence};

use super::{
    Controller,
    queue_pair::{Doorbell, QueuePair, Shadow},
};
use crate::{
    Access,
    bus::{Dma, DmaFault},
    command::{Command, Outcome, PAGE, require, status::INVALID_FIELD},
};

impl Controller {
    /// Doorbell Buffer Config.
    pub(super) fn set_shadow_doorbells(&self, dma: &Dma, command: &Command) -> Outcome {
        for page in [command.prp1(), command.prp2()] {
            require(page.is_multiple_of(PAGE), INVALID_FIELD, "a doorbell buffer has an offset")?;
            dma.check(page, PAGE as usize, Access::Both)?;
        }
        for (id, queue_pair) in (0u64..).zip(&self.queue_pairs).skip(1) {
            let offset = (2 * id) << self.doorbell_shift;
            let shadow =
                Shadow { value: command.prp1() + offset, event_index: command.prp2() + offset };
            queue_pair.lock().unwrap().shadow = Some(shadow).filter(|_| offset < PAGE);
        }
        Ok(0)
    }

    /// Reads the doorbells' values from their shadows, and returns whether either value has
    /// changed.
    pub(super) fn read_shadows(
        &self,
        queue_pair: &mut QueuePair,
        dma: &Dma,
        shadow: Shadow,
    ) -> Result<bool, DmaFault> {
        let before = (queue_pair.submissions.tail, queue_pair.completions.head);
        for (doorbell, offset) in
            [(Doorbell::SubmissionTail, 0), (Doorbell::CompletionHead, 1 << self.doorbell_shift)]
        {
            let value = dma.dword(shadow.value + offset, Access::Read)?.load(Ordering::Acquire);
            if let Err(why) = queue_pair.move_doorbell(doorbell, value) {
                self.fail(format!("shadow {doorbell:?} {value} of queue {}: {why}", queue_pair.id));
            }
        }
        Ok(before != (queue_pair.submissions.tail, queue_pair.completions.head))
    }

    /// Sets the event indices so that the host must write the submission doorbell register when it
    /// next submits a command. If the completion ring is full, the host must also write the
    /// completion doorbell register when it next frees an entry.
    pub(super) fn write_event_indices(
        &self,
        queue_pair: &QueuePair,
        dma: &Dma,
        shadow: Shadow,
    ) -> Result<(), DmaFault> {
        let completions = queue_pair.completions;
        // The completion queue's head can never pass its tail, so with the event index at the tail,
        // the host never has to write the completion doorbell register.
        let head_event = if queue_pair.can_post() { completions.tail } else { completions.head };
        for (event, offset) in
            [(queue_pair.submissions.tail, 0), (head_event, 1 << self.doorbell_shift)]
        {
            dma.dword(shadow.event_index + offset, Access::Write)?.store(event, Ordering::Relaxed);
        }
        fence(Ordering::SeqCst);
        Ok(())
    }
}
