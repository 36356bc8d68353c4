//! The generator: sends numbered frames on the first card and, if there is a second card, receives
//! them on it.

use std::{cell::Cell, time::Duration};

use vroom::{Error, Result, net::CardSet};

use super::{
    frames::{Arrivals, Template},
    session::Session,
};
use crate::{clock::thread_cpu_ns, random::new_seed};

/// A locally administered MAC address, which no manufacturer assigns to a card.
const NOBODY: [u8; 6] = [2, 0, 0, 0, 0, 0];
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CATCH_UP: Duration = Duration::from_millis(200);

pub fn run(session: &mut Session) -> Result<Option<Arrivals>> {
    let cards = &mut session.set.cards;
    cards[0].stop_receiving();
    let template = Template {
        to: cards.get(1).map_or(NOBODY, |card| card.mac_address()),
        from: cards[0].mac_address(),
        run: new_seed(),
        bytes: session.workload.packet_bytes.expect("a generator has a size"),
    };
    let mut arrivals = (cards.len() > 1).then(|| Arrivals::new(template));
    let [mut last_room, mut last_pass, mut longest_pass] = [Duration::ZERO; 3];
    while let now = session.started.elapsed()
        && session.goes_on(now)?
    {
        (longest_pass, last_pass) = (longest_pass.max(now - last_pass), now);
        let CardSet { cards, pool, .. } = &mut *session.set;
        match cards[0].reclaim(pool) {
            0 if now - last_room > STALL_TIMEOUT => {
                let what = "sending a frame".into();
                return Err(Error::Timeout { what, after: STALL_TIMEOUT });
            }
            0 => {}
            room => {
                last_room = now;
                send(session, &template, room, now)?;
            }
        }
        receive(session, &mut arrivals)?;
    }
    // If the thread was descheduled, let it run past the end for as much CPU time as it lost, to
    // send the frames that fell due meanwhile. Any longer, and the generator could appear to meet a
    // rate that it cannot sustain.
    if let (Some(end), Some(_)) = (session.workload.runtime, session.workload.rate) {
        let lost = longest_pass.max(end.saturating_sub(last_pass)).min(MAX_CATCH_UP);
        let deadline_ns = thread_cpu_ns() + lost.as_nanos() as u64;
        while let now = session.started.elapsed()
            && now >= end
            && session.queued() < due(session, end)
        {
            let room = session.set.cards[0].reclaim(&mut session.set.pool);
            send(session, &template, room, now)?;
            receive(session, &mut arrivals)?;
            if thread_cpu_ns() > deadline_ns {
                break;
            }
        }
    }
    session.stop_clock();

    let has_all = Cell::new(false);
    let sent = session.queued();
    let step = |session: &mut Session| {
        // Only our own frames count as progress. Otherwise, other traffic on a busy network would
        // keep this loop running for ever.
        let whole = |arrivals: &Option<Arrivals>| {
            arrivals.as_ref().map_or(sent, |arrivals| arrivals.whole.ios)
        };
        let before = whole(&arrivals);
        receive(session, &mut arrivals)?;
        has_all.set(whole(&arrivals) >= sent);
        Ok((whole(&arrivals) - before) as usize)
    };
    session.drain(step, |_| has_all.get())?;
    if let Some(card) = session.set.cards.get_mut(1) {
        card.stop_receiving();
        while receive(session, &mut arrivals)? > 0 {}
    }
    Ok(arrivals)
}

/// How many frames should have been sent by this time.
fn due(Session { workload, .. }: &Session, time: Duration) -> u64 {
    let seconds = time.min(workload.runtime.unwrap_or(time)).as_secs_f64();
    let by_rate = workload.rate.map_or(u64::MAX, |rate| (seconds * rate as f64).ceil() as u64);
    by_rate.min(workload.packets.unwrap_or(u64::MAX))
}

fn send(session: &mut Session, template: &Template, room: usize, now: Duration) -> Result<()> {
    for number in (session.queued()..due(session, now)).take(room.min(session.workload.batch)) {
        let Some(mut packet) = session.set.pool.take(template.bytes) else { break };
        template.write(&mut packet, number, now.as_nanos() as u64);
        session.batch.push(packet);
    }
    let queued = session.set.cards[0].transmit(&mut session.batch)? as u64;
    session.counts[0].queued += queued;
    session.batches += u64::from(queued > 0);
    Ok(())
}

/// Empties the second card's ring, and returns how many frames were in it.
fn receive(session: &mut Session, arrivals: &mut Option<Arrivals>) -> Result<usize> {
    let (Some(arrivals), sent) = (arrivals, session.queued()) else { return Ok(0) };
    let CardSet { cards, pool, .. } = &mut *session.set;
    let count = cards[1].receive(pool, &mut session.batch, session.workload.ring)?;
    if count > 0 {
        let now_ns = session.started.elapsed().as_nanos() as u64;
        for packet in session.batch.drain(..) {
            arrivals.check(&packet, sent, now_ns);
            pool.give_back(packet);
        }
    }
    session.counts[1].received += count as u64;
    Ok(count)
}
