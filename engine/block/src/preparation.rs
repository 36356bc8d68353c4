//! Starts a block device for a drive: either a new device, or one that a dead server has left.

use std::{
    fs::File,
    sync::{Arc, atomic::AtomicBool},
    thread,
    time::Duration,
};

use vroom_dma::{Context, Host};
use vroom_error::{Error, Result};
use vroom_host::{
    DriveKey, Reservation, Served, ServedDrive, ServerRecord, ServerState,
    ublk::{
        self, Control,
        abi::{self, DeviceInfo, Params, SECTOR_SHIFT},
    },
};
use vroom_nvme::{CompletionMode, QueuePair};

use crate::{
    channel::open_character_device,
    child::Child,
    device::{BlockDevice, Registration},
    fingerprint::{Backing, Fingerprint},
    limits::{self, DEPTH, MAX_IO_BYTES},
    options::ServeOptions,
    process,
    relay::Resources,
    takeover::{self, Handover, Waiting, ensure_no_server, wait_for_clean_up},
    threads::Threads,
    wait::wait_for,
};

const MAX_DEFAULT_QUEUES: usize = 4;
/// How long to wait for another process to release its reservation of the drive. A killed server,
/// or a command that removes a stale record, releases its reservation within this time.
const RESERVATION_TIME: Duration = Duration::from_secs(2);

/// The state of a server that is starting up, and has not opened its drive yet.
pub struct Preparation {
    host: Host,
    control: Control,
    drive: String,
    options: ServeOptions,
    stop: Arc<AtomicBool>,
    reservation: Option<Reservation>,
    waiting: Option<Waiting>,
}

/// Reserves a drive, and returns the ublk devices that belong to it. If the drive's server has just
/// been killed, waits until that server has exited.
fn reserve(host: &Host, key: &DriveKey, stop: &AtomicBool) -> Result<(Reservation, Vec<Served>)> {
    let fix = "it may be waiting for its own block device, which `vroomctl serve --give-up` ends";
    wait_for("the exit of the dead server", fix, stop, |waited| {
        let reservation = Reservation::take(host, key)?;
        let found = ServedDrive::of(host, key);
        found.ensure_certain()?;
        for device in &found.devices {
            if ensure_no_server(host, device, waited)? != ServerState::Gone {
                return Ok(None);
            }
        }
        if reservation.is_none() && waited > RESERVATION_TIME {
            return Err(Error::not_ready(
                "the drive is in use: another `vroomctl serve` has reserved it",
                "wait for that one, or stop it",
            ));
        }
        Ok(reservation.map(|reservation| (reservation, found.devices)))
    })
}

