use vroom::Admin;

use crate::*;

impl Subject {
    /// Writes to two placement handles, and checks that each write uses up space only in the handle
    /// that it selects. One write is long enough to be split, and selects its handle in the
    /// `Request`. The later writes select their handle through the `Namespace`. `room` returns how
    /// many blocks each handle has left.
    pub fn places_in_one_handle_alone(&mut self, room: impl Fn() -> Vec<u64>) {
        let ids = Admin::from(self.drive.clone()).enable_placement(&[]).unwrap();
        let data = noise(1, 80 << 10);
        let blocks = self.namespace.blocks_in(80 << 10).unwrap();
        let mut expected = room();
        self.run(Request::write(0, self.buffer(&data)).placed(ids[2]).fua()).result.unwrap();
        expected[2] -= blocks;
        assert_eq!(room(), expected);

        let unplaced = self.namespace;
        self.namespace = unplaced.with_placement(ids[1]).unwrap().with_durable_writes();
        (0..2).for_each(|_| self.write(blocks, &data[..4096]).unwrap());
        self.namespace = unplaced;
        expected[1] -= 2 * blocks / 20;
        assert_eq!(room(), expected);
        assert!(self.read(0, data.len()).unwrap() == data);
    }
}

#[test]
fn a_placed_write_uses_up_room_in_its_own_handle_alone() {
    for format in ["", "ms=8,pi=1", "ms=16,pi=1"] {
        let mut subject = Subject::emulated(&format!("fdp=4,mdts=3,{format}"));
        let admin = Admin::from(subject.drive.clone());
        subject.places_in_one_handle_alone(|| {
            admin.placements().unwrap().iter().map(|placement| placement.blocks_left).collect()
        });
    }
}

#[test]
fn events_are_logged_once_they_are_enabled() {
    let mut subject = Subject::emulated("fdp=4");
    let admin = Admin::from(subject.drive.clone());
    admin.enable_placement(&[]).unwrap();
    for is_enabled in [false, true] {
        (0..2).for_each(|handle| admin.log_placement_events(handle, &[0, 3], is_enabled).unwrap());
        for id in [1, 9] {
            subject.run(Request::write(0, subject.buffer(&[0; 512])).placed(id)).result.unwrap();
        }
        admin.update_placements(&[1]).unwrap();
        let events: Vec<_> = admin
            .placement_events(1, true)
            .unwrap()
            .iter()
            .map(|event| (event.kind, event.pid, event.nsid))
            .collect();
        assert_eq!(events, if is_enabled { &[(3, 9, 1), (0, 1, 1)][..] } else { &[] });
    }
}
