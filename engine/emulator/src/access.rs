/// What a device does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It reads, as for a write command.
    Read = 1,
    /// It writes.
    Write = 2,
    /// Either.
    Both = 3,
}
