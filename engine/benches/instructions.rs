//! Counts the instructions that it takes to reap one completion and submit the next read.
//!
//! Each case runs under callgrind against an emulator that completes at once. The emulator's work
//! is not counted and the loop's is. Set-up cancels out between a short run and a long one.

use std::{env, fs, hint::black_box, process::Command};

use vroom::{Drive, Namespace, QueuePair};

struct Case {
    bytes: usize,
    depth: usize,
    limit: f64,
}

const CASES: [Case; 3] = [
    Case { bytes: 4 << 10, depth: 32, limit: 125.0 },
    Case { bytes: 4 << 10, depth: 1, limit: 250.0 },
    Case { bytes: 128 << 10, depth: 32, limit: 400.0 },
];
const SHORT_RUN: u64 = 32_000;

#[inline(never)]
fn read_loop(queue: &mut QueuePair, namespace: &Namespace, reads: u64) -> vroom::Result<()> {
    let mut done = 0;
    while done < reads {
        queue.ring();
        while let Some(completion) = queue.poll() {
            let (Ok(()), Some(buffer)) = (completion.result, completion.buffer) else {
                panic!("a read failed");
            };
            queue.submit_read(namespace, done, buffer, completion.tag)?;
            done += 1;
        }
    }
    Ok(())
}

fn run_case(case: &Case, reads: u64) -> vroom::Result<()> {
    let drive = Drive::open(&"emu,data=none".parse()?)?;
    let (namespace, mut queue) = (drive.namespace()?, drive.queue_pair(case.depth)?);
    for (tag, buffer) in (0..).zip(drive.allocate_many(case.depth, case.bytes)?) {
        queue.submit_read(&namespace, 0, buffer, tag)?;
    }
    read_loop(black_box(&mut queue), black_box(&namespace), black_box(reads))?;
    assert_eq!(drive.emulator().unwrap().counters().reads, reads);
    Ok(())
}

/// Instructions, and those among them that lock the bus, as every lock and atomic update does.
fn count(case: usize, reads: u64) -> [u64; 2] {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let status = Command::new("valgrind")
        .args([
            "--quiet",
            "--tool=callgrind",
            "--collect-bus=yes",
            "--toggle-collect=*EmulatedBar*",
        ])
        .args([
            "--collect-atstart=yes",
            &format!("--callgrind-out-file={}", profile.path().display()),
        ])
        .arg(env::current_exe().unwrap())
        .args(["--case", &case.to_string(), &reads.to_string()])
        .status()
        .expect("valgrind is missing: run scripts/install-deps");
    assert!(status.success());
    let text = fs::read_to_string(profile).unwrap();
    let totals = text.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap();
    let totals: Vec<_> = totals.split(' ').map(|count| count.parse().unwrap()).collect();
    totals.try_into().unwrap()
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [flag, case, reads] = &arguments[..]
        && flag == "--case"
    {
        return run_case(&CASES[case.parse::<usize>().unwrap()], reads.parse().unwrap()).unwrap();
    }
    let mut within_limits = true;
    for (index, Case { bytes, depth, limit }) in CASES.iter().enumerate() {
        let (short, long) = (count(index, SHORT_RUN), count(index, 2 * SHORT_RUN));
        // Four times a second, the watchdog takes one.
        assert!(long[1].abs_diff(short[1]) < SHORT_RUN / 320, "the I/O path takes a lock");
        let each = (long[0] - short[0]) as f64 / SHORT_RUN as f64;
        println!(
            "{:>3} KiB read, depth {depth:>2}: {each:6.1} instructions (limit {limit})",
            bytes >> 10
        );
        within_limits &= each <= *limit;
    }
    assert!(within_limits, "an instruction count is above its limit");
}
