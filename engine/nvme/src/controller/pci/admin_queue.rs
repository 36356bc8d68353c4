//! A running controller and its admin queue. Dropping this shuts the controller down.

use std::{
    mem,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use vroom_dma::{Domain, MemoryHold};
use vroom_error::{Error, Result};
use vroom_spec::{
    AsyncEvent, Feature, IdentifyController, PAGE_BYTES,
    command::{Cns, Command},
};

use super::{
    command_queue::{CommandQueue, StatedTimes},
    hardware::Hardware,
};
use crate::{
    controller::health::Shutdown,
    inventory::Identify,
    retry::Tries,
    ring::Rings,
    task::block_on,
    transport::{Data, Transport},
};

/// The number of entries in each admin ring. Some controllers need the submission ring to fill a
/// whole page, which takes this many entries.
const ENTRIES: usize = 64;
/// The least time that we allow for a shutdown. SPDK allows the same, and Linux half as much.
const MIN_SHUTDOWN_TIME: Duration = Duration::from_secs(10);
const MAX_SHUTDOWN_TIME: Duration = Duration::from_secs(60);
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

pub struct AdminQueue {
    hardware: Arc<Hardware>,
    queue: CommandQueue,
    timeout: Duration,
    /// How long the controller says that its shutdown takes.
    shutdown_time: Duration,
    pub shutdown: Shutdown,
    /// Memory that the controller may use for as long as it is enabled.
    pub lent: Vec<MemoryHold>,
    /// Whether the controller has a host memory buffer now.
    pub has_host_memory: bool,
    event_request: Option<u16>,
    /// `None` until we stop the controller permanently. After that, the value says whether the
    /// controller confirmed the stop.
    has_stopped: Option<bool>,
}

impl AdminQueue {
    /// Resets the controller, whatever state it is in, and enables it with a new admin queue.
    pub async fn start(
        hardware: &Arc<Hardware>,
        domain: &Domain,
        timeout: Duration,
    ) -> Result<Self> {
        // Reset without a shutdown first. During a shutdown, the queues of a previous owner could
        // still complete into memory that has since been freed.
        hardware.disable().await?;
        hardware.device.release_stale_memory()?;
        let mut rings = Rings::new(domain, ENTRIES)?;
        rings.set_doorbells(hardware.doorbells(0)?);
        // Construct `Self` before enabling the controller. If enabling fails, dropping `Self` then
        // stops the controller before the rings are freed.
        let mut admin = Self {
            hardware: hardware.clone(),
            queue: CommandQueue::new(rings, true, hardware, domain)?,
            timeout,
            shutdown_time: Duration::ZERO,
            shutdown: Shutdown::recording_to(hardware.events.clone()),
            lent: Vec::new(),
            has_host_memory: false,
            event_request: None,
            has_stopped: None,
        };
        admin.enable().await.map(|()| admin)
    }

    async fn enable(&mut self) -> Result<()> {
        let Rings { submissions, completions } = &self.queue.rings;
        let submissions = submissions.iova();
        let completions = completions.iova();
        self.hardware.enable(ENTRIES, submissions, completions).await
    }

    /// Stores the shutdown time, retry delays and longest pause that Identify Controller reports.
    pub fn learn_times(&mut self, controller: &IdentifyController) {
        self.shutdown_time = controller.shutdown_time();
        self.queue.times = StatedTimes::of(controller);
    }

    /// Resets the controller and enables it again.
    pub async fn restart(&mut self) -> Result<()> {
        self.hardware.disable().await?;
        self.queue.restart();
        self.event_request = None;
        self.enable().await
    }

    /// Stops the controller for good.
    pub async fn stop(&mut self) {
        if self.has_stopped.is_none() {
            self.has_stopped = Some(self.hardware.stop().await);
        }
    }

    /// Whether the controller was told to stop and never confirmed it. It may then still use our
    /// memory.
    pub fn is_out_of_control(&self) -> bool {
        self.has_stopped == Some(false)
    }

    /// Runs a command, and returns dword 0 of its completion.
    pub async fn submit(
        &mut self,
        command: &Command,
        data: Data<'_>,
        timeout: Option<Duration>,
    ) -> Result<u32> {
        self.queue.execute(&self.hardware, command, data, timeout.unwrap_or(self.timeout)).await
    }

    /// Like `submit`, for a command that moves no data and has the default timeout.
    pub async fn submit_plain(&mut self, command: Command) -> Result<u32> {
        self.submit(&command, Data::None, None).await
    }

    /// Submits an Asynchronous Event Request. It has no timeout, and completes with the next event.
    pub fn await_event(&mut self) {
        self.event_request = Some(self.queue.send(&Command::await_event(), [0, 0]));
    }

    pub fn has_event(&mut self) -> bool {
        self.event_request.is_some_and(|id| self.queue.has_completed(id))
    }

    pub fn take_event(&mut self) -> Option<AsyncEvent> {
        let outcome = self.queue.take(self.event_request?)?;
        self.event_request = None;
        outcome.ok().map(AsyncEvent)
    }
}

impl Identify for AdminQueue {
    async fn identify_page(
        &mut self,
        cns: Cns,
        namespace_id: u32,
    ) -> Result<Box<[u8; PAGE_BYTES]>> {
        let mut page = Box::new([0; PAGE_BYTES]);
        self.submit(&Command::identify(cns, namespace_id), Data::FromDrive(&mut *page), None)
            .await?;
        Ok(page)
    }
}

impl Transport for AdminQueue {
    fn execute(&mut self, command: &Command, data: Data, timeout: Option<Duration>) -> Result<u32> {
        block_on(self.submit(command, data, timeout))
    }

    fn execute_watched(
        &mut self,
        command: &Command,
        timeout: Duration,
        watch: &mut dyn FnMut(&mut dyn Transport) -> Result<()>,
    ) -> Result<u32> {
        let events = self.hardware.events.clone();
        let mut tries = Tries::new(command, true, &events);
        loop {
            let outcome = self.watch_once(command, timeout, watch);
            if !block_on(tries.should_repeat(&outcome, || self.queue.times.retry_delays)) {
                return outcome;
            }
        }
    }
}

impl AdminQueue {
    fn watch_once(
        &mut self,
        command: &Command,
        timeout: Duration,
        watch: &mut dyn FnMut(&mut dyn Transport) -> Result<()>,
    ) -> Result<u32> {
        self.hardware.check()?;
        let id = self.queue.send(command, [0, 0]);
        let started = Instant::now();
        loop {
            thread::sleep(WATCH_INTERVAL.min(started.elapsed() / 4));
            match block_on(self.queue.wait(&self.hardware, command, id, Duration::ZERO)) {
                Err(Error::Timeout { .. }) if started.elapsed() < timeout => watch(self)?,
                Err(Error::Timeout { what, .. }) => {
                    return Err(Error::Timeout { what, after: timeout });
                }
                outcome => return outcome,
            }
        }
    }

    async fn shut_down(&mut self) -> Result<()> {
        let limit = self.shutdown_time.clamp(MIN_SHUTDOWN_TIME, MAX_SHUTDOWN_TIME);
        if self.has_host_memory {
            // The controller should release the host memory buffer before the shutdown (Base 2.1,
            // section 8.2.3). If it does not, the shutdown is still worth trying, and the reset
            // that follows the shutdown frees the buffer.
            let release = Command::set_feature(Feature::HOST_MEMORY.0, 0);
            let _ = self.submit(&release, Data::None, Some(limit.min(self.timeout))).await;
        }
        self.hardware.shut_down(limit).await
    }
}

impl Drop for AdminQueue {
    fn drop(&mut self) {
        if self.has_stopped.is_none()
            && let Err(failure) = block_on(self.shut_down())
        {
            self.shutdown.report(failure);
        }
        // `stop` resets the controller. Only that reset, and not the shutdown, proves that DMA has
        // stopped.
        block_on(self.stop());
        if self.is_out_of_control() {
            self.queue.leak();
            mem::forget(mem::take(&mut self.lent));
        }
    }
}
