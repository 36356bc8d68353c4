//! Devices that the kernel itself serves to other machines or to virtual machines.
//!
//! nvmet, LIO's fileio and xen-blkback all open a disk from inside the kernel, and without
//! `O_EXCL`. So neither our own `O_EXCL` open nor a search of /proc would detect that they use the
//! disk.

use std::path::{Path, PathBuf};

use vroom_dma::{Host, Problem, processes::DeviceNumber};

const NVMET_SUBSYSTEMS: &str = "/sys/kernel/config/nvmet/subsystems";
const LIO_BACKSTORES: &str = "/sys/kernel/config/target/core";
const XEN_BACKENDS: &str = "/sys/bus/xen-backend/devices";

pub(crate) struct Export {
    pub device: DeviceNumber,
    /// Which service exports the device, and under what name.
    pub by: String,
}

/// All exports of a machine.
#[derive(Default)]
pub(crate) struct Exports {
    pub found: Vec<Export>,
    /// The reasons why an export could have been missed.
    pub doubts: Vec<Problem>,
}

impl Exports {
    pub fn of(host: &Host) -> Self {
        let mut exports = Self::default();
        for (module, directory) in
            [("nvmet", NVMET_SUBSYSTEMS), ("target_core_mod", LIO_BACKSTORES)]
        {
            if host.exists(format!("/sys/module/{module}")) && !host.exists(directory) {
                exports.doubts.push(Problem::new(
                    format!("{module} is loaded, and its exports cannot be listed"),
                    "mount -t configfs none /sys/kernel/config",
                ));
            }
        }
        exports.add_nvmet(host);
        exports.add_lio(host);
        exports.add_xen(host);
        exports
    }

    fn add_nvmet(&mut self, host: &Host) {
        for (name, subsystem) in children(host, NVMET_SUBSYSTEMS) {
            let namespaces = children(host, subsystem.join("namespaces")).map(|(_, path)| path);
            for export in namespaces.chain([subsystem.join("passthru")]) {
                if let Some(path) = host.read(export.join("device_path")) {
                    self.add_by_path(host, &export, &path, format!("nvmet as {name}"));
                }
            }
        }
    }

    fn add_lio(&mut self, host: &Host) {
        let backstores = children(host, LIO_BACKSTORES).flat_map(|(_, hba)| children(host, hba));
        for (name, backstore) in backstores {
            // Prefer `info`, which names the file that fileio has really opened. `udev_path` holds
            // only the path that targetcli has recorded.
            let info = host.read(backstore.join("info")).unwrap_or_default();
            let opened = info.split_once("File: ").and_then(|(_, rest)| rest.split_once("  Size:"));
            let noted = host.read(backstore.join("udev_path"));
            if let Some(path) = opened.map(|(path, _)| path).or(noted.as_deref()) {
                self.add_by_path(host, &backstore, path, format!("LIO as {name}"));
            }
        }
    }

    fn add_xen(&mut self, host: &Host) {
        for (name, backend) in children(host, XEN_BACKENDS) {
            let device = host.read(backend.join("physical_device")).and_then(|text| {
                let (major, minor) = text.split_once(':')?;
                let [major, minor] = [major, minor].map(|hex| u32::from_str_radix(hex, 16).ok());
                Some(DeviceNumber { is_block: true, major: major?, minor: minor? })
            });
            let by = format!("xen-blkback as {name}");
            self.found.extend(device.map(|device| Export { device, by }));
        }
    }

    /// Records that the device at `path` is exported. configfs shows only the path that the export
    /// was configured with, which may belong to another mount namespace. So if the export is
    /// enabled but `path` does not exist here, this records in `doubts` that an export may have
    /// been missed.
    fn add_by_path(&mut self, host: &Host, directory: &Path, path: &str, by: String) {
        if !path.starts_with('/') {
            return;
        }
        if let Some(device) = DeviceNumber::of_node(&host.path(path)) {
            self.found.push(Export { device, by });
        } else if host.read_number(directory.join("enable")) == Some(1) && !host.exists(path) {
            self.doubts.push(Problem::new(
                format!("{path:?} is exported by {by}, and does not exist here"),
                "disable that export, or run where it was set up",
            ));
        }
    }
}

/// The name and path of each entry in a directory.
fn children<P: AsRef<Path>>(
    host: &Host,
    directory: P,
) -> impl Iterator<Item = (String, PathBuf)> + use<P> {
    host.list(&directory).into_iter().map(move |name| (name.clone(), directory.as_ref().join(name)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::made_up::machine;

    #[test]
    fn each_kind_of_export_is_found_by_its_device_number() {
        const INFO: &str = "Status: ACTIVATED\n  TCM FILEIO ID: 0  File: /dev/my disk  Size: 512";
        let (_root, host) = machine(&[
            ("dev/my disk", "-> /dev/null"),
            ("dev/other", "-> /dev/zero"),
            ("sys/kernel/config/nvmet/subsystems/nqn/namespaces/1/device_path", "/dev/other"),
            ("sys/kernel/config/target/core/fileio_0/opened/info", INFO),
            ("sys/kernel/config/target/core/fileio_0/opened/udev_path", ""),
            ("sys/kernel/config/target/core/user_1/noted/udev_path", "/dev/other"),
            ("sys/bus/xen-backend/devices/vbd-3-51712/physical_device", "103:a"),
            ("sys/bus/xen-backend/devices/vif-3-0/nodename", "backend/vif/3/0"),
        ]);
        let Exports { found, doubts } = Exports::of(&host);
        let found: Vec<_> = found
            .iter()
            .map(|export| (export.by.as_str(), export.device.major, export.device.minor))
            .collect();
        let expected = [
            ("nvmet as nqn", 1, 5),
            ("LIO as opened", 1, 3),
            ("LIO as noted", 1, 5),
            ("xen-blkback as vbd-3-51712", 259, 10),
        ];
        assert_eq!((found, doubts), (expected.to_vec(), Vec::new()));
    }

    #[test]
    fn an_export_that_cannot_be_followed_is_a_doubt() {
        for files in [
            &[("sys/module/nvmet/refcnt", "1")][..],
            &[("sys/module/target_core_mod/refcnt", "1")],
            &[
                ("sys/kernel/config/target/core/fileio_0/a/udev_path", "/dev/elsewhere"),
                ("sys/kernel/config/target/core/fileio_0/a/enable", "1"),
            ],
        ] {
            assert_eq!(Exports::of(&machine(files).1).doubts.len(), 1, "{files:?}");
        }
    }
}
