//! The threads of a device's queues.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, atomic::AtomicBool, mpsc},
    thread::{self, JoinHandle},
};

use rustix::{
    event::{EventfdFlags, eventfd},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};
use vroom_dma::Context;
use vroom_error::Result;
use vroom_host::ublk::{Control, abi::DeviceInfo};

use crate::{
    counters::Counters,
    relay::{Relay, Resources},
};

/// The stacks are small, because `mlockall` keeps all of their pages resident.
const STACK_BYTES: usize = 512 << 10;

/// The queues' threads, which end when this is dropped. A device that has not been stopped then
/// waits for the next server.
pub struct Threads {
    handles: Vec<JoinHandle<Result<()>>>,
    leave: Arc<OwnedFd>,
    pub counters: Vec<Arc<Counters>>,
    /// Set by the first queue that finds the namespace gone. All queues then fail their I/O.
    pub is_namespace_lost: Arc<AtomicBool>,
}

impl Threads {
    /// Starts a thread for each queue, and returns once the kernel considers every queue ready.
    pub fn start(
        control: &Control,
        (device, info): (File, DeviceInfo),
        queues: Vec<Resources>,
    ) -> Result<Self> {
        let leave = eventfd(0, EventfdFlags::CLOEXEC).context("create an eventfd")?;
        let counters = queues.iter().map(|queue| queue.counters.clone()).collect();
        let mut threads = Self {
            handles: Vec::new(),
            leave: leave.into(),
            counters,
            is_namespace_lost: Arc::default(),
        };
        let device = Arc::new(device);
        for (queue, resources) in (0..).zip(queues) {
            let device = device.clone();
            let leave = threads.leave.clone();
            let is_namespace_lost = threads.is_namespace_lost.clone();
            let cpus = control.cpus_of(info.dev_id, queue);
            let (ready, is_ready) = mpsc::channel();
            let serve = move || {
                cpus.inspect(stay_near);
                let relay = Relay::new(
                    (&device, &info, queue),
                    resources,
                    leave.as_fd(),
                    is_namespace_lost,
                )?;
                let _ = ready.send(());
                relay.run()
            };
            let builder = thread::Builder::new().name(format!("queue{queue}"));
            threads
                .handles
                .push(builder.stack_size(STACK_BYTES).spawn(serve).context("start a thread")?);
            if is_ready.recv().is_err() {
                return Err(threads.end().expect_err("it has failed before it was ready"));
            }
        }
        Ok(threads)
    }

    pub fn has_one_ended(&self) -> bool {
        self.handles.iter().any(JoinHandle::is_finished)
    }

    /// Tells all threads to end, joins them, and returns the first failure.
    pub fn end(&mut self) -> Result<()> {
        let _ = rustix::io::write(&*self.leave, &1u64.to_ne_bytes());
        let panicked =
            |_| Ok(Err(io::Error::other("its thread has panicked")).context("serve a queue")?);
        let join = |handle: JoinHandle<_>| handle.join().unwrap_or_else(panicked);
        let outcomes: Vec<_> = self.handles.drain(..).map(join).collect();
        outcomes.into_iter().collect()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// Pins this thread to the CPUs that send it requests, because their caches hold the data. If that
/// would leave only one CPU, the thread is not pinned: its polling would delay the programs that
/// send the requests.
fn stay_near(senders: &CpuSet) {
    let (Ok(allowed), mut both) = (sched_getaffinity(None), CpuSet::new()) else { return };
    let is_in_both = |&cpu: &usize| allowed.is_set(cpu) && senders.is_set(cpu);
    (0..CpuSet::MAX_CPU).filter(is_in_both).for_each(|cpu| both.set(cpu));
    if both.count() > 1 {
        let _ = sched_setaffinity(None, &both);
    }
}
