//! Random I/O, resets and faults on several queues, against a byte array.
//!
//! `VROOM_MODEL_OPERATIONS` and `VROOM_MODEL_SEED` give a longer or another run.

use std::{env, ops::Range, thread};

use vroom::{Buffer, Direction, Protection};

use crate::*;

const THREADS: usize = 3;
const DEPTH: usize = 12;
const BLOCKS: usize = 1024;
const MAX_BLOCKS: usize = 48;
const OPERATIONS_PER_DRIVE: u64 = 600_000;

/// Those that cost a timeout each are rare.
const FAULTS: [&str; 14] = [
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
    "stall@0.001%",
    "lose_completion@0.001%",
    "fatal@0.001%",
];

/// What a block may hold. After a write that failed, either its old or its new data.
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

/// One thread's queue, on blocks of its own. No two of its requests overlap.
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
        let (mut blocks, lba) = (start..start + length, self.first_lba + start as u64);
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
                let (mut buffer, lead) = (self.idle.pop().unwrap(), 4 * self.random.usize(..1024));
                buffer.set_window(lead..lead + 512 * length);
                self.random.fill(&mut buffer);
                let direction = if kind < 11 { Direction::Write } else { Direction::Read };
                self.queue
                    .submit_transfer(direction, &self.namespace, lba, buffer, tag as u64)
                    .unwrap();
            }
        }
        self.model[blocks.clone()].iter_mut().for_each(|block| block.is_busy = true);
        self.pending[tag] = Some(Operation { blocks, is_read: kind >= 11 });
        true
    }

    fn complete(&mut self, done: Completion) {
        let Operation { blocks, is_read } =
            self.pending[done.tag as usize].take().expect("it completes only once");
        assert!(done.buffer.as_ref().is_none_or(|buffer| buffer.len() == 512 * blocks.len()));
        for (index, block) in self.model[blocks].iter_mut().enumerate() {
            let data = done.buffer.as_ref().map_or([0; 512], |buffer| buffer.as_chunks().0[index]);
            block.is_busy = false;
            match (is_read, done.result) {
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
        self.tally.failed += u64::from(done.result.is_err());
        self.tally.retried += u64::from(done.retries > 0);
        self.idle.extend(done.buffer);
    }

    fn run(mut self, operations: u64) -> Tally {
        let mut submitted = 0;
        while self.tally.completed < operations {
            while submitted < operations && self.submit() {
                submitted += 1;
                if self.random.u32(..3000) == 0 {
                    self.drive.reset().unwrap();
                }
            }
            self.queue.ring();
            while let Some(done) = self.queue.poll() {
                self.complete(done);
            }
        }
        assert!(self.queue.in_flight() == 0 && self.idle.len() == DEPTH);
        self.tally
    }
}

fn run_drive(seed: u64, operations: u64) -> Tally {
    let _deadline = vroom_guest::Deadline::after(Duration::from_secs(600));
    let faults: String = FAULTS.iter().map(|fault| format!(",fault={fault}")).collect();
    let name = format!(
        "emu,size=4m,mdts=1,queues={THREADS},queue_entries={},seed={seed}{faults}",
        [14, 64][seed as usize / 4 % 2]
    );
    let drive = Drive::open(&Target {
        protection: Protection::ALL[seed as usize % 4],
        ..name.parse().unwrap()
    })
    .unwrap();
    let work = |index: usize| {
        let mut queue = drive.queue_pair(DEPTH).unwrap();
        queue.set_timeout(Duration::from_millis(20));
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
            idle: drive.allocate_many(DEPTH, 4096 + 512 * MAX_BLOCKS).unwrap(),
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
    // Eight drives have every protection mode with both sizes of ring.
    let drives = operations.div_ceil(OPERATIONS_PER_DRIVE).max(8);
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
