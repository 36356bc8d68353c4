//! Reads and writes that return when they are done.

use crate::{
    Buffer, Completion, Direction, Error, Lba, Namespace, QueuePair, Rejected, Rejection, Result,
    dma::Domain,
};

const CHUNK_BYTES: usize = 128 << 10;

/// A zero-copy read or write that failed.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct TransferError {
    /// What went wrong.
    pub error: Error,
    /// The request's buffer, handed back.
    pub buffer: Buffer,
}

impl TransferError {
    /// Returns the buffer of a read or write that has succeeded, or an error that describes its
    /// failure.
    #[inline(always)]
    pub(crate) fn check(
        done: Completion,
        direction: Direction,
        namespace: &Namespace,
        lba: Lba,
    ) -> Result<Buffer, Self> {
        let buffer = done.buffer.expect("a transfer has a buffer");
        match done.result {
            Ok(()) => Ok(buffer),
            Err(status) => {
                let error = namespace.transfer_failure(direction, lba, buffer.len(), status);
                Err(Self { error, buffer })
            }
        }
    }
}

impl From<TransferError> for Error {
    fn from(failure: TransferError) -> Self {
        failure.error
    }
}

/// A queue pair on one namespace, for programs that would rather wait than poll.
///
/// Every length must be a whole number of blocks, and every range must lie inside the namespace.
/// Any other request is refused before any part of it is sent.
///
/// ```
/// let drive = vroom::Drive::open(&"emu".parse()?)?;
/// let mut io = drive.blocking(&drive.writable_namespace(&[])?)?;
/// io.write_copied(8, &[7; 512])?;
/// io.flush()?;
/// assert_eq!(io.read(8, drive.allocate(512)?)?[..], [7; 512]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct BlockingIo {
    queue: QueuePair,
    namespace: Namespace,
    domain: Domain,
    /// DMA buffers for the methods that copy. They are allocated when first needed.
    spare: Vec<Buffer>,
}

impl BlockingIo {
    pub(crate) const MAX_BATCH: usize = 32;

    pub(crate) fn new(queue: QueuePair, namespace: &Namespace, domain: &Domain) -> Self {
        Self { queue, namespace: *namespace, domain: domain.clone(), spare: Vec::new() }
    }

    /// See [`QueuePair::set_timeout`].
    pub fn set_timeout(&mut self, timeout: std::time::Duration) {
        self.queue.set_timeout(timeout);
    }

    /// Fills `buffer` with the blocks that start at `lba`, without copying, and returns the buffer.
    pub fn read(&mut self, lba: Lba, buffer: Buffer) -> Result<Buffer, TransferError> {
        self.transfer(Direction::Read, lba, buffer)
    }

    /// Writes `buffer` to the blocks that start at `lba`, without copying, and returns the buffer.
    pub fn write(&mut self, lba: Lba, buffer: Buffer) -> Result<Buffer, TransferError> {
        self.transfer(Direction::Write, lba, buffer)
    }

    /// Reads from `lba` into ordinary memory, by copying 128 KiB at a time.
    pub fn read_copied(&mut self, lba: Lba, into: &mut [u8]) -> Result<()> {
        self.read_batched(lba, into, 1)
    }

    /// Writes ordinary memory to `lba`, by copying 128 KiB at a time.
    pub fn write_copied(&mut self, lba: Lba, data: &[u8]) -> Result<()> {
        self.write_batched(lba, data, 1)
    }

    /// Like [`read_copied`](Self::read_copied), but with up to `batch` reads of 128 KiB in flight
    /// at once. `batch` is capped at 32.
    pub fn read_batched(&mut self, lba: Lba, into: &mut [u8], batch: usize) -> Result<()> {
        let bytes = into.len();
        let copy_out = |at: usize, piece: &[u8]| into[at..][..piece.len()].copy_from_slice(piece);
        self.in_pieces(Direction::Read, (lba, bytes), batch, |_, _| {}, copy_out)
    }

