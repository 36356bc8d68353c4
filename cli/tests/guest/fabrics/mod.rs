//! vroomctl and fio on controllers that are no PCI functions: Linux's own target, over TCP.

mod outages;

use std::fs;

use serde_json::{Value, json};
use vroom_guest::{Machine, TcpTarget, shell, wait_until};

use crate::{
    common::*,
    kernel_agrees::{assert_agrees, nvme_cli},
    nvme_cli_text::{COMMON_LINES, Texts},
};

const FEW: &str = "--number-ios 50";

/// A connected target with the serial number `T0` and one namespace, and its controller's node.
fn connected(options: &str) -> (TcpTarget, String) {
    let mut target = TcpTarget::new("T0").namespace(1, 8 << 20, 512);
    let controller = target.connect(options);
    (target, controller)
}

fn our_json_agrees_with_nvme_clis() {
    let mut target = TcpTarget::new("T0").namespace(3, 8 << 20, 512).namespace(7, 4 << 20, 4096);
    let node = target.connect("");
    let namespaces = [3, 7].map(|id| nvme_cli(&format!("id-ns {node} -n {id}")));
    let controller = nvme_cli(&format!("id-ctrl {node}"));
    let identity = json(&format!("identify {node}"));
    let theirs = json!({"controller": controller, "namespaces": namespaces});
    assert!(assert_agrees(&identity, &theirs, "identify") >= 130);
    assert_eq!(identity["target"]["transport"], "tcp");

    let smart = nvme_cli(&format!("smart-log {node}"));
    assert!(assert_agrees(&json(&format!("log smart {node}")), &smart, "smart") >= 22);

    // Newer kernels scan namespaces in parallel, so either one can get the first name.
    let mut disks = [3, 7].map(|id| target.disk(id));
    disks.sort();
    let expected = json!({
        "address": node,
        "transport": "tcp",
        "state": "live",
        "serial": controller["sn"].as_str().unwrap().trim(),
        "subsystem_nqn": controller["subnqn"],
        "size": 12 << 20,
        "block_devices": disks,
    });
    assert_agrees(&json("list")["drives"], &json!([expected]), "list");
}

fn our_text_equals_nvme_clis_on_either_path() {
    let (mut target, first_path) = connected("");
    Texts::of_nvme_cli(&first_path, COMMON_LINES).assert_same_for(&first_path);
    target.connect("");
    let disk = target.disk(1);
    Texts::of_nvme_cli(&disk, &["smart-log DEV"]).assert_same_for(&disk);
    vroomctl("log smart serial=T0").succeeds().prints(&["not reported"]);
}

fn a_write_needs_consent_and_reaches_the_target() {
    let (target, _) = connected("");
    let disk = target.disk(1);
    let data: Vec<u8> = (0..300 << 10).map(|index: u32| (index % 251) as u8).collect();
    fs::write("/run/data", &data).unwrap();
    let write = format!("write {disk} --offset 4k --input /run/data");
    vroomctl(&write).exits(3, &["other hosts may be using", "serial:    T0"]);
    assert!(fs::read(target.image(0)).unwrap().iter().all(|&byte| byte == 0));
    json(&format!("{write} --destroy T0"));
    assert!(fs::read(target.image(0)).unwrap()[4096..][..data.len()] == data);
    vroomctl(&format!("bind {disk}")).exits(3, &["reached over tcp", "cannot be bound"]);
}

fn a_mounted_namespace_is_read_and_not_written_on_any_path() {
    let (mut target, _) = connected("");
    let second_path = target.connect("");
    let disk = target.disk(1);
    shell(&format!("mkfs.ext4 -qF -O ^has_journal {disk}; mount -o ro {disk} /mnt"));
    let result = json(&format!("bench {disk} {FEW}"));
    assert!(warns(&result, "mounted on /mnt") && warns(&result, "2 paths"));
    assert_eq!(result["targets"][0]["transport"], "tcp");
    vroomctl(&format!("bench {second_path} --rw write {FEW} --destroy T0"))
        .exits(3, &["is mounted on /mnt"]);
    shell("umount /mnt");
}

fn doctor_and_top_see_it() {
    let (target, controller) = connected("");
    let diagnosis = json("doctor");
    let verdict = |check: &str| {
        let found = list(&diagnosis, "/checks").iter().find(|found| found["check"] == check);
        found.map_or(Value::Null, |found| found["verdict"].clone())
    };
    assert_eq!([verdict("connection"), verdict("passthrough")], ["ok", "ok"]);
    assert_eq!(verdict("iommu"), Value::Null);
    vroomctl(&format!("doctor {controller} --backend vfio")).prints(&["over tcp"]).exits(3, &[]);

    let reader = start_bench(&format!("{} --rate-iops 50 --runtime 1h", target.disk(1)));
    let drive = &json("top --count 1")["drives"][0];
    assert_agrees(drive, &json!({"device": controller, "serial": "T0"}), "top");
    assert_eq!(list(drive, "/held_by").len(), 1);
    signal(reader, "INT").exits(130, &[]);
}

