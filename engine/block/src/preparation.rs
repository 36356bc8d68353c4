//! From a drive's name to a block device: a new one, or the one that waits for that drive.

use std::{
    sync::{Arc, atomic::AtomicBool},
    thread,
};

use vroom_dma::{Context, Host};
use vroom_error::{Error, Result};
use vroom_host::{DriveKey, Reservation, Served, ServerState};
use vroom_nvme::{CompletionMode, QueuePair};

use crate::{
    device::{BlockDevice, Registration},
    fingerprint::{Backing, Fingerprint},
    limits::{self, DEPTH, MAX_IO_BYTES},
    options::ServeOptions,
    relay::Resources,
    takeover::{self, Handover, Waiting, wait_for},
    threads::{self, Threads},
    ublk::{
        Control,
        abi::{DeviceInfo, Params, SECTOR_SHIFT},
        open_character_device,
    },
};

const MAX_DEFAULT_QUEUES: usize = 4;

/// The steps that come before the drive is opened.
pub struct Preparation {
    host: Host,
    control: Control,
    drive: String,
    options: ServeOptions,
    stop: Arc<AtomicBool>,
    reservation: Option<Reservation>,
    waiting: Option<Waiting>,
}

/// Reserves a drive. If its server has just been killed, this waits until that has exited.
fn reserve(host: &Host, key: &DriveKey, stop: &AtomicBool) -> Result<Reservation> {
    wait_for("the exit of the dead server", stop, || {
        let served = Served::load(host, key);
        let state = served.as_ref().map(|served| served.server(host));
        if state == Some(ServerState::Ending) {
            return Ok(None);
        }
        Reservation::take(host, key)?.map(Some).ok_or_else(|| match Served::load(host, key) {
            Some(served) if served.server(host) == ServerState::Running => served.refusal(host),
            _ => Error::not_ready(
                "the drive is in use: another `vroomctl serve` has reserved it",
                "wait for that one, or stop it",
            ),
        })
    })
}

/// Removes the block device that waits for a drive, and returns its path. All of its I/O fails, and
/// what its users had not synced is lost.
pub fn give_up(host: &Host, key: Option<&DriveKey>, stop: &AtomicBool) -> Result<String> {
    let control = Control::open(host)?;
    let nothing_waits =
        || Error::invalid("no block device waits there", "name one, as /dev/ublkbN");
    let reservation = reserve(host, key.ok_or_else(nothing_waits)?, stop)?;
    let served = reservation.load().ok_or_else(nothing_waits)?;
    let registration = Registration::of(host, control, reservation, &served);
    registration.stop()?;
    registration.delete()?;
    Ok(format!("/dev/{}", served.disk()))
}

impl Preparation {
    /// Checks the machine, and reserves the drive. `key` is none for an image that is yet to be made.
    /// From now on, this thread and those that it starts are I/O flushers.
    pub fn new(
        host: &Host,
        (drive, key): (&str, Option<&DriveKey>),
        options: ServeOptions,
        stop: Arc<AtomicBool>,
    ) -> Result<Self> {
        if options.queues == Some(0) {
            return Err(Error::invalid(
                "a block device cannot do without queues",
                "give it 1 or more",
            ));
        }
        let control = Control::open(host)?;
        let reservation = key.map(|key| reserve(host, key, &stop)).transpose()?;
        threads::become_io_flusher()?;
        let waiting = match reservation.as_ref().and_then(Reservation::load) {
            Some(served) if served.has_disk(host) => {
                Some(Waiting::settle(host, &control, served, &stop)?)
            }
            // Its server died before it had started the disk, or after it had stopped it.
            Some(served) => {
                Handover::of(&served).inspect(|handover| handover.let_sleep(host));
                control.delete(served.ublk_id).map(|()| None)?
            }
            None => None,
        };
        waiting.iter().try_for_each(|waiting| ensure_same_options(waiting, &options))?;
        let (host, drive) = (host.clone(), drive.to_owned());
        Ok(Self { host, control, drive, options, stop, reservation, waiting })
    }

    /// Whether a block device waits for the drive.
    pub fn is_takeover(&self) -> bool {
        self.waiting.is_some()
    }

    fn chosen_queues(&self) -> Option<usize> {
        self.waiting
            .as_ref()
            .map(|waiting| waiting.info.nr_hw_queues.into())
            .or(self.options.queues)
    }

    fn wanted_queues(&self) -> usize {
        let half_the_cpus = thread::available_parallelism().map_or(1, usize::from) / 2;
        self.chosen_queues().unwrap_or(half_the_cpus.clamp(1, MAX_DEFAULT_QUEUES))
    }

    /// The most DMA memory that the queues' buffers will take.
    pub fn buffer_bytes(&self) -> u64 {
        (self.wanted_queues() as u64).saturating_mul((DEPTH * MAX_IO_BYTES) as u64)
    }

