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

/// The content is padded to this size, so that one write replaces all of it.
const FILE_BYTES: usize = 4096;

/// One feature, with dword 11 of its Set Features.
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

/// Makes the file unless it is there, and gives it to the drive's user.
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

/// The settings that are kept for this binding of the drive. A user can edit the file, and root may
/// be the reader, so this leaves out any feature of a kind that vroom never keeps.
pub fn load(function: &Function) -> Vec<Setting> {
    let text = run_directory::read(function.host(), &name(function.address())).ok();
    let content = text.and_then(|text| serde_json::from_slice::<Content>(&text).ok());
    let current = content.filter(|content| content.binding_id == function.binding_id());
    let mut settings = current.unwrap_or_default().settings;
    settings.retain(|setting| Feature(setting.id).is_kept_until_unbind());
    settings
}

/// Replaces the settings that are kept for this binding of the drive.
pub fn save(function: &Function, settings: Vec<Setting>) -> Result<()> {
    let address = function.address();
    let content = Content { binding_id: function.binding_id(), settings };
    let write = || {
        let file = File::options().write(true).open(path(function.host(), address))?;
        let mut text = serde_json::to_vec(&content)?;
        text.resize(FILE_BYTES, b' ');
        file.write_all_at(&text, 0)?;
        // Only root can update the unswappable copy. Without a copy, readers use the file itself.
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
