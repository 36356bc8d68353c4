//! The record of a drive that is behind a block device.
//!
//! The block device outlives a server that is killed, and its users count on the drive staying as it
//! is. So the drive is in use for as long as that device exists, whether or not a process holds it.

use std::{
    fmt,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Mutex,
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize};
use vroom_dma::{Context, Host, Problem, pci::PciAddress, units::printable};
use vroom_error::{Error, Result};

use crate::{
    replacement::Replacement,
    run_directory::{DIRECTORY, open_lock_file},
};

/// The drives that this process has reserved, whose records do not stand in its own way.
static RESERVED: Mutex<Vec<DriveKey>> = Mutex::new(Vec::new());

/// Names a drive's record, however the drive itself was named.
#[derive(Clone, Debug, PartialEq)]
pub struct DriveKey(String);

impl From<PciAddress> for DriveKey {
    fn from(address: PciAddress) -> Self {
        Self(address.to_string())
    }
}

impl DriveKey {
    /// For an emulator's image, if that exists. A new file that reuses the inode is another drive.
    pub fn of_image(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let born = born.unwrap_or_default().as_nanos();
        Some(Self(format!("image-{}-{}-{born}", file.dev(), file.ino())))
    }

    /// For an emulator that has nothing but its settings.
    pub fn of_settings(settings: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        settings.hash(&mut hasher);
        Self(format!("emu-{:x}", hasher.finish()))
    }

    /// The drive that is behind the block device of this name, such as `ublkb0`.
    pub fn behind(host: &Host, disk: &str) -> Option<Self> {
        let names = host.list(DIRECTORY);
        let mut keys =
            names.iter().filter_map(|name| Some(Self(name.strip_prefix("served-")?.into())));
        keys.find(|key| Served::load(host, key).is_some_and(|served| served.disk() == disk))
    }

    fn file(&self) -> String {
        format!("{DIRECTORY}/served-{}", self.0)
    }
}

/// What has become of a block device's server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerState {
    /// It serves.
    Running,
    /// It has been killed, and may still hold the drive.
    Ending,
    /// All of its threads have exited, and so have closed their files.
    Gone,
}

/// A ublk device on a drive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Served {
    /// The drive, as it was named.
    pub drive: String,
    /// The number in `/dev/ublkbN`.
    pub ublk_id: u32,
    /// Tells the device from a later one with the same number.
    sysfs_inode: Option<u64>,
    pid: u32,
    /// Tells the server from a later process with the same ID.
    start_time: u64,
    /// What the next server has to know.
    pub handover: serde_json::Value,
}

fn sysfs_inode(host: &Host, ublk_id: u32) -> Option<u64> {
    let directory = host.path(format!("/sys/class/ublk-char/ublkc{ublk_id}"));
    Some(directory.metadata().ok()?.ino())
}

/// A numeric field of a process's `stat`, by its number in proc(5). Those follow its name.
fn stat_field(stat: &str, number: usize) -> Option<u64> {
    stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok()
}

impl Served {
    /// A record of a ublk device that this process serves.
    pub fn here(host: &Host, drive: &str, ublk_id: u32, handover: serde_json::Value) -> Self {
        let stat = host.read("/proc/self/stat").unwrap_or_default();
        Self {
            drive: drive.into(),
            ublk_id,
            sysfs_inode: sysfs_inode(host, ublk_id),
            pid: stat.split(' ').next().and_then(|pid| pid.parse().ok()).unwrap_or(0),
            start_time: stat_field(&stat, 22).unwrap_or(0),
            handover,
        }
    }

    /// The drive's record, unless its ublk device has been deleted. That may have no disk.
    pub fn load(host: &Host, key: &DriveKey) -> Option<Self> {
        let served: Self = serde_json::from_str(&host.read(key.file())?).ok()?;
        served.exists(host).then_some(served)
    }

    /// Whether its ublk device has not been deleted.
    pub fn exists(&self, host: &Host) -> bool {
        self.sysfs_inode.is_some() && self.sysfs_inode == sysfs_inode(host, self.ublk_id)
    }

    /// The record that keeps this process from using the drive, if there is one.
    pub(crate) fn in_the_way(host: &Host, key: &DriveKey) -> Option<Self> {
        let is_ours = RESERVED.lock().unwrap().contains(key);
        Self::load(host, key).filter(|served| !is_ours && served.has_disk(host))
    }

    /// Fails if the drive is behind a block device, unless this process has reserved it.
    pub fn ensure_not(host: &Host, key: &DriveKey) -> Result<()> {
        Self::in_the_way(host, key).map_or(Ok(()), |served| Err(served.refusal(host)))
    }

    /// The name of the block device, such as `ublkb0`.
    pub fn disk(&self) -> String {
        format!("ublkb{}", self.ublk_id)
    }

    /// Whether the block device exists. It does not before it is started, and after it is stopped.
    pub fn has_disk(&self, host: &Host) -> bool {
        host.exists(format!("/sys/class/block/{}", self.disk()))
    }

