//! Where the journal and the locks are kept. It goes at a reboot, as all bindings do.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
};

use vroom_dma::{Context, Host};
use vroom_error::Result;

pub(crate) const DIRECTORY: &str = "/run/vroom";

/// An empty file that only root can open, so that no other user can hold its lock.
pub(super) fn open_lock_file(host: &Host, name: &str) -> Result<File> {
    let open = || {
        let directory = host.path(DIRECTORY);
        fs::create_dir_all(&directory)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
        File::options().append(true).create(true).mode(0o600).open(directory.join(name))
    };
    Ok(open().context(format!("open {DIRECTORY}/{name}"))?)
}
