//! What `bind` has changed. It lives in `/run`, so it goes at a reboot, as the changes do.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
};

use serde::{Deserialize, Serialize};

use crate::{
    PageSize, PciAddress, Result,
    dma::{Context, Host, pci::Function, setup::Change},
};

const DIRECTORY: &str = "/run/vroom";
const FILE: &str = "/run/vroom/bound.json";
const LOCK: &str = "/run/vroom/lock";

/// The drives that are bound, and the changes that were made for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    pub(super) drives: BTreeMap<PciAddress, Record>,
    /// Oldest first. A change is undone when the last drive that relies on it is unbound.
    pub(super) changes: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub change: Change,
    pub drives: BTreeSet<PciAddress>,
}

/// One bound drive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Its model.
    pub model: String,
    /// Its serial number.
    pub serial: String,
    /// The size of all its namespaces.
    pub bytes: u64,
    /// Whether it was bound for the phys backend.
    pub is_phys: bool,
    /// The page size that it was bound for.
    pub page_size: PageSize,
    /// Whether its serial number was given with `--destroy`.
    pub may_destroy: bool,
    pub(super) memory_bytes: u64,
    /// How many block devices the kernel had for it.
    pub(super) disks: usize,
    pub(super) binding_id: Option<u64>,
}

impl Journal {
    /// Reads the journal, which needs no root.
    pub fn load(host: &Host) -> Result<Self> {
        let parsed = match fs::read(host.path(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        Ok(parsed.context(format!("read {FILE}"))?)
    }

    /// The record of `function`, unless it has been rebound by other means since: the drive may
    /// have gained data then, so consent must not carry over.
    pub fn record(&self, function: &Function) -> Option<&Record> {
        let record = self.drives.get(&function.address())?;
        (record.binding_id.is_some() && record.binding_id == function.binding_id())
            .then_some(record)
    }

    /// Keeps every other `bind` and `unbind` waiting until the file is dropped.
    pub(super) fn lock(host: &Host) -> Result<File> {
        let open = || {
            fs::create_dir_all(host.path(DIRECTORY))?;
            fs::set_permissions(host.path(DIRECTORY), Permissions::from_mode(0o755))?;
            let file =
                File::options().append(true).create(true).mode(0o600).open(host.path(LOCK))?;
            file.lock().map(|()| file)
        };
        Ok(open().context(format!("lock {LOCK}"))?)
    }

    pub(super) fn save(&self, host: &Host) -> Result<()> {
        let (path, draft) = (host.path(FILE), host.path(FILE).with_extension("new"));
        let write = || {
            fs::write(&draft, serde_json::to_vec_pretty(self)?)?;
            fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
            fs::rename(&draft, &path)?;
            if self.drives.is_empty() && self.changes.is_empty() {
                fs::remove_file(&path)?;
            }
            Ok::<_, io::Error>(())
        };
        Ok(write().context(format!("write {FILE}"))?)
    }
}
