//! Namespace Management and Namespace Attachment (Base 2.1, sections 5.1.21 and 5.1.20).

use zerocopy::{FromZeros, IntoBytes};

use crate::{
    PAGE_BYTES,
    admin_opcode::{NAMESPACE_ATTACHMENT, NAMESPACE_MANAGEMENT},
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

/// The parameters of a namespace to create. A zero in any of the ID fields lets the drive choose
/// that ID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NewNamespace {
    /// The size in blocks (NSZE).
    pub blocks: u64,
    /// How many of the blocks can hold data (NCAP). Only with thin provisioning can this be less
    /// than the size.
    pub capacity_blocks: u64,
    /// The choice of block format (FLBAS), as [`flbas`] encodes it.
    pub flbas: u8,
    /// The type and position of the protection information (DPS).
    pub dps: u8,
    /// 1 if several controllers may share the namespace (NMIC).
    pub nmic: u8,
    /// The group for asymmetric namespace access (ANAGRPID).
    pub ana_group_id: u32,
    /// The NVM set (NVMSETID).
    pub nvm_set_id: u16,
    /// The endurance group (ENDGID).
    pub endurance_group_id: u16,
    /// The mask of the storage tag's bits that are checked (LBSTM).
    pub storage_tag_mask: u64,
    /// The command set (CSI).
    pub command_set: u8,
}

impl NewNamespace {
    /// Returns the Namespace Management command that creates this namespace, and the data to send
    /// with the command. Dword 0 of the completion is the new namespace's ID.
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

/// Encodes one of the 64 format indices as a Formatted LBA Size field (FLBAS). Any metadata is
/// transferred in a separate buffer.
pub fn flbas(format_index: usize) -> u8 {
    (format_index & 0xf | (format_index & 0x30) << 1) as u8
}

/// The format index in a Formatted LBA Size field (FLBAS).
pub fn format_index(flbas: u8) -> usize {
    usize::from(flbas & 0xf | flbas >> 1 & 0x30)
}

fn management(select: u32, dword_11: u32) -> Command {
    Command::new("Namespace Management", NAMESPACE_MANAGEMENT, select, dword_11)
}

/// The command that deletes the namespace `namespace_id`. With the broadcast NSID, it deletes all
/// namespaces.
pub fn delete(namespace_id: u32) -> Command {
    management(1, 0).on(namespace_id)
}

/// What Namespace Attachment does: its SEL field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// The controllers can use the namespace afterwards.
    Attach = 0,
    /// The controllers can no longer use the namespace.
    Detach = 1,
}

impl Attachment {
    /// Returns the Namespace Attachment command and its data, which is the list of `controllers`.
    /// Returns `None` if there are more than [`MAX_CONTROLLERS`] controllers.
    pub fn command(self, namespace_id: u32, controllers: &[u16]) -> Option<(Command, Vec<u8>)> {
        let count = Some(controllers.len()).filter(|&count| count <= MAX_CONTROLLERS)? as u16;
        let mut list: Vec<_> =
            [count].iter().chain(controllers).flat_map(|number| number.to_le_bytes()).collect();
        list.resize(PAGE_BYTES, 0);
        Some((
            Command::new("Namespace Attachment", NAMESPACE_ATTACHMENT, self as u32, 0)
                .on(namespace_id),
            list,
        ))
    }
}
