//! What only the emulator can show: ordering, and the cost of the I/O path.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

use vroom::{BlockingIo, Drive};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[allow(unsafe_code)]
// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the arguments go to the system's allocator unchanged.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the arguments go to the system's allocator unchanged.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn open(name: &str) -> Drive {
    vroom_guest::Deadline::for_this_test();
    Drive::open(&name.parse().unwrap()).unwrap()
}

#[test]
fn a_batch_takes_two_doorbell_writes_and_no_allocation() {
    let drive = open("emu,data=none");
    let namespace = drive.writable_namespace(&[]).unwrap();
    let mut queue = drive.queue_pair(32).unwrap();
    let before_buffers = ALLOCATIONS.get();
    let mut idle = drive.allocate_many(32, 128 << 10).unwrap();
    let before = ALLOCATIONS.get();
    assert!(before > before_buffers, "allocations are not being counted");

    for batch in 0..100 {
        for mut buffer in idle.drain(..) {
            buffer.set_window(0..4096 << (batch % 6));
            queue.submit_write(&namespace, batch, buffer, 0).unwrap();
        }
        queue.ring();
        queue.ring();
        while let Some(done) = queue.poll() {
            idle.extend(done.buffer);
        }
        assert!(queue.poll().is_none());
    }
    assert_eq!(ALLOCATIONS.get(), before);
    let counters = drive.emulator().unwrap().counters();
    assert_eq!((counters.writes, counters.doorbell_writes), (3200, 200));
}

#[test]
fn nothing_reaches_the_drive_before_the_ring() {
    let drive = open("emu");
    let namespace = drive.namespace().unwrap();
    let mut queue = drive.queue_pair(1).unwrap();
    queue.submit_read(&namespace, 0, drive.allocate(512).unwrap(), 9).unwrap();
    assert!(queue.poll().is_none());
    assert_eq!(drive.emulator().unwrap().counters().reads, 0);
    assert_eq!(queue.wait().tag, 9);
}

#[test]
fn completions_come_out_of_order_with_their_own_buffers() {
    let drive = open("emu,slow_latency=1ms,slow_percent=50");
    let namespace = drive.writable_namespace(&[]).unwrap();
    let mut queue = drive.queue_pair(32).unwrap();
    for (tag, mut buffer) in (0..).zip(drive.allocate_many(32, 512).unwrap()) {
        buffer.fill(tag as u8);
        queue.submit_write(&namespace, tag, buffer, tag).unwrap();
    }
    let done = [(); 32].map(|()| queue.wait());
    assert!(!done.is_sorted_by_key(|each| each.tag));
    assert!(done.iter().all(|each| each.buffer.as_ref().unwrap()[..] == [each.tag as u8; 512]));
}

#[test]
fn the_smallest_rings_still_carry_the_longest_requests() {
    let drive = open("emu,queue_entries=2,mdts=1,size=4t");
    let namespace = drive.writable_namespace(&[]).unwrap();
    let mut io = drive.blocking(&namespace).unwrap();
    let lba = namespace.blocks() - 2048;
    let mut found = vec![0; 1 << 20];
    io.write_batched(lba, &vec![5; 1 << 20], 32).unwrap();
    io.read_copied(lba, &mut found).unwrap();
    assert!(found.iter().all(|&byte| byte == 5));
    // This trims far more blocks than one range can hold.
    io.trim(0, namespace.blocks()).unwrap();
    io.read_copied(lba, &mut found).unwrap();
    assert!(found.iter().all(|&byte| byte == 0));
    assert_eq!(drive.emulator().unwrap().violations(), [""; 0]);
}

#[test]
fn block_numbers_keep_their_upper_half() {
    const HIGH: u64 = 3 << 32;
    let drive = open("emu,size=8t,mdts=1");
    let namespace = drive.writable_namespace(&[]).unwrap();
    let mut io = drive.blocking(&namespace).unwrap();
    // The first length fits in one command, and the second is split.
    for blocks in [8, 128] {
        let [low, high, zeroes] = [1, 2, 0].map(|byte| vec![byte; 512 * blocks]);
        let mut found = zeroes.clone();
        io.write_copied(0, &low).unwrap();
        for erase in [BlockingIo::trim, BlockingIo::write_zeroes] {
            io.write_copied(HIGH, &high).unwrap();
            io.read_copied(HIGH, &mut found).unwrap();
            assert!(found == high);
            erase(&mut io, HIGH, blocks as u64).unwrap();
            for (lba, expected) in [(0, &low), (HIGH, &zeroes)] {
                io.read_copied(lba, &mut found).unwrap();
                assert!(found == *expected, "{blocks} blocks at {lba}");
            }
        }
    }
}
