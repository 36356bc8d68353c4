//! The commands of `/dev/ublk-control`.
#![allow(unsafe_code)]

use std::{fs::File, io, os::fd::AsRawFd, process, time::Duration};

use io_uring::{
    IoUring, cqueue, opcode, squeue,
    types::{Fd, SubmitArgs, Timespec},
};
use rustix::{io::Errno, thread::CpuSet};
use vroom_dma::{
    Context, Host,
    processes::{self, DeviceNumber},
};
use vroom_error::{Error, Result};
use zerocopy::IntoBytes;

use super::abi::{self, ControlCommand, DeviceInfo, Params};

/// The node through which ublk devices are made.
pub const CONTROL: &str = "/dev/ublk-control";
/// This error is meant to stay inside the kernel, but older ublk drivers let it out.
const KERNEL_ENOTSUPP: i32 = 524;
/// How long deleting waits for the device's number to become free.
const DELETE_TIME: Duration = Duration::from_secs(2);

type Ring = IoUring<squeue::Entry128, cqueue::Entry>;

/// The open control node. Its commands need CAP_SYS_ADMIN.
pub struct Control {
    file: File,
    features: u64,
}

impl Control {
    /// Opens the node, and asks for the driver's features.
    pub fn open(host: &Host) -> io::Result<Self> {
        // Containers hide a node behind /dev/null, on which every command succeeds.
        let expected = DeviceNumber::in_sysfs(host, "misc", "ublk-control");
        if expected.is_none() || DeviceNumber::of_node(&host.path(CONTROL)) != expected {
            return Err(io::Error::other(format!("{CONTROL} is missing or another device")));
        }
        let file = File::options().read(true).write(true).open(host.path(CONTROL))?;
        let control = Self { file, features: 0 };
        // This tells a machine that forbids io_uring from a driver that is too old to answer.
        Ring::builder().build(1)?;
        let mut features = 0u64;
        let answer = control.run(abi::GET_FEATURES, u32::MAX, 0, features.as_mut_bytes());
        let is_too_old = |error: &io::Error| {
            let errno = error.raw_os_error();
            matches!(errno, Some(libc::EINVAL | libc::ENODEV | libc::EOPNOTSUPP | KERNEL_ENOTSUPP))
        };
        answer.or_else(|error| if is_too_old(&error) { Ok(()) } else { Err(error) })?;
        Ok(Self { features, ..control })
    }

    /// The `F_` flags that the driver has. One that is older than Linux 6.5 names none.
    pub fn features(&self) -> u64 {
        self.features
    }

    /// Each command has a ring of its own, whose end cancels it.
    ///
    /// # Safety
    /// The memory that `command` names must stay until it completes.
    unsafe fn begin(&self, operation: u32, command: ControlCommand) -> io::Result<Ring> {
        let (mut ring, mut bytes) = (Ring::builder().build(1)?, [0; 80]);
        bytes[..size_of::<ControlCommand>()].copy_from_slice(command.as_bytes());
        let entry =
            opcode::UringCmd80::new(Fd(self.file.as_raw_fd()), operation).cmd(bytes).build();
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

    /// Adds a device, which has no disk yet. It gets at most one queue for each CPU. The kernel shows
    /// `tag` to whoever asks about the device.
    pub fn add(&self, queues: u16, depth: u16, max_io_bytes: u32, tag: u64) -> Result<DeviceInfo> {
        let mut info = DeviceInfo {
            nr_hw_queues: queues,
            queue_depth: depth,
            max_io_buf_bytes: max_io_bytes,
            dev_id: u32::MAX,
            flags: abi::RECOVERY
                | self.features & (abi::F_SAFE_STOP_DEV | abi::F_NO_AUTO_PART_SCAN),
            ublksrv_flags: tag,
            ..DeviceInfo::default()
        };
        self.run(abi::ADD_DEV, u32::MAX, 0, info.as_mut_bytes()).context("add a ublk device")?;
        Ok(info)
    }

    /// A device's settings and state.
    pub fn info(&self, id: u32) -> io::Result<DeviceInfo> {
        let mut info = DeviceInfo::default();
        self.run(abi::GET_DEV_INFO, id, 0, info.as_mut_bytes()).map(|()| info)
    }

    /// The same, but none for a device that has just gone, or that vroom cannot have made.
    pub(crate) fn info_if_it_can_be_ours(&self, id: u32) -> io::Result<Option<DeviceInfo>> {
        if self.features & abi::RECOVERY != abi::RECOVERY {
            return Ok(None);
        }
        match self.info(id) {
            // An unprivileged user's device gives EINVAL, because it wants its path with each command.
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EINVAL)) => {
                Ok(None)
            }
            info => info.map(Some),
        }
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

