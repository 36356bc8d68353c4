//! The generator's frames, and the check of those that come back.
//!
//! The Ethernet header is followed by three big-endian 64-bit words: the frame's number, the run's
//! ID, and the send time in nanoseconds since the run started. The rest of the frame is filled with
//! the low byte of the frame's number.

use vroom_results::Tally;

/// IEEE 802's first EtherType for local experiments.
const ETHER_TYPE: [u8; 2] = [0x88, 0xb5];
const HEADER_BYTES: usize = 14;
const FILL_START: usize = HEADER_BYTES + 24;
/// A duplicate is recognised if it comes within this many frame numbers of the original.
const REMEMBERED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Template {
    pub to: [u8; 6],
    pub from: [u8; 6],
    pub run: u64,
    pub bytes: usize,
}

impl Template {
    pub fn write(&self, frame: &mut [u8], number: u64, sent_ns: u64) {
        frame[..6].copy_from_slice(&self.to);
        frame[6..12].copy_from_slice(&self.from);
        frame[12..HEADER_BYTES].copy_from_slice(&ETHER_TYPE);
        let fields = [number, self.run, sent_ns].map(u64::to_be_bytes);
        frame[HEADER_BYTES..FILL_START].copy_from_slice(fields.as_flattened());
        frame[FILL_START..].fill(number as u8);
    }
}

/// Statistics about the frames that the receiving card has received.
pub struct Arrivals {
    template: Template,
    /// The latency of each intact frame, without duplicates.
    pub whole: Tally,
    /// Frames that arrived after a frame with a higher number.
    pub reordered: u64,
    pub duplicated: u64,
    pub corrupted: u64,
    /// Frames that this run did not send.
    pub foreign: u64,
    highest: u64,
    /// A table for detecting duplicates. Each frame number that arrives is stored at the index
    /// `number % REMEMBERED`, and replaces the number that was there.
    seen: Vec<Option<u64>>,
}

impl Arrivals {
    pub fn new(template: Template) -> Self {
        Self {
            template,
            whole: Tally::default(),
            reordered: 0,
            duplicated: 0,
            corrupted: 0,
            foreign: 0,
            highest: 0,
            seen: vec![None; REMEMBERED],
        }
    }

    /// Checks and counts a received frame. `sent` is how many frames have been sent so far.
    pub fn check(&mut self, frame: &[u8], sent: u64, now_ns: u64) {
        let fields = frame.get(HEADER_BYTES..FILL_START).filter(|_| frame[12..14] == ETHER_TYPE);
        let Some(&[number, run, sent_ns]) = fields.map(|fields| fields.as_chunks().0) else {
            return self.foreign += 1;
        };
        let [number, run, sent_ns] = [number, run, sent_ns].map(u64::from_be_bytes);
        let is_filled =
            frame[FILL_START..].iter().fold(0, |all, byte| all | byte ^ number as u8) == 0;
        if run != self.template.run {
            self.foreign += 1;
        } else if !is_filled
            || frame.len() != self.template.bytes
            || number >= sent
            || sent_ns > now_ns
        {
            self.corrupted += 1;
        } else if self.seen[number as usize % REMEMBERED].replace(number) == Some(number) {
            self.duplicated += 1;
        } else {
            self.reordered += u64::from(number < self.highest);
            self.highest = self.highest.max(number);
            self.whole.record(now_ns - sent_ns, 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_or_a_stranger_hides_no_loss() {
        let ours = Template { to: [2; 6], from: [4; 6], run: 7, bytes: 60 };
        let frame = |template: Template, number| {
            let mut frame = vec![0; 60];
            template.write(&mut frame, number, 100);
            frame
        };
        let mut flipped = frame(ours, 3);
        flipped[59] ^= 1;
        let strangers =
            [frame(Template { run: 8, ..ours }, 4), vec![0; 17], flipped, frame(ours, 9)];
        let mut arrivals = Arrivals::new(ours);
        for frame in [0, 2, 1, 2].map(|number| frame(ours, number)).iter().chain(&strangers) {
            arrivals.check(frame, 5, 350);
        }
        let Arrivals { whole, reordered, duplicated, corrupted, foreign, .. } = arrivals;
        assert_eq!([whole.ios, reordered, duplicated, corrupted, foreign], [3, 1, 1, 2, 2]);
        assert_eq!(whole.latency().unwrap().max, 250);
    }
}
