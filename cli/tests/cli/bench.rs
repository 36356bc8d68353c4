use std::{collections::HashSet, fs, process::Command};

use crate::{Place, common::*};

#[test]
fn without_a_device_the_result_is_labelled_as_emulated() {
    let run = vroomctl("bench --number-ios 1000").succeeds();
    let run = run.prints(&["emu (emulated", "randread, 4 KiB, depth 32", "IOPS", "p99.999", "█"]);
    let warnings: Vec<_> = run.stdout.lines().filter(|line| line.starts_with("Warning")).collect();
    assert!(matches!(warnings[..], [only] if only.contains("emulator, not a drive")));
    assert!(run.stderr.is_empty() && !run.stdout.contains("Working set"));
}

#[test]
fn the_parts_of_a_result_add_up() {
    let result = json(
        "bench emu,serial=A emu,serial=B --rw randrw --rwmixread 70 --numjobs 2 --runtime 1.6 --size 8m",
    );
    let sum = |array: &str, field: &str| {
        list(&result, array).iter().map(|each| number(each, field)).sum::<f64>()
    };
    let seconds = number(&result, "/seconds");
    assert!(seconds >= 1.6 && (sum("/series", "/seconds") - seconds).abs() < 1e-6);
    assert!(list(&result, "/series").len() >= 2);
    for direction in ["read", "write"] {
        let (field, figures) = (format!("/{direction}/ios"), &result[direction]);
        let ios = number(&result, &field);
        assert_eq!([sum("/targets", &field), sum("/series", &field)], [ios; 2]);
        assert_eq!(sum(&format!("/{direction}/histogram"), "/ios"), ios);
        assert_eq!(number(figures, "/bytes"), 4096.0 * ios);
        assert!((number(figures, "/iops") * seconds / ios - 1.0).abs() < 1e-9);
        let rising = ["min", "p50", "p90", "p99", "p99.9", "p99.99", "p99.999", "max"];
        assert!(rising.map(|key| number(figures, &format!("/latency_ns/{key}"))).is_sorted());
    }
    let seeds: HashSet<_> =
        list(&result, "/jobs").iter().map(|job| job["seed"].as_u64().unwrap()).collect();
    assert_eq!(seeds.len(), 4);
    assert_eq!(
        (&result["targets"][1]["serial"], &result["targets"][1]["backend"]),
        (&"B".into(), &"emulated".into())
    );
}

#[test]
fn the_mix_and_the_count_are_as_asked_even_after_a_warm_up() {
    let result =
        json("bench emu,data=none --rw rw --rwmixread 70 --numjobs 2 --number-ios 50000 --seed 1");
    let reads = number(&result, "/read/ios");
    assert!(
        (69_000.0..71_000.0).contains(&reads) && reads + number(&result, "/write/ios") == 100_000.0
    );
    for ios in [5, 1000] {
        let result = json(&format!("bench emu,latency=1ms --ramp-time 30ms --number-ios {ios}"));
        assert_eq!(result["read"]["ios"], ios);
    }
}

#[test]
fn a_rate_limit_is_never_exceeded() {
    let result = json("bench emu --rate-iops 2000 --numjobs 2 --number-ios 500 --ramp-time 50ms");
    assert!(
        result["read"]["ios"] == 1000 && number(&result, "/read/iops") <= 4000.0 * 500.0 / 468.0
    );
    let result = json("bench emu --rate-iops 2000 --runtime 0.3");
    assert!(number(&result, "/read/iops") <= 2000.0);
}

#[test]
fn two_mixed_latencies_both_show_at_depth_32() {
    // The two latencies are so far apart that no stall on a busy machine can make a tenth of the
    // fast I/Os look like the slow ones.
    let result =
        json("bench emu,latency=1ms,slow_latency=2s,slow_percent=10 --number-ios 200 --iodepth 32");
    let at = |key: &str| number(&result, &format!("/read/latency_ns/{key}")) / 1e6;
    assert!(at("min") >= 1.0 && at("p50") < 1000.0 && at("p99") >= 2000.0, "{result}");
    let rows = list(&result, "/read/histogram").iter();
    let slow: f64 =
        rows.filter(|row| number(row, "/to_ns") >= 2e9).map(|row| number(row, "/ios")).sum();
    assert!((10.0..=32.0).contains(&slow), "{slow}");
}