    /// Returns once the block device is usable. Opening the drive has reset it, so no command of a
    /// dead server is left in it.
    pub fn start(mut self, key: &DriveKey, backing: Backing) -> Result<BlockDevice> {
        let Backing { controller, namespace, .. } = &backing;
        let params = limits::params(&controller.inventory, namespace, self.options.read_only)?;
        let queues =
            self.chosen_queues().unwrap_or(self.wanted_queues().min(controller.queue_pairs));
        if !(1..=controller.queue_pairs).contains(&queues) {
            return Err(too_many_queues("the drive has", controller.queue_pairs));
        }
        let fingerprint = Fingerprint::of(&backing)?;
        let reservation = match self.reservation.take() {
            Some(reservation) => reservation,
            None => reserve(&self.host, key, &self.stop)?,
        };
        let device = match self.waiting.take() {
            Some(waiting) => self.take_over(reservation, waiting, &fingerprint, &backing)?,
            None => self.create(reservation, (queues, params), fingerprint, &backing)?,
        };
        device.tune();
        Ok(device)
    }

    fn create(
        self,
        reservation: Reservation,
        (queues, params): (usize, Params),
        fingerprint: Fingerprint,
        backing: &Backing,
    ) -> Result<BlockDevice> {
        let depth = DEPTH.min(QueuePair::max_depth(backing.controller));
        let info =
            self.control.add(queues as u16, depth as u16, params.max_sectors << SECTOR_SHIFT)?;
        let mut handover = Handover::new(fingerprint, self.options.read_only);
        backing.function.inspect(|function| handover.keep_awake(function));
        let served = handover.record(&self.host, &self.drive, info.dev_id);
        let registration = Registration::of(&self.host, self.control, reservation, &served);

        let Registration { control, reservation, .. } = &registration;
        let start = || {
            reservation.save(&served)?;
            if usize::from(info.nr_hw_queues) < queues {
                return Err(too_many_queues("this machine's CPUs allow", info.nr_hw_queues.into()));
            }
            control.set_params(info.dev_id, params)?;
            let queues = resources(backing, &info, &self.options)?;
            let threads = start_threads(&self.host, control, info, queues)?;
            control.start(info.dev_id).map(|()| threads)
        };
        match start() {
            Ok(threads) => Ok(BlockDevice::new(registration, threads)),
            Err(error) => {
                let _ = registration.delete();
                Err(error)
            }
        }
    }

    fn take_over(
        self,
        reservation: Reservation,
        Waiting { served, mut handover, info }: Waiting,
        now: &Fingerprint,
        backing: &Backing,
    ) -> Result<BlockDevice> {
        if let Some(objection) = handover.fingerprint.objection(now, handover.read_only) {
            return Err(takeover::refusal(&served, objection));
        }
        let (id, queues) = (info.dev_id, resources(backing, &info, &self.options)?);
        handover.is_changing_hands = true;
        reservation.save(&handover.record(&self.host, &self.drive, id))?;
        let start = || Ok(self.control.start_recovery(id)?.then_some(()));
        wait_for("the kernel's clean-up after the dead server", &self.stop, start)?;
        let threads = start_threads(&self.host, &self.control, info, queues)?;
        self.control.end_recovery(id)?;

        handover.is_changing_hands = false;
        // If this fails, the next takeover only runs `fill_queues` needlessly.
        let _ = reservation.save(&handover.record(&self.host, &self.drive, id));
        let registration = Registration::of(&self.host, self.control, reservation, &served);
        Ok(BlockDevice::new(registration, threads))
    }
}

/// Fails unless the read-only flag and the queue count match, since the kernel cannot change them.
fn ensure_same_options(waiting: &Waiting, options: &ServeOptions) -> Result<()> {
    let (disk, queues) = (waiting.served.disk(), usize::from(waiting.info.nr_hw_queues));
    let difference = match waiting.handover.read_only {
        true if !options.read_only => "is read-only".into(),
        false if options.read_only => "is writable".into(),
        _ if options.queues.is_some_and(|it| it != queues) => {
            format!("has a queue count of {queues}")
        }
        _ => return Ok(()),
    };
    let cause = format!("/dev/{disk} waits for this drive, and {difference}");
    Err(Error::invalid(cause, "serve it as it was served before"))
}

fn too_many_queues(limit: &str, most: usize) -> Error {
    Error::invalid(format!("that is more queues than {limit}"), format!("use at most {most}"))
}

/// Creates each queue's queue pair and buffers, and then locks the process's memory.
fn resources(
    backing: &Backing,
    info: &DeviceInfo,
    options: &ServeOptions,
) -> Result<Vec<Resources>> {
    let (mode, depth) =
        (options.completion.unwrap_or(CompletionMode::Hybrid), info.queue_depth.into());
    let pair_mode = if mode == CompletionMode::Interrupt { mode } else { CompletionMode::Poll };
    let one = |_| {
        Ok(Resources {
            pair: QueuePair::create(backing.controller, depth, pair_mode)?,
            buffers: backing
                .controller
                .domain
                .allocate_many(depth, info.max_io_buf_bytes as usize)?,
            namespace: backing.namespace,
            mode,
            counters: Arc::default(),
        })
    };
    let all = (0..info.nr_hw_queues).map(one).collect::<Result<_>>()?;
    threads::lock_memory().map(|()| all)
}

fn start_threads(
    host: &Host,
    control: &Control,
    info: DeviceInfo,
    queues: Vec<Resources>,
) -> Result<Threads> {
    let device = open_character_device(host, info.dev_id).context("open the ublk device")?;
    Threads::start(control, (device, info), queues)
}
