//! Random I/O, resets and faults on several queues, checked against a model in memory.
//!
//! Each buffer that comes back is filled with a poison byte, which must be intact when the buffer
//! is next used. Some buffers are unmapped instead, so that a late DMA stops the emulator.
//!
//! Set `VROOM_MODEL_OPERATIONS` for a longer run, and `VROOM_MODEL_SEED` for a different one.

use std::{env, ops::Range, thread};

use vroom::{
    Buffer, Choice, CompletionMode, DataPointer, Direction, Protection, Request, SqMemory,
};

use crate::*;

const THREADS: usize = 3;
const DEPTH: usize = 12;
const BLOCKS: usize = 1024;
const MAX_BLOCKS: usize = 48;
const GAP: usize = 8;
const OPERATIONS_PER_DRIVE: u64 = 600_000;

/// The faults to inject. Those that cost a timeout each time are made rare.
const FAULTS: [&str; 16] = [
    "reorder",
    "lagging_head",
    "tiny_limits",
    "dsm_overread",
    "busy@1%",
    "read_error@0.2%",
    "write_error@0.2%",
    "duplicate_completion@1%",
    "stale_completion@1%",
    "wrong_queue@1%",
    "late_phase@1%",
    "lose_interrupt@0.1%",
    "spurious_interrupt@1%",
    "stall@0.001%",
    "lose_completion@0.001%",
    "fatal@0.001%",
];

/// The data that a block may hold. After a failed write, both the old and the new data are allowed.
#[derive(Clone)]
struct Block {
    bytes: [u8; 512],
    alternatives: Vec<[u8; 512]>,
    is_busy: bool,
}

struct Operation {
    blocks: Range<usize>,
    is_read: bool,
}

#[derive(Default, Debug)]
struct Tally {
    completed: u64,
    failed: u64,
    retried: u64,
    blocks_checked: u64,
}

/// One thread's queue, which has its own range of blocks. No two of its requests overlap.
struct Worker<'a> {
    drive: &'a Drive,
    namespace: Namespace,
    queue: QueuePair,
    first_lba: u64,
    model: Vec<Block>,
    pending: Vec<Option<Operation>>,
    idle: Vec<Buffer>,
    random: fastrand::Rng,
    tally: Tally,
}

impl Worker<'_> {
    fn submit(&mut self) -> bool {
        let length = if self.random.u8(..) < 16 {
            self.random.usize(1..=MAX_BLOCKS)
        } else {
            self.random.usize(1..=2)
        };
        let start = self.random.usize(..=BLOCKS - length);
        let mut blocks = start..start + length;
        let lba = self.first_lba + start as u64;
        let free = self.pending.iter().position(Option::is_none);
        let Some(tag) =
            free.filter(|_| self.model[blocks.clone()].iter().all(|block| !block.is_busy))
        else {
            return false;
        };
        let kind = self.random.u8(..20);
        match kind {
            0 => {
                blocks = 0..0;
                self.queue.submit_flush(&self.namespace, tag as u64).unwrap();
            }
            1 => self.queue.submit_trim(&self.namespace, lba, length as u64, tag as u64).unwrap(),
            2 => self
                .queue
                .submit_write_zeroes(&self.namespace, lba, length as u64, tag as u64)
                .unwrap(),
            _ => {
                let mut buffer = self.idle.pop().unwrap();
                let lead = 4 * self.random.usize(..1024);
                assert!(
                    buffer.iter().all(|&byte| byte == POISON),
                    "a buffer has changed while idle"
                );
                let direction = if kind < 11 { Direction::Write } else { Direction::Read };
                if self.random.u8(..) < 32 {
                    let list = self.two_slices(buffer, lead, 512 * length);
                    let request = if kind < 11 {
                        Request::write(lba, list)
                    } else {
                        Request::read(lba, list)
                    };
                    self.queue.submit(&self.namespace, request, tag as u64).unwrap();
                } else {
                    buffer.set_window(lead..lead + 512 * length);
                    self.random.fill(&mut buffer);
                    self.queue
                        .submit_transfer(direction, &self.namespace, lba, buffer, tag as u64)
                        .unwrap();
                }
            }
        }
        self.model[blocks.clone()].iter_mut().for_each(|block| block.is_busy = true);
        self.pending[tag] = Some(Operation { blocks, is_read: kind >= 11 });
        true
    }

    /// Splits a buffer into two windows of random data. The cut can be at any byte, and the windows
    /// have a gap between them.
    fn two_slices(&mut self, mut first: Buffer, lead: usize, bytes: usize) -> Vec<Buffer> {
        let cut = self.random.usize(1..bytes);
        let mut second = first.split_off(lead + cut);
        first.set_window(lead..lead + cut);
        second.set_window(GAP..GAP + bytes - cut);
        let mut list = vec![first, second];
        list.iter_mut().for_each(|slice| self.random.fill(slice));
        list
    }

    /// Takes back the buffer of a request, which may have been cut in two.
    fn retire(&mut self, mut slices: Vec<Buffer>) {
        let Some(mut buffer) = slices.pop() else { return };
        if let Some(mut first) = slices.pop() {
            first.unsplit(buffer).unwrap();
            buffer = first;
        }
        if self.random.u32(..2000) == 0 {
            // This buffer is large enough to get its own mapping, which is removed when the buffer
            // is dropped.
            buffer = self.drive.allocate(256 << 10).unwrap();
            buffer.set_window(0..512);
        }
        buffer.fill(POISON);
        self.idle.push(buffer);
    }

    fn complete(&mut self, done: Completion) {
        let Operation { blocks, is_read } =
            self.pending[done.tag as usize].take().expect("it completes only once");
        let result = done.result;
        let retries = done.retries;
        let slices = done.into_buffers();
        let bytes = slices.iter().map(|slice| &slice[..]).collect::<Vec<_>>().concat();
        assert!(slices.is_empty() || bytes.len() == 512 * blocks.len());
        for (index, block) in self.model[blocks].iter_mut().enumerate() {
            let data = bytes.as_chunks().0.get(index).copied().unwrap_or([0; 512]);
            block.is_busy = false;
            match (is_read, result) {
                (true, Err(_)) => continue,
                (false, Err(_)) => {
                    block.alternatives.push(data);
                    continue;
                }
                (true, Ok(())) => {
                    assert!(block.bytes == data || block.alternatives.contains(&data), "wrong data")
                }
                (false, Ok(())) => {}
            }
            self.tally.blocks_checked += u64::from(is_read);
            block.bytes = data;
            block.alternatives.clear();
        }
        self.tally.completed += 1;
        self.tally.failed += u64::from(result.is_err());
        self.tally.retried += u64::from(retries > 0);
        self.retire(slices);
    }

    fn run(mut self, operations: u64) -> Tally {
        let mut submitted = 0;
        while self.tally.completed < operations {
            while submitted < operations && self.submit() {
                submitted += 1;
                if submitted == operations / 2 || self.random.u32(..3000) == 0 {
                    self.drive.reset().unwrap();
                }
            }
            self.queue.ring();
            let before = self.tally.completed;
            while let Some(done) = self.queue.poll() {
                self.complete(done);
            }
            if self.tally.completed == before {
                self.queue.idle(None);
                thread::yield_now();
            }
        }
        assert!(self.queue.in_flight() == 0 && self.idle.len() == DEPTH);
        self.tally
    }
}