#[test]
fn verify_reads_back_every_place_that_was_written() {
    let reordering = "emu,slow_latency=200us,slow_percent=20,mdts=2";
    for (arguments, bytes) in [
        ("--rw randwrite --number-ios 1000", 1000 * 4096),
        ("--rw randrw --number-ios 5000 --size 100k --numjobs 3", 100 << 10),
        ("--rw write --number-ios 70 --size 1m --bs 64k --offset 512 --buffer-size 8m", 1 << 20),
        ("--rw randwrite --number-ios 50 --size 1536 --bs 1536", 1536),
    ] {
        let result = json(&format!("bench {reordering} --verify {arguments}"));
        assert_eq!(
            (&result["verified_bytes"], &result["errors"]),
            (&bytes.into(), &0.into()),
            "{arguments}"
        );
    }
}

#[test]
fn verify_catches_corrupt_misplaced_and_stale_blocks() {
    for (device, diagnosis) in [
        ("emu,fault=corrupt_write@20", "byte 14336 is corrupt"),
        ("emu,fault=lose_write@20", "byte 12288 is stale: it is from an earlier write"),
        ("emu,fault=misplace_write@32", "byte 0 is misplaced: it holds the data for byte 61440"),
        ("emu,data=none", "stale"),
    ] {
        let arguments =
            format!("bench {device},size=64k --rw write --number-ios 32 --verify -o json");
        assert!(number(&vroomctl(&arguments).exits(1, &[diagnosis]).json(), "/errors") >= 1.0);
    }
}

#[test]
fn data_from_an_earlier_run_with_the_same_seed_is_stale() {
    let directory = tempfile::tempdir().unwrap();
    let device = format!("emu,size=1m,file={}", directory.path().join("image").display());
    let arguments = "--rw randwrite --number-ios 256 --seed 5 --verify";
    vroomctl(&format!("bench {device} {arguments}")).succeeds();
    vroomctl(&format!("bench {device},fault=lose_write@9 {arguments}")).exits(1, &["earlier run"]);
}

#[test]
fn written_data_marks_reads_as_real() {
    let directory = tempfile::tempdir().unwrap();
    let image = directory.path().join("image");
    let device = format!("emu,size=4m,file={}", image.display());
    json(&format!("trim {device} --all"));
    assert!(warns(&json(&format!("bench {device} --number-ios 100")), "never written"));
    // In a mixed workload, the writes must not reuse the zeroes that a read has just put in a
    // buffer.
    json(&format!("bench {device} --rw rw --number-ios 3000"));
    let result = json(&format!("bench {device} --number-ios 100"));
    assert!(!warns(&result, "never written") && result["unwritten_reads"] == 0.0);
}

#[test]
fn writes_stay_in_their_range_and_a_seed_repeats_them() {
    let directory = tempfile::tempdir().unwrap();
    let written_blocks = |name: &str, arguments: &str| {
        let image = directory.path().join(name);
        json(&format!(
            "bench emu,size=4m,file={} --rw randwrite --offset 1m --size 2m {arguments}",
            image.display()
        ));
        let blocks = fs::read(image).unwrap().split_off(4096);
        let written = blocks.chunks(4096).enumerate().filter(|(_, block)| *block != [0; 4096]);
        written.map(|(index, _)| index).collect::<Vec<_>>()
    };
    assert!(
        written_blocks("all", "--number-ios 10000 --numjobs 2 --seed 1").into_iter().eq(256..768)
    );
    let [a, b, c] = [("a", 1), ("b", 1), ("c", 2)]
        .map(|(name, seed)| written_blocks(name, &format!("--number-ios 50 --seed {seed}")));
    assert!(a == b && a != c);
}

#[test]
fn a_signal_ends_the_run_with_what_was_measured() {
    for name in ["INT", "TERM"] {
        let bench = start_bench("emu,latency=1ms --runtime 1h --numjobs 2");
        let result = signal(bench, name).exits(130, &["interrupted"]).json();
        assert!(
            result["interrupted"] == true && result["errors"] == 0 && warns(&result, "only a part")
        );
    }
}

