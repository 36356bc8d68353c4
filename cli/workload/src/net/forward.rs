//! The forwarder: sends every frame that one card receives out through the other card, unchanged
//! and without a copy.

use std::{thread, time::Duration};

use vroom::{Result, net::CardSet};

use super::session::Session;

const ROUNDS_PER_LOOK_AT_THE_CLOCK: usize = 16;

pub fn run(session: &mut Session) -> Result<()> {
    while session.goes_on(session.started.elapsed())? {
        for _ in 0..ROUNDS_PER_LOOK_AT_THE_CLOCK {
            if round(session)? > 0 && session.has_all_packets() {
                break;
            }
        }
    }
    session.set.cards.iter_mut().for_each(|card| card.stop_receiving());
    // Empty the receive rings. A round that moves no frames does not prove that a ring is empty,
    // because every frame in its batch may have been too long. So run enough rounds to cover a
    // whole ring.
    let rounds = session.workload.ring.div_ceil(session.workload.batch);
    let lap = |session: &mut Session| (0..rounds).map(|_| round(session)).sum::<Result<usize>>();
    lap(session)?;
    session.stop_clock();
    // A frame that a card has counted may still be on its way to the ring.
    thread::sleep(Duration::from_millis(1));
    session.drain(lap, |_| true)
}

/// Forwards one batch in each direction, and returns how many frames that moved.
fn round(session: &mut Session) -> Result<usize> {
    let Session { set: CardSet { cards, pool, .. }, batch, counts, batches, workload, .. } =
        session;
    let [left, right] = &mut cards[..] else { unreachable!("the forwarder has two cards") };
    let moved = [
        left.forward_to(right, pool, batch, workload.batch)?,
        right.forward_to(left, pool, batch, workload.batch)?,
    ];
    for (from, frames) in moved.into_iter().enumerate() {
        counts[from].received += frames as u64;
        counts[1 - from].queued += frames as u64;
        *batches += u64::from(frames > 0);
    }
    Ok(moved[0] + moved[1])
}
