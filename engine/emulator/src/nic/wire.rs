//! What an emulated card is plugged into.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Instant,
};

use super::NicConfig;

/// How many frames a cable buffers for a card that is not polling. Further frames are lost.
const CABLE_FRAMES: usize = 1 << 16;

type FrameQueue = Arc<Mutex<VecDeque<Vec<u8>>>>;

/// One end of a cable.
pub struct CableEnd {
    incoming: FrameQueue,
    outgoing: FrameQueue,
}

impl CableEnd {
    /// Both ends of a new cable.
    pub fn pair() -> [Self; 2] {
        let there = FrameQueue::default();
        let back = FrameQueue::default();
        [
            Self { incoming: back.clone(), outgoing: there.clone() },
            Self { incoming: there, outgoing: back },
        ]
    }

    /// Puts a frame on the cable.
    pub fn send(&self, frame: Vec<u8>) {
        let mut frames = self.outgoing.lock().unwrap();
        if frames.len() < CABLE_FRAMES {
            frames.push_back(frame);
        }
    }

    /// Takes the oldest waiting frame from the other end, or returns `None` if no frame is waiting.
    pub fn receive(&self) -> Option<Vec<u8>> {
        self.incoming.lock().unwrap().pop_front()
    }
}

/// What a card is plugged into.
pub enum Peer {
    /// A peer that accepts every frame, and sends none.
    Sink,
    /// A load generator. It sends frames at the size and rate in the card's configuration, and
    /// accepts every frame from the card.
    Generator,
    /// A cable.
    Cable(CableEnd),
}

pub(super) struct Wire {
    peer: Peer,
    config: NicConfig,
    random: fastrand::Rng,
    /// When the load generator started. `generated` counts the frames that it has sent since.
    started: Option<Instant>,
    generated: u64,
    sent: u64,
    overtaken: Option<Vec<u8>>,
}

impl Wire {
    pub fn new(peer: Peer, config: &NicConfig) -> Self {
        let config = config.clone();
        let random = fastrand::Rng::with_seed(config.seed);
        Self { peer, config, random, started: None, generated: 0, sent: 0, overtaken: None }
    }

    /// Returns how many frames have arrived since the last call. `room` is how many frames the card
    /// has room for.
    pub fn arrivals(&mut self, room: usize) -> u64 {
        match (&self.peer, self.config.rate, self.config.burst) {
            (Peer::Sink, ..) => 0,
            (Peer::Cable(end), ..) => end.incoming.lock().unwrap().len() as u64,
            (Peer::Generator, Some(rate), _) => {
                let seconds = self.started.get_or_insert_with(Instant::now).elapsed().as_secs_f64();
                ((seconds * rate as f64) as u64).saturating_sub(self.generated)
            }
            (Peer::Generator, None, Some(most)) => self.random.u64(1..=most).min(room as u64),
            (Peer::Generator, None, None) => room as u64,
        }
    }

    /// Replaces the contents of `frame` with the next frame that has arrived.
    pub fn receive(&mut self, frame: &mut Vec<u8>) {
        if let Peer::Cable(end) = &self.peer {
            return *frame = end.receive().unwrap_or_default();
        }
        frame.clear();
        // The frame has two locally administered addresses, the EtherType for experiments, and a
        // sequence number.
        frame.extend([2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x88, 0xb5]);
        frame.extend(self.generated.to_be_bytes());
        frame.resize(self.config.frame_bytes, 0);
        self.generated += 1;
    }

    /// Drops `count` of the frames that have arrived.
    pub fn skip(&mut self, count: u64) {
        match &self.peer {
            Peer::Cable(end) => (0..count).for_each(|_| drop(end.receive())),
            _ => self.generated += count,
        }
    }

    pub fn send(&mut self, frame: &[u8]) {
        let Peer::Cable(end) = &self.peer else { return };
        self.sent += 1;
        let is_due =
            |every: Option<u64>| every.is_some_and(|every| self.sent.is_multiple_of(every));
        if is_due(self.config.lose_every) {
            return;
        }
        match self.overtaken.take() {
            None if is_due(self.config.delay_every) => self.overtaken = Some(frame.into()),
            earlier => [frame.into()].into_iter().chain(earlier).for_each(|frame| end.send(frame)),
        }
    }
}