fn features_get_buffers_of_their_exact_length() {
    let (_target, controller) = connected("");
    // Keep Alive Timer has no data, and Host Identifier has 16 bytes.
    json(&format!("feature set {controller} 0x0f 700000 --destroy T0"));
    assert_eq!(json(&format!("feature get {controller} 0x0f"))["features"][0]["value"], 700_000);
    json(&format!("get-feature {controller} -f 0x81 --cdw11 1"));
}

fn the_common_features_that_the_target_has_are_shown() {
    let (_target, controller) = connected("");
    let shown = json(&format!("feature get {controller}"));
    assert!(list(&shown, "/features").iter().any(|feature| feature["id"] == 6));
}

fn polled_queues_are_left_alone() {
    let (target, _) = connected("nr_poll_queues=1");
    let disk = target.disk(1);
    assert_eq!(json(&format!("bench {disk} --number-ios 5000"))["read"]["ios"], 5000);
}

fn a_namespace_that_ana_makes_inaccessible_is_refused_at_once() {
    let (target, controller) = connected("");
    let disk = target.disk(1);
    shell("echo inaccessible | tee /sys/kernel/config/nvmet/ports/*/ana_groups/1/ana_state");
    let is_known = || shell("cat /sys/class/block/*/ana_state") == "inaccessible";
    wait_until("the host knows", is_known);
    vroomctl(&format!("bench {disk} {FEW}")).exits(1, &["no usable path"]);
    vroomctl(&format!("bench {controller} --rw write {FEW}")).exits(1, &["no usable path"]);
    json(&format!("identify {controller}"));
}

fn a_profile_needs_no_backend_and_takes_every_engine() {
    let (target, _) = connected("");
    let profile = "version: 1\nrepeat: 1\n\
        workloads: {rw: randwrite, number_ios: 50, matrix: {engine: [native, fio, io_uring]}}";
    fs::write("/run/p.yaml", profile).unwrap();
    let run = format!("run /run/p.yaml --device {} --destroy T0 --out /run/out", target.disk(1));
    vroomctl(&format!("{run} --bind")).exits(3, &["cannot be bound"]);
    let results = json(&run);
    let transports = list(&results, "/cases").iter().map(|case| &case["drives"][0]["transport"]);
    assert_eq!(Vec::from_iter(transports), ["tcp"; 3]);
}

fn fio_verifies() {
    let (target, _) = connected("");
    let output = shell(&format!(
        "cd /run; fio --ioengine=external:{} --filename={} --name=j --rw=randwrite --size=1m \
        --iodepth=8 --verify=crc32c --destroy=T0 2>&1",
        fio_engine().display(),
        target.disk(1)
    ));
    assert!(output.contains("transport is tcp") && output.contains("total=256,256,"), "{output}");
}

#[test]
fn a_drive_over_tcp_is_used_and_protected_like_any_other() {
    Machine::default().with_fabrics().options(&["--iommu", "none"]).run_parts(&[
        ("nvme-cli", our_json_agrees_with_nvme_clis),
        ("nvme-cli's text", our_text_equals_nvme_clis_on_either_path),
        ("consent", a_write_needs_consent_and_reaches_the_target),
        ("conform", crate::conform::nvmet_fails_only_its_waived_checks),
        ("mounted", a_mounted_namespace_is_read_and_not_written_on_any_path),
        ("disconnected", outages::a_target_that_is_given_up_fails_the_run),
    ]);
}

#[test]
#[ignore = "it takes two minutes; scripts/test --wide runs it"]
fn every_front_end_works_over_tcp_and_through_outages() {
    Machine::default().with_fabrics().options(&["--iommu", "none"]).run_parts(&[
        ("doctor and top", doctor_and_top_see_it),
        ("features", features_get_buffers_of_their_exact_length),
        ("common features", the_common_features_that_the_target_has_are_shown),
        ("polled queues", polled_queues_are_left_alone),
        ("inaccessible", a_namespace_that_ana_makes_inaccessible_is_refused_at_once),
        ("profile", a_profile_needs_no_backend_and_takes_every_engine),
        ("fio", fio_verifies),
        ("failover", outages::a_run_outlasts_the_path_that_it_began_on),
        ("reconnect", outages::a_short_outage_counts_as_a_reset),
        ("writes at the reconnect", outages::writes_that_arrive_as_the_target_returns_succeed),
        ("long outage", outages::a_target_that_stays_away_fails_the_run),
    ]);
}