#[test]
fn a_job_runs_only_on_its_cpu() {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed =
        status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    let cpu = allowed.rsplit([',', '-']).next().unwrap();
    let bench = start_bench(&format!("emu --runtime 1h --rate-iops 100 --cpus {cpu}"));
    vroom_guest::wait_until("the job is pinned", || {
        let tasks = fs::read_dir(format!("/proc/{}/task", bench.id())).unwrap().flatten();
        let mut statuses =
            tasks.map(|task| fs::read_to_string(task.path().join("status")).unwrap());
        statuses.any(|task| {
            task.starts_with("Name:\tjob") && task.contains(&format!("Cpus_allowed_list:\t{cpu}\n"))
        })
    });
    assert_eq!(signal(bench, "INT").json()["jobs"][0]["cpu"].to_string(), cpu);
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    on_terminal("bench emu --runtime 3 --rate-iops 1000", "")
        .succeeds()
        .prints(&["measuring [", "Read:"]);
    assert_eq!(vroomctl("bench emu --runtime 0.3").succeeds().stderr, "");
}

#[test]
fn a_job_makes_no_system_call_per_io() {
    let traced = Command::new("strace")
        .args([
            "--follow-forks",
            "--summary-only",
            "--summary-columns=calls",
            "--trace=!futex",
            VROOMCTL,
        ])
        .args(
            "bench emu,data=none --rw randrw --bs 512 --iodepth 4 --number-ios 1000000".split(' '),
        )
        .output();
    let summary = Run::from(traced.unwrap()).succeeds().stderr;
    let calls = |name: &str| -> u32 {
        let count = summary.lines().find_map(|line| line.strip_suffix(name)).unwrap();
        count.trim().parse().unwrap()
    };
    // A job reads its CPU time each time that it was descheduled, which a busy machine does often.
    let cpu_times = calls(" clock_gettime");
    assert!(calls(" total") - cpu_times < 500 && cpu_times < 20_000, "{summary}");
}

#[test]
fn memory_does_not_grow_with_the_number_of_ios() {
    let peak_kib = |ios: u64| {
        let arguments = format!("bench emu,data=none,size=1p --iodepth 8 --number-ios {ios}");
        let timed = Command::new("time")
            .args(["--format=%M", VROOMCTL])
            .args(arguments.split(' '))
            .output();
        Run::from(timed.unwrap()).succeeds().stderr.trim().parse::<u64>().unwrap()
    };
    // The resident part of the program's own code varies by up to 2 MiB between runs. The long run
    // has so many I/Os that a quarter of a byte for each would still show.
    let (short, long) = (peak_kib(500_000), peak_kib(30_000_000));
    assert!(long < short + 4096 && long < 32 << 10, "{short} KiB, then {long} KiB");
}

#[test]
fn the_share_of_unwritten_reads_is_that_of_the_whole_run() {
    let directory = tempfile::tempdir().unwrap();
    let device = format!("emu,file={} --bs 512", directory.path().join("image").display());
    json(&format!("bench {device} --rw write --number-ios 10000"));
    let share =
        number(&json(&format!("bench {device} --rw read --number-ios 100000")), "/unwritten_reads");
    assert!((0.89..0.91).contains(&share), "{share}");
}

#[test]
fn errors_retries_resets_and_events_are_all_reported() {
    let device = "emu,fault=busy@5,fault=lose_completion@9,fault=event_storm=40";
    let result =
        json(&format!("bench {device} --iodepth 1 --number-ios 20 --command-timeout 50ms"));
    assert!(
        result["retries"] == 2
            && result["resets"] == 1
            && result["errors"] == 0
            && result["read"]["ios"] == 20
    );
    assert!(number(&result, "/read/latency_ns/max") > 5e7);
    assert!(
        ["retried", "1 timeout, 1 reset"].iter().all(|phrase| warns(&result, phrase)),
        "{result}"
    );
    assert!(warns(&json("bench emu,fault=event_storm=99 --number-ios 1"), "reports a temperature"));
    assert!(warns(
        &json("bench emu,fault=host_memory,fault=refuse_host_memory --number-ios 1"),
        "0 B of the 8 MiB"
    ));

    let failed = vroomctl("bench emu,fault=remove@7 --iodepth 1 -o json")
        .exits(1, &["the drive is gone"])
        .json();
    assert!(failed["read"]["ios"] == 6 && failed["errors"] == 1);
}

