//! Made-up machines for tests.

use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;
use vroom_dma::Host;

/// The sysfs path that replaces the word `DRIVE` in the file paths passed to `machine`.
const DRIVE: &str = "sys/bus/pci/devices/0000:01:00.0";

/// Creates a fake machine in a temporary directory. Each pair in `files` is a path and its content.
/// A content of `-> TARGET` makes a symbolic link.
pub fn machine(files: &[(&str, &str)]) -> (TempDir, Host) {
    let root = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = root.path().join(path.replace("DRIVE", DRIVE));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match content.strip_prefix("-> ") {
            Some(target) => symlink(target, path).unwrap(),
            None => fs::write(path, content).unwrap(),
        }
    }
    let host = Host::at(root.path());
    (root, host)
}
