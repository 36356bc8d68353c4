/// Counts of the commands and other activity on the I/O queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Read commands.
    pub reads: u64,
    /// The bytes that were read.
    pub read_bytes: u64,
    /// Write commands.
    pub writes: u64,
    /// The bytes that were written.
    pub written_bytes: u64,
    /// Ranges that were deallocated.
    pub trims: u64,
    /// The bytes that were deallocated.
    pub trimmed_bytes: u64,
    /// Flush commands.
    pub flushes: u64,
    /// Writes to submission and completion doorbells.
    pub doorbell_writes: u64,
    /// Commands with an SGL.
    pub sgl_commands: u64,
    /// Commands that were fetched from the controller memory buffer.
    pub cmb_commands: u64,
    /// Commands with the Force Unit Access bit.
    pub fua_commands: u64,
    /// Commands with a reference tag.
    pub tagged_commands: u64,
    /// Interrupts that were delivered, because their vector was not masked.
    pub interrupts: u64,
}

impl Counters {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            reads: self.reads + other.reads,
            read_bytes: self.read_bytes + other.read_bytes,
            writes: self.writes + other.writes,
            written_bytes: self.written_bytes + other.written_bytes,
            trims: self.trims + other.trims,
            trimmed_bytes: self.trimmed_bytes + other.trimmed_bytes,
            flushes: self.flushes + other.flushes,
            doorbell_writes: self.doorbell_writes + other.doorbell_writes,
            sgl_commands: self.sgl_commands + other.sgl_commands,
            cmb_commands: self.cmb_commands + other.cmb_commands,
            fua_commands: self.fua_commands + other.fua_commands,
            tagged_commands: self.tagged_commands + other.tagged_commands,
            interrupts: self.interrupts + other.interrupts,
        }
    }
}
