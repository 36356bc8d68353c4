//! Follows a command's physical region pages, as strictly as the specification allows.

use crate::{
    bus::Dma,
    command::{Command, Failure, PAGE, require, status::PRP_OFFSET_INVALID},
};

/// Calls `visit` with the address and length of each piece of a transfer of `bytes`.
#[inline]
pub fn walk(
    dma: &Dma,
    command: &Command,
    bytes: usize,
    mut visit: impl FnMut(u64, usize) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let page = PAGE as usize;
    let first = command.prp1();
    require(first.is_multiple_of(4), PRP_OFFSET_INVALID, "PRP1 is not dword-aligned")?;
    let first_bytes = bytes.min((PAGE - first % PAGE) as usize);
    visit(first, first_bytes)?;

    let mut visit_page = |address: u64, left: usize| {
        require(address.is_multiple_of(PAGE), PRP_OFFSET_INVALID, "a later PRP has an offset")?;
        visit(address, left.min(page))
    };
    let mut left = bytes - first_bytes;
    if left <= page {
        return if left == 0 { Ok(()) } else { visit_page(command.prp2(), left) };
    }

    let mut cursor = command.prp2();
    require(cursor.is_multiple_of(8), PRP_OFFSET_INVALID, "a PRP list is not qword-aligned")?;
    while left > 0 {
        let mut entry = [0; 8];
        dma.read(cursor, &mut entry)?;
        let entry = u64::from_le_bytes(entry);
        cursor += 8;
        if cursor.is_multiple_of(PAGE) && left > page {
            require(
                entry.is_multiple_of(PAGE),
                PRP_OFFSET_INVALID,
                "a chained list has an offset",
            )?;
            cursor = entry;
        } else {
            visit_page(entry, left)?;
            left = left.saturating_sub(page);
        }
    }
    Ok(())
}
