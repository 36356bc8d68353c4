//! Calculates the block device's sizes and limits from a namespace, as the kernel's own NVMe driver
//! would.

use rustix::param::page_size;
use vroom_error::{Error, Result};
use vroom_host::ublk::abi::{self, Params, SECTOR_SHIFT};
use vroom_nvme::{Inventory, Namespace};

/// The number of tags in each ublk queue. Each tag has a buffer for the largest request, so a queue
/// needs `DEPTH * MAX_IO_BYTES` of DMA memory.
pub const DEPTH: usize = 128;
pub const MAX_IO_BYTES: usize = 128 << 10;
/// The limit on the size of a request for a range of blocks. The kernel counts a request's bytes in
/// 32 bits.
const MAX_RANGE_BYTES: u64 = 1 << 31;

/// The ublk parameters for a namespace. Fails if the namespace's blocks are too large for ublk.
pub fn params(inventory: &Inventory, namespace: &Namespace, read_only: bool) -> Result<Params> {
    let info = inventory.select(Some(namespace.id()))?;
    let block_bytes = namespace.block_bytes();
    if block_bytes > page_size() {
        return Err(Error::not_ready(
            format!("ublk takes blocks of up to {} bytes, not {block_bytes}", page_size()),
            "format the namespace with smaller ones",
        ));
    }
    let identity = &info.identity;
    let block_shift = block_bytes.ilog2();
    let sectors =
        |blocks: u64| ((blocks << block_shift).min(MAX_RANGE_BYTES) >> SECTOR_SHIFT) as u32;
    // ublk takes the minimum and optimal I/O sizes as powers of two, so other sizes are ignored.
    let shift =
        |blocks: u64| Some(blocks).filter(|blocks| blocks.is_power_of_two()).map(u64::ilog2);
    let shift = |blocks: Option<u64>| Some((blocks.and_then(shift)? + block_shift).min(30) as u8);
    let io_min_shift = shift(identity.preferred_write_blocks()).unwrap_or(block_shift as u8);
    let atomic_shift = (namespace.atomic_write_blocks().max(1).ilog2() + block_shift) as u8;
    let boundary = u64::from(identity.boundary_blocks());

    // The write cache can be enabled at any time, so we report it whenever the drive has one.
    let has_cache = inventory.controller.has_volatile_write_cache();
    let cache = if has_cache { abi::ATTR_VOLATILE_CACHE | abi::ATTR_FUA } else { 0 };
    let max_io_bytes = namespace.max_transfer_bytes().clamp(page_size(), MAX_IO_BYTES);
    Ok(Params {
        len: size_of::<Params>() as u32,
        types: abi::PARAM_TYPE_BASIC | abi::PARAM_TYPE_DISCARD,
        attrs: if read_only { abi::ATTR_READ_ONLY } else { cache },
        logical_bs_shift: block_shift as u8,
        physical_bs_shift: io_min_shift.min(atomic_shift),
        io_min_shift,
        io_opt_shift: shift(identity.optimal_write_blocks()).unwrap_or(0),
        max_sectors: (max_io_bytes >> SECTOR_SHIFT) as u32,
        chunk_sectors: if boundary.is_power_of_two() { sectors(boundary) } else { 0 },
        dev_sectors: namespace.bytes() >> SECTOR_SHIFT,
        discard_granularity: block_bytes as u32,
        max_discard_sectors: sectors(namespace.max_trim_blocks()),
        max_write_zeroes_sectors: sectors(namespace.max_write_zeroes_blocks()),
        max_discard_segments: 1,
        ..Params::default()
    })
}
