//! The admin command set.

mod events;
mod features;
pub(super) mod firmware;
mod history;
mod maintenance;
mod namespaces;
mod queues;
mod telemetry;

use std::{collections::VecDeque, time::Duration};

use self::{
    events::Events, features::Features, firmware::Firmware, history::History,
    maintenance::Maintenance, telemetry::Telemetry,
};
use crate::{
    FaultKind,
    bus::{Dma, DmaFault},
    command::{Command, Failure, Outcome, PAGE, require, status::*},
    controller::{Controller, lane::Lane},
    data,
    fault::Faults,
};

pub(crate) struct AdminState {
    pub features: Features,
    pub events: Events,
    pub maintenance: Maintenance,
    pub firmware: Firmware,
    pub history: History,
    pub telemetry: Telemetry,
    /// The commands that complete later: when, and their IDs.
    deferred: VecDeque<(Duration, u16)>,
}

impl AdminState {
    pub fn new(faults: &Faults) -> Self {
        Self {
            features: Features::default(),
            events: Events::new(faults.value(FaultKind::EventStorm, 1000).unwrap_or(0)),
            maintenance: Maintenance::default(),
            firmware: Firmware::default(),
            history: History::default(),
            telemetry: Telemetry::default(),
            deferred: VecDeque::new(),
        }
    }
}

impl Controller {
    /// Forgets all that does not outlive a controller reset.
    pub fn reset_admin_state(&self) {
        let state = &mut *self.admin.lock().unwrap();
        self.reset_features(&mut state.features);
        state.events.reset();
        state.maintenance.reset(self.now());
        state.firmware.reset();
        state.history.reset();
        state.deferred.clear();
    }

    pub fn work_on_admin_queue(&self, lane: &mut Lane, dma: &Dma) -> Result<(), DmaFault> {
        let state = &mut *self.admin.lock().unwrap();
        while lane.can_post() && self.is_working() {
            let (id, result, status) = if let Some((id, event)) = self.next_event(state) {
                (id, event, 0)
            } else if state.deferred.front().is_some_and(|(due, _)| *due <= self.now()) {
                (state.deferred.pop_front().expect("one is due").1, 0, 0)
            } else if lane.has_commands() {
                let command = lane.fetch(dma)?;
                match command.check_flags().and_then(|()| self.execute_admin(state, dma, &command))
                {
                    Ok(None) => continue,
                    Ok(Some(result)) => (command.id(), result, 0),
                    Err(failure) => (command.id(), 0, self.status_of(failure, 0, command)),
                }
            } else {
                break;
            };
            lane.post(dma, lane.completion(id, result, status))?;
        }
        Ok(())
    }

    /// Returns dword 0 of the completion, or none if that comes later.
    fn execute_admin(
        &self,
        state: &mut AdminState,
        dma: &Dma,
        command: &Command,
    ) -> Result<Option<u32>, Failure> {
        state.maintenance.advance(self.now());
        let has_optional = !self.faults.has(FaultKind::NoOptionalCommands);
        let has_placement = self.config.placement_handles > 0;
        let outcome = match command.opcode() {
            0x09 if has_placement && command.dword(10) as u8 == 0x1e => {
                self.log_placement_events(dma, command)
            }
            // Placement is enabled, with the first configuration.
            0x0a if has_placement
                && command.dword(10) & 0x7ff == 0x1d
                && command.dword(11) == 1 =>
            {
                Ok(1)
            }
            0x19 | 0x1a if has_placement => self.exchange_directives(dma, command),
            0x00 => self.delete_submission_queue(state, command),
            0x01 => self.create_submission_queue(state, dma, command),
            0x02 => self.send(dma, command, self.log_page(state, command)?),
            0x04 => self.delete_completion_queue(state, command),
            0x05 => self.create_completion_queue(state, dma, command),
            0x06 => self.send(dma, command, self.identify(state, command)?),
            0x08 => self.abort(command),
            0x09 => self.set_feature(&mut state.features, dma, command),
            0x0a => self.get_feature(&state.features, dma, command),
            0x0c => return state.events.request(command.id()).map(|()| None),
            0x0d if self.manages_namespaces() => self.manage_namespace(state, dma, command),
            0x10 if has_optional => self.commit_firmware(state, command),
            0x11 if has_optional => self.download_firmware(&mut state.firmware, dma, command),
            0x15 if self.manages_namespaces() => self.attach_namespace(dma, command),
            0x14 if has_optional => self.start_self_test(&mut state.maintenance, command),
            0x7c if self.config.shadow_doorbells => self.set_shadow_doorbells(dma, command),
            0x80 if has_optional => {
                let due = self.format(&mut state.maintenance, command)?;
                state.deferred.push_back((due, command.id()));
                return Ok(None);
            }
            0x84 if has_optional => self.sanitize(&mut state.maintenance, command),
            _ => Err(Failure::Status(INVALID_OPCODE)),
        };
        outcome.map(Some)
    }

    fn send(&self, dma: &Dma, command: &Command, mut data: Vec<u8>) -> Outcome {
        let is_one_page = command.prp1() % PAGE + data.len() as u64 <= PAGE;
        require(
            !is_one_page || command.prp2() == 0,
            INVALID_FIELD,
            "its reserved PRP2 is not zero",
        )?;
        let asked_for = (command.opcode(), command.dword(10) as u8);
        for patch in
            self.config.patches.iter().filter(|patch| (patch.opcode, patch.page) == asked_for)
        {
            *data.get_mut(usize::from(patch.offset)).unwrap_or(&mut 0) = patch.value;
        }
        data::to_host(dma, command, &data).map(|()| 0)
    }

    fn abort(&self, command: &Command) -> Outcome {
        const NOT_ABORTED: u32 = 1;
        let (queue, id) = (command.dword(10) as u16, (command.dword(10) >> 16) as u16);
        let lane = self.lanes.get(usize::from(queue)).filter(|_| queue != 0);
        let lane = lane.filter(|_| !self.faults.has(FaultKind::IgnoreAbort));
        Ok(if lane.is_some_and(|lane| lane.lock().unwrap().abort(id)) { 0 } else { NOT_ABORTED })
    }
}
