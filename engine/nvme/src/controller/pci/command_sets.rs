//! Selecting the I/O command sets of a controller that has several (Base 2.1, section 3.5.1).

use std::cmp::Reverse;

use vroom_error::Result;
use vroom_spec::{
    Feature, PAGE_BYTES,
    command::{Cns, Command},
};

use super::admin_queue::AdminQueue;
use crate::transport::{Data, if_supported};

/// Dword 10 of Identify, with CNTID set to the value that means "the controller that receives this
/// command".
const THIS_CONTROLLER: u32 = 0xffff << 16;
/// The bits of an I/O Command Set Vector.
const NVM: u64 = 1;
const ZONED: u64 = 1 << 2;

/// Selects the combination of command sets that lets us use the most namespaces. If the controller
/// refuses, its current combination stays in effect.
pub async fn select(admin: &mut AdminQueue) -> Result<()> {
    let mut page = Box::new([0; PAGE_BYTES]);
    let mut identify = Command::identify(Cns::CommandSets, 0);
    identify.dwords[0] |= THIS_CONTROLLER;
    if_supported(admin.submit(&identify, Data::FromDrive(&mut *page), None).await)?;

    let vectors = page.as_chunks().0.iter().map(|&vector| u64::from_le_bytes(vector));
    let combinations: Vec<_> = vectors.take_while(|&vector| vector != 0).collect();
    if combinations.len() > 1 {
        let profile = Command::set_feature(Feature::COMMAND_SET_PROFILE.0, best(&combinations));
        if_supported(admin.submit_plain(profile).await)?;
    }
    Ok(())
}

/// The index of the best combination of command sets. Having the NVM command set counts most, then
/// having the zoned command set, and then the number of command sets. In a tie, the first
/// combination wins.
fn best(combinations: &[u64]) -> u32 {
    let merit = |vector: u64| (vector & NVM, vector & ZONED, vector.count_ones());
    let best = (0..).zip(combinations).min_by_key(|&(_, &vector)| Reverse(merit(vector)));
    best.map_or(0, |(index, _)| index)
}
