//! A queue pair for the few commands that are not bulk I/O. It waits for each.

use std::{
    hint, thread,
    time::{Duration, Instant},
};

use vroom_dma::{Buffer, Domain, Iova};
use vroom_error::{Error, Result};
use vroom_spec::{Status, command::Command};

use super::{bounded::Bounded, hardware::Hardware};
use crate::{ring::Rings, transport::Data};

/// Most commands finish within this; for the others, sleeping is precise enough.
const SPIN_TIME: Duration = Duration::from_micros(200);
const SLEEP_TIME: Duration = Duration::from_micros(200);

pub struct SlowQueue {
    pub rings: Rings,
    domain: Domain,
    last_id: u16,
    /// The commands that were sent, and dword 0 or the status of those that have completed.
    sent: Vec<(u16, Option<Result<u32, Status>>)>,
    /// The memory of commands that never completed. It is the drive's until the next reset.
    pub stranded: Vec<Buffer>,
}

impl SlowQueue {
    pub fn new(rings: Rings, domain: &Domain) -> Self {
        Self { rings, domain: domain.clone(), last_id: 0, sent: Vec::new(), stranded: Vec::new() }
    }

    /// Call this once the controller has been reset.
    pub fn restart(&mut self) {
        self.rings.restart();
        self.sent.clear();
        self.stranded.clear();
    }

    pub fn send(&mut self, command: &Command, prp: [Iova; 2]) -> u16 {
        loop {
            // 0xffff means "no command" in the error log.
            self.last_id = (self.last_id + 1) % 0xffff;
            if self.sent.iter().all(|(id, _)| *id != self.last_id) {
                break;
            }
        }
        self.sent.push((self.last_id, None));
        self.rings.submissions.push(command.encode(self.last_id, prp));
        self.rings.submissions.ring();
        self.last_id
    }

    /// The outcome of a command, if it has come. Completions of no command of ours are dropped.
    pub fn take(&mut self, wanted: u16) -> Option<Result<u32, Status>> {
        let completions = &mut self.rings.completions;
        completions.let_device_run();
        while let Some(entry) = completions.peek() {
            if let Some((_, outcome @ None)) =
                self.sent.iter_mut().find(|(id, _)| *id == entry.id())
            {
                *outcome = Some(entry.result().map(|()| completions.value()));
            }
            completions.pop();
        }
        completions.acknowledge();
        let index =
            self.sent.iter().position(|(id, outcome)| *id == wanted && outcome.is_some())?;
        self.sent.swap_remove(index).1
    }

    /// Waits for a command. If that times out, or the controller fails, it must be reset.
    pub fn wait(
        &mut self,
        hardware: &Hardware,
        command: &Command,
        id: u16,
        timeout: Duration,
    ) -> Result<u32> {
        let started = Instant::now();
        loop {
            // The clock is read first, so that being descheduled is never taken for a timeout.
            let waited = started.elapsed();
            if let Some(outcome) = self.take(id) {
                return outcome
                    .map_err(|status| Error::Command { what: command.name.into(), status });
            } else if waited > timeout {
                return Err(Error::Timeout { what: command.name.into(), after: timeout });
            } else if waited > SPIN_TIME {
                hardware.check()?;
                thread::sleep(SLEEP_TIME);
            }
            hint::spin_loop();
        }
    }

    pub fn execute(
        &mut self,
        hardware: &Hardware,
        command: &Command,
        data: Data,
        timeout: Duration,
    ) -> Result<u32> {
        hardware.check()?;
        if data.bytes().is_empty() && !command.has_unknown_length {
            let id = self.send(command, [command.ring.unwrap_or(0), 0]);
            return self.wait(hardware, command, id, timeout);
        }
        let mut memory =
            Bounded::new(&self.domain, data.bytes().len(), !command.has_unknown_length)?;
        memory.data().copy_from_slice(data.bytes());
        let id = self.send(command, memory.prp());
        let outcome = self.wait(hardware, command, id, timeout);
        match (&outcome, data) {
            (Ok(_), _) if memory.is_spoilt() => {
                return Err(Error::invalid(
                    "the drive moved another length than that of the data",
                    "give the command's true length",
                ));
            }
            (Ok(_), Data::FromDrive(into)) => into.copy_from_slice(memory.data()),
            (Ok(_) | Err(Error::Command { .. }), _) => {}
            (Err(_), _) => self.stranded.push(memory.into_memory()),
        }
        outcome
    }
}
