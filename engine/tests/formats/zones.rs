use vroom::{Admin, Status, Zone, ZoneAction, ZoneState};

use crate::*;

const ZONES: &str = "zoned=1,zone_size=1m,zone_capacity=768k";

impl Subject {
    pub fn zones(&self) -> Vec<Zone> {
        Admin::from(self.drive.clone()).zones(0, usize::MAX).unwrap()
    }

    /// Runs `count` random operations on the first few zones. Each operation must succeed if and
    /// only if the zone's state and the limit on active zones allow it, and must move the write
    /// pointer correctly.
    pub fn mix_zone_operations(&mut self, seed: u64, count: usize) {
        use ZoneAction::*;
        let mut random = fastrand::Rng::with_seed(seed);
        let block = self.namespace.block_bytes();
        let format = self.namespace.zones().unwrap();
        let mut zones = self.zones();
        for _ in 0..count {
            let index = random.usize(..8);
            let zone = zones[index];
            let active = zones.iter().filter(|zone| zone.state.is_active()).count() as u32;
            let may_open = zone.state.is_active()
                || zone.state == ZoneState::Empty && Some(active) != format.max_active;
            let data = noise(
                random.u64(..),
                random.usize(1..=self.namespace.max_append_bytes() / 4096) * 4096,
            );
            let blocks = (data.len() / block) as u64;
            let kind = random.usize(..10);
            let (request, is_allowed) = match kind {
                0 => (Request::manage_zone(Reset, zone.start), true),
                1 if zone.state.is_active() => (Request::manage_zone(Finish, zone.start), true),
                2 => (Request::manage_zone(Close, zone.start), zone.state.is_active()),
                // Only the first zone is ever opened explicitly. The drive can then always close an
                // implicitly open zone to make room for a write.
                3 if index == 0 => (Request::manage_zone(Open, zone.start), may_open),
                1..=3 => continue,
                4..=6 => (
                    Request::append(zone.start, self.buffer(&data)),
                    may_open && blocks <= zone.room(),
                ),
                _ if zone.room() == 0 => continue,
                _ => (
                    Request::write(zone.write_pointer, self.buffer(&data)),
                    may_open && blocks <= zone.room(),
                ),
            };
            let done = self.run(request);
            zones = self.zones();
            // Not every drive closes another zone to make room for an explicit open, so Too Many
            // Open Zones is allowed.
            let is_excused = kind == 3 && done.result.is_err_and(|status| status.code() == 0x1be);
            assert!(
                done.result.is_ok() == is_allowed || is_excused,
                "{kind} on {zone:?}: {:?}",
                done.result
            );
            if is_allowed && kind > 3 {
                assert!(kind > 6 || done.value == zone.write_pointer);
                assert_eq!(zones[index].room(), zone.room() - blocks);
                assert!(self.read(zone.write_pointer, data.len()).unwrap() == data);
            }
        }
    }

    /// Fills the start of an empty zone with writes that are all in flight at once. Each write is
    /// long enough to be split into several commands.
    pub fn write_zone_deeply(&mut self, start: u64) {
        const EACH: usize = 80 << 10;
        let data = noise(start, 7 * EACH);
        let blocks = (EACH / self.namespace.block_bytes()) as u64;
        self.queue
            .submit(&self.namespace, Request::manage_zone(ZoneAction::Reset, start), 0)
            .unwrap();
        for (index, part) in (0..).zip(data.chunks(EACH)) {
            self.queue
                .submit_write(&self.namespace, start + index * blocks, self.buffer(part), 1 + index)
                .unwrap();
        }
        for tag in 0..8 {
            let done = self.queue.wait();
            assert_eq!((done.tag, done.result), (tag, Ok(())));
        }
        assert!(self.read(start, data.len()).unwrap() == data);
    }
}

#[test]
fn a_seeded_mix_follows_the_state_machine_with_and_without_protection() {
    for format in ["", "ms=8,pi=1", "ms=16,pi=2,mset=1", "lba=4k,ms=16,pi=3,pif=2"] {
        let mut subject =
            Subject::emulated(&format!("{ZONES},max_open=3,max_active=5,zasl=6,{format}"));
        for (seed, namespace) in (0..).zip(subject.modes()) {
            subject.namespace = namespace;
            subject.mix_zone_operations(seed, 60);
        }
    }
}

#[test]
fn writes_to_a_zone_stay_in_order_through_splits_retries_and_reordering() {
    let mut subject = Subject::emulated(&format!("{ZONES},mdts=2,fault=reorder,fault=busy@15%"));
    (0..4).for_each(|_| subject.write_zone_deeply(2048));
}

