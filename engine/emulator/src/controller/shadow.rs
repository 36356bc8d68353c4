//! Shadow doorbells. The controller believes only the shadows, and asks for a register write only
//! where it would otherwise miss one.

use std::sync::atomic::{Ordering, fence};

use super::{
    Controller,
    lane::{Doorbell, Lane},
};
use crate::{
    Access,
    bus::{Dma, DmaFault},
    command::{Command, Outcome, PAGE, require, status::INVALID_FIELD},
};

/// The addresses of a queue's submission doorbell in both pages. Its completion doorbell follows.
#[derive(Clone, Copy)]
pub(crate) struct Shadow {
    value: u64,
    event_index: u64,
}

impl Controller {
    /// Doorbell Buffer Config.
    pub(super) fn set_shadow_doorbells(&self, dma: &Dma, command: &Command) -> Outcome {
        for page in [command.prp1(), command.prp2()] {
            require(page.is_multiple_of(PAGE), INVALID_FIELD, "a doorbell buffer has an offset")?;
            dma.check(page, PAGE as usize, Access::Both)?;
        }
        for (id, lane) in (0u64..).zip(&self.lanes).skip(1) {
            let offset = (2 * id) << self.doorbell_shift;
            let shadow =
                Shadow { value: command.prp1() + offset, event_index: command.prp2() + offset };
            lane.lock().unwrap().shadow = Some(shadow).filter(|_| offset < PAGE);
        }
        Ok(0)
    }

    /// Takes the doorbells' values from their shadows, and returns whether one has moved.
    pub(super) fn read_shadows(
        &self,
        lane: &mut Lane,
        dma: &Dma,
        shadow: Shadow,
    ) -> Result<bool, DmaFault> {
        let before = (lane.submissions.tail, lane.completions.head);
        for (doorbell, offset) in
            [(Doorbell::SubmissionTail, 0), (Doorbell::CompletionHead, 1 << self.doorbell_shift)]
        {
            let value = dma.dword(shadow.value + offset, Access::Read)?.load(Ordering::Acquire);
            if let Err(why) = lane.move_doorbell(doorbell, value) {
                self.fail(format!("shadow {doorbell:?} {value} of queue {}: {why}", lane.id));
            }
        }
        Ok(before != (lane.submissions.tail, lane.completions.head))
    }

    /// Asks to be told of the next command and, only if the completion ring is full, of room in it.
    pub(super) fn write_event_indices(
        &self,
        lane: &Lane,
        dma: &Dma,
        shadow: Shadow,
    ) -> Result<(), DmaFault> {
        let completions = lane.completions;
        // The head cannot pass the tail.
        let head_event = if lane.can_post() { completions.tail } else { completions.head };
        for (event, offset) in [(lane.submissions.tail, 0), (head_event, 1 << self.doorbell_shift)]
        {
            dma.dword(shadow.event_index + offset, Access::Write)?.store(event, Ordering::Relaxed);
        }
        fence(Ordering::SeqCst);
        Ok(())
    }
}