#[test]
fn a_job_that_never_waits_is_called_the_bottleneck() {
    assert!(warns(&json("bench emu --number-ios 5000"), "bottleneck"));
    assert!(!warns(&json("bench emu,latency=200ms --iodepth 1 --number-ios 2"), "bottleneck"));
}

#[test]
fn a_default_depth_is_lowered_to_fit_and_a_chosen_one_is_refused() {
    let result = json("bench emu,queue_entries=32 --number-ios 100");
    assert!(result["workload"]["iodepth"] == 31 && warns(&result, "lowered from its default"));
    assert!(!warns(&json("bench emu,queue_entries=32 --number-ios 100 --iodepth 8"), "lowered"));
    vroomctl("bench emu,queue_entries=32 --iodepth 32").exits(2, &["at most 31"]);

    let profile = "prepare: fill\nworkloads: {number_ios: 100, size: 1m}";
    let results = Place::new().run_profile(profile, "--device emu,queue_entries=32").succeeds();
    let case = &results.json()["cases"][0];
    assert!(case["settings"]["iodepth"] == 31 && warns(case, "lowered from its default"));
}

#[test]
fn writes_end_with_a_flush_whose_failure_is_reported() {
    let (place, device) = (Place::new(), "emu,fault=flush_error@1+");
    vroomctl(&format!("bench {device} --number-ios 10")).succeeds();
    vroomctl(&format!("bench {device} --rw write --number-ios 10")).exits(1, &["flush"]);
    for profile in [
        "workloads: {rw: write, number_ios: 10}",
        "workloads: {rw: write, number_ios: 10, engine: fio}",
        "prepare: fill\nworkloads: {size: 1m, number_ios: 10}",
    ] {
        let run = place.run_profile(profile, &format!("--device {device}")).exits(1, &["flush"]);
        assert_eq!(run.json()["verdict"], "error");
    }
}

#[test]
fn results_record_the_features_that_change_what_a_drive_measures() {
    let keys = ["write_cache", "power_state", "temperature_threshold"];
    let target = &json("bench emu --number-ios 1")["targets"][0];
    for key in keys {
        let reported = &json(&format!("feature get emu {key}"))["features"][0]["value"];
        assert_eq!(
            target[key].as_u64().or(target[key].as_bool().map(u64::from)),
            reported.as_u64()
        );
    }
    let profile = "features: {write_cache: off, power_state: 1, temperature_threshold: 77C}
workloads: {number_ios: 1}";
    let results = Place::new().run_profile(profile, "--device emu").succeeds().json();
    let state = &results["cases"][0]["samples"][0]["states"][0];
    assert_eq!(keys.map(|key| state[key].to_string()), ["false", "1", "350"]);
}

#[test]
fn counts_and_cpus_are_read_as_people_write_them() {
    let workload = &json("bench emu --rate-iops 1.5m --number-ios 1k --iodepth 1e1")["workload"];
    assert!(workload["rate_iops"] == 1_500_000 && workload["number_ios"] == 1024);
    assert_eq!(workload["iodepth"], 10);
    vroomctl("bench emu --rate-iops 1,5k").exits(2, &["comma"]);
    for cpus in ["1022 1023", "'1022,1023'", "[1022, 1023]", "1022-1023"] {
        let profile = format!("workloads:\n  cpus: {cpus}");
        Place::new().run_profile(&profile, "--device emu").exits(2, &["CPU 1022 does not exist"]);
    }
}

#[test]
fn a_job_that_starts_late_still_measures_one_batch() {
    for ramp in ["0", "1ns"] {
        let result = json(&format!("bench emu --runtime 1ns --ramp-time {ramp} --numjobs 3"));
        assert_eq!(result["read"]["ios"], 3 * 32);
    }
}
