//! Support for `io_submit_mode=offload`, in which fio submits a job's I/O from `iodepth` worker
//! threads.
//!
//! A drive has too few queue pairs to give one to each worker, so the workers share the job's queue
//! pairs behind a lock. When several threads wait for completions, one thread polls on behalf of
//! all, and the others sleep.

use std::{
    collections::VecDeque,
    fs,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, Thread},
    time::Duration,
};

use rustix::thread::{Pid, gettid};

use crate::{abi::IoU, job::Job};

/// The index of the job's own thread among the threads that submit I/O. That thread does the
/// verification and sends the last flush.
pub const JOB_THREAD: usize = 0;

pub struct Offload {
    state: Mutex<State>,
    /// How many threads are waiting for the lock. The lock is not fair, so the polling thread
    /// yields while this is not zero.
    contenders: AtomicUsize,
    job_thread: Pid,
}

struct State {
    job: Job,
    submitters: Vec<Submitter>,
    /// For each I/O unit, the index of the thread that most recently queued it.
    owners: Vec<usize>,
    poller: Option<usize>,
}

struct Submitter {
    thread: Thread,
    is_asleep: bool,
    in_flight: usize,
    finished: VecDeque<IoU>,
    /// The I/O units that this thread's last call to `reap` made available to fio as events.
    offered: Vec<IoU>,
}

impl Offload {
    /// Wraps `job` so that offload workers can share it. Call this on the job's own thread.
    pub fn new(job: Job) -> Self {
        let owners = vec![JOB_THREAD; job.depth()];
        let state = State { job, submitters: Vec::new(), owners, poller: None };
        let offload = Self {
            state: Mutex::new(state),
            contenders: AtomicUsize::new(0),
            job_thread: gettid(),
        };
        offload.add_submitter();
        offload
    }

    pub fn into_job(self) -> Job {
        self.state.into_inner().unwrap_or_else(PoisonError::into_inner).job
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.contenders.fetch_add(1, Relaxed);
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.contenders.fetch_sub(1, Relaxed);
        state
    }

    /// Registers the calling thread as a new worker, and returns its index in `submitters`.
    pub fn add_worker(&self) -> usize {
        // Work around a race in fio before 3.42. The job's thread clears a worker's flags just
        // after creating the worker, and then waits for ever if the worker had already reported
        // ready. The job's thread does not sleep between creating the worker and clearing its
        // flags, so wait here until that thread sleeps.
        while is_running(self.job_thread) {
            thread::sleep(Duration::from_millis(1));
        }
        self.add_submitter()
    }

    fn add_submitter(&self) -> usize {
        let submitters = &mut self.lock().submitters;
        submitters.push(Submitter {
            thread: thread::current(),
            is_asleep: false,
            in_flight: 0,
            finished: VecDeque::new(),
            offered: Vec::new(),
        });
        submitters.len() - 1
    }

    #[cold]
    pub fn queue(&self, submitter: usize, io_u: IoU) -> Result<(), i32> {
        let mut state = self.lock();
        state.job.queue(io_u)?;
        state.owners[io_u.index()] = submitter;
        state.submitters[submitter].in_flight += 1;
        Ok(())
    }

    #[cold]
    pub fn commit(&self) {
        self.lock().job.commit();
    }

    /// Waits until `least` of the units that the thread `submitter` queued have finished. Then
    /// makes up to `most` of those units available to fio as events, and returns their number.
    #[cold]
    pub fn reap(&self, submitter: usize, least: usize, most: usize) -> usize {
        let mut state = self.lock();
        loop {
            state.submitters[submitter].is_asleep = false;
            state.poll();
            let own = &state.submitters[submitter];
            // Also stop if this submitter has no unit in flight. That can happen because fio asks
            // the job's own thread to wait even for units that the workers have submitted.
            if own.finished.len() >= least || own.in_flight == 0 {
                break;
            }
            if *state.poller.get_or_insert(submitter) == submitter {
                drop(state);
                while self.contenders.load(Relaxed) > 0 {
                    thread::yield_now();
                }
            } else {
                state.submitters[submitter].is_asleep = true;
                drop(state);
                thread::park();
            }
            state = self.lock();
        }
        state.hand_over_polling(submitter);
        let Submitter { finished, offered, .. } = &mut state.submitters[submitter];
        offered.clear();
        offered.extend(finished.drain(..most.min(finished.len())));
        offered.len()
    }

    #[cold]
    pub fn event(&self, submitter: usize, index: usize) -> Option<IoU> {
        self.lock().submitters[submitter].offered.get(index).copied()
    }
}

/// Whether `thread`, a thread of this process, is in any state other than sleeping (`S` in
/// `/proc`).
fn is_running(thread: Pid) -> bool {
    let stat = fs::read_to_string(format!("/proc/self/task/{}/stat", thread.as_raw_nonzero()));
    // In the `stat` file, the thread's state follows its name, which is in parentheses.
    stat.is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('S')))
}

impl State {
    /// Gives each finished unit to the thread that has queued it.
    fn poll(&mut self) {
        let count = self.job.reap(0, usize::MAX, None);
        for io_u in (0..count).filter_map(|index| self.job.event(index)) {
            let owner = &mut self.submitters[self.owners[io_u.index()]];
            owner.in_flight -= 1;
            owner.finished.push_back(io_u);
            if owner.is_asleep {
                owner.thread.unpark();
            }
        }
    }

    /// Hands the task of polling to another thread when the thread `leaving` stops waiting for
    /// completions. If no other thread is polling, this wakes one sleeping thread. The woken thread
    /// then either polls, or wakes another sleeping thread in turn.
    fn hand_over_polling(&mut self, leaving: usize) {
        if self.poller.is_none_or(|poller| poller == leaving) {
            self.poller = None;
            if let Some(sleeper) = self.submitters.iter().find(|submitter| submitter.is_asleep) {
                sleeper.thread.unpark();
            }
        }
    }
}
