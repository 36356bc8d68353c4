use crate::command::{ALL_NAMESPACES, Command};

/// The fields of Get Log Page, but for its length and RAE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogRequest {
    /// LID.
    pub page: u8,
    /// NSID.
    pub namespace_id: u32,
    /// LSP, of 7 bits.
    pub specific_parameter: u8,
    /// LSI, such as the ID of an endurance group.
    pub specific_id: u16,
    /// LPO.
    pub offset: u64,
    /// OT: the offset counts the log's entries, and not bytes.
    pub offset_is_index: bool,
    /// UIDX, of 7 bits: whose vendor-specific page is meant.
    pub uuid_index: u8,
    /// CSI.
    pub command_set: u8,
}

impl LogRequest {
    /// Asks for a page of the whole controller, from its start.
    pub fn new(page: u8) -> Self {
        Self {
            page,
            namespace_id: ALL_NAMESPACES,
            specific_parameter: 0,
            specific_id: 0,
            offset: 0,
            offset_is_index: false,
            uuid_index: 0,
            command_set: 0,
        }
    }

    /// The command that reads `bytes`, which are at least one dword.
    pub fn command(&self, bytes: usize, retains_event: bool) -> Command {
        let flags = u16::from(retains_event) << 15 | u16::from(self.specific_parameter) << 8;
        let mut command = Command::get_log(self.page, flags, self.offset, bytes);
        command.dwords[1] |= u32::from(self.specific_id) << 16;
        command.dwords[4] = u32::from(self.command_set) << 24
            | u32::from(self.offset_is_index) << 23
            | u32::from(self.uuid_index);
        command.on(self.namespace_id)
    }
}
