use crate::command::{ALL_NAMESPACES, Command};

/// The fields of Get Log Page, except for the length and the Retain Asynchronous Event bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogRequest {
    /// The log page's identifier (LID).
    pub page: u8,
    /// The namespace ID (NSID).
    pub namespace_id: u32,
    /// The log specific parameter (LSP), which has 7 bits.
    pub specific_parameter: u8,
    /// The log specific identifier (LSI), such as the ID of an endurance group.
    pub specific_id: u16,
    /// The offset in the log at which to start (LPO).
    pub offset: u64,
    /// Whether the offset counts entries instead of bytes (OT).
    pub offset_is_index: bool,
    /// The UUID index (UIDX), which has 7 bits. It selects among vendor-specific pages that share
    /// an ID.
    pub uuid_index: u8,
    /// The command set (CSI).
    pub command_set: u8,
}

impl LogRequest {
    /// A request that reads a log page from its start, for the whole controller rather than for one
    /// namespace.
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

    /// The command that reads `bytes` bytes of the log. `bytes` must be at least 4, which is one
    /// dword.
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