    /// Like [`write_copied`](Self::write_copied), but with up to `batch` writes of 128 KiB in
    /// flight at once. `batch` is capped at 32.
    pub fn write_batched(&mut self, lba: Lba, data: &[u8], batch: usize) -> Result<()> {
        let copy_in =
            |at: usize, piece: &mut [u8]| piece.copy_from_slice(&data[at..][..piece.len()]);
        self.in_pieces(Direction::Write, (lba, data.len()), batch, copy_in, |_, _| {})
    }

    /// Makes all earlier writes survive a power cut.
    pub fn flush(&mut self) -> Result<()> {
        self.queue.flush(&self.namespace)
    }

    /// See [`Request::trim`](crate::Request::trim).
    pub fn trim(&mut self, lba: Lba, blocks: u64) -> Result<()> {
        self.without_data(
            || format!("the trim of {blocks} blocks at block {lba}"),
            |queue, namespace| queue.submit_trim(namespace, lba, blocks, 0),
        )
    }

    /// Makes the blocks read as zeroes.
    pub fn write_zeroes(&mut self, lba: Lba, blocks: u64) -> Result<()> {
        self.without_data(
            || format!("the zeroing of {blocks} blocks at block {lba}"),
            |queue, namespace| queue.submit_write_zeroes(namespace, lba, blocks, 0),
        )
    }

    fn without_data(
        &mut self,
        what: impl FnOnce() -> String,
        submit: impl FnOnce(&mut QueuePair, &Namespace) -> Result<(), Rejection>,
    ) -> Result<()> {
        submit(&mut self.queue, &self.namespace)?;
        self.queue.wait().result.map_err(|status| Error::Command { what: what(), status })
    }

    fn transfer(
        &mut self,
        direction: Direction,
        lba: Lba,
        buffer: Buffer,
    ) -> Result<Buffer, TransferError> {
        self.queue.submit_transfer(direction, &self.namespace, lba, buffer, 0).map_err(
            |Rejected { reason, buffer }| TransferError { error: reason.into(), buffer },
        )?;
        TransferError::check(self.queue.wait(), direction, &self.namespace, lba)
    }

    fn in_pieces(
        &mut self,
        direction: Direction,
        (lba, bytes): (Lba, usize),
        batch: usize,
        mut before: impl FnMut(usize, &mut [u8]),
        mut after: impl FnMut(usize, &[u8]),
    ) -> Result<()> {
        let namespace = self.namespace;
        namespace.check_range(lba, namespace.blocks_in(bytes as u64)?)?;
        let chunk = CHUNK_BYTES.max(namespace.block_bytes());
        // On a zoned namespace, keep only one write in flight. Concurrent writes to several zones
        // could exceed the drive's limit on open zones.
        let batch =
            if direction == Direction::Write && namespace.zones().is_some() { 1 } else { batch };
        let batch = batch.clamp(1, self.queue.depth()).min(bytes.div_ceil(chunk));
        if self.spare.len() < batch {
            self.spare.extend(self.domain.allocate_many(batch - self.spare.len(), chunk)?);
        }

        let lba_at = |offset: usize| lba + (offset / namespace.block_bytes()) as u64;
        let mut offsets = (0..bytes).step_by(chunk);
        let mut outcome = Ok(());
        loop {
            while outcome.is_ok()
                && self.queue.in_flight() < batch
                && let Some(offset) = offsets.next()
            {
                let mut piece = self.spare.pop().expect("there is a buffer for each piece");
                piece.set_window(0..chunk.min(bytes - offset));
                before(offset, &mut piece);
                let lba = lba_at(offset);
                let tag = offset as u64;
                outcome = self
                    .queue
                    .submit_transfer(direction, &namespace, lba, piece, tag)
                    .map_err(Error::from);
            }
            if self.queue.in_flight() == 0 {
                return outcome;
            }
            let mut finished = Some(self.queue.wait());
            while let Some(Completion { tag, buffer, result, .. }) = finished {
                let offset = tag as usize;
                let piece = buffer.expect("a transfer has a buffer");
                let lba = lba_at(offset);
                let failure =
                    |status| namespace.transfer_failure(direction, lba, piece.len(), status);
                outcome = outcome.and(result.map(|()| after(offset, &piece)).map_err(failure));
                self.spare.push(piece);
                finished = self.queue.poll();
            }
        }
    }
}
