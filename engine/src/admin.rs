//! A running controller and its admin queue, which carries one command at a time.

use std::{
    hint, mem,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use crate::{
    Buffer, Error, Result,
    dma::{Domain, backend::Device},
    hardware::Hardware,
    ring::{CompletionRing, SubmissionRing},
    spec::{PAGE_BYTES, command::AdminCommand},
};

/// Some controllers need the submission ring to fill a whole page.
const ENTRIES: usize = 64;
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// Most commands finish within this; for the others, sleeping is precise enough.
const SPIN_TIME: Duration = Duration::from_micros(200);
const SLEEP_TIME: Duration = Duration::from_micros(200);
const MIN_SHUTDOWN_TIME: Duration = Duration::from_secs(5);
const MAX_SHUTDOWN_TIME: Duration = Duration::from_secs(60);

pub struct Admin {
    pub hardware: Hardware,
    /// How long the controller says that its shutdown takes.
    pub shutdown_time: Duration,
    queue: Mutex<AdminQueue>,
}

struct AdminQueue {
    submissions: SubmissionRing,
    completions: CompletionRing,
    data: Buffer,
    last_id: u16,
    /// A command never completed, so `data` is still the device's.
    is_stuck: bool,
}

impl Admin {
    /// Takes the controller from whatever state it is in to ready.
    pub fn start(device: Box<dyn Device>, domain: &Domain) -> Result<Self> {
        let hardware = Hardware::new(device)?;
        // Never a shutdown: inherited queues would complete into memory that is no longer theirs.
        hardware.disable()?;
        hardware.device.release_stale_memory()?;

        let (submission_doorbell, completion_doorbell) = hardware.doorbells(0)?;
        let queue = AdminQueue {
            submissions: SubmissionRing::new(domain, ENTRIES, submission_doorbell)?,
            completions: CompletionRing::new(domain, ENTRIES, completion_doorbell)?,
            data: domain.allocate(PAGE_BYTES)?,
            last_id: 0,
            is_stuck: false,
        };
        let rings = (queue.submissions.iova(), queue.completions.iova());
        // Built before enabling, so that a failure stops the controller before the rings go.
        let admin = Self { hardware, shutdown_time: Duration::ZERO, queue: Mutex::new(queue) };
        admin.hardware.enable(ENTRIES, rings.0, rings.1)?;
        Ok(admin)
    }

    /// Runs a command that moves no data, and returns dword 0 of its completion.
    pub fn run(&self, command: AdminCommand) -> Result<u32> {
        self.with_queue(|queue| queue.run(&self.hardware, command))
    }

    /// Runs a command that returns a page of data.
    pub fn fetch(&self, command: AdminCommand) -> Result<Box<[u8; PAGE_BYTES]>> {
        self.with_queue(|queue| {
            queue.data.fill(0);
            queue.run(&self.hardware, AdminCommand { prp: [queue.data.iova(), 0], ..command })?;
            Ok(Box::new(queue.data[..].try_into().expect("the buffer is one page")))
        })
    }

    fn with_queue<T>(&self, work: impl FnOnce(&mut AdminQueue) -> Result<T>) -> Result<T> {
        let mut queue = self.queue.lock().unwrap();
        self.hardware.check()?;
        if queue.is_stuck { Err(Error::Fatal) } else { work(&mut queue) }
    }
}

impl AdminQueue {
    fn run(&mut self, hardware: &Hardware, command: AdminCommand) -> Result<u32> {
        // 0xffff means "no command" in the error log.
        self.last_id = (self.last_id + 1) % 0xffff;
        self.is_stuck = true;
        self.submissions.push(command.encode(self.last_id));
        self.submissions.ring();

        let started = Instant::now();
        let (entry, value) = loop {
            let waited = started.elapsed();
            self.completions.let_device_run();
            if let Some(entry) = self.completions.peek() {
                break (entry, self.completions.value());
            } else if waited > COMMAND_TIMEOUT {
                return Err(Error::Timeout { what: command.name.into(), after: COMMAND_TIMEOUT });
            } else if waited > SPIN_TIME {
                hardware.check()?;
                thread::sleep(SLEEP_TIME);
            }
            hint::spin_loop();
        };
        self.completions.pop();
        self.completions.acknowledge();
        if entry.id() != self.last_id {
            let complaint = format!("it answered {} with the ID {:#x}", command.name, entry.id());
            return Err(Error::Protocol(complaint));
        }
        self.is_stuck = false;
        entry.result().map_err(|status| Error::Command { what: command.name.into(), status })?;
        Ok(value)
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        // A controller that cannot shut down still has to be stopped.
        let _ =
            self.hardware.shut_down(self.shutdown_time.clamp(MIN_SHUTDOWN_TIME, MAX_SHUTDOWN_TIME));
        if !self.hardware.stop() {
            let AdminQueue { submissions, completions, data, .. } =
                self.queue.get_mut().unwrap_or_else(|poison| poison.into_inner());
            mem::forget([submissions.hold_memory(), completions.hold_memory(), data.hold_memory()]);
        }
    }
}
