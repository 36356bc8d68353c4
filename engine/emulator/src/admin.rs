//! The admin command set.

use std::sync::MutexGuard;

use crate::{
    bus::Dma,
    command::{Command, Failure, Outcome, PAGE, require, status::*},
    controller::Controller,
    lane::{Lane, Ring},
    prp,
};

const NUMBER_OF_QUEUES: u32 = 0x07;

/// What Set Features has changed since the last reset.
#[derive(Default)]
pub(crate) struct Features {
    granted_queues: Option<u16>,
}

impl Controller {
    pub fn execute_admin(&self, dma: &Dma, command: &Command) -> Outcome {
        match command.opcode() {
            0x00 => self.delete_submission_queue(command),
            0x01 => self.create_submission_queue(dma, command),
            0x04 => self.delete_completion_queue(command),
            0x05 => self.create_completion_queue(dma, command),
            0x06 => prp::to_host(dma, command, &self.identify(command)?).map(|()| 0),
            0x09 => self.set_feature(command),
            _ => Err(Failure::Status(INVALID_OPCODE)),
        }
    }

    fn set_feature(&self, command: &Command) -> Outcome {
        if command.dword(10) != NUMBER_OF_QUEUES {
            return Err(Failure::Status(INVALID_FIELD));
        }
        let wanted = [command.dword(11) as u16, (command.dword(11) >> 16) as u16];
        require(!wanted.contains(&0xffff), INVALID_FIELD, "it asks for 65,536 queues")?;
        let granted = &mut self.features.lock().unwrap().granted_queues;
        require(granted.is_none(), SEQUENCE_ERROR, "the number of queues is set already")?;
        let count = granted.insert(self.config.queues.min(wanted[0].min(wanted[1]) + 1));
        Ok(u32::from(*count - 1) * 0x1_0001)
    }

    fn lane_named_by(&self, command: &Command) -> Result<MutexGuard<'_, Lane>, Failure> {
        let id = command.dword(10) as u16;
        let granted = self.features.lock().unwrap().granted_queues.unwrap_or(0);
        require((1..=granted).contains(&id), INVALID_QUEUE_ID, "that queue was not granted")?;
        Ok(self.lanes[usize::from(id)].lock().unwrap())
    }

    fn ring_named_by(&self, dma: &Dma, command: &Command, entry: usize) -> Result<Ring, Failure> {
        let entries = (command.dword(10) >> 16) + 1;
        let sizes = 2..=self.config.queue_entries;
        require(sizes.contains(&entries), INVALID_QUEUE_SIZE, "the size is outside MQES")?;
        require(command.dword(11) & 1 == 1, INVALID_FIELD, "the ring is not contiguous")?;
        require(command.prp1().is_multiple_of(PAGE), PRP_OFFSET_INVALID, "the ring has an offset")?;
        dma.check(command.prp1(), entries as usize * entry)?;
        Ok(Ring::new(command.prp1(), entries))
    }

    fn create_completion_queue(&self, dma: &Dma, command: &Command) -> Outcome {
        let ring = self.ring_named_by(dma, command, 16)?;
        let mut content = vec![0; 16 * ((command.dword(10) >> 16) as usize + 1)];
        dma.read(command.prp1(), &mut content)?;
        let phases_are_clear = content.chunks(16).all(|entry| entry[14] & 1 == 0);
        require(phases_are_clear, INVALID_FIELD, "the ring holds old phase tags")?;
        let mut lane = self.lane_named_by(command)?;
        require(!lane.has_completion_queue(), INVALID_QUEUE_ID, "the queue exists")?;
        lane.create_completion_queue(ring);
        Ok(0)
    }

    fn create_submission_queue(&self, dma: &Dma, command: &Command) -> Outcome {
        let ring = self.ring_named_by(dma, command, 64)?;
        let mut lane = self.lane_named_by(command)?;
        require(!lane.has_submission_queue(), INVALID_QUEUE_ID, "the queue exists")?;
        let is_paired = command.dword(11) >> 16 == command.dword(10) & 0xffff;
        require(
            is_paired && lane.has_completion_queue(),
            COMPLETION_QUEUE_INVALID,
            "it does not name an existing completion queue of the same ID",
        )?;
        lane.create_submission_queue(ring);
        Ok(0)
    }

    fn delete_submission_queue(&self, command: &Command) -> Outcome {
        let mut lane = self.lane_named_by(command)?;
        require(lane.has_submission_queue(), INVALID_QUEUE_ID, "the queue does not exist")?;
        lane.delete_submission_queue();
        Ok(0)
    }

    fn delete_completion_queue(&self, command: &Command) -> Outcome {
        let mut lane = self.lane_named_by(command)?;
        require(lane.has_completion_queue(), INVALID_QUEUE_ID, "the queue does not exist")?;
        require(!lane.has_submission_queue(), INVALID_QUEUE_DELETION, "the queue is in use")?;
        lane.delete_queues();
        Ok(0)
    }
}
