//! Querying a drive that another process holds, with various holders and clients.

use std::{
    os::unix::process::CommandExt,
    panic,
    process::{Command, Stdio},
    thread,
};

use rustix::{
    net::{RecvFlags, SendFlags, accept, bind, listen, recv, send},
    process::Uid,
    thread::set_thread_uid,
};
use serde_json::Value;
use vroom_guest::{Machine, disk, shell, wait_until};

use crate::{A, B, as_nobody, common::*};

#[path = "../common/rude.rs"]
mod rude;

const NOBODY: u32 = 65534;

fn top(arguments: &str) -> Vec<Value> {
    list(&json(&format!("top {arguments} --count 1 --interval 500ms")), "/drives").clone()
}

const WRITES: &str = "--rw randwrite --iodepth 1 --rate-iops 100 --verify --destroy S0";

/// Queries a drive while a benchmark holds it. Prints the write count from the SMART log, for the
/// test on the host to compare with QEMU's trace.
fn a_run_answers() {
    let bench = start_bench(&format!("{A} {WRITES} --runtime 1h"));
    wait_until("it has written", || {
        let writes = number(&json(&format!("log smart {A}")), "/host_write_commands");
        println!("writes: {writes}");
        writes > 0.0
    });
    vroomctl(&format!("format {A} --destroy S0")).exits(3, &["only read-only"]);
    assert!(warns(&signal(bench, "INT").json(), "for other processes"));
}

fn a_verified_run_turns_the_rude_away() {
    // A run verifies only if it is not interrupted, so retry with longer runs until one outlasts
    // the checks.
    for seconds in [4, 16, 64] {
        let bench = start_bench(&format!("{A} {WRITES} --runtime {seconds}"));
        let checks = panic::catch_unwind(|| {
            as_nobody(&format!("log smart {A}")).exits(3, &["only root and its own user"]);
            rude::are_turned_away(A)
        });
        let result = Run::from(bench.wait_with_output().unwrap()).succeeds().json();
        assert!(number(&result, "/verified_bytes") > 0.0);
        if checks.is_ok() {
            return;
        }
    }
    panic!("a client was not turned away");
}

fn another_user_is_believed_only_with_the_drive_open() {
    let poser = thread::spawn(|| {
        set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        let listener = rude::socket();
        bind(&listener, &rude::named(&format!("vroom-1/{A}/1"))).unwrap();
        listen(&listener, 8).unwrap();
        let client = accept(&listener).unwrap();
        let drive = r#"{"model":"M","serial":"FAKE","bytes":1,"backend":"vfio","page_bytes":4096}"#;
        let greeting = format!("{{\"greeting\":{{\"name\":\"{A}\",\"drive\":{drive}}}}}\n");
        let _ = send(&client, greeting.as_bytes(), SendFlags::NOSIGNAL);
        recv(&client, &mut [0; 512], RecvFlags::empty()).map_or(0, |(bytes, _)| bytes)
    });
    wait_until("the poser listens", || !rude::sockets_of(A).is_empty());
    assert_eq!(json(&format!("identify {A}"))["target"]["serial"], "S0");
    assert_eq!(poser.join().unwrap(), 0, "the poser was sent a request");

    let mut bench = Command::new("/run/vroomctl");
    bench.args(["bench", A, "--rate-iops=50", "--runtime=1h", "--page-size=4k"]).current_dir("/");
    let mut bench = bench.uid(NOBODY).gid(NOBODY).stdout(Stdio::null()).spawn().unwrap();
    wait_until("it answers", || !rude::sockets_of(A).is_empty());
    json(&format!("feature get {A} 7"));
    as_nobody(&format!("identify {A}")).succeeds();
    assert_eq!(json("list")["drives"][0]["serial"], "S0");
    vroom_guest::kill(&mut bench);
    json(&format!("bench {A} --number-ios 10"));
}

fn top_shows_fio_the_kernel_and_an_emulator(node: &str) {
    let engine = fio_engine();
    let job = "--name=j --time_based --runtime=1h --rate_iops=100";
    let fio = |arguments: String| {
        let mut fio = program("fio");
        fio.args(format!("{job} --thread {arguments}").split(' ')).stdout(Stdio::null());
        fio.spawn().unwrap()
    };
    let programs = [
        fio(format!("--ioengine=external:{} --filename=0000.00.10.0", engine.display())),
        fio(format!("--direct=1 --filename={node}")),
        start_bench("emu --rate-iops 100 --runtime 1h"),
    ];
    wait_until("top shows three busy drives", || {
        let busy = top("").into_iter().filter(|drive| drive["iops"].as_f64() > Some(0.0));
        let busy = busy.filter(|drive| drive["celsius"].is_number());
        busy.map(|drive| drive["counted_by"].clone()).eq(["drive", "kernel", "holder"])
    });
    for mut program in programs {
        vroom_guest::kill(&mut program);
    }
}

fn the_kernel_backend_records_queries_too(node: &str) {
    let checks = json(&format!("doctor {B} --backend kernel"));
    let is_proof =
        |finding: &Value| finding["check"] == "passthrough" && finding["verdict"] == "ok";
    assert!(list(&checks, "/checks").iter().any(is_proof), "{checks}");
    vroomctl(&format!("doctor {A} --backend kernel")).prints(&["unbind"]).exits(3, &[]);

    let bench = start_bench(&format!("{node} --rate-iops 50 --runtime 1h"));
    json(&format!("log smart {node}"));
    // A command that the process holding the drive does not run for others is still sent through
    // the kernel's driver.
    json(&format!("feature set {node} 6 1"));
    assert!(warns(&signal(bench, "INT").json(), "for other processes"));
}

#[test]
fn a_held_drive_answers_with_qemus_own_counts() {
    let machine = Machine::default().drive().drive().trace("pci_nvme_write");
    let outcome = machine.trace("pci_nvme_get_log").run(|| {
        let node = disk(1, 1);
        disk(0, 1);
        json(&format!("bind {A} --user nobody"));
        shell(&format!("cp {VROOMCTL} /run/vroomctl"));
        a_run_answers();
        a_verified_run_turns_the_rude_away();
        another_user_is_believed_only_with_the_drive_open();
        top_shows_fio_the_kernel_and_an_emulator(&node);
        the_kernel_backend_records_queries_too(&node);
    });
    let told = outcome.output.lines().rev().find_map(|line| line.split_once("writes: ")).unwrap().1;
    let told = told.trim().parse::<u64>().unwrap();
    let mut traced = 0;
    let mut at_logs = Vec::new();
    for line in outcome.trace.lines() {
        traced += u64::from(line.contains("pci_nvme_write "));
        at_logs.extend(line.contains("pci_nvme_get_log ").then_some(traced));
    }
    // QEMU traces a write when it begins, but adds it to the SMART log only when it ends. So the
    // trace may be one write ahead.
    let agrees = at_logs.iter().any(|count| (told..=told + 1).contains(count));
    assert!(agrees && told > 0 && told + 1 < traced, "{told} of {traced}, against {at_logs:?}");
}
