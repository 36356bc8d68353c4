//! Tests of the properties of queues that only the emulator can show: ordering, and the cost of the
//! I/O path.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    task::{Context, Waker},
};

use vroom::{BlockingIo, Buffer, Completion, Drive, Payload, Rejection, Request, ZoneAction};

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

/// Keeps a queue full of requests, and returns the number of heap allocations made after a warm-up.
/// `next` builds each request from its sequence number and an earlier request's completion. The
/// first requests get made-up completions instead, whose buffers are first passed through
/// `prepare`.
fn allocations_when_warm(
    settings: &str,
    prepare: impl Fn(&Drive, Buffer) -> Buffer,
    mut next: impl FnMut(u64, Completion) -> Request,
) -> u64 {
    const DEPTH: usize = 8;
    // The emulator runs on its own thread (`thread=1`), so that its allocations are not counted.
    let drive = open(&format!("emu,data=none,thread=1,mdts=2,{settings}"));
    let namespace = drive.writable_namespace(&[]).unwrap();
    if settings.contains("fdp") {
        vroom::Admin::from(drive.clone()).enable_placement_directive().unwrap();
    }
    let mut queue = drive.queue_pair(DEPTH).unwrap();
    let mut unused = drive.allocate_many(DEPTH, 4096).unwrap();
    let mut when_warm = 0;
    for number in 0..200 {
        let done = match unused.pop() {
            Some(buffer) => {
                let buffer = Some(prepare(&drive, buffer));
                Completion { tag: 0, buffer, result: Ok(()), retries: 0, value: 0 }
            }
            None => loop {
                queue.ring();
                match queue.poll() {
                    Some(done) => break done,
                    None => std::thread::yield_now(),
                }
            },
        };
        done.result.unwrap();
        queue.submit(&namespace, next(number, done), 0).unwrap();
        if number == 100 {
            when_warm = ALLOCATIONS.get();
        }
    }
    ALLOCATIONS.get() - when_warm
}

#[test]
fn no_kind_of_request_allocates_once_the_queue_is_warm() {
    type Next = fn(u64, Completion) -> Request;
    fn data(done: Completion) -> Buffer {
        done.buffer.unwrap()
    }
    const ZONED: &str = "zoned=1,zone_size=32m";
    let read: Next = |_, done| Request::read(0, data(done));
    let write: Next = |_, done| Request::write(0, data(done));
    let kinds: [(&str, &str, Next); 16] = [
        ("placed write", "fdp=2", |_, done| Request::write(0, data(done)).placed(1)),
        ("append", ZONED, |_, done| Request::append(0, data(done))),
        ("zoned write", ZONED, |number, done| Request::write(8 * number, data(done))),
        ("write across zones", "zoned=1,size=4m,zone_size=2k", |number, done| {
            Request::write(8 * number, data(done))
        }),
        ("zone reset", ZONED, |_, _| Request::manage_zone(ZoneAction::Reset, 0)),
        ("trim", "", |_, _| Request::trim(0, 8)),
        ("split trim", "size=8t", |_, _| Request::trim(0, 1 << 33)),
        ("flush", "", |_, _| Request::flush()),
        ("Write Zeroes", "", |_, _| Request::write_zeroes(0, 8)),
        ("compare", "", |_, done| Request::compare(0, data(done))),
        ("read beside metadata", "ms=8", read),
        ("write beside metadata", "ms=8", write),
        ("read that the host checks", "ms=16,pi=1", read),
        ("write that the host protects", "ms=16,pi=1", write),
        ("read of interleaved blocks", "ms=8,mset=1", read),
        ("write of interleaved blocks", "ms=8,mset=1", write),
    ];
    for (name, settings, next) in kinds {
        assert_eq!(allocations_when_warm(settings, |_, buffer| buffer, next), 0, "{name}");
    }
}

