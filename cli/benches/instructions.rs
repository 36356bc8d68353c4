//! Counts the instructions of one I/O, and fails if a count is more than 5% above the one that
//! docs/performance.md records.
//!
//! Each case runs under callgrind against an emulator that completes commands at once. The count of
//! a short run is subtracted from that of a long run, which cancels out the set-up.

use std::{env, fs, hint::black_box, process::Command};

use vroom::{
    Drive,
    net::{CardSet, Options, Wiring},
};
use vroom_read_loop::{Kind, read_loop};

const RECORD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.md");
const SHORT_RUN: u64 = 32_768;

enum Case {
    /// Reaping one completion and submitting the next read, without the emulator's work.
    Driver { bytes: usize, depth: usize, queues: usize, device: &'static str },
    /// Reaping one completion and submitting the next request of the given kind, at depth 32 and
    /// without the emulator's work.
    Requests(Kind),
    /// Everything that `vroomctl bench` does, for this many I/Os.
    Bench { arguments: &'static str, ios: u64 },
    /// The instructions that fio runs with our engine loaded, minus those that it runs with its
    /// `null` engine.
    Fio,
    /// Receiving, sending and freeing one packet, without the emulator's work.
    Forward,
}

const fn reads(bytes: usize, depth: usize) -> Case {
    Case::Driver { bytes, depth, queues: 1, device: "emu,data=none" }
}

/// A case that runs `vroomctl bench`. The cost of `bench`'s report varies with the latencies, so
/// such a case runs for longer than the other cases.
const fn bench(arguments: &'static str, short_runs: u64) -> Case {
    Case::Bench { arguments, ios: short_runs * SHORT_RUN }
}

const CASES: [(&str, Case); 33] = [
    ("4 KiB read, depth 32", reads(4 << 10, 32)),
    ("4 KiB read, depth 1", reads(4 << 10, 1)),
    (
        "4 KiB read, depth 32, that the controller checks",
        Case::Driver { bytes: 4 << 10, depth: 32, queues: 1, device: "emu,data=none,ms=8,pi=1" },
    ),
    ("128 KiB read, depth 32", reads(128 << 10, 32)),
    (
        "The same with PRPs",
        Case::Driver { bytes: 128 << 10, depth: 32, queues: 1, device: "emu,data=none,sgl=0" },
    ),
    ("4 KiB read, depth 1,024", reads(4 << 10, 1024)),
    (
        "4 KiB read, depth 32, with 64 queues open on 1 PiB",
        Case::Driver { bytes: 4 << 10, depth: 32, queues: 64, device: "emu,data=none,size=1p" },
    ),
    ("Placed write", Case::Requests(Kind::PlacedWrite)),
    ("Append", Case::Requests(Kind::Append)),
    ("Trim of one range", Case::Requests(Kind::Trim)),
    ("Flush", Case::Requests(Kind::Flush)),
    ("Write Zeroes", Case::Requests(Kind::WriteZeroes)),
    ("Compare", Case::Requests(Kind::Compare)),
    ("Read where blocks have separate metadata", Case::Requests(Kind::ReadBesideMetadata)),
    ("The same for a write", Case::Requests(Kind::WriteBesideMetadata)),
    ("Read with a buffer for that metadata", Case::Requests(Kind::ReadWithMetadata)),
    ("Write with such a buffer", Case::Requests(Kind::WriteWithMetadata)),
    ("Zoned write, all to one zone", Case::Requests(Kind::WriteToOneZone)),
    ("Zoned write, to 32 zones", Case::Requests(Kind::WriteToManyZones)),
    ("Part of a 1 MiB read in 8 parts", Case::Requests(Kind::PartOfSplitRead)),
    ("Read through `AsyncQueue`", Case::Requests(Kind::AsyncRead)),
    ("All of `bench`, 4 KiB read", bench("emu,data=none --rw randread", 32)),
    ("All of `bench`, depth 1", bench("emu,data=none --iodepth 1", 8)),
    ("All of `bench`, 4 KiB write", bench("emu,data=none --rw randwrite", 24)),
    ("All of `bench`, 128 KiB read", bench("emu,data=none --bs 128k", 32)),
    ("All of `bench`, zipf", bench("emu,data=none --random-distribution zipf:1.2", 24)),
    ("All of `bench`, pareto", bench("emu,data=none --random-distribution pareto:0.2", 24)),
    (
        "All of `bench`, writes with `bssplit 4k/70:64k/30`",
        bench("emu,data=none --rw randwrite --bssplit 4k/70:64k/30", 12),
    ),
    ("All of `bench`, placed write", bench("emu,data=none,fdp=4 --rw randwrite --plids 0-3", 8)),
    ("All of `bench`, append", bench("emu,data=none,zoned=1 --rw append", 8)),
    // The emulator models IOTLB delays by spinning, for a number of instructions that depends on
    // the machine. So the delays are set to 0.
    (
        "All of `bench`, `strict`",
        bench("emu,data=none,iotlb_miss=0,iotlb_invalidation=0 --protection strict", 6),
    ),
    ("The fio engine in batches of 32, with the emulator", Case::Fio),
    ("Forwarding a packet, in batches of 32", Case::Forward),
];

#[inline(never)]
fn forward_loop(packets: u64) -> vroom::Result<()> {
    let targets = ["emu-nic".parse()?, "emu-nic".parse()?];
    let mut set = CardSet::open(&targets, &Options::default(), Wiring::Generators)?;
    let CardSet { cards, pool, .. } = black_box(&mut set);
    let ([left, right], mut batch) = (&mut cards[..], Vec::new()) else { unreachable!() };
    for _ in 0..packets / 64 {
        assert_eq!(left.forward_to(right, pool, &mut batch, black_box(32))?, 32);
        assert_eq!(right.forward_to(left, pool, &mut batch, black_box(32))?, 32);
    }
    assert_eq!(left.counters()?.sent + right.counters()?.sent, packets);
    Ok(())
}

fn run_driver(case: &Case, reads: u64) -> vroom::Result<()> {
    let (bytes, depth, queues, device) = match *case {
        Case::Driver { bytes, depth, queues, device } => (bytes, depth, queues, device),
        Case::Requests(kind) => return kind.run(reads),
        _ => return forward_loop(reads),
    };
    let drive = Drive::open(&device.parse()?)?;
    let mut queues =
        (0..queues).map(|_| drive.queue_pair(depth)).collect::<vroom::Result<Vec<_>>>()?;
    let (namespace, queue) = (drive.namespace()?, queues.last_mut().expect("there is a queue"));
    for (tag, buffer) in (0..).zip(drive.allocate_many(depth, bytes)?) {
        queue.submit_read(&namespace, 0, buffer, tag)?;
    }
    read_loop(black_box(queue), black_box(&namespace), black_box(reads))?;
    assert_eq!(drive.emulator().unwrap().counters().reads, reads);
    Ok(())
}

/// The command line that does `ios` I/Os. If `is_ours` is false, the command runs fio with its
/// `null` engine.
fn command_line(index: usize, ios: u64, is_ours: bool) -> Vec<String> {
    let program = env::current_exe().unwrap();
    let (options, program) = match CASES[index].1 {
        Case::Driver { .. } | Case::Requests(_) | Case::Forward => {
            (format!("--case {index} {ios}"), program.display().to_string())
        }
        Case::Bench { arguments, .. } => {
            (format!("bench {arguments} --number-ios {ios}"), env!("CARGO_BIN_EXE_vroomctl").into())
        }
        Case::Fio => {
            let library = program.with_file_name("libvroom_fio.so");
            let engine =
                if is_ours { format!("external:{}", library.display()) } else { "null".into() };
            let job = "--name=j --thread --filename=emu,data=none --size=1g --rw=randread --norandommap --gtod_reduce=1 \
                       --iodepth=32 --iodepth_batch_submit=32 --iodepth_batch_complete_max=32";
            let job = job.split_whitespace().map(String::from);
            let rest = [format!("--ioengine={engine}"), format!("--number_ios={ios}")];
            return ["fio".into()].into_iter().chain(job).chain(rest).collect();
        }
    };
    [program].into_iter().chain(options.split(' ').map(String::from)).collect()
}

/// Returns two counts: all instructions, and the instructions that lock the bus, as every lock and
/// atomic update does.
fn count(index: usize, ios: u64, is_ours: bool) -> [u64; 2] {
    let profile = tempfile::NamedTempFile::new().unwrap();
    let mut valgrind = Command::new("valgrind");
    valgrind
        .args(["--quiet", "--tool=callgrind", "--collect-bus=yes"])
        .arg(format!("--callgrind-out-file={}", profile.path().display()));
    let left_out = match CASES[index].1 {
        Case::Driver { .. } | Case::Requests(_) | Case::Forward => Some("*EmulatedRegister*"),
        // `fio_clock_init` spins for a fixed time, so its instruction count differs from run to
        // run.
        Case::Fio => Some("fio_clock_init"),
        Case::Bench { .. } => None,
    };
    if let Some(function) = left_out {
        valgrind.arg(format!("--toggle-collect={function}")).arg("--collect-atstart=yes");
    }
    let output = valgrind
        .args(command_line(index, ios, is_ours))
        .output()
        .expect("valgrind is missing: run scripts/install-deps");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = fs::read_to_string(profile).unwrap();
    let totals = text.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap();
    totals.split(' ').map(|count| count.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if let [flag, index, reads] = &arguments[..]
        && flag == "--case"
    {
        return run_driver(&CASES[index.parse::<usize>().unwrap()].1, reads.parse().unwrap())
            .unwrap();
    }

    let (record, mut is_within_limits) = (fs::read_to_string(RECORD).unwrap(), true);
    for (index, (name, case)) in CASES.iter().enumerate() {
        let ios = if let Case::Bench { ios, .. } = case { *ios } else { SHORT_RUN };
        let further = |is_ours| {
            let (short, long) = (count(index, ios, is_ours), count(index, 2 * ios, is_ours));
            [0, 1].map(|kind| long[kind].abs_diff(short[kind]))
        };
        let [instructions, locks] = further(true);
        let of_fio = if matches!(case, Case::Fio) { further(false)[0] } else { 0 };
        // Some cases may take locks: the watchdog takes one four times a second, the emulator takes
        // its own, and futures lock the queue that they share.
        let may_lock =
            matches!(case, Case::Bench { .. } | Case::Fio | Case::Requests(Kind::AsyncRead));
        assert!(may_lock || locks < ios / 320, "the I/O path takes a lock: {name}");

        let each = (instructions - of_fio) as f64 / ios as f64;
        let row = record.lines().find_map(|line| line.strip_prefix(&format!("| {name} | ")));
        let recorded: f64 = row.and_then(|row| row.split(' ').next()?.parse().ok()).unwrap_or(0.0);
        println!("{name:52} {each:6.1} instructions (recorded: {recorded})");
        is_within_limits &= each <= 1.05 * recorded;
    }
    assert!(is_within_limits, "a count is more than 5% above the recorded one");
}
