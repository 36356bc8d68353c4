//! The record that a server leaves for its successor, and the lock that allows one server per
//! drive.

use std::{fs::File, path::PathBuf, sync::Mutex};

use serde::{Deserialize, Serialize};
use vroom_dma::{Host, pci::Function, processes};
use vroom_error::{Error, Result};

use super::{key::DriveKey, sysfs_inode};
use crate::run_directory::{self, DIRECTORY, open_lock_file};

const FILE_PREFIX: &str = "served-";
const POWER_CONTROL: &str = "power/control";

/// The drives that this process has reserved for serving. This process may open these drives even
/// while ublk devices exist for them.
static RESERVED: Mutex<Vec<DriveKey>> = Mutex::new(Vec::new());

/// A server's record of its ublk device. A new server needs the record to take the device over.
/// Nothing else depends on the record, because it can be missing, damaged or in another `/run`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerRecord {
    /// The drive's name, as the user gave it.
    pub(super) drive: String,
    pub(super) ublk_id: u32,
    /// The inode of the device's entry in sysfs, which distinguishes the device from a later device
    /// with the same number.
    sysfs_inode: Option<u64>,
    pub(super) pid: u32,
    /// The start time of the server's process, which distinguishes the server from a later process
    /// with the same PID.
    pub(super) start_time: u64,
    /// The path of the drive's `power/control` in sysfs, if that attribute must be set back to
    /// `auto` when the record is removed.
    #[serde(default)]
    kept_awake: Option<PathBuf>,
    /// The state that the next server needs in order to take the device over.
    pub handover: serde_json::Value,
}

impl ServerRecord {
    /// The record of a ublk device that this process has made.
    pub fn new(host: &Host, drive: &str, ublk_id: u32) -> Self {
        let record = Self {
            drive: drive.into(),
            ublk_id,
            sysfs_inode: sysfs_inode(host, ublk_id),
            pid: 0,
            start_time: 0,
            kept_awake: None,
            handover: serde_json::Value::Null,
        };
        record.with_this_server(host)
    }

    /// The same record, with this process as the device's server.
    pub fn with_this_server(self, host: &Host) -> Self {
        let pid = processes::own_pid(host).unwrap_or(0);
        Self { pid, start_time: processes::start_time(host, pid).unwrap_or(0), ..self }
    }

    /// Turns the drive's runtime power management off until this record is removed. Otherwise
    /// vfio-pci would suspend the drive when nobody has it open, which can cut the power to the
    /// drive's write cache.
    pub fn keep_awake(&mut self, function: &Function) {
        let path = function.path(POWER_CONTROL);
        if function.read(POWER_CONTROL).as_deref() == Some("auto")
            && function.host().write(&path, "on").is_ok()
        {
            self.kept_awake = Some(path);
        }
    }

    /// Whether the recorded ublk device still exists, as opposed to a newer one with the same
    /// number.
    pub fn has_device(&self, host: &Host) -> bool {
        self.sysfs_inode.is_some() && self.sysfs_inode == sysfs_inode(host, self.ublk_id)
    }

    /// The drives that have a record, even a damaged or stale one.
    pub(super) fn keys(host: &Host) -> Vec<DriveKey> {
        let names = host.list(DIRECTORY);
        let key = |name: &String| Some(DriveKey(name.strip_prefix(FILE_PREFIX)?.into()));
        names.iter().filter_map(key).collect()
    }

    pub(super) fn load(host: &Host, key: &DriveKey) -> Option<Self> {
        serde_json::from_slice(&run_directory::read(host, &file_name(key)).ok()?).ok()
    }
}

fn file_name(key: &DriveKey) -> String {
    format!("{FILE_PREFIX}{}", key.0)
}

/// The exclusive right to serve a drive, among the processes that share our `/run`. It ends when
/// dropped, or when its process exits.
pub struct Reservation {
    host: Host,
    key: DriveKey,
    _lock: File,
}

impl Reservation {
    /// Reserves the drive. `None` if another process has reserved it.
    pub fn take(host: &Host, key: &DriveKey) -> Result<Option<Self>> {
        let lock = open_lock_file(host, &format!("serving-{}", key.0))?;
        Ok(lock.try_lock().ok().map(|()| {
            RESERVED.lock().unwrap().push(key.clone());
            Self { host: host.clone(), key: key.clone(), _lock: lock }
        }))
    }

    pub(super) fn is_ours(key: &DriveKey) -> bool {
        RESERVED.lock().unwrap().contains(key)
    }

    /// Saves `record` as the drive's server record in `/run`. The record stays after the
    /// reservation ends.
    pub fn save(&self, record: &ServerRecord) -> Result<()> {
        let name = file_name(&self.key);
        let content = serde_json::to_vec(record).expect("a record is plain data");
        run_directory::replace(&self.host, &name, &content).map_err(|error| {
            Error::not_ready(
                format!("cannot write {DIRECTORY}/{name}: {error}"),
                format!("make {DIRECTORY} writable, with some room, and serve again"),
            )
        })
    }

    /// Removes the server record of a ublk device that is gone, and turns the drive's runtime power
    /// management back on if the server had turned it off. A record that cannot be removed does no
    /// harm, so failures are ignored.
    pub fn remove_record(&self) {
        let record = ServerRecord::load(&self.host, &self.key);
        if let Some(power_control) = record.and_then(|record| record.kept_awake) {
            let _ = self.host.write(power_control, "auto");
        }
        let _ = run_directory::remove(&self.host, &file_name(&self.key));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.lock().unwrap().retain(|key| *key != self.key);
    }
}