#[test]
fn no_kind_of_memory_makes_a_warm_queue_allocate() {
    let long = |drive: &Drive, _| drive.allocate(128 << 10).unwrap();
    let read = |_, done: Completion| Request::read(0, done.buffer.unwrap());
    assert_eq!(allocations_when_warm("", long, read), 0, "a split read");

    for settings in ["ms=8", "ms=8,mset=1"] {
        let with_metadata = |drive: &Drive, mut buffer: Buffer| {
            buffer.attach(drive.allocate(64).unwrap());
            buffer
        };
        let write = |_, mut done: Completion| {
            let metadata = done.take_metadata().unwrap();
            Request::write(0, done.buffer.unwrap()).with_metadata(metadata)
        };
        assert_eq!(allocations_when_warm(settings, with_metadata, write), 0, "{settings}");
    }

    // A chain of buffers that is split at an odd byte offset makes the driver copy the data.
    for cut in [2048, 777] {
        let list = |_: &Drive, mut first: Buffer| {
            let second = first.split_off(cut);
            Buffer::chain(vec![first, second]).unwrap()
        };
        let read = |_, done: Completion| Request::read(0, done.into_buffers());
        assert_eq!(allocations_when_warm("", list, read), 0, "a list cut at {cut}");
    }

    let mut shared = None;
    let write = |_, done: Completion| {
        Request::write(0, shared.get_or_insert_with(|| done.buffer.unwrap().into_shared()).clone())
    };
    assert_eq!(allocations_when_warm("", |_, buffer| buffer, write), 0, "a shared buffer");
}

#[test]
fn a_batch_of_futures_takes_two_doorbell_writes_and_no_allocation() {
    const ROUNDS: u64 = 100;
    let drive = open("emu,data=none");
    let namespace = drive.namespace().unwrap();
    let queue = drive.async_queue(32).unwrap();
    let task = async |mut buffer| {
        for lba in 0..ROUNDS {
            buffer = queue.read(&namespace, lba, buffer).await.unwrap();
        }
    };
    let mut tasks: Vec<_> =
        drive.allocate_many(32, 4096).unwrap().into_iter().map(task).map(Box::pin).collect();
    let before = ALLOCATIONS.get();
    for round in 0..=ROUNDS {
        for task in &mut tasks {
            let polled = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            assert_eq!(polled.is_ready(), round == ROUNDS);
        }
        queue.process();
    }
    assert_eq!(ALLOCATIONS.get(), before);
    let counters = drive.emulator().unwrap().counters();
    assert_eq!((counters.reads, counters.doorbell_writes), (32 * ROUNDS, 2 * ROUNDS));
}

#[test]
fn a_list_that_holds_an_earlier_lists_buffer_returns_all_of_them() {
    let drive = open("emu");
    let namespace = drive.namespace().unwrap();
    let mut queue = drive.queue_pair(1).unwrap();
    let mut read = |list: Vec<Buffer>| {
        queue.submit(&namespace, Request::read(0, list), 0).unwrap();
        queue.wait()
    };
    for position in 0..2 {
        let earlier = read(drive.allocate_many(3, 512).unwrap()).buffer.unwrap();
        let mut list = drive.allocate_many(1, 512).unwrap();
        list.insert(position, earlier);
        assert_eq!(read(list).into_buffers().len(), 4);
    }
}

#[test]
fn a_buffer_keeps_the_buffers_that_it_owns() {
    let drive = open("emu");
    let chain = || Buffer::chain(drive.allocate_many(3, 512).unwrap()).unwrap();
    let mut detached = chain();
    detached.detach();
    assert_eq!(detached.unchain().len(), 3);

    let mut first = drive.allocate(1024).unwrap();
    let mut second = first.split_off(512);
    second.attach(chain());
    first.unsplit(second).unwrap();
    assert_eq!(first.unchain().len(), 4);
}

#[test]
fn fua_cannot_change_the_length_of_a_raw_command() {
    const ZONE_MANAGEMENT_RECEIVE: u8 = 0x7a;
    let drive = open("emu,zoned=1");
    let payload = Payload::Buffer(drive.allocate(128).unwrap());
    #[allow(unsafe_code)]
    // SAFETY: dword 12 asks for the 32 dwords that the payload has.
    let report =
        unsafe { Request::raw(ZONE_MANAGEMENT_RECEIVE, [0; 2], [0, 0, 31, 0, 0, 0], payload) };
    let namespace = drive.writable_namespace(&[]).unwrap();
    let rejected = drive.queue_pair(1).unwrap().submit(&namespace, report.fua(), 0).unwrap_err();
    assert_eq!(rejected.reason, Rejection::Inconsistent("this raw command has no FUA bit"));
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
    // This trims far more blocks than one Dataset Management range can hold.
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
