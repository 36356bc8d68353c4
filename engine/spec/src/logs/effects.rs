use bitfield_struct::bitfield;
use serde::{Serialize, Serializer};

use crate::wire::{Entries, U32, wire};

wire! {
    struct Fields[4096] {
        0 => acs: [U32; 256],
        1024 => iocs: [U32; 256],
        2048 => _reserved_2048: [u8; 2048],
    }
}

/// The effects that a command may have: one entry of the Commands Supported and Effects log.
#[bitfield(u32, default = false)]
pub struct Effects {
    /// The drive supports the command (CSUPP).
    pub csupp: bool,
    /// The command may change the content of blocks (LBCC).
    pub lbcc: bool,
    /// The command may change a namespace's capabilities, such as its size or format (NCC).
    pub ncc: bool,
    /// The command may add or remove namespaces (NIC).
    pub nic: bool,
    /// The command may change the controller's capabilities (CCC).
    pub ccc: bool,
    #[bits(11)]
    __: u16,
    /// 1 if the command must run alone on its namespace, and 2 if it must run alone on the
    /// controller (CSE).
    #[bits(3)]
    pub cse: u8,
    #[bits(13)]
    __: u16,
}

impl Effects {
    /// Whether the command may change blocks, or the namespaces that hold them.
    pub fn changes_data(self) -> bool {
        self.lbcc() || self.ncc() || self.nic()
    }

    /// The effects and restrictions, in words.
    pub fn words(self) -> Vec<&'static str> {
        let all = [
            (self.lbcc(), "changes data (LBCC)"),
            (self.ncc(), "changes a namespace (NCC)"),
            (self.nic(), "adds or removes namespaces (NIC)"),
            (self.ccc(), "changes the controller (CCC)"),
            (self.cse() == 1, "runs alone on its namespace (CSE)"),
            (self.cse() == 2, "runs alone (CSE)"),
        ];
        all.into_iter().filter_map(|(holds, words)| holds.then_some(words)).collect()
    }
}

/// A command that the drive lists as supported.
#[derive(Clone, Copy, Debug)]
pub struct SupportedCommand {
    /// The command's opcode (OPC).
    pub opcode: u8,
    /// The command's name in the specification, or "Unknown".
    pub name: &'static str,
    /// The effects that the command may have.
    pub effects: Effects,
}

/// Commands Supported and Effects.
#[derive(Clone, Debug)]
pub struct EffectsLog {
    /// The command set whose I/O commands the log lists (CSI).
    pub command_set: u8,
    /// The log page as the drive sent it.
    pub bytes: Box<[u8; 4096]>,
}

impl EffectsLog {
    fn fields(&self) -> &Fields {
        zerocopy::transmute_ref!(&*self.bytes)
    }

    /// The admin commands that the drive supports, in ascending order of opcode.
    pub fn admin_commands(&self) -> Vec<SupportedCommand> {
        supported(&self.fields().acs, admin_name)
    }

    /// The I/O commands that the drive supports, in ascending order of opcode.
    pub fn io_commands(&self) -> Vec<SupportedCommand> {
        supported(&self.fields().iocs, io_name)
    }
}

fn supported(table: &[U32; 256], name: fn(u8) -> &'static str) -> Vec<SupportedCommand> {
    let all = (0..=u8::MAX).zip(table).map(|(opcode, entry)| SupportedCommand {
        opcode,
        name: name(opcode),
        effects: entry.get().into(),
    });
    all.filter(|command| command.effects.csupp()).collect()
}

impl Serialize for EffectsLog {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut log = Entries::default();
        log.number("command_set_identifier", self.command_set);
        for (key, prefix, commands) in [
            ("admin_cmd_set", "ACS", self.admin_commands()),
            ("io_cmd_set", "IOCS", self.io_commands()),
        ] {
            let mut set = Entries::default();
            for SupportedCommand { opcode, name, effects } in commands {
                set.number(format!("{prefix}_{opcode} ({name})"), effects.into_bits());
            }
            log.map(key, set);
        }
        log.serialize(serializer)
    }
}

// The names in `admin_name` and `io_name` become JSON keys, so these functions name exactly the
// commands that nvme-cli 2.3 names.
fn admin_name(opcode: u8) -> &'static str {
    match opcode {
        0x00 => "Delete I/O Submission Queue",
        0x01 => "Create I/O Submission Queue",
        0x02 => "Get Log Page",
        0x04 => "Delete I/O Completion Queue",
        0x05 => "Create I/O Completion Queue",
        0x06 => "Identify",
        0x08 => "Abort",
        0x09 => "Set Features",
        0x0a => "Get Features",
        0x0c => "Asynchronous Event Request",
        0x0d => "Namespace Management",
        0x10 => "Firmware Commit",
        0x11 => "Firmware Image Download",
        0x14 => "Device Self-test",
        0x15 => "Namespace Attachment",
        0x18 => "Keep Alive",
        0x19 => "Directive Send",
        0x1a => "Directive Receive",
        0x1c => "Virtualization Management",
        0x1d => "NVMe-MI Send",
        0x1e => "NVMe-MI Receive",
        0x7c => "Doorbell Buffer Config",
        0x80 => "Format NVM",
        0x81 => "Security Send",
        0x82 => "Security Receive",
        0x84 => "Sanitize",
        0x86 => "Get LBA Status",
        _ => "Unknown",
    }
}

fn io_name(opcode: u8) -> &'static str {
    match opcode {
        0x00 => "Flush",
        0x01 => "Write",
        0x02 => "Read",
        0x04 => "Write Uncorrectable",
        0x05 => "Compare",
        0x08 => "Write Zeroes",
        0x09 => "Dataset Management",
        0x0c => "Verify",
        0x0d => "Reservation Register",
        0x0e => "Reservation Report",
        0x11 => "Reservation Acquire",
        0x15 => "Reservation Release",
        0x19 => "Copy",
        0x79 => "Zone Management Send",
        0x7a => "Zone Management Receive",
        0x7d => "Zone Append",
        _ => "Unknown",
    }
}