impl Preparation {
    /// Checks that this machine can serve a drive, and reserves the drive. `key` is `None` for an
    /// emulator image that does not exist yet. Also sets `PR_SET_IO_FLUSHER` for this thread and
    /// the threads that it starts.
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
        let control = ublk::open_for_serving(host)?;
        process::become_io_flusher()?;
        vroom_host::remove_stale_records(host);
        let mut preparation = Self {
            host: host.clone(),
            control,
            drive: drive.into(),
            options,
            stop,
            reservation: None,
            waiting: None,
        };
        if let Some(key) = key {
            preparation.reserve_and_find_waiting(key)?;
        }
        Ok(preparation)
    }

    fn reserve_and_find_waiting(&mut self, key: &DriveKey) -> Result<()> {
        let (reservation, devices) = reserve(&self.host, key, &self.stop)?;
        let (mut with_disks, leftovers): (Vec<_>, Vec<_>) =
            devices.into_iter().partition(|device| device.has_disk(&self.host));
        // A device has no disk if its server died before starting the disk, or after stopping it.
        for leftover in leftovers {
            self.control.delete(leftover.ublk_id)?;
        }
        match with_disks.pop() {
            None => reservation.remove_record(),
            Some(device) if !with_disks.is_empty() => {
                return Err(takeover::refusal(&device, "a second block device names it too"));
            }
            Some(device) => {
                let waiting = Waiting::settle(&self.host, &self.control, device, &self.stop)?;
                ensure_same_options(&waiting, &self.options)?;
                self.waiting = Some(waiting);
            }
        }
        self.reservation = Some(reservation);
        Ok(())
    }

    /// Whether a dead server has left a block device for this drive, which this server will take
    /// over.
    pub fn is_takeover(&self) -> bool {
        self.waiting.is_some()
    }

    /// If this server is taking over a dead server's block device, rewords `refusal`, an error
    /// about the drive, to say that the takeover is refused. The fix that the original error
    /// suggests may not work, because that block device keeps the drive in use.
    pub fn as_objection(&self, refusal: Error) -> Error {
        let objection = |waiting: &Waiting| takeover::refusal(&waiting.device, &refusal.cause());
        self.waiting.as_ref().map(objection).unwrap_or(refusal)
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

    /// Starts serving, and returns once the block device is usable. Opening the drive has reset the
    /// controller, so no command of a dead server is still running.
    pub fn start(mut self, key: &DriveKey, backing: Backing) -> Result<BlockDevice> {
        let Backing { controller, namespace, .. } = &backing;
        let params = limits::params(&controller.inventory, namespace, self.options.read_only)?;
        let queues =
            self.chosen_queues().unwrap_or(self.wanted_queues().min(controller.queue_pairs));
        if !(1..=controller.queue_pairs).contains(&queues) {
            return Err(too_many_queues("the drive has", controller.queue_pairs));
        }
        let fingerprint = Fingerprint::of(&backing)?;
        if self.reservation.is_none() {
            self.reserve_and_find_waiting(key)?;
        }
        let reservation = self.reservation.take().expect("the drive has been reserved");
        process::ignore_stray_signals();
        if let Some(waiting) = self.waiting.take() {
            return self.take_over(reservation, waiting, &fingerprint, &backing);
        }
        // Check again: a server with a different /run cannot see our reservation, and may have
        // started and died before we opened the drive.
        ServedDrive::of(&self.host, key).ensure_none_found(&self.host)?;
        vroom_host::keep_out_of_swap(&self.host)?;
        let depth = DEPTH.min(QueuePair::max_depth(backing.controller));
        let max_io_bytes = params.max_sectors << SECTOR_SHIFT;
        let info = self.control.add(queues as u16, depth as u16, max_io_bytes, key.tag())?;
        self.start_new(reservation, info, (queues, params), fingerprint, &backing)
    }

    /// Starts a ublk device that has just been added. On failure, deletes the device.
    fn start_new(
        self,
        reservation: Reservation,
        info: DeviceInfo,
        (queues, params): (usize, Params),
        fingerprint: Fingerprint,
        backing: &Backing,
    ) -> Result<BlockDevice> {
        let Self { host, control, drive, options, stop, .. } = self;
        let ublk_id = info.dev_id;
        let mut record = ServerRecord::new(&host, &drive, ublk_id);
        backing.function.inspect(|function| record.keep_awake(function));
        let handover = Handover {
            fingerprint,
            read_only: options.read_only,
            is_changing_hands: false,
            needs_partition_scan: info.flags & abi::F_NO_AUTO_PART_SCAN != 0,
        };
        let saved = handover.save(&mut record, &reservation);
        let registration = Registration { host, control, reservation, record, ublk_id };

        let Registration { host, control, .. } = &registration;
        let start = || {
            saved?;
            if usize::from(info.nr_hw_queues) < queues {
                return Err(too_many_queues("this machine's CPUs allow", info.nr_hw_queues.into()));
            }
            control.set_params(ublk_id, params)?;
            let threads = start_threads(host, control, info, resources(backing, &info, &options)?)?;
            control.start(host, ublk_id).map(|()| threads)
        };
        let threads = start().inspect_err(|_| drop(registration.delete()))?;
        Ok(finish_start(registration, threads, handover, &stop))
    }

    fn take_over(
        self,
        reservation: Reservation,
        Waiting { device, record, mut handover, info }: Waiting,
        now: &Fingerprint,
        backing: &Backing,
    ) -> Result<BlockDevice> {
        let Self { host, control, options, stop, .. } = self;
        if let Some(objection) = handover.fingerprint.objection(now, handover.read_only) {
            return Err(takeover::refusal(&device, objection));
        }
        let ublk_id = info.dev_id;
        let queues = resources(backing, &info, &options)?;
        let mut record = record.with_this_server(&host);
        handover.is_changing_hands = true;
        handover.save(&mut record, &reservation)?;
        wait_for_clean_up(&device, &stop, || Ok(control.start_recovery(ublk_id)?.then_some(())))?;
        let threads = start_threads(&host, &control, info, queues)?;
        control.end_recovery(&host, ublk_id)?;

        // This call comes only now that the device is serving I/O again, because a file in `/run`
        // may have been swapped out to the device.
        let _ = vroom_host::keep_out_of_swap(&host);
        let registration = Registration { host, control, reservation, record, ublk_id };
        Ok(finish_start(registration, threads, handover, &stop))
    }
}

/// Runs the start-up steps that need the device to be serving I/O already. A failed step must not
/// stop the device, so this function returns no error.
fn finish_start(
    mut registration: Registration,
    threads: Threads,
    mut handover: Handover,
    stop: &AtomicBool,
) -> BlockDevice {
    handover.is_changing_hands = false;
    if handover.needs_partition_scan {
        handover.needs_partition_scan = !scan_partitions(&registration, stop);
    }
    // Ignore a failure to save. Its only effect is that the next server to take over the device
    // repeats these steps needlessly.
    let _ = handover.save(&mut registration.record, &registration.reservation);
    BlockDevice::new(registration, threads)
}

/// Makes the kernel read a new disk's partition table, and returns whether that succeeded. As with
/// the kernel's own scan, a failure leaves the disk usable.
fn scan_partitions(registration: &Registration, stop: &AtomicBool) -> bool {
    let node = registration.host.path(format!("/dev/{}", registration.disk()));
    let scan = Child::start(|| vroom_host::reread_partitions(&File::open(node)?));
    let wait = |scan: Child| wait_for("the partition scan", "", stop, |_| Ok(scan.outcome()));
    matches!(scan.map(wait), Ok(Ok(Ok(()))))
}

/// Fails unless `options` match the read-only flag and queue count of the device that is being
/// taken over. The kernel cannot change either setting on an existing device.
fn ensure_same_options(waiting: &Waiting, options: &ServeOptions) -> Result<()> {
    let disk = waiting.device.disk();
    let queues = usize::from(waiting.info.nr_hw_queues);
    let difference = match waiting.handover.read_only {
        true if !options.read_only => "is read-only".into(),
        false if options.read_only => "is writable".into(),
        _ if options.queues.is_some_and(|asked| asked != queues) => {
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
    let mode = options.completion.unwrap_or(CompletionMode::Hybrid);
    let depth = info.queue_depth.into();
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
    process::lock_memory().map(|()| all)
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
