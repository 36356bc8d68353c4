//! A simple queue pair for admin and passthrough commands. It copies each command's data, and waits
//! for its completion.

use std::{mem, time::Duration};

use vroom_dma::{Buffer, Domain, Iova};
use vroom_error::{Error, Result};
use vroom_spec::{IdentifyController, PAGE_BYTES, Status, command::Command};

use super::{guarded_buffer::GuardedBuffer, hardware::Hardware};
use crate::{
    events::{Event, EventKind, EventLog},
    retry::{RetryDelays, Tries},
    ring::Rings,
    task::{SPIN_TIME, wait_for},
    transport::Data,
};

/// Two kinds of time that a controller reports: its command retry delays, and the longest time for
/// which it may pause processing. All are zero until the controller has been identified.
#[derive(Clone, Copy, Default)]
pub struct StatedTimes {
    pub retry_delays: RetryDelays,
    pub max_pause: Duration,
}

impl StatedTimes {
    pub fn of(controller: &IdentifyController) -> Self {
        Self {
            retry_delays: controller.retry_delays(),
            max_pause: controller.max_activation_time(),
        }
    }
}

pub struct CommandQueue {
    pub rings: Rings,
    pub times: StatedTimes,
    is_admin: bool,
    events: EventLog,
    domain: Domain,
    last_id: u16,
    /// The ID of each command that was sent. Once a command has completed, its entry also holds the
    /// completion's dword 0 or error status.
    sent: Vec<(u16, Option<Result<u32, Status>>)>,
    /// The buffer for transfers of up to a page, so that recovery never waits for the allocator.
    page: Buffer,
    /// A command that used `page` has timed out, so the drive may still use that memory.
    is_page_busy: bool,
    /// The buffers, other than `page`, of commands that never completed. The drive may use these
    /// buffers until a reset.
    stranded: Vec<Buffer>,
}

impl CommandQueue {
    pub fn new(rings: Rings, is_admin: bool, hardware: &Hardware, domain: &Domain) -> Result<Self> {
        Ok(Self {
            rings,
            times: StatedTimes::default(),
            is_admin,
            events: hardware.events.clone(),
            domain: domain.clone(),
            last_id: 0,
            sent: Vec::new(),
            page: domain.allocate(PAGE_BYTES)?,
            is_page_busy: false,
            stranded: Vec::new(),
        })
    }

    /// Empties the queue, and forgets the commands that were sent. Call this once the controller
    /// has been reset.
    pub fn restart(&mut self) {
        self.rings.restart();
        self.sent.clear();
        self.is_page_busy = false;
        self.stranded.clear();
    }

    /// Leaks all memory that the controller may still use, so that it is never reused.
    pub fn leak(&mut self) {
        self.rings.leak();
        mem::forget((self.page.hold_memory(), mem::take(&mut self.stranded)));
    }

    pub fn send(&mut self, command: &Command, prp: [Iova; 2]) -> u16 {
        loop {
            // Never use the command ID 0xffff, which means "no command" in the error log.
            self.last_id = (self.last_id + 1) % 0xffff;
            if self.sent.iter().all(|(id, _)| *id != self.last_id) {
                break;
            }
        }
        self.sent.push((self.last_id, None));
        self.rings.submissions.push(command.encode(0, prp), self.last_id);
        self.rings.submissions.ring();
        self.last_id
    }

    /// Collects new completions, and returns whether the command with the ID `wanted` has
    /// completed. A completion that matches no command is recorded as a stray completion, and
    /// otherwise ignored.
    pub fn has_completed(&mut self, wanted: u16) -> bool {
        let completions = &mut self.rings.completions;
        completions.let_device_run();
        while let Some((entry, value)) = completions.pop() {
            if let Some((_, outcome @ None)) =
                self.sent.iter_mut().find(|(id, _)| *id == entry.id())
            {
                *outcome = Some(entry.result().map(|()| value as u32));
            } else {
                let stray = Event::new(EventKind::StrayCompletion);
                self.events.record(stray.with_status(entry.result().err()));
            }
        }
        completions.acknowledge();
        self.sent.iter().any(|(id, outcome)| *id == wanted && outcome.is_some())
    }

