//! Tests that drop or leak (`mem::forget`) the driver's objects in every order, while I/O is in
//! flight.

use std::{any::Any, mem};

use vroom::{DriveSet, Protection};

use crate::*;

#[test]
fn no_order_of_dropping_and_forgetting_lets_dma_reach_freed_memory() {
    let orders = (0..256)
        .map(|code| [0, 2, 4, 6].map(|shift| code >> shift & 3))
        .filter(|order| (0..4).all(|owner| order.contains(&owner)));
    let cases: Vec<_> =
        orders.flat_map(|order| (0..16).map(move |forgotten| (order, forgotten))).collect();
    assert_eq!(cases.len(), 24 * 16);

    for (case, (order, forgotten)) in cases.into_iter().enumerate() {
        let target = Target {
            protection: Protection::ALL[case / 16 % 4],
            timeout: None,
            ..target("latency=1ms,fault=host_memory=1")
        };
        let mut set = DriveSet::new();
        let drive = set.open(&target).unwrap();
        let emulator = drive.emulator().unwrap().clone();
        let namespace = drive.namespace().unwrap();
        let mut queue = drive.queue_pair(4).unwrap();
        let mut buffers = drive.allocate_many(5, 12 << 10).unwrap();
        buffers.drain(1..).for_each(|buffer| queue.submit_read(&namespace, 0, buffer, 0).unwrap());
        queue.ring();

        let mut owners: [Option<Box<dyn Any>>; 4] = [
            Some(Box::new(queue)),
            Some(Box::new(buffers)),
            Some(Box::new(drive)),
            Some(Box::new(set)),
        ];
        for owner in order {
            if forgotten >> owner & 1 == 1 {
                mem::forget(owners[owner].take())
            } else {
                owners[owner] = None
            }
        }
        // A queue that was leaked has not waited for its reads, so let the emulator finish them.
        vroom_guest::wait_until("the reads are done", || {
            std::thread::sleep(Duration::from_millis(forgotten & 1));
            emulator.run(0x1008);
            emulator.counters().reads == 4
        });
        assert_eq!(emulator.violations(), [""; 0], "{order:?}, {forgotten:04b}");
        assert_eq!(emulator.was_shut_down(), forgotten & 0b1101 == 0);
    }
}