fn run_drive(seed: u64, operations: u64) -> Tally {
    let _deadline = vroom_guest::Deadline::after(Duration::from_secs(600));
    let faults: String = FAULTS.iter().map(|fault| format!(",fault={fault}")).collect();
    let variant = seed as usize / 4 % 3;
    let settings =
        [",queue_entries=14", ",sgl=4,dbbuf=1,cmb=64k,vectors=2", ",thread=1,dbbuf=1"][variant];
    let name = format!("emu,size=4m,mdts=1,queues={THREADS},seed={seed}{settings}{faults}");
    let drive = Drive::open(&Target {
        protection: Protection::ALL[seed as usize % 4],
        completion: Choice::Exactly(
            [CompletionMode::Poll, CompletionMode::Interrupt, CompletionMode::Hybrid]
                [seed as usize % 3],
        ),
        data_pointer: [
            Choice::Exactly(DataPointer::Prp),
            Choice::Exactly(DataPointer::Sgl),
            Choice::Auto,
        ][variant],
        sq_memory: if variant == 1 { SqMemory::Cmb } else { SqMemory::Host },
        ..name.parse().unwrap()
    })
    .unwrap();
    let work = |index: usize| {
        let mut queue = drive.queue_pair(DEPTH).unwrap();
        // The variant with the emulator's own thread gets a longer timeout, because that thread may
        // be starved on a busy machine.
        queue.set_timeout(Duration::from_millis(if variant == 2 { 200 } else { 20 }));
        let mut idle = drive.allocate_many(DEPTH, 4096 + 512 * MAX_BLOCKS + GAP).unwrap();
        idle.iter_mut().for_each(|buffer| buffer.fill(POISON));
        let worker = Worker {
            drive: &drive,
            namespace: drive.writable_namespace(&[]).unwrap(),
            queue,
            first_lba: (index * BLOCKS) as u64,
            model: vec![
                Block { bytes: [0; 512], alternatives: Vec::new(), is_busy: false };
                BLOCKS
            ],
            pending: (0..DEPTH).map(|_| None).collect(),
            idle,
            random: fastrand::Rng::with_seed(seed * THREADS as u64 + index as u64),
            tally: Tally::default(),
        };
        worker.run(operations.div_ceil(THREADS as u64))
    };
    let tallies = thread::scope(|scope| {
        std::array::from_fn::<_, THREADS, _>(|index| scope.spawn(move || work(index)))
            .map(|worker| worker.join().unwrap())
    });
    assert_eq!(drive.emulator().unwrap().violations(), [""; 0], "seed {seed}");
    assert!(drive.health().resets > 0);
    tallies.into_iter().fold(Tally::default(), add)
}

fn add(a: Tally, b: Tally) -> Tally {
    Tally {
        completed: a.completed + b.completed,
        failed: a.failed + b.failed,
        retried: a.retried + b.retried,
        blocks_checked: a.blocks_checked + b.blocks_checked,
    }
}

#[test]
fn no_io_is_lost_doubled_or_misplaced() {
    let setting = |name, default| env::var(name).map_or(default, |value| value.parse().unwrap());
    let (operations, first_seed): (u64, _) =
        (setting("VROOM_MODEL_OPERATIONS", 240_000), setting("VROOM_MODEL_SEED", 0));
    // It takes at least twelve drives to combine every protection mode with every variant.
    let drives = operations.div_ceil(OPERATIONS_PER_DRIVE).max(12);
    let tally = (first_seed..first_seed + drives)
        .map(|seed| run_drive(seed, operations.div_ceil(drives)))
        .fold(Tally::default(), add);
    println!("{tally:?}");
    assert!(
        tally.completed >= operations
            && tally.failed > 0
            && tally.retried > 0
            && tally.failed < operations / 20
    );
    assert!(tally.blocks_checked > operations);
}