    /// Removes and returns the outcome of the command with the ID `wanted`: dword 0 of its
    /// completion, or its error status. Returns `None` if the command has not completed.
    pub fn take(&mut self, wanted: u16) -> Option<Result<u32, Status>> {
        let index = self.sent.iter().position(|(id, _)| *id == wanted)?;
        self.has_completed(wanted).then(|| self.sent.swap_remove(index).1)?
    }

    /// Waits for a command to complete. After a timeout or a controller failure, the caller must
    /// reset the controller.
    pub async fn wait(
        &mut self,
        hardware: &Hardware,
        command: &Command,
        id: u16,
        timeout: Duration,
    ) -> Result<u32> {
        // Time during which the controller has paused its processing (CSTS.PP) does not count
        // towards the timeout.
        let mut last_pause = Duration::ZERO;
        let outcome = wait_for(Duration::MAX, |waited| {
            let outcome = self.take(id);
            if outcome.is_none() && waited > SPIN_TIME {
                hardware.check()?;
                if hardware.is_paused(self.times.max_pause) {
                    last_pause = waited;
                } else if waited - last_pause > timeout {
                    return Err(Error::Timeout { what: command.name.into(), after: timeout });
                }
            }
            Ok(outcome)
        });
        let outcome = outcome.await?.expect("the wait has no limit of its own");
        outcome.map_err(|status| Error::Command { what: command.name.into(), status })
    }

    /// Runs a command, and retries it as long as the drive's status asks for a retry.
    pub async fn execute(
        &mut self,
        hardware: &Hardware,
        command: &Command,
        mut data: Data<'_>,
        timeout: Duration,
    ) -> Result<u32> {
        let mut tries = Tries::new(command, self.is_admin, &hardware.events);
        loop {
            let outcome = self.execute_once(hardware, command, data.reborrow(), timeout).await;
            let delays = self.times.retry_delays;
            if !tries.should_repeat(&outcome, || delays).await {
                return outcome;
            }
        }
    }

    async fn execute_once(
        &mut self,
        hardware: &Hardware,
        command: &Command,
        data: Data<'_>,
        timeout: Duration,
    ) -> Result<u32> {
        hardware.check()?;
        let bytes = data.bytes().len();
        if bytes == 0 && !command.has_unknown_length {
            let id = self.send(command, command.kept_memory);
            return self.wait(hardware, command, id, timeout).await;
        } else if bytes > PAGE_BYTES || command.has_unknown_length || self.is_page_busy {
            return self.execute_guarded(hardware, command, data, timeout).await;
        }
        self.page.fill(0);
        self.page[..bytes].copy_from_slice(data.bytes());
        let id = self.send(command, [self.page.iova(), 0]);
        let outcome = self.wait(hardware, command, id, timeout).await;
        self.is_page_busy = !has_ended(&outcome);
        if let (Ok(_), Data::FromDrive(into)) = (&outcome, data) {
            into.copy_from_slice(&self.page[..bytes]);
        }
        outcome
    }

    async fn execute_guarded(
        &mut self,
        hardware: &Hardware,
        command: &Command,
        data: Data<'_>,
        timeout: Duration,
    ) -> Result<u32> {
        let mut memory =
            GuardedBuffer::new(&self.domain, data.bytes().len(), !command.has_unknown_length)?;
        memory.data().copy_from_slice(data.bytes());
        let id = self.send(command, memory.prp());
        let outcome = self.wait(hardware, command, id, timeout).await;
        match (&outcome, data) {
            (Ok(_), _) if memory.is_list_overwritten() => {
                return Err(Error::invalid(
                    "the drive moved a different number of bytes than the data has",
                    "give the command's true length",
                ));
            }
            (Ok(_), Data::FromDrive(into)) => into.copy_from_slice(memory.data()),
            _ if has_ended(&outcome) => {}
            _ => self.stranded.push(memory.into_memory()),
        }
        outcome
    }
}

/// Whether the drive is done with the command's memory.
fn has_ended(outcome: &Result<u32>) -> bool {
    matches!(outcome, Ok(_) | Err(Error::Command { .. }))
}
