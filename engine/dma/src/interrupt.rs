//! MSI-X interrupts, which the kernel turns into eventfds.
//!
//! Several queues may share a vector. No queue reads the vector's eventfd, because that would hide
//! the event from the other queues. Instead, each queue watches the eventfd through its own
//! edge-triggered epoll.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rustix::{
    event::{self, EventfdFlags, PollFd, PollFlags, Timespec, epoll},
    time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags},
};

use crate::{Context, Result, device::Device};

/// A device's MSI-X vectors.
pub struct Msix {
    device: Arc<dyn Device>,
    vectors: Box<[Mutex<Vector>]>,
}

#[derive(Default)]
struct Vector {
    /// The vector's eventfd, which is created for its first listener.
    event: Option<OwnedFd>,
    /// How many listeners want the vector unmasked.
    unmasked: usize,
    /// How many interrupts have been read from the eventfd so far.
    counted: i64,
    /// Whether the eventfd's counter includes an event that `Msix::count` wrote back after reading
    /// it. That event must not be counted as an interrupt.
    has_echo: bool,
}

impl Msix {
    /// Turns MSI-X on, with up to `wanted` vectors.
    pub fn enable(device: Arc<dyn Device>, wanted: usize) -> Result<Arc<Self>> {
        let vectors = (0..device.enable_msix(wanted)?).map(|_| Mutex::default()).collect();
        Ok(Arc::new(Self { device, vectors }))
    }

    /// The number of vectors, which is at least one.
    pub fn vectors(&self) -> usize {
        self.vectors.len()
    }

    /// Creates a listener for the vector at `index`. The listener starts with its interrupts turned
    /// off.
    pub fn listen(self: &Arc<Self>, index: usize) -> Result<Listener> {
        let mut listener = Listener::timer_only()?;
        let event = match &mut self.vectors[index].lock().unwrap().event {
            Some(event) => listener.watch(event),
            none => {
                let event = event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
                listener.watch(none.insert(event.context("create an eventfd")?))
            }
        };
        listener.vector = Some((self.clone(), index));
        event.map(|()| listener)
    }

    /// How many interrupts all vectors together have delivered.
    pub fn count(&self) -> u64 {
        let count = |vector: &Mutex<Vector>| {
            let Vector { event, counted, has_echo, .. } = &mut *vector.lock().unwrap();
            let mut value = [0; 8];
            if let Some(event) = event
                && rustix::io::read(&event, &mut value).is_ok()
            {
                // Reading has emptied the eventfd. Write an event back, so that a listener that was
                // just woken does not miss its interrupt.
                let was_written = rustix::io::write(event, &1u64.to_ne_bytes()).is_ok();
                *counted +=
                    i64::from_ne_bytes(value) - i64::from(std::mem::replace(has_echo, was_written));
            }
            *counted
        };
        self.vectors.iter().map(count).sum::<i64>() as u64
    }
}

/// Lets one thread sleep until an interrupt arrives or a timer fires.
pub struct Listener {
    epoll: OwnedFd,
    timer: OwnedFd,
    timer_due: Option<Instant>,
    vector: Option<(Arc<Msix>, usize)>,
    is_unmasked: bool,
}

impl Listener {
    /// A listener that no interrupt wakes.
    pub fn timer_only() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC).context("create an epoll")?;
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        let timer = timer.context("create a timer")?;
        let listener = Self { epoll, timer, timer_due: None, vector: None, is_unmasked: false };
        listener.watch(&listener.timer).map(|()| listener)
    }

    /// Makes the listener also wake whenever `source` gets more to read.
    pub fn watch(&self, source: impl AsFd) -> Result<()> {
        let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&self.epoll, source, epoll::EventData::new_u64(0), edges)
            .context("watch for interrupts")
    }

    /// Whether this listener has asked for interrupts.
    pub fn is_unmasked(&self) -> bool {
        self.is_unmasked
    }

    /// Turns this listener's interrupts on or off. A vector is masked while none of its listeners
    /// wants interrupts.
    pub fn set_unmasked(&mut self, is_unmasked: bool) -> Result<()> {
        if let Some((msix, index)) =
            self.vector.as_ref().filter(|_| is_unmasked != self.is_unmasked)
        {
            let vector = &mut *msix.vectors[*index].lock().unwrap();
            let unmasked = if is_unmasked { vector.unmasked + 1 } else { vector.unmasked - 1 };
            if (unmasked > 0) != (vector.unmasked > 0) {
                let event = vector.event.as_ref().filter(|_| is_unmasked);
                msix.device.connect_vector(*index, event.map(AsFd::as_fd))?;
            }
            vector.unmasked = unmasked;
        }
        self.is_unmasked = is_unmasked;
        Ok(())
    }

    /// Sleeps until an interrupt arrives, the timer fires or `limit` has passed. Returns at once if
    /// an interrupt has arrived or the timer has fired since the last call. A signal ends the sleep
    /// too.
    pub fn wait(&self, limit: Duration) {
        let whole_ms = Duration::from_millis(limit.as_millis() as u64);
        // `epoll_wait` counts in milliseconds, so a shorter sleep uses `poll` instead.
        if whole_ms.is_zero() && !limit.is_zero() {
            Self::wait_for_any([self], limit);
        }
        let mut events = [const { std::mem::MaybeUninit::uninit() }; 2];
        let _ = epoll::wait(&self.epoll, &mut events, Some(&timespec(whole_ms)));
    }

    /// Sleeps for up to `limit`, or until any of `listeners` has an event. The event is left for
    /// [`wait`](Self::wait) to consume.
    pub fn wait_for_any<'a>(listeners: impl IntoIterator<Item = &'a Self>, limit: Duration) {
        let mut watched: Vec<_> = listeners
            .into_iter()
            .map(|listener| PollFd::new(&listener.epoll, PollFlags::IN))
            .collect();
        let _ = event::poll(&mut watched, Some(&timespec(limit)));
    }

    /// Makes the timer fire within `limit`. If the timer is already set to fire within that time,
    /// it is left as it is.
    pub fn wake_within(&mut self, limit: Duration) {
        let now = Instant::now();
        if self.timer_due.is_none_or(|due| due <= now || due > now + limit) {
            self.timer_due = Some(now + limit);
            // Set the timer to at least 1 ns, because a value of zero would disarm it.
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: timespec(limit.max(Duration::from_nanos(1))),
            };
            time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)
                .expect("the time is valid");
        }
    }

    /// A descriptor that is readable whenever [`wait`](Self::wait) would return at once.
    pub fn descriptor(&self) -> Result<OwnedFd> {
        self.epoll.try_clone().context("copy a descriptor")
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A failure is harmless: the vector stays unmasked, and its interrupts wake nobody.
        let _ = self.set_unmasked(false);
    }
}

fn timespec(time: Duration) -> Timespec {
    Timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}
