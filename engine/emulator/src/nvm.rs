//! The NVM command set.

use std::io;

use crate::{
    FaultKind,
    bus::Dma,
    command::{Command, Failure, PAGE, require, status::*},
    controller::{Controller, Namespace},
    lane::Lane,
    media::Media,
    prp,
};

pub(crate) const MAX_TRIM_RANGES: u8 = 128;
pub(crate) const MAX_TRIM_BLOCKS: u32 = 1 << 22;

const FORCE_UNIT_ACCESS: u32 = 1 << 30;

fn write_failure(error: io::Error) -> Failure {
    let is_full = error.kind() == io::ErrorKind::StorageFull;
    Failure::Status(if is_full { CAPACITY_EXCEEDED } else { WRITE_FAULT })
}

fn sized(scratch: &mut Vec<u8>, bytes: usize) -> &mut [u8] {
    if scratch.len() < bytes {
        scratch.resize(bytes, 0);
    }
    &mut scratch[..bytes]
}

impl Namespace {
    /// The byte offset and length of a run of blocks.
    #[inline]
    fn locate(&self, first: u64, blocks: u64) -> Result<(u64, u64), Failure> {
        let fits = first.checked_add(blocks).is_some_and(|end| end <= self.blocks);
        require(fits, LBA_OUT_OF_RANGE, "it reaches past the end of the namespace")?;
        Ok((first << self.block_shift, blocks << self.block_shift))
    }
}

impl Controller {
    #[inline]
    pub fn execute_io(&self, lane: &mut Lane, dma: &Dma, command: &Command) -> Result<(), Failure> {
        let namespace = self.namespace(command.namespace_id());
        let Some(namespace) = namespace.filter(|plain| plain.metadata_bytes == 0 && !plain.zoned)
        else {
            return Err(Failure::Violation(INVALID_NAMESPACE, "that namespace takes no plain I/O"));
        };
        let media = &namespace.media;
        match command.opcode() {
            0x00 => {
                lane.counters.flushes += 1;
                if self.strikes(FaultKind::FlushError) {
                    return Err(Failure::Status(WRITE_FAULT));
                }
                media.flush().map_err(write_failure)
            }
            opcode @ (0x01 | 0x02) => {
                let (offset, bytes) = self.blocks_named_by(namespace, command)?;
                let is_read = opcode == 0x02;
                *if is_read { &mut lane.counters.reads } else { &mut lane.counters.writes } += 1;
                if is_read && self.strikes(FaultKind::ReadError) {
                    return Err(Failure::Status(UNRECOVERED_READ_ERROR));
                }
                if matches!(media, Media::Nothing) {
                    return prp::check(dma, command, bytes as usize);
                }
                let data = sized(&mut lane.scratch, bytes as usize);
                if is_read {
                    media
                        .read(offset, data)
                        .map_err(|_| Failure::Status(UNRECOVERED_READ_ERROR))?;
                    prp::to_host(dma, command, data)
                } else {
                    prp::from_host(dma, command, data)?;
                    self.store(namespace, offset, data).map_err(write_failure)?;
                    let is_forced = command.dword(12) & FORCE_UNIT_ACCESS != 0;
                    if is_forced { media.flush().map_err(write_failure) } else { Ok(()) }
                }
            }
            0x08 => {
                let (offset, bytes) = self.blocks_named_by(namespace, command)?;
                media.erase(offset, bytes).map_err(write_failure)
            }
            0x09 => manage_dataset(namespace, dma, command),
            _ => Err(Failure::Status(INVALID_OPCODE)),
        }
    }

    #[inline]
    fn blocks_named_by(
        &self,
        within: &Namespace,
        command: &Command,
    ) -> Result<(u64, u64), Failure> {
        let blocks = u64::from(command.dword(12) as u16) + 1;
        let (offset, bytes) = within.locate(command.qword(10), blocks)?;
        let mdts = self.config.mdts;
        require(mdts == 0 || bytes <= PAGE << mdts.min(32), INVALID_FIELD, "it exceeds MDTS")?;
        Ok((offset, bytes))
    }

    fn store(&self, namespace: &Namespace, offset: u64, data: &mut [u8]) -> io::Result<()> {
        let bytes = data.len() as u64;
        let kinds = [FaultKind::LoseWrite, FaultKind::CorruptWrite, FaultKind::MisplaceWrite];
        match kinds.map(|kind| self.strikes(kind).then_some(kind)).into_iter().flatten().next() {
            Some(FaultKind::LoseWrite) => Ok(()),
            Some(FaultKind::CorruptWrite) => {
                data[data.len() / 2 + 100] ^= 0x10;
                namespace.media.write(offset, data)
            }
            Some(FaultKind::MisplaceWrite) => {
                let last_start = (namespace.blocks << namespace.block_shift) - bytes;
                let further = offset.checked_add(bytes).filter(|&start| start <= last_start);
                namespace.media.write(further.unwrap_or(0), data)
            }
            _ => namespace.media.write(offset, data),
        }
    }
}

fn manage_dataset(namespace: &Namespace, dma: &Dma, command: &Command) -> Result<(), Failure> {
    const DEALLOCATE: u32 = 1 << 2;

    let count = usize::from(command.dword(10) as u8) + 1;
    require(count <= MAX_TRIM_RANGES.into(), INVALID_FIELD, "it exceeds DMRL")?;
    let mut ranges = vec![0; 16 * count];
    prp::from_host(dma, command, &mut ranges)?;
    for range in ranges.chunks(16) {
        let blocks = u32::from_le_bytes(range[4..8].try_into().unwrap());
        let first = u64::from_le_bytes(range[8..].try_into().unwrap());
        require(blocks <= MAX_TRIM_BLOCKS, INVALID_FIELD, "a range exceeds DMRSL")?;
        let (offset, bytes) = namespace.locate(first, blocks.into())?;
        if command.dword(11) & DEALLOCATE != 0 && bytes > 0 {
            namespace.media.erase(offset, bytes).map_err(write_failure)?;
        }
    }
    Ok(())
}
