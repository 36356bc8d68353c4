//! Reads or writes any byte range of a namespace, with many chunks in flight at once.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    ops::Range,
};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vroom::{Direction, Drive, Namespace};

use super::end::{CHUNK_BYTES, End};
use crate::interrupt;

/// The most chunks that may be in flight at once. Their buffers take 4 MiB in all, which fits in an
/// ordinary user's memlock limit.
const MAX_CHUNKS: usize = 16;

fn open(drive: &Drive, namespace: Namespace, chunks: usize) -> Result<(End, u64, u64)> {
    let block = namespace.block_bytes();
    let chunk = CHUNK_BYTES.max(namespace.block_bytes());
    Ok((
        End::new((drive, namespace), chunks.min(drive.max_depth()), chunk)?,
        block as u64,
        chunk as u64,
    ))
}

/// Reads the bytes of `range`, and passes them to `sink` in order. The range must lie inside the
/// namespace.
pub fn read(
    drive: &Drive,
    namespace: Namespace,
    range: Range<u64>,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut end, block, chunk) = open(drive, namespace, MAX_CHUNKS)?;
    let mut next = range.start - range.start % block;
    let last = range.end.next_multiple_of(block);
    let mut offsets = (next..last).step_by(chunk as usize);
    let mut arrived = BTreeMap::new();
    while next < range.end && !range.is_empty() {
        interrupt::check()?;
        while !end.idle.is_empty()
            && let Some(offset) = offsets.next()
        {
            let buffer = end.take(chunk.min(last - offset) as usize);
            end.start(Direction::Read, offset, buffer)?;
        }
        match end.finished(Direction::Read)? {
            Some((offset, data)) => drop(arrived.insert(offset, data)),
            None => end.queue.idle(None),
        }
        while let Some(data) = arrived.remove(&next) {
            let wanted = range.start.saturating_sub(next)..(range.end - next).min(chunk);
            sink(&data[wanted.start as usize..wanted.end as usize])?;
            next += chunk;
            end.idle.push(data);
        }
    }
    Ok(())
}

/// Writes `input` to `range` until either one ends, and then flushes. Returns how many bytes were
/// written. If a block is only partly covered, the rest of it keeps its old data.
pub fn write(
    drive: &Drive,
    namespace: Namespace,
    range: Range<u64>,
    input: &mut File,
    mut progress: impl FnMut(u64),
) -> Result<u64> {
    // Write to a zoned namespace one chunk at a time. Chunks in several zones at once could exceed
    // the drive's limit on open zones.
    let chunks = if namespace.zones().is_some() { 1 } else { MAX_CHUNKS };
    let (mut end, block, chunk) = open(drive, namespace, chunks)?;
    let mut position = range.start;
    while position < range.end {
        let start = position - position % block;
        let head = (position % block) as usize;
        let kept_head = if head > 0 { end.read_block(start)? } else { Vec::new() };
        let in_flight = end.queue.depth() - 1;
        settle(&mut end, in_flight)?;

        let room = chunk.min(range.end - start) as usize;
        let mut buffer = end.take(chunk as usize);
        buffer[..head].copy_from_slice(&kept_head[..head]);
        let filled = head + fill(input, &mut buffer[head..room], &mut end)?;
        if filled == head {
            break;
        }
        position = start + filled as u64;
        let whole = filled.next_multiple_of(block as usize);
        if whole > filled {
            // The last block is only partly covered, so read its old content. There may be just one
            // buffer, so set the new data aside and lend that buffer to the read.
            let data = buffer[..filled].to_vec();
            end.idle.push(buffer);
            settle(&mut end, 0)?;
            let old = end.read_block(position - position % block)?;
            buffer = end.take(whole);
            buffer[whole - old.len()..].copy_from_slice(&old);
            buffer[..filled].copy_from_slice(&data);
        }
        buffer.set_window(0..whole);
        end.start(Direction::Write, start, buffer)?;
        end.queue.ring();
        progress(position - range.start);
        if filled < room {
            break;
        }
    }
    settle(&mut end, 0)?;
    end.queue.flush(&namespace)?;
    Ok(position - range.start)
}

/// Collects the writes that are done, and waits until at most `in_flight` are left.
fn settle(end: &mut End, in_flight: usize) -> Result<()> {
    loop {
        match end.finished(Direction::Write)? {
            Some((_, buffer)) => end.idle.push(buffer),
            None if end.queue.in_flight() <= in_flight => return Ok(()),
            None => end.queue.idle(None),
        }
    }
}

/// Reads from `input` until `into` is full or the input ends, and returns the number of bytes read.
/// While waiting for data from a pipe, it keeps polling the drive and checking for Ctrl-C.
fn fill(input: &mut File, into: &mut [u8], end: &mut End) -> Result<usize> {
    const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
    let mut filled = 0;
    while filled < into.len() {
        interrupt::check()?;
        if !poll(&mut [PollFd::new(input, PollFlags::IN)], Some(&PATIENCE))
            .is_ok_and(|ready| ready > 0)
        {
            settle(end, usize::MAX)?;
            continue;
        }
        match input.read(&mut into[filled..]) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => filled += read.context("cannot read the input")?,
        }
    }
    // Ctrl-C also ends the program that feeds the pipe. Check for it, so that the closed pipe is
    // not taken for the end of the data.
    interrupt::check()?;
    Ok(filled)
}
