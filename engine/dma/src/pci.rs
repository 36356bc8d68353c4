//! What sysfs says about a PCI device.

use std::{fs, ops::Range, os::unix::fs::MetadataExt, path::PathBuf};

pub use vroom_base::PciAddress;

use crate::{Error, Host, Result};

const DEVICES: &str = "/sys/bus/pci/devices";

/// A PCI function that is present in the machine.
#[derive(Clone, Debug)]
pub struct Function {
    host: Host,
    address: PciAddress,
}

impl Function {
    /// Looks `address` up.
    pub fn find(host: &Host, address: PciAddress) -> Result<Self> {
        let function = Self { host: host.clone(), address };
        if host.exists(function.path("")) {
            Ok(function)
        } else {
            Err(Error::NoSuchDevice(address.to_string()))
        }
    }

    /// Every PCI function in the machine, sorted by address.
    pub fn all(host: &Host) -> Vec<Self> {
        Self::listed_in(host, DEVICES.into())
    }

    fn listed_in(host: &Host, directory: PathBuf) -> Vec<Self> {
        let addresses = host.list(directory).into_iter().filter_map(|name| name.parse().ok());
        addresses.map(|address| Self { host: host.clone(), address }).collect()
    }

    /// The machine that the function is in.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The function's PCI address.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// The path of one of the function's sysfs attributes.
    pub fn path(&self, attribute: &str) -> PathBuf {
        format!("{DEVICES}/{}/{attribute}", self.address).into()
    }

    /// The text of one of the function's sysfs attributes.
    pub fn read(&self, attribute: &str) -> Option<String> {
        self.host.read(self.path(attribute))
    }

    /// Disables each of the link's power-saving (ASPM) states that the kernel has enabled.
    pub fn disable_link_power_saving(&self) -> Result<()> {
        let states = ["link/l0s_aspm", "link/l1_aspm"].into_iter();
        let mut enabled = states.filter(|state| self.read(state).as_deref() == Some("1"));
        enabled.try_for_each(|state| self.host().write(self.path(state), "0"))
    }

    /// Class, subclass and programming interface, as in `0x010802`.
    pub fn class(&self) -> Option<u32> {
        u32::from_str_radix(self.read("class")?.trim_start_matches("0x"), 16).ok()
    }

    /// The function's vendor ID and device ID.
    pub fn ids(&self) -> Option<(u16, u16)> {
        let id = |name| u16::from_str_radix(self.read(name)?.trim_start_matches("0x"), 16).ok();
        id("vendor").zip(id("device"))
    }

    /// The address range of BAR `index`, if the function has that BAR.
    pub fn bar_range(&self, index: u32) -> Option<Range<u64>> {
        let resources = self.read("resource")?;
        let mut fields = resources.lines().nth(index as usize)?.split(' ');
        let mut next = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        let first = next()?;
        let last = next()?;
        (last > first).then_some(first..last.saturating_add(1))
    }

    /// The kernel driver that the function is bound to.
    pub fn driver(&self) -> Option<String> {
        self.host.link_name(self.path("driver"))
    }

    /// The only driver that may bind to the function. It is empty if any driver may.
    pub fn driver_override(&self) -> String {
        self.read("driver_override").filter(|name| name != "(null)").unwrap_or_default()
    }

    /// A number that changes each time a driver is bound to the function.
    pub fn binding_id(&self) -> Option<u64> {
        Some(fs::symlink_metadata(self.host.path(self.path("driver"))).ok()?.ino())
    }

    /// The function's NUMA node, if the firmware names one.
    pub fn numa_node(&self) -> Option<u32> {
        self.read("numa_node")?.parse().ok()
    }

    /// The function's IOMMU group, if an IOMMU is active.
    pub fn iommu_group(&self) -> Option<u32> {
        // VFIO's no-IOMMU mode makes up groups that translate nothing.
        if self.read("iommu_group/name").as_deref() == Some("vfio-noiommu") {
            return None;
        }
        self.host.link_name(self.path("iommu_group"))?.parse().ok()
    }

    /// The other functions in the same IOMMU group.
    pub fn group_neighbours(&self) -> Vec<Self> {
        let mut members = Self::listed_in(&self.host, self.path("iommu_group/devices"));
        members.retain(|member| member.address != self.address);
        members
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_address() {
        for text in ["0000:0a:1f.7", "0A:1F.7", "0000.0a.1f.7", "a.1f.7"] {
            assert_eq!(text.parse::<PciAddress>().unwrap().to_string(), "0000:0a:1f.7");
        }
        assert!("10000:01:00.0".parse::<PciAddress>().unwrap().is_behind_vmd());
    }

    #[test]
    fn a_cut_off_address_is_never_read_as_another_one() {
        for text in ["0000:01:00", "0000.01.00", "01:00", "01:20.0", "01:00.8", "+1:00.0", ""] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }
}
