//! Feature settings that last until `unbind`. Closing a drive resets the drive, so the settings are
//! recorded here and applied again each time the drive is opened.
//!
//! Each bound drive has one file of settings, owned by the user that the drive was given to. Only
//! the process that holds the drive writes the file, so no lock is needed.

use std::{
    fs::{File, Permissions},
    io,
    os::unix::fs::{FileExt, PermissionsExt, fchown},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use vroom_dma::{
    Context, Host,
    pci::{Function, PciAddress},
};
use vroom_error::{Error, Result};
use vroom_spec::Feature;

use crate::run_directory::{self, DIRECTORY};

/// The size to which a settings file is padded, so that one write replaces all of the old content.
const FILE_BYTES: usize = 4096;

/// The setting of one NVMe feature. The values are command dword 11 of Set Features.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Setting {
    /// The feature identifier (FID).
    pub id: u8,
    /// The value to set.
    pub value: u32,
    /// The value before our first change, which `unbind` restores.
    pub original: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    binding_id: Option<u64>,
    settings: Vec<Setting>,
}

fn name(address: PciAddress) -> String {
    format!("features-{address}")
}

fn path(host: &Host, address: PciAddress) -> PathBuf {
    host.path(DIRECTORY).join(name(address))
}

/// Whether the drive has a settings file, which shows that we bound it even if the journal is lost.
pub(crate) fn exist_for(host: &Host, address: PciAddress) -> bool {
    path(host, address).exists()
}

/// Creates the drive's feature settings file if it does not exist, and makes the user `uid` its
/// owner.
pub(crate) fn create(function: &Function, uid: Option<u32>) -> Result<()> {
    let path = path(function.host(), function.address());
    let create = || {
        let file = File::options().append(true).create(true).open(&path)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        fchown(&file, uid, None)
    };
    Ok(create().context(format!("create {}", path.display()))?)
}

pub(crate) fn remove(host: &Host, address: PciAddress) {
    // Failing to remove the file is harmless. Its `binding_id` no longer matches, so the file is
    // ignored from now on.
    let _ = run_directory::remove(host, &name(address));
}

/// Loads the feature settings that were saved since the drive was last bound. Features that vroom
/// never saves are left out, because a user can edit the file and this process may be root.
pub fn load(function: &Function) -> Vec<Setting> {
    let text = run_directory::read(function.host(), &name(function.address())).ok();
    let content = text.and_then(|text| serde_json::from_slice::<Content>(&text).ok());
    let current = content.filter(|content| content.binding_id == function.binding_id());
    let mut settings = current.unwrap_or_default().settings;
    settings.retain(|setting| Feature(setting.id).is_kept_until_unbind());
    settings
}

/// Replaces the drive's saved feature settings. They apply until the drive is unbound.
pub fn save(function: &Function, settings: Vec<Setting>) -> Result<()> {
    let address = function.address();
    let content = Content { binding_id: function.binding_id(), settings };
    let write = || {
        let file = File::options().write(true).open(path(function.host(), address))?;
        let mut text = serde_json::to_vec(&content)?;
        text.resize(FILE_BYTES, b' ');
        file.write_all_at(&text, 0)?;
        // Also update the copy of the file that is kept out of swap. Only root can do that, so a
        // failure is ignored: readers then use the file itself.
        let _ = run_directory::update_copy(function.host(), &name(address));
        Ok(())
    };
    write().map_err(|error: io::Error| {
        Error::not_ready(
            format!(
                "cannot record the setting in {DIRECTORY}, so it would be lost at exit: {error}"
            ),
            format!("save it in the drive, or first: sudo vroomctl bind {address} --user $USER"),
        )
    })
}
