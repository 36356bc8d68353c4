//! Namespace Management and Namespace Attachment.

use zerocopy::{FromZeros, IntoBytes};

use crate::{
    PAGE_BYTES,
    command::Command,
    wire::{U16, U32, U64, wire},
};

/// The most controllers that one Namespace Attachment can name.
pub const MAX_CONTROLLERS: usize = 2047;

wire! {
    struct CreateFields[4096] {
        0 => nsze: U64,
        8 => ncap: U64,
        16 => _reserved_16: [u8; 10],
        26 => flbas: u8,
        27 => _reserved_27: [u8; 2],
        29 => dps: u8,
        30 => nmic: u8,
        31 => _reserved_31: [u8; 61],
        92 => anagrpid: U32,
        96 => _reserved_96: [u8; 4],
        100 => nvmsetid: U16,
        102 => endgid: U16,
        104 => _reserved_104: [u8; 280],
        384 => lbstm: U64,
        392 => _reserved_392: [u8; 3704],
    }
}

/// A namespace to create. Zero leaves each of the IDs to the drive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NewNamespace {
    /// NSZE.
    pub blocks: u64,
    /// NCAP: how many of them can hold data. Only thin provisioning allows fewer than all.
    pub capacity_blocks: u64,
    /// FLBAS; see [`flbas`].
    pub flbas: u8,
    /// DPS: the type and place of protection information.
    pub dps: u8,
    /// NMIC: 1 lets several controllers share it.
    pub nmic: u8,
    /// ANAGRPID.
    pub ana_group_id: u32,
    /// NVMSETID.
    pub nvm_set_id: u16,
    /// ENDGID.
    pub endurance_group_id: u16,
    /// LBSTM.
    pub storage_tag_mask: u64,
    /// CSI.
    pub command_set: u8,
}

impl NewNamespace {
    /// The command that creates it, and that command's data. Its result is the new NSID.
    pub fn command(&self) -> (Command, Vec<u8>) {
        let fields = CreateFields {
            nsze: self.blocks.into(),
            ncap: self.capacity_blocks.into(),
            flbas: self.flbas,
            dps: self.dps,
            nmic: self.nmic,
            anagrpid: self.ana_group_id.into(),
            nvmsetid: self.nvm_set_id.into(),
            endgid: self.endurance_group_id.into(),
            lbstm: self.storage_tag_mask.into(),
            ..CreateFields::new_zeroed()
        };
        (management(0, u32::from(self.command_set) << 24), fields.as_bytes().to_vec())
    }
}

/// The FLBAS that selects one of the 64 formats, with any metadata in a buffer of its own.
pub fn flbas(format_index: usize) -> u8 {
    (format_index & 0xf | (format_index & 0x30) << 1) as u8
}

/// The format that an FLBAS selects.
pub fn format_index(flbas: u8) -> usize {
    usize::from(flbas & 0xf | flbas >> 1 & 0x30)
}

fn management(select: u32, dword_11: u32) -> Command {
    Command::new("Namespace Management", 0x0d, select, dword_11)
}

/// The command that deletes a namespace, or all of them.
pub fn delete(namespace_id: u32) -> Command {
    management(1, 0).on(namespace_id)
}

/// What Namespace Attachment does: its SEL field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// The controllers can use the namespace afterwards.
    Attach = 0,
    /// They no longer can.
    Detach = 1,
}

impl Attachment {
    /// The command and its data, unless there are more than [`MAX_CONTROLLERS`].
    pub fn command(self, namespace_id: u32, controllers: &[u16]) -> Option<(Command, Vec<u8>)> {
        let count = Some(controllers.len()).filter(|&count| count <= MAX_CONTROLLERS)? as u16;
        let mut list: Vec<_> =
            [count].iter().chain(controllers).flat_map(|number| number.to_le_bytes()).collect();
        list.resize(PAGE_BYTES, 0);
        Some((Command::new("Namespace Attachment", 0x15, self as u32, 0).on(namespace_id), list))
    }
}