    /// What has become of its server.
    pub fn server(&self, host: &Host) -> ServerState {
        const PF_EXITING: u64 = 4;
        let read = |file| host.read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default();
        let (stat, status) = (read("stat"), read("status"));
        let line = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let is_zombie = line("State:").is_none_or(|state| state.starts_with(['Z', 'X']));
        if stat_field(&stat, 22) != Some(self.start_time)
            || is_zombie && line("Threads:").is_none_or(|threads| threads == "1")
        {
            return ServerState::Gone;
        }
        let pending = line("ShdPnd:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        let is_killed = pending.is_some_and(|mask| mask >> (libc::SIGKILL - 1) & 1 != 0);
        match is_killed || stat_field(&stat, 9).is_some_and(|flags| flags & PF_EXITING != 0) {
            true => ServerState::Ending,
            false => ServerState::Running,
        }
    }

    /// How it uses the drive, and how to end that.
    pub(crate) fn problem(&self, host: &Host) -> Problem {
        let (drive, disk, pid) = (printable(&self.drive), self.disk(), self.pid);
        match self.server(host) {
            ServerState::Running => Problem::new(
                format!("{drive} is served as /dev/{disk} by pid {pid}"),
                format!("use /dev/{disk}, or unmount it and stop that process"),
            ),
            ServerState::Ending | ServerState::Gone => Problem::new(
                format!("/dev/{disk} waits for {drive}, whose server has died"),
                format!("run the same `vroomctl serve` again, or {}", GiveUp(self)),
            ),
        }
    }

    /// The error for whoever else wants the drive.
    pub fn refusal(&self, host: &Host) -> Error {
        let Problem { cause, fix } = self.problem(host);
        Error::not_ready(format!("the drive is in use: {cause}"), fix.unwrap_or_default())
    }
}

/// Displays as the advice to give a waiting device up.
pub struct GiveUp<'a>(pub &'a Served);

impl fmt::Display for GiveUp<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fail the I/O that waits: sudo vroomctl serve --give-up /dev/{}", self.0.disk())
    }
}

/// The sole right to serve a drive, or to give its block device up. It ends with its process.
pub struct Reservation {
    host: Host,
    key: DriveKey,
    _lock: File,
}

impl Reservation {
    /// None if another process has it.
    pub fn take(host: &Host, key: &DriveKey) -> Result<Option<Self>> {
        let lock = open_lock_file(host, &format!("serving-{}", key.0))?;
        Ok(lock.try_lock().ok().map(|()| {
            RESERVED.lock().unwrap().push(key.clone());
            Self { host: host.clone(), key: key.clone(), _lock: lock }
        }))
    }

    /// The drive's record, if it has one.
    pub fn load(&self) -> Option<Served> {
        Served::load(&self.host, &self.key)
    }

    /// Replaces the record. It stays when the reservation ends.
    pub fn save(&self, served: &Served) -> Result<()> {
        let write = || {
            let mut draft = Replacement::new(&self.host.path(self.key.file()))?;
            draft.set_mode(0o644)?;
            draft.write_all(&serde_json::to_vec(served)?)?;
            draft.commit()
        };
        Ok(write().context(format!("write {}", self.key.file()))?)
    }

    /// Removes the record of a device that has been deleted. If that fails, `Served::load` ignores
    /// it.
    pub fn forget(&self) {
        let _ = fs::remove_file(self.host.path(self.key.file()));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.lock().unwrap().retain(|key| *key != self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::made_up::machine;

    fn stat(flags: u32, start_time: u32) -> String {
        format!("77 (a) b) S 1 1 1 0 -1 {flags} 0 0 0 0 0 0 0 0 20 0 3 0 {start_time} 0")
    }

    #[test]
    fn a_record_stands_for_as_long_as_its_own_device_does() {
        let (_root, host) = machine(&[
            ("sys/class/ublk-char/ublkc3/dev", ""),
            ("sys/class/block/ublkb3/dev", ""),
            ("proc/self/stat", &stat(0, 500)),
            ("proc/77/stat", ""),
        ]);
        let key = DriveKey::of_settings("a record stands");
        let reservation = Reservation::take(&host, &key).unwrap().unwrap();
        reservation.save(&Served::here(&host, "emu", 3, ().into())).unwrap();
        assert!(Reservation::take(&host, &key).unwrap().is_none());
        assert!(Served::ensure_not(&host, &key).is_ok());
        drop(reservation);
        assert_eq!(DriveKey::behind(&host, "ublkb3").as_ref(), Some(&key));

        let served = Served::load(&host, &key).unwrap();
        for (stat, (state, threads, pending), expected) in [
            (stat(0, 500), ("S", 3, 0), ServerState::Running),
            (stat(0, 500), ("R", 3, 0x100), ServerState::Ending),
            (stat(4, 500), ("Z", 2, 0), ServerState::Ending),
            (stat(4, 500), ("Z", 1, 0), ServerState::Gone),
            (stat(0, 501), ("S", 3, 0), ServerState::Gone),
        ] {
            let status = format!("State:\t{state}\nThreads:\t{threads}\nShdPnd:\t{pending:016x}");
            fs::write(host.path("/proc/77/stat"), stat).unwrap();
            fs::write(host.path("/proc/77/status"), status).unwrap();
            assert_eq!(served.server(&host), expected);
            assert!(Served::ensure_not(&host, &key).is_err());
        }

        // Somebody else's device has the same number now.
        let directory = host.path("/sys/class/ublk-char/ublkc3");
        fs::rename(&directory, host.path("/kept")).unwrap();
        fs::create_dir(directory).unwrap();
        assert!(Served::ensure_not(&host, &key).is_ok());
    }
}
