//! The commands of `/dev/ublk-control`.
#![allow(unsafe_code)]

use std::{fs::File, io, os::fd::AsRawFd, process, time::Duration};

use io_uring::{
    IoUring, cqueue, opcode, squeue,
    types::{Fd, SubmitArgs, Timespec},
};
use rustix::{io::Errno, thread::CpuSet};
use vroom_dma::{Context, Host};
use vroom_error::Result;
use vroom_host::ublk;
use zerocopy::IntoBytes;

use super::abi::{self, ControlCommand, DeviceInfo, Params};

const RECOVERY: u64 = abi::F_USER_RECOVERY | abi::F_USER_RECOVERY_REISSUE;
/// How long deleting waits for the device's number to become free.
const DELETE_TIME: Duration = Duration::from_secs(2);

type Ring = IoUring<squeue::Entry128, cqueue::Entry>;

pub struct Control(File);

impl Control {
    /// Fails, with the fix, unless this process can make devices that outlive it.
    pub fn open(host: &Host) -> Result<Self> {
        ublk::ensure_available(host)?;
        ublk::ensure_permitted(host)?;
        let file = File::options().read(true).write(true).open(host.path(ublk::CONTROL));
        let (control, mut features) =
            (Self(file.context(format!("open {}", ublk::CONTROL))?), 0u64);
        // This tells a machine that forbids io_uring from a kernel that is too old.
        Ring::builder().build(1).context("use io_uring")?;
        let _ = control.run(abi::GET_FEATURES, u32::MAX, 0, features.as_mut_bytes());
        match features & RECOVERY {
            RECOVERY => Ok(control),
            _ => Err(ublk::too_old("a ublk driver that is too old")),
        }
    }

    /// Each command has a ring of its own, whose end cancels it.
    ///
    /// # Safety
    /// The memory that `command` names must stay until it completes.
    unsafe fn begin(&self, operation: u32, command: ControlCommand) -> io::Result<Ring> {
        let (mut ring, mut bytes) = (Ring::builder().build(1)?, [0; 80]);
        bytes[..size_of::<ControlCommand>()].copy_from_slice(command.as_bytes());
        let entry = opcode::UringCmd80::new(Fd(self.0.as_raw_fd()), operation).cmd(bytes).build();
        // SAFETY: the caller keeps the memory.
        unsafe { ring.submission().push(&entry) }.expect("the ring is new");
        ring.submit()?;
        Ok(ring)
    }

    fn run(&self, operation: u32, dev_id: u32, data: u64, memory: &mut [u8]) -> io::Result<()> {
        let addr =
            if memory.is_empty() { 0 } else { memory.as_mut_ptr().expose_provenance() as u64 };
        let len = memory.len() as u16;
        let command = ControlCommand { dev_id, queue_id: u16::MAX, len, addr, data, reserved: 0 };
        // SAFETY: nothing but the completion ends the loop.
        let mut ring = unsafe { self.begin(operation, command) }?;
        loop {
            let _ = ring.submit_and_wait(1);
            match ring.completion().next().map(|done| done.result()) {
                Some(0..) => return Ok(()),
                Some(error) => return Err(io::Error::from_raw_os_error(-error)),
                None => {}
            }
        }
    }

    /// Adds a device, which has no disk yet. It gets at most one queue for each CPU.
    pub fn add(&self, queues: u16, depth: u16, max_io_bytes: u32) -> Result<DeviceInfo> {
        let mut info = DeviceInfo {
            nr_hw_queues: queues,
            queue_depth: depth,
            max_io_buf_bytes: max_io_bytes,
            dev_id: u32::MAX,
            flags: RECOVERY,
            ..DeviceInfo::default()
        };
        self.run(abi::ADD_DEV, u32::MAX, 0, info.as_mut_bytes()).context("add a ublk device")?;
        Ok(info)
    }

    pub fn info(&self, id: u32) -> Result<DeviceInfo> {
        let mut info = DeviceInfo::default();
        self.run(abi::GET_DEV_INFO, id, 0, info.as_mut_bytes())
            .context("look the ublk device up")?;
        Ok(info)
    }

    /// The CPUs whose requests come to this queue.
    pub fn cpus_of(&self, id: u32, queue: u16) -> Option<CpuSet> {
        let mut words = [0u64; 128];
        self.run(abi::GET_QUEUE_AFFINITY, id, queue.into(), words.as_mut_bytes()).ok()?;
        let mut cpus = CpuSet::new();
        let is_set = |cpu: &usize| words[cpu / 64] >> (cpu % 64) & 1 != 0;
        (0..CpuSet::MAX_CPU).filter(is_set).for_each(|cpu| cpus.set(cpu));
        Some(cpus)
    }

    pub fn set_params(&self, id: u32, mut params: Params) -> Result<()> {
        let set = self.run(abi::SET_PARAMS, id, 0, params.as_mut_bytes());
        Ok(set.context("tell the kernel the drive's limits")?)
    }

    /// Makes the disk, and reads its partition table. Every queue must be fetching.
    pub fn start(&self, id: u32) -> Result<()> {
        let started = self.run(abi::START_DEV, id, process::id().into(), &mut []);
        Ok(started.context("start the block device")?)
    }

    /// Has the kernel forget the dead server. False if it is not done with that one yet.
    pub fn start_recovery(&self, id: u32) -> Result<bool> {
        match self.run(abi::START_USER_RECOVERY, id, 0, &mut []) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
            started => Ok(started.map(|()| true).context("take the block device over")?),
        }
    }

    /// Lets the I/O that has waited go on. Every queue must be fetching.
    pub fn end_recovery(&self, id: u32) -> Result<()> {
        let ended = self.run(abi::END_USER_RECOVERY, id, process::id().into(), &mut []);
        Ok(ended.context("resume the block device")?)
    }

    /// Removes the disk. It waits for what a server has in flight, and fails all other I/O.
    pub fn stop(&self, id: u32) -> Result<()> {
        Ok(self.run(abi::STOP_DEV, id, 0, &mut []).context("stop the block device")?)
    }

    /// Deletes a device that has been stopped.
    pub fn delete(&self, id: u32) -> Result<()> {
        let command = ControlCommand { dev_id: id, queue_id: u16::MAX, ..Default::default() };
        // SAFETY: it names no memory.
        let mut ring = unsafe { self.begin(abi::DEL_DEV, command) }.context("use io_uring")?;
        // The device goes at once, and the command then waits until its last user has closed it.
        let limit = Timespec::from(DELETE_TIME);
        let wait = || ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit));
        while wait().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
        match ring.completion().next().map(|done| done.result()) {
            Some(error @ ..0) => {
                Ok(Err(Errno::from_raw_os_error(-error)).context("delete the ublk device")?)
            }
            _ => Ok(()),
        }
    }
}