#[test]
fn requests_are_split_where_zones_of_any_size_end() {
    let mut subject =
        Subject::open(&"emu,size=3m,zoned=1,zone_size=96k,fault=reorder".parse().unwrap());
    let data = noise(1, 8 * 70 * 1024);
    for (index, part) in (0..).zip(data.chunks(70 << 10)) {
        subject
            .queue
            .submit_write(&subject.namespace, index * 140, subject.buffer(part), 0)
            .unwrap();
    }
    (0..8).for_each(|_| subject.queue.wait().result.unwrap());
    assert!(subject.read(190, 4096).unwrap() == data[190 * 512..][..4096]);
    assert!(subject.read(0, data.len()).unwrap() == data);
}

#[test]
fn no_append_lands_twice_when_completions_are_lost_and_the_controller_is_reset() {
    let mut subject = Subject::emulated(&format!(
        "{ZONES},fault=lose_completion@2,fault=lose_completion@4%,fault=reorder,fault=busy@3%"
    ));
    let mut results = Vec::new();
    let mut next = 0u64;
    while results.len() < 150 {
        while next < 150 && subject.queue.in_flight() < 8 {
            let append = Request::append(0, subject.buffer(&next.to_le_bytes().repeat(64)));
            subject.queue.submit(&subject.namespace, append, next).unwrap();
            next += 1;
        }
        if results.len() % 40 == 20 {
            subject.queue.ring();
            subject.drive.reset().unwrap();
        }
        results.push(subject.queue.wait());
    }

    let stored = (0..).find_map(|_| subject.read(0, 400 * 512).ok()).unwrap();
    let pointer = (0..).find_map(|_| Admin::from(subject.drive.clone()).zones(0, 1).ok()).unwrap()
        [0]
    .write_pointer;
    let tags: Vec<_> = stored
        .chunks(512)
        .take(pointer as usize)
        .map(|block| u64::from_le_bytes(block[..8].try_into().unwrap()))
        .collect();
    let mut unknown_but_there = 0;
    for done in results {
        let places: Vec<_> =
            (0..).zip(&tags).filter(|(_, tag)| **tag == done.tag).map(|(lba, _)| lba).collect();
        match done.result {
            Ok(()) => assert_eq!(places, [done.value]),
            Err(Status::OUTCOME_UNKNOWN) if places.len() <= 1 => unknown_but_there += places.len(),
            Err(status) => assert!(places.is_empty(), "{status}, and it is at {places:?}"),
        }
    }
    assert!(unknown_but_there > 0 && subject.drive.health().resets >= 4);
}

#[test]
fn a_write_whose_answer_was_lost_says_so_and_those_behind_it_go_on() {
    let mut subject = Subject::emulated(&format!("{ZONES},fault=lose_completion@1"));
    for lba in 0..3 {
        subject
            .queue
            .submit_write(&subject.namespace, lba, subject.buffer(&[1; 512]), lba)
            .unwrap();
    }
    let results = [0; 3].map(|_| subject.queue.wait().result);
    assert_eq!(results, [Err(Status::OUTCOME_UNKNOWN), Ok(()), Ok(())]);
    assert_eq!(subject.zones()[0].write_pointer, 3);
}

#[test]
fn writes_that_wait_for_a_zone_fail_when_the_drive_goes() {
    let mut subject = Subject::emulated(&format!("{ZONES},fault=remove@2"));
    for lba in 0..8 {
        subject
            .queue
            .submit_write(&subject.namespace, lba, subject.buffer(&[1; 512]), lba)
            .unwrap();
    }
    let failures = (0..8).filter(|_| subject.queue.wait().result == Err(Status::REMOVED));
    assert_eq!(failures.count(), 7);
}

#[test]
fn what_no_zone_takes_is_rejected() {
    let mut subject = Subject::emulated(&format!("{ZONES},zasl=1"));
    let read_only = subject.drive.namespace().unwrap();
    let plain = Subject::emulated("").namespace;
    let append = |lba, bytes| Request::append(lba, subject.drive.allocate(bytes).unwrap());
    for (namespace, request, why) in [
        (subject.namespace, append(8, 512), "no zone starts at block 8"),
        (subject.namespace, append(0, 8704), "at most 16 blocks"),
        (read_only, append(0, 512), "read-only"),
        (read_only, Request::manage_zone(ZoneAction::Close, 0), "read-only"),
        (plain, Request::manage_zone(ZoneAction::Reset, 0), "zones"),
    ] {
        let reason = subject.queue.submit(&namespace, request, 0).unwrap_err().reason;
        assert!(reason.to_string().contains(why), "{reason}");
    }
}
