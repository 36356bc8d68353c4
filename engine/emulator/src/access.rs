/// What a device does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The device reads the memory, as it does for a write command.
    Read = 1,
    /// The device writes the memory, as it does for a read command.
    Write = 2,
    /// The device may both read and write the memory.
    Both = 3,
}
