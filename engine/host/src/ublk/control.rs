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
/// ENOTSUPP is meant to stay inside the kernel, but older ublk drivers return it to user space.
const KERNEL_ENOTSUPP: i32 = 524;
/// How long `delete` waits for the deleted device's number to become free.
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
        // Check the device number, because a container can hide a node by mounting /dev/null over
        // it, and every command succeeds on /dev/null.
        let expected = DeviceNumber::in_sysfs(host, "misc", "ublk-control");
        if expected.is_none() || DeviceNumber::of_node(&host.path(CONTROL)) != expected {
            return Err(io::Error::other(format!("{CONTROL} is missing or another device")));
        }
        let file = File::options().read(true).write(true).open(host.path(CONTROL))?;
        let control = Self { file, features: 0 };
        // Test io_uring first. Otherwise, if io_uring is forbidden, the failure would be mistaken
        // for a ublk driver that is too old for GET_FEATURES.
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

    /// The driver's `F_` flags. A driver from before Linux 6.5 reports none.
    pub fn features(&self) -> u64 {
        self.features
    }

    /// Submits a command on a new ring, and returns the ring. Dropping the ring cancels the
    /// command.
    ///
    /// # Safety
    /// The memory that `command` points to must stay valid until the command completes.
    unsafe fn begin(&self, operation: u32, command: ControlCommand) -> io::Result<Ring> {
        let mut ring = Ring::builder().build(1)?;
        let mut bytes = [0; 80];
        bytes[..size_of::<ControlCommand>()].copy_from_slice(command.as_bytes());
        let entry =
            opcode::UringCmd80::new(Fd(self.file.as_raw_fd()), operation).cmd(bytes).build();
        // SAFETY: the caller keeps the memory that `command` points to valid until the command
        // completes.
        unsafe { ring.submission().push(&entry) }.expect("the ring is new");
        ring.submit()?;
        Ok(ring)
    }

    fn run(&self, operation: u32, dev_id: u32, data: u64, memory: &mut [u8]) -> io::Result<()> {
        let addr =
            if memory.is_empty() { 0 } else { memory.as_mut_ptr().expose_provenance() as u64 };
        let len = memory.len() as u16;
        let command = ControlCommand { dev_id, queue_id: u16::MAX, len, addr, data, reserved: 0 };
        // SAFETY: `memory` outlives the command, because the loop below ends only on its
        // completion.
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

    /// Adds a device, which has no disk yet. The kernel grants at most one queue per CPU. It stores
    /// `tag`, and returns it in the device's info.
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

    /// Like [`info`](Self::info), but returns `None` if the device has just been deleted, or if
    /// vroom cannot have created it.
    pub(crate) fn info_if_it_can_be_ours(&self, id: u32) -> io::Result<Option<DeviceInfo>> {
        if self.features & abi::RECOVERY != abi::RECOVERY {
            return Ok(None);
        }
        match self.info(id) {
            // ENODEV means that the device is gone. EINVAL means that it is an unprivileged ublk
            // device, whose commands must include the device's path.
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

    /// Starts the device, which creates its disk. Every queue must already be fetching requests.
    /// Unless the device has [`F_NO_AUTO_PART_SCAN`](abi::F_NO_AUTO_PART_SCAN), the kernel also
    /// reads the disk's partition table.
    pub fn start(&self, host: &Host, id: u32) -> Result<()> {
        let started = self.run(abi::START_DEV, id, process::id().into(), &mut []);
        explain_refused_pid(host, started, "start the block device")
    }

    /// Starts taking over a device whose server has died. Returns false if the kernel is still
    /// cleaning up after that server.
    pub fn start_recovery(&self, id: u32) -> Result<bool> {
        match self.run(abi::START_USER_RECOVERY, id, 0, &mut []) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
            started => Ok(started.map(|()| true).context("take the block device over")?),
        }
    }

    /// Finishes taking over a device whose server has died, and resumes the waiting I/O. Every
    /// queue must already be fetching requests.
    pub fn end_recovery(&self, host: &Host, id: u32) -> Result<()> {
        let ended = self.run(abi::END_USER_RECOVERY, id, process::id().into(), &mut []);
        explain_refused_pid(host, ended, "resume the block device")
    }

    /// Removes the disk. The kernel waits for the requests that a server has in flight, and fails
    /// all other I/O.
    pub fn stop(&self, id: u32) -> io::Result<()> {
        self.run(abi::STOP_DEV, id, 0, &mut [])
    }

    /// Removes the disk unless anybody has it open, and returns whether it was removed. The driver
    /// must have [`F_SAFE_STOP_DEV`](abi::F_SAFE_STOP_DEV).
    pub fn stop_if_closed(&self, id: u32) -> io::Result<bool> {
        match self.run(abi::TRY_STOP_DEV, id, 0, &mut []) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => Ok(false),
            stopped => stopped.map(|()| true),
        }
    }

    /// Deletes a device that has been stopped.
    pub fn delete(&self, id: u32) -> Result<()> {
        let command = ControlCommand { dev_id: id, queue_id: u16::MAX, ..Default::default() };
        // SAFETY: the command points to no memory.
        let mut ring = unsafe { self.begin(abi::DEL_DEV, command) }.context("use io_uring")?;
        // The kernel deletes the device at once, but completes the command only when the last user
        // has closed the device. So limit the wait.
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

/// Converts `outcome` to our error type, and adds an explanation if it is an EINVAL inside a PID
/// namespace. Linux 6.17 compares the PID that a server passes with the server's PID on the host.
/// In a PID namespace the two differ, and the server cannot learn its PID on the host.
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
