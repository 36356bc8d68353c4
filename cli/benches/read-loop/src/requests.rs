//! A benchmark loop for each kind of request other than a plain read, at a queue depth of 32.

use std::{
    hint::black_box,
    pin::Pin,
    task::{Context, Waker},
};

use vroom::{AsyncQueue, Buffer, Completion, Drive, Namespace, QueuePair, Request, Result};

const DEPTH: usize = 32;
const BLOCKS: u64 = 8;
const BYTES: usize = 512 * BLOCKS as usize;
/// The length of a split request. The emulator takes 128 KiB in one command.
const SPLIT_BYTES: usize = 1 << 20;
const PARTS: u64 = 8;

/// What a loop submits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Kind {
    PlacedWrite,
    Append,
    Trim,
    Flush,
    WriteZeroes,
    Compare,
    /// A read from a namespace with metadata, into a buffer that holds only the data.
    ReadBesideMetadata,
    WriteBesideMetadata,
    /// A read for which the program passes a metadata buffer as well as a data buffer.
    ReadWithMetadata,
    WriteWithMetadata,
    /// Writes that all go to the same zone, so each must wait for the one before it.
    WriteToOneZone,
    WriteToManyZones,
    PartOfSplitRead,
    AsyncRead,
}

impl Kind {
    fn device(self) -> &'static str {
        use Kind::*;
        match self {
            PlacedWrite => "emu,data=none,size=1t,fdp=4",
            Append | WriteToOneZone | WriteToManyZones => {
                "emu,data=none,size=64g,zoned=1,zone_size=1g"
            }
            ReadBesideMetadata | WriteBesideMetadata | ReadWithMetadata | WriteWithMetadata => {
                "emu,data=none,ms=8"
            }
            PartOfSplitRead => "emu,data=none,mdts=5",
            Trim | Flush | WriteZeroes | Compare | AsyncRead => "emu,data=none",
        }
    }

    /// Has the drive complete `commands` commands of this kind.
    pub fn run(self, commands: u64) -> Result<()> {
        let drive = Drive::open(&self.device().parse()?)?;
        let namespace = drive.writable_namespace(&[])?;
        let is_split = self == Self::PartOfSplitRead;
        let buffers = drive.allocate_many(DEPTH, if is_split { SPLIT_BYTES } else { BYTES })?;
        if self == Self::AsyncRead {
            async_reads(&drive.async_queue(DEPTH)?, &namespace, buffers, commands);
            assert_eq!(drive.emulator().unwrap().counters().reads, commands);
            return Ok(());
        }
        if self == Self::PlacedWrite {
            vroom::Admin::from(drive.clone()).enable_placement(&[])?;
        }
        let has_own_metadata = matches!(self, Self::ReadWithMetadata | Self::WriteWithMetadata);
        let mut first = Vec::new();
        for (tag, mut buffer) in (0..).zip(buffers) {
            if has_own_metadata {
                buffer.attach(drive.allocate(8 * BLOCKS as usize)?);
            }
            first.push(Completion {
                tag,
                buffer: Some(buffer),
                result: Ok(()),
                retries: 0,
                value: 0,
            });
        }
        let requests = if is_split { commands / PARTS } else { commands };
        let mut queue = drive.queue_pair(DEPTH)?;
        self.keep_full(black_box(&mut queue), black_box(&namespace), first, black_box(requests))?;
        assert_eq!(drive.emulator().unwrap().violations(), [""; 0]);
        Ok(())
    }

    fn keep_full(
        self,
        queue: &mut QueuePair,
        namespace: &Namespace,
        first: Vec<Completion>,
        requests: u64,
    ) -> Result<()> {
        let zone_blocks = namespace.zones().map_or(0, |zones| zones.zone_blocks);
        let data = |done: Completion| done.buffer.unwrap();
        // Each arm gets a loop of its own, as it would have in a user's program.
        macro_rules! repeat {
            (|$number:pat_param, $done:pat_param| $request:expr) => {
                request_loop(
                    queue,
                    namespace,
                    first,
                    requests,
                    #[inline(always)]
                    |$number: u64, $done: Completion| $request,
                )
            };
        }
        match self {
            Self::PlacedWrite => {
                repeat!(|number, done| Request::write(number, data(done)).placed(1))
            }
            Self::Append => repeat!(|_, done| Request::append(zone_blocks, data(done))),
            Self::Trim => repeat!(|number, _| Request::trim(number, BLOCKS)),
            Self::Flush => repeat!(|_, _| Request::flush()),
            Self::WriteZeroes => repeat!(|number, _| Request::write_zeroes(number, BLOCKS)),
            Self::Compare => repeat!(|number, done| Request::compare(number, data(done))),
            Self::ReadBesideMetadata | Self::PartOfSplitRead => {
                repeat!(|number, done| Request::read(number, data(done)))
            }
            Self::WriteBesideMetadata => repeat!(|number, done| Request::write(number, data(done))),
            Self::ReadWithMetadata => repeat!(|number, mut done| {
                let metadata = done.take_metadata().unwrap();
                Request::read(number, data(done)).with_metadata(metadata)
            }),
            Self::WriteWithMetadata => repeat!(|number, mut done| {
                let metadata = done.take_metadata().unwrap();
                Request::write(number, data(done)).with_metadata(metadata)
            }),
            Self::WriteToOneZone => {
                repeat!(|number, done| Request::write(number * BLOCKS, data(done)))
            }
            Self::WriteToManyZones => repeat!(|number, done| {
                let zones = DEPTH as u64;
                Request::write(number % zones * zone_blocks + number / zones * BLOCKS, data(done))
            }),
            Self::AsyncRead => unreachable!("it has no queue pair of its own"),
        }
    }
}

/// Reaps completions, and submits a new request for each. `next` builds the request from the
/// request's number and the completion.
#[inline(never)]
fn request_loop(
    queue: &mut QueuePair,
    namespace: &Namespace,
    first: Vec<Completion>,
    requests: u64,
    next: impl Fn(u64, Completion) -> Request,
) -> Result<()> {
    let mut submitted = 0;
    for done in first {
        let tag = done.tag;
        queue.submit(namespace, next(submitted, done), tag)?;
        submitted += 1;
    }
    while submitted < requests {
        queue.ring();
        while let Some(done) = queue.poll() {
            if done.result.is_err() {
                std::process::abort();
            }
            let tag = done.tag;
            queue.submit(namespace, next(submitted, done), tag)?;
            submitted += 1;
        }
    }
    Ok(())
}

/// Runs one async task per buffer under a minimal executor. Each task reads into its buffer
/// repeatedly.
#[inline(never)]
fn async_reads(queue: &AsyncQueue, namespace: &Namespace, buffers: Vec<Buffer>, reads: u64) {
    let rounds = reads / DEPTH as u64;
    let task = |mut buffer| async move {
        for lba in 0.. {
            let Ok(filled) = queue.read(namespace, lba, buffer).await else {
                std::process::abort()
            };
            buffer = filled;
        }
    };
    let mut tasks: Vec<Pin<Box<_>>> = buffers.into_iter().map(task).map(Box::pin).collect();
    let mut context = Context::from_waker(black_box(Waker::noop()));
    // The emulator completes at once, so each poll ends one read and starts the next.
    for _ in 0..rounds {
        for task in &mut tasks {
            let _ = task.as_mut().poll(&mut context);
        }
        queue.process();
    }
}
