//! Requests, resets and forged completions in any order. Each request must complete exactly once.

#![no_main]
#![allow(unsafe_code)]

use std::{collections::HashSet, time::Duration};

use vroom::{
    Completion, DeviceName, Drive, Target,
    emulator::{Config, Patch, Storage},
};

const DEPTH: usize = 4;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Patch the retry delays in Identify Controller to zero, so that retries do not slow the fuzzer
    // down.
    let patches = (128..134).map(|offset| Patch { opcode: 6, page: 1, offset, value: 0 }).collect();
    let config = Config {
        patches,
        storage: Storage::Nothing,
        mdts: 1,
        queues: 1,
        queue_entries: 8,
        ..Config::default()
    };
    let drive = Drive::open(&Target {
        timeout: Some(Duration::from_millis(10)),
        ..DeviceName::from(config).into()
    })
    .unwrap();
    let namespace = drive.namespace().unwrap();
    let mut queue = drive.queue_pair(DEPTH).unwrap();
    let mut idle = drive.allocate_many(DEPTH, 64 << 10).unwrap();
    let mut in_flight = HashSet::new();
    let take_back = |done: Completion, idle: &mut Vec<_>, in_flight: &mut HashSet<u64>| {
        assert!(in_flight.remove(&done.tag));
        idle.push(done.buffer.unwrap());
    };

    for (tag, &[action, a, b, c, d]) in (0..).zip(input.as_chunks().0) {
        match action % 8 {
            0 | 1 => {
                let Some(mut buffer) = idle.pop() else { continue };
                buffer.set_window(0..512 * (1 + usize::from(a) % 128));
                queue.submit_read(&namespace, b.into(), buffer, tag).unwrap();
                in_flight.insert(tag);
            }
            2 => queue.ring(),
            3 | 4 => {
                queue.poll().into_iter().for_each(|done| take_back(done, &mut idle, &mut in_flight))
            }
            5 if a == 0 => drive.reset().unwrap(),
            _ => {
                let id = u16::from_le_bytes([a, b]);
                let status = u16::from_le_bytes([c, d]);
                // SAFETY: this emulator moves no data.
                unsafe {
                    drive.emulator().unwrap().forge_completion(
                        1,
                        id,
                        status,
                        u16::from(action >> 7 ^ 1),
                    )
                };
            }
        }
        assert_eq!(queue.in_flight(), in_flight.len());
    }
    while queue.in_flight() > 0 {
        take_back(queue.wait(), &mut idle, &mut in_flight);
    }
    assert!(in_flight.is_empty() && idle.len() == DEPTH);
});
