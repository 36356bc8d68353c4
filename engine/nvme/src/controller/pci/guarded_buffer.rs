//! Memory for one command's data, which the drive cannot overrun.
//!
//! A drive moves as many bytes as the command's dwords say, whatever the size of the buffer. For a
//! raw command we don't know that length. So PRP2 always points to a PRP list that never ends:
//! after the data pages, every entry names one spare page, and the last entry points back to the
//! list itself. However long the transfer is, it cannot reach other memory.

use vroom_dma::{Buffer, Domain, Iova};
use vroom_error::{Error, Result};
use vroom_spec::PAGE_BYTES;

/// The size of the largest guarded buffer. Up to this size, the PRP entries for the data fit in one
/// list page.
pub const MAX_BYTES: usize = 1 << 20;

pub struct GuardedBuffer {
    memory: Buffer,
    list: Vec<u8>,
    data: std::ops::Range<usize>,
    prp2: Iova,
}

impl GuardedBuffer {
    pub fn new(domain: &Domain, bytes: usize, is_length_known: bool) -> Result<Self> {
        // If a transfer touches exactly two pages, the drive treats PRP2 as a data page and not as
        // a list. Starting the data near the end of its first page makes the transfer touch three
        // pages.
        let starts_late = !is_length_known && bytes.div_ceil(PAGE_BYTES) == 2;
        let lead = if starts_late { PAGE_BYTES - 4 } else { 0 };
        let pages = (lead + bytes).div_ceil(PAGE_BYTES).max(1);
        if starts_late && pages == 2 || bytes > MAX_BYTES {
            return Err(Error::invalid(
                format!("a transfer of {bytes} bytes cannot be kept inside its buffer"),
                "use a length of at most 1 MiB; 4,097 to 4,100 bytes cannot be guarded",
            ));
        }
        let mut memory = domain.allocate((2 + pages) * PAGE_BYTES)?;
        let page = |index: usize| memory.translate(index * PAGE_BYTES).0;
        let list = page(0);
        let spare = page(1);
        let prp2 = match pages {
            // PRP2 is a reserved field if the transfer fits in one page, and a drive may then
            // refuse any value but zero.
            1 if is_length_known => 0,
            2 => page(3),
            _ => list,
        };
        let mut entries: Vec<_> = (3..2 + pages).map(page).collect();
        entries.resize(PAGE_BYTES / size_of::<Iova>() - 1, spare);
        entries.push(list);
        for (place, entry) in memory.as_chunks_mut().0.iter_mut().zip(entries) {
            *place = entry.to_le_bytes();
        }
        let start = 2 * PAGE_BYTES + lead;
        Ok(Self { list: memory[..PAGE_BYTES].to_vec(), memory, data: start..start + bytes, prp2 })
    }

    pub fn prp(&self) -> [Iova; 2] {
        [self.memory.translate(self.data.start).0, self.prp2]
    }

    /// Whether the drive has overwritten the PRP list. It does so if the transfer touches exactly
    /// two pages, since it then takes PRP2 for a data page.
    pub fn is_list_overwritten(&self) -> bool {
        self.memory[..PAGE_BYTES] != self.list[..]
    }

    pub fn data(&mut self) -> &mut [u8] {
        &mut self.memory[self.data.clone()]
    }

    pub fn into_memory(self) -> Buffer {
        self.memory
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_leads_to_its_own_memory_and_the_list_to_itself() {
        let domain = Domain::without_devices();
        for bytes in [0, 4, 4096, 4104, 8192, 8196, MAX_BYTES] {
            let guarded = GuardedBuffer::new(&domain, bytes, false).unwrap();
            let [first, list] = guarded.prp();
            let own = guarded.memory.iova()..guarded.memory.iova() + guarded.memory.len() as u64;
            let entries: Vec<_> =
                guarded.list.as_chunks().0.iter().map(|&entry| u64::from_le_bytes(entry)).collect();
            assert!(entries.iter().all(|entry| own.contains(entry)) && entries[511] == list);
            assert_ne!((first as usize % PAGE_BYTES + bytes).div_ceil(PAGE_BYTES), 2);
        }
    }
}