    /// Gives a device its size and limits, before its start.
    pub fn set_params(&self, id: u32, mut params: Params) -> Result<()> {
        let set = self.run(abi::SET_PARAMS, id, 0, params.as_mut_bytes());
        Ok(set.context("tell the kernel the drive's limits")?)
    }

    /// Makes the disk. Every queue must be fetching. Unless the device has
    /// [`F_NO_AUTO_PART_SCAN`](abi::F_NO_AUTO_PART_SCAN), the kernel reads its partition table too.
    pub fn start(&self, host: &Host, id: u32) -> Result<()> {
        let started = self.run(abi::START_DEV, id, process::id().into(), &mut []);
        explain_refused_pid(host, started, "start the block device")
    }

    /// Has the kernel forget the dead server. False if it is not done with that one yet.
    pub fn start_recovery(&self, id: u32) -> Result<bool> {
        match self.run(abi::START_USER_RECOVERY, id, 0, &mut []) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
            started => Ok(started.map(|()| true).context("take the block device over")?),
        }
    }

    /// Lets the I/O that has waited go on. Every queue must be fetching.
    pub fn end_recovery(&self, host: &Host, id: u32) -> Result<()> {
        let ended = self.run(abi::END_USER_RECOVERY, id, process::id().into(), &mut []);
        explain_refused_pid(host, ended, "resume the block device")
    }

    /// Removes the disk. It waits for what a server has in flight, and fails all other I/O.
    pub fn stop(&self, id: u32) -> io::Result<()> {
        self.run(abi::STOP_DEV, id, 0, &mut [])
    }

    /// Removes the disk unless anybody has it open, and returns whether it has. The driver must have
    /// [`F_SAFE_STOP_DEV`](abi::F_SAFE_STOP_DEV).
    pub fn stop_if_closed(&self, id: u32) -> io::Result<bool> {
        match self.run(abi::TRY_STOP_DEV, id, 0, &mut []) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
            stopped => stopped.map(|()| true),
        }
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

/// Linux 6.17 compares the process ID that a server gives with the one that the host knows it by.
/// In a PID namespace those differ, and the server cannot learn the second.
fn explain_refused_pid(host: &Host, outcome: io::Result<()>, action: &str) -> Result<()> {
    match outcome {
        Err(error)
            if error.raw_os_error() == Some(libc::EINVAL)
                && processes::is_in_pid_namespace(host) =>
        {
            Err(Error::not_ready(
                format!("cannot {action}: this kernel's ublk takes no server in a PID namespace"),
                "serve on the host, share its PIDs (docker run --pid=host), or upgrade the kernel",
            ))
        }
        outcome => Ok(outcome.context(action)?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::made_up::machine;

    #[test]
    fn a_pid_namespace_is_blamed_only_where_there_is_one() {
        for (namespace, is_blamed) in
            [("-> pid:[4026532201]", true), ("-> pid:[4026531836]", false)]
        {
            let (_root, host) = machine(&[("proc/self/ns/pid", namespace)]);
            let refused = explain_refused_pid(&host, Err(Errno::INVAL.into()), "start");
            assert_eq!(refused.unwrap_err().to_string().contains("--pid=host"), is_blamed);
        }
    }
}
