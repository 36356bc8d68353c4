use std::fs;

use tempfile::TempDir;

use super::*;
use crate::made_up::machine;

fn stat(flags: u32, start_time: u32) -> String {
    format!("77 (a) b) S 1 1 1 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 3 0 {start_time} 0")
}

/// Creates a fake machine that has the block device `ublkb3`. On that machine our PID is 77, and
/// /proc hides no process from us.
fn machine_with_device() -> (TempDir, Host) {
    machine(&[
        ("sys/class/ublk-char/ublkc3/dev", ""),
        ("sys/class/block/ublkb3/dev", ""),
        ("proc/1/cwd", "-> /"),
        ("proc/self", "-> 77"),
        ("proc/77/stat", &stat(0, 500)),
    ])
}

fn save_record(host: &Host, key: &DriveKey) {
    let reservation = Reservation::take(host, key).unwrap().unwrap();
    reservation.save(&ServerRecord::new(host, "emu", 3)).unwrap();
}

fn tagged(tag: u64) -> impl Fn(u32) -> io::Result<Option<DeviceInfo>> {
    move |_| Ok(Some(DeviceInfo { ublksrv_flags: tag, ..DeviceInfo::default() }))
}

fn denied(_: u32) -> io::Result<Option<DeviceInfo>> {
    Err(io::ErrorKind::PermissionDenied.into())
}

#[test]
fn a_tag_names_its_drive_without_any_record() {
    let (_root, host) = machine_with_device();
    let [ours, other] = ["tagged", "untouched"].map(DriveKey::of_settings);
    assert_eq!(ServedDrive::asking(&host, &ours, &tagged(ours.tag())).devices.len(), 1);
    assert!(ServedDrive::asking(&host, &other, &tagged(ours.tag())).devices.is_empty());
    assert!(Served::named_asking(&host, "ublkb3", &tagged(ours.tag())).is_some());
}

#[test]
fn another_servers_device_is_not_ours() {
    let (_root, host) = machine_with_device();
    let found = ServedDrive::asking(&host, &DriveKey::of_settings("foreign"), &tagged(1));
    assert!(found.devices.is_empty() && found.doubt.is_none());
    assert!(Served::named_asking(&host, "ublkb3", &tagged(1)).is_none());
}

#[test]
fn a_device_without_a_tag_is_ours_if_a_record_names_it() {
    let (_root, host) = machine_with_device();
    let key = DriveKey::of_settings("of an earlier release");
    save_record(&host, &key);
    assert_eq!(ServedDrive::asking(&host, &key, &tagged(0)).devices.len(), 1);
}

#[test]
fn a_device_that_cannot_be_asked_may_be_any_drives_unless_a_record_explains_it() {
    let (_root, host) = machine_with_device();
    let [served, other] = ["explained", "in doubt"].map(DriveKey::of_settings);
    assert!(ServedDrive::asking(&host, &other, &denied).ensure_certain().is_err());
    save_record(&host, &served);
    assert!(ServedDrive::asking(&host, &other, &denied).ensure_certain().is_ok());
}

#[test]
fn a_record_stands_for_as_long_as_its_own_device_does() {
    let (_root, host) = machine_with_device();
    let key = DriveKey::of_settings("a record stands");
    let is_in_use = || ServedDrive::in_the_way(&host, &key).ensure_none_found(&host).is_err();
    save_record(&host, &key);
    let reservation = Reservation::take(&host, &key).unwrap().unwrap();
    assert!(Reservation::take(&host, &key).unwrap().is_none());
    assert!(!is_in_use());
    drop(reservation);

    let served = Served::named(&host, "ublkb3").unwrap();
    for (stat, (state, threads, pending), expected) in [
        (stat(0, 500), ("S", 3, 0), ServerState::Running(77)),
        (stat(0, 500), ("R", 3, 0x100), ServerState::Ending),
        (stat(4, 500), ("Z", 2, 0), ServerState::Ending),
        (stat(4, 500), ("Z", 1, 0), ServerState::Gone),
        (stat(0, 501), ("S", 3, 0), ServerState::Gone),
    ] {
        let status = format!("State:\t{state}\nThreads:\t{threads}\nShdPnd:\t{pending:016x}");
        fs::write(host.path("/proc/77/stat"), stat).unwrap();
        fs::write(host.path("/proc/77/status"), status).unwrap();
        assert_eq!(served.server(&host), expected);
        assert!(is_in_use());
    }

    // Somebody else's device has the same number now.
    let directory = host.path("/sys/class/ublk-char/ublkc3");
    fs::rename(&directory, host.path("/kept")).unwrap();
    fs::create_dir(directory).unwrap();
    assert!(!is_in_use());
}

#[test]
fn a_record_is_removed_once_its_device_is_gone() {
    let (_root, host) = machine_with_device();
    let key = DriveKey::of_settings("stale");
    save_record(&host, &key);
    remove_stale_records(&host);
    assert_eq!(ServerRecord::keys(&host), [key]);
    fs::remove_dir_all(host.path("/sys/class/ublk-char/ublkc3")).unwrap();
    remove_stale_records(&host);
    assert_eq!(ServerRecord::keys(&host), []);
}
