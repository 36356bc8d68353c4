//! Intercepts a program's NVMe passthrough ioctls, to record its commands and to fake the results
//! of commands that QEMU does not support.

use std::{
    fs::File,
    io::{Read, Seek},
    os::unix::fs::FileExt,
    process::{Command, Output, Stdio},
};

use crate::tracee::{Stop, Tracee};

const NVME_IOCTL_ADMIN_CMD: u32 = 0xc048_4e41;
const NVME_IOCTL_IO_CMD: u32 = 0xc048_4e43;

/// A command that a program has passed to the kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    /// Whether the command was for the admin queue.
    pub is_admin: bool,
    /// OPC.
    pub opcode: u8,
    /// The flags byte of command dword 0. Apart from the opcode, it is the only part of that dword
    /// that a program can set.
    pub flags: u8,
    /// NSID.
    pub namespace_id: u32,
    /// Dwords 2 and 3.
    pub dwords_2_3: [u32; 2],
    /// Dwords 10 to 15.
    pub dwords: [u32; 6],
    /// The data that the command sends to the drive, with trailing zero bytes removed.
    pub data: Vec<u8>,
}

/// What to do with a command.
pub enum Answer {
    /// The drive runs the command. Each `(offset, bits)` is then ORed into the returned data.
    Real(&'static [(usize, u8)]),
    /// The command never reaches the drive. It succeeds, and the two fields are the completion's
    /// dword 0 and the returned data.
    Made(u32, Vec<u8>),
}

/// Runs a program to its end, and returns the commands that it sent.
pub fn mocked(
    command: &mut Command,
    mut answer: impl FnMut(&Sent) -> Answer,
) -> (Output, Vec<Sent>) {
    let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
    command.stdin(Stdio::null());
    command.stdout(files[0].try_clone().unwrap()).stderr(files[1].try_clone().unwrap());
    let tracee = Tracee::start(command);
    let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", tracee.pid()));
    let memory = Memory(memory.unwrap());
    let mut log = Vec::new();
    let status = loop {
        match tracee.resume() {
            Stop::Ended(status) => break status,
            Stop::Entering { number: libc::SYS_ioctl, arguments: [_, request, address, ..] }
                if matches!(request as u32, NVME_IOCTL_ADMIN_CMD | NVME_IOCTL_IO_CMD) =>
            {
                let is_admin = request as u32 == NVME_IOCTL_ADMIN_CMD;
                log.push(serve(&tracee, &memory, is_admin, address, &mut answer));
            }
            _ => {}
        }
    };
    let [stdout, stderr] = files.map(|mut file| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
        bytes
    });
    (Output { status, stdout, stderr }, log)
}

struct Memory(File);

impl Memory {
    fn read(&self, address: u64, bytes: usize) -> Vec<u8> {
        let mut content = vec![0; bytes];
        self.0.read_exact_at(&mut content, address).unwrap();
        content
    }

    fn write(&self, address: u64, content: &[u8]) {
        self.0.write_all_at(content, address).unwrap();
    }
}

/// Handles one passthrough ioctl, whose `nvme_passthru_cmd` is at `address` in the traced program.
fn serve(
    tracee: &Tracee,
    memory: &Memory,
    is_admin: bool,
    address: u64,
    answer: &mut impl FnMut(&Sent) -> Answer,
) -> Sent {
    let mut original = memory.read(address, 72);
    let dword = |index: usize| u32::from_le_bytes(original.as_chunks().0[index]);
    let buffer = u64::from_le_bytes(original.as_chunks().0[3]);
    let bytes = dword(9) as usize;
    let mut data = memory.read(buffer, if original[0] & 1 == 1 { bytes } else { 0 });
    data.truncate(data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    let sent = Sent {
        is_admin,
        opcode: original[0],
        flags: original[1],
        namespace_id: dword(1),
        dwords_2_3: [2, 3].map(dword),
        dwords: [10, 11, 12, 13, 14, 15].map(dword),
        data,
    };
    match answer(&sent) {
        Answer::Real(bits) => {
            tracee.resume();
            for &(offset, bits) in bits {
                let at = buffer + offset as u64;
                memory.write(at, &[memory.read(at, 1)[0] | bits]);
            }
        }
        Answer::Made(result, mut data) => {
            assert!(is_admin, "only admin commands have a stand-in");
            // Replace the command with Get Features for Arbitration, which succeeds and changes
            // nothing.
            let mut stand_in = [0; 72];
            (stand_in[0], stand_in[40]) = (0x0a, 0x01);
            memory.write(address, &stand_in);
            tracee.resume();
            original[68..].copy_from_slice(&result.to_le_bytes());
            memory.write(address, &original);
            data.resize(if sent.opcode & 1 == 0 { bytes } else { 0 }, 0);
            memory.write(buffer, &data);
        }
    }
    sent
}
