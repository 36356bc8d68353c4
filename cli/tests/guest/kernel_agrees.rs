//! Compares our driver with the kernel's, and the values that vroomctl reports with those that
//! nvme-cli reports.

use std::fs;

use serde_json::{Value, json};
use vroom::Drive;
use vroom_guest::{Machine, address, disk, shell};

use crate::{A, common::*};

#[test]
fn each_driver_reads_what_the_other_wrote() {
    const BYTES: usize = 5 << 20;
    let machine = Machine::default().controller("mdts=5").namespace(16 << 20, "nsid=3");
    machine.namespace(16 << 20, "nsid=5,logical_block_size=4096,physical_block_size=4096").run(
        || {
            let noise = |seed| {
                std::iter::repeat_with({
                    let mut random = fastrand::Rng::with_seed(seed);
                    move || random.u8(..)
                })
                .take(BYTES)
                .collect::<Vec<_>>()
            };
            for id in [3, 5] {
                fs::write("/run/theirs", noise(id.into())).unwrap();
                shell(&format!("dd if=/run/theirs of={} bs=1M seek=1 oflag=direct", disk(0, id)));
            }
            json(&format!("bind {} --backend vfio --destroy S0", disk(0, 5)));
            for id in [3, 5] {
                let target = format!("{A},ns={id}").parse().unwrap();
                let backend = "vfio".parse().unwrap();
                let drive = Drive::open(&vroom::Target { backend, ..target }).unwrap();
                let namespace = drive.writable_namespace(&[]).unwrap();
                let mut io = drive.blocking(&namespace).unwrap();
                let lba = namespace.blocks_in(1 << 20).unwrap();
                let mut buffer = io.read(lba, drive.allocate(BYTES).unwrap()).unwrap();
                assert!(buffer[..] == noise(id));
                buffer.copy_from_slice(&noise(100 + id));
                io.write(9 * lba, buffer).unwrap();
            }
            json(&format!("unbind {A}"));
            for id in [3, 5] {
                fs::write("/run/ours", noise(100 + u64::from(id))).unwrap();
                shell(&format!(
                    "dd if={} bs=1M skip=9 count=5 iflag=direct | cmp - /run/ours",
                    disk(0, id)
                ));
            }
        },
    );
}

/// Checks that `ours` agrees with nvme-cli's output on every key that nvme-cli prints. Returns the
/// number of values compared.
pub fn assert_agrees(ours: &Value, theirs: &Value, path: &str) -> usize {
    match (ours, theirs) {
        (_, Value::Object(fields)) => fields
            .iter()
            .map(|(key, value)| assert_agrees(&ours[key], value, &format!("{path}/{key}")))
            .sum(),
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            ours.iter().zip(theirs).map(|(ours, theirs)| assert_agrees(ours, theirs, path)).sum()
        }
        _ => {
            // nvme-cli pads its text, and quotes its 128-bit numbers.
            let plain =
                |value: &Value| value.as_str().map_or(value.to_string(), |text| text.trim().into());
            assert_eq!(plain(ours), plain(theirs), "{path}");
            1
        }
    }
}

pub fn nvme_cli(arguments: &str) -> Value {
    serde_json::from_str(&shell(&format!("nvme {arguments} -o json"))).unwrap()
}

/// nvme-cli's readings of a controller. Each comes with the vroomctl command that must give the
/// same values, and a count of the values to compare.
fn readings(node: &str, ids: &[u32]) -> Vec<(&'static str, Value, usize)> {
    let namespaces: Vec<_> =
        ids.iter().map(|id| nvme_cli(&format!("id-ns {node} -n {id}"))).collect();
    let feature = |id: u8| {
        let text = shell(&format!("nvme get-feature {node} -f {id}"));
        let value = u32::from_str_radix(
            text.rsplit(':').next().unwrap().trim().trim_start_matches("0x"),
            16,
        )
        .unwrap();
        json!({"id": id, "value": value})
    };
    let firmware =
        nvme_cli(&format!("fw-log {node}")).as_object().unwrap().values().next().unwrap().clone();
    vec![
        (
            "identify DEVICE",
            json!({"controller": nvme_cli(&format!("id-ctrl {node}")), "namespaces": namespaces}),
            130,
        ),
        ("log error DEVICE", nvme_cli(&format!("error-log {node}")), 12),
        ("log firmware DEVICE", firmware, 2),
        ("feature get DEVICE write-cache", json!({"features": [feature(6)]}), 2),
        ("feature get DEVICE power-state", json!({"features": [feature(2)]}), 2),
        ("feature get DEVICE temperature-threshold", json!({"features": [feature(4)]}), 2),
        ("log smart DEVICE", nvme_cli(&format!("smart-log {node}")), 22),
    ]
}

#[test]
fn identify_logs_and_features_agree_with_nvme_cli_through_both_paths() {
    let ids: [&[u32]; 3] = [&[1], &[2, 7, 9, 200], &[1]];
    (Machine::default().drive())
        .qemu("-device", "nvme-subsys,id=shared,nqn=twin")
        .controller("mdts=3,subsys=shared,use-intel-id=on,aerl=7")
        .namespace(8 << 20, "nsid=2,eui64=0x0123456789abcdef,mssrl=9,mcl=77,msrc=3")
        .namespace(8 << 20, "nsid=7,logical_block_size=4096,physical_block_size=4096")
        .namespace(8 << 20, "nsid=9,ms=8,pi=1")
        .namespace(8 << 20, "nsid=200,zoned=on,zoned.zone_size=1M")
        .controller("mdts=0,smart_critical_warning=5,max_ioqpairs=3,cmb_size_mb=1")
        .namespace(8 << 20, "write-cache=off")
        .run(|| {
            shell(&format!(
                "dd if=/dev/urandom of={} bs=1M count=5 oflag=direct; : {} {}",
                disk(0, 1),
                disk(1, 7),
                disk(2, 1)
            ));
            for (index, ids) in ids.into_iter().enumerate() {
                let address = address(index);
                let node = shell(&format!("echo /dev/$(ls /sys/bus/pci/devices/{address}/nvme)"));
                if index == 2 {
                    assert!(
                        list(
                            &json(&format!("feature set {node} temperature-threshold 77C")),
                            "/warnings"
                        )
                        .is_empty()
                    );
                }
                let theirs = readings(&node, ids);
                assert_eq!(theirs[5].1["features"][0]["value"], [343, 343, 350][index]);
                let check = |device: &str, backend: &str| {
                    for (command, expected, least) in &theirs {
                        let ours = json(&command.replace("DEVICE", device));
                        assert!(assert_agrees(&ours, expected, command) >= *least, "{command}");
                        assert!(
                            ours.get("target").is_none_or(|target| target["backend"] == backend)
                        );
                    }
                };
                check(&node, "kernel");
                json(&format!("bind {node}"));
                check(&format!("{address} --backend vfio"), "vfio");
            }

            let device = address(1);
            vroomctl(&format!("identify {device}")).prints(&[
                "200 has 8 zones of 1 MiB",
                "9 has 8 bytes of metadata, separate; type 1",
            ]);
            for job in ["ns=9 --rw write", "ns=200 --rw append"] {
                let result =
                    json(&format!("bench {device},{job} --number-ios 300 --verify --destroy S1"));
                assert_eq!(result["verified_bytes"], 300 * 4096);
            }
            vroomctl(&format!("zone reset {device},ns=200 --select-all")).exits(3, &["--destroy"]);
        });
}
