//! Tests of profiles that bind their drives, and of profiles that use the kernel's driver.

use std::fs;

use vroom_guest::{Machine, disk, shell, wait_until};

use crate::{A, B, ONE_GIGANTIC_PAGE, common::*, machine_state};

fn run(profile: &str, arguments: &str) -> Run {
    fs::write("/run/profile.yaml", format!("version: 1\n{profile}")).unwrap();
    vroomctl(&format!("run /run/profile.yaml --out /run/out -o json {arguments}"))
}

#[test]
fn one_run_covers_every_backend_and_engine_and_gives_the_drive_back() {
    let machine = Machine::default().options(&["--append", "nvme.poll_queues=1"]).drive();
    let outcome = machine.controller("").namespace(32 << 20, "nsid=1").namespace(16 << 20, "nsid=2").run(|| {
        disk(0, 1);
        disk(1, 1);
        disk(1, 2);
        let before = machine_state();
        shell(&format!("mkfs.ext4 -q {0}; mount {0} /mnt", disk(0, 1)));
        let profile = "features: {write_cache: off}\nprepare: [purge, fill]
x-load: &load {rw: randrw, size: 4m, number_ios: 200, iodepth: 1}
workloads:
  - {<<: *load, name: backends, matrix: {backend: [phys, vfio, iommufd], page_size: [4k, 2m]}}
  - {<<: *load, name: engines, matrix: {engine: [fio, io_uring, io_uring_polled, libaio, psync]}}
  - {name: deep, rw: write, size: 4m, numjobs: 2, runtime: 1s, matrix: {engine: [libaio, psync]}}";
        run(profile, &format!("--device {A} --bind --destroy S0")).exits(3, &["mounted on /mnt"]);
        let results = run(profile, &format!("--device {} --bind --destroy S1", disk(1, 2))).succeeds().json();
        let cases = list(&results, "/cases");
        let found: Vec<_> = cases.iter().map(|case| case["drives"][0]["backend"].as_str().unwrap_or("-")).collect();
        assert_eq!(found.join(" "), "- phys vfio vfio iommufd iommufd iommufd kernel kernel kernel kernel kernel -");
        for case in &cases[1..11] {
            assert_eq!(number(case, "/samples/0/read/ios") + number(case, "/samples/0/write/ios"), 200.0, "{case}");
            assert!(case["samples"][0]["states"][0]["write_cache"] == false && number(case, "/summary/p99_ns") > 0.0);
            assert!(!warns(case, "never written") && case["drives"][0]["nsid"] == 2 && case["drives"][0]["iommu_mode"].is_string());
        }
        shell("umount /mnt");
        assert_eq!(json(&format!("feature get {B} write-cache"))["features"][0]["value"], 1);
        assert_eq!(machine_state(), before);

        // Our fio engine accepts SPDK's names for drives, so it can stand in for SPDK's fio plugin.
        let spdk = "workloads: {number_ios: 50, size: 1m, matrix: {engine: [spdk, libaio_untuned, io_uring_untuned]}}";
        assert_eq!(run(spdk, &format!("--device {A} --bind")).succeeds().json()["cases"][0]["verdict"], "skipped");
        let mut with_plugin = command(&format!("run /run/profile.yaml --out /run/out --device {A} --bind -o json"));
        let results = Run::from(with_plugin.env("VROOM_SPDK_PLUGIN", fio_engine()).output().unwrap()).succeeds().json();
        assert!(list(&results, "/cases").iter().all(|case| case["samples"][0]["read"]["ios"] == 50));

        // Run concurrent jobs on the kernel's driver, and check that resuming the run needs consent
        // again.
        let jobs = "workloads: {size: 4m, iodepth: 1, number_ios: 25, matrix: {engine: [native, io_uring]}, jobs: [
  {name: r, bssplit: '4k:8k', random_distribution: zipf}, {name: w, rw: write, fsync: 10}, {name: t, rw: trim, offset: 50%}]}";
        let flags = format!("--device {} --bind", disk(1, 2));
        let results = run(jobs, &format!("{flags} --destroy S1")).succeeds().json();
        for jobs in list(&results, "/cases").chunks(3) {
            let counts = [(0, "read"), (1, "write"), (1, "flush"), (2, "trim")];
            assert_eq!(counts.map(|(job, kind)| number(&jobs[job], &format!("/samples/0/{kind}/ios"))), [25.0, 25.0, 2.0, 25.0]);
        }
        let flags = format!("--device {} --bind --resume", disk(1, 2));
        run(jobs, &flags).exits(3, &["--destroy"]);
        run(jobs, &format!("{flags} --destroy S1")).succeeds();

        // The case with 1 GiB pages fails on this machine, and the other case still runs.
        let results = run("workloads: {number_ios: 9, matrix: {page_size: [1g, 2m]}, size: 1m}", &format!("--device {A} --bind")).exits(3, &["hugepage"]).json();
        assert!(results["cases"][0]["verdict"] == "error" && results["cases"][1]["verdict"] == "passed");
        run("workloads: {runtime: 1}", &format!("--device {A}")).exits(3, &["--bind"]);

        fs::write("/run/profile.yaml", "version: 1\nworkloads: {runtime: 1h, rate_iops: 10}").unwrap();
        let child = command(&format!("run /run/profile.yaml --out /run/out --device {A} --bind")).spawn().unwrap();
        wait_until("it is bound", || fs::read_to_string("/run/vroom/bound.json").is_ok_and(|journal| journal.contains("S0")));
        signal(child, "INT").exits(130, &[]);
        assert_eq!(machine_state(), before);
    });
    assert!(
        fs::read(outcome.image(1)).unwrap().iter().all(|&byte| byte == 0),
        "the other namespace was written to"
    );
}

fn shipped(name: &'static str, drives: usize, passed: usize) {
    let machine = (0..drives)
        .fold(Machine::default(), |machine, _| machine.controller("").namespace(16 << 20, ""));
    machine.options(&ONE_GIGANTIC_PAGE).run(|| {
        let devices: String = (0..drives)
            .map(|index| format!(" --device {} --destroy S{index}", disk(index, 1)))
            .collect();
        let results = json(&format!("run {name} --quick --bind --out /run/out{devices}"));
        assert_eq!(
            list(&results, "/cases").iter().filter(|case| case["verdict"] == "passed").count(),
            passed
        );
    });
}

#[test]
fn wuerths_backends() {
    shipped("wuerth-backends", 1, 54);
}

#[test]
fn wuerths_drives() {
    shipped("wuerth-drives", 2, 9);
}

#[test]
fn wuerths_pages() {
    shipped("wuerth-pages", 1, 176);
}
