//! The controller's fixed properties. Identify reports them, and the other commands obey them.

pub(crate) const CONTROLLER_ID: u16 = 0;
pub(crate) const ERROR_LOG_ENTRIES: usize = 16;
pub(crate) const WARNING_KELVIN: u16 = 343;
pub(crate) const MAX_HOST_MEMORY_PIECES: u16 = 64;
/// One tuple for each power state: its power in hundredths of a watt, its flags, and its latency in
/// microseconds, which applies to both entry and exit.
pub(crate) const POWER_STATES: [(u16, u8, u32); 3] = [(900, 0, 0), (450, 0, 5), (5, 0b10, 2000)];

/// The base-2 logarithms of the block sizes that a new namespace can have.
pub(crate) const CREATABLE_FORMATS: [u32; 2] = [12, 9];
