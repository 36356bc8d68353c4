use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::HostError;

/// A PCI function's address, such as `0000:01:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl PciAddress {
    /// Whether the device is behind Intel's Volume Management Device (VMD). All devices behind one
    /// VMD share one identity for DMA.
    pub fn is_behind_vmd(self) -> bool {
        self.domain > 0xffff
    }
}

impl FromStr for PciAddress {
    type Err = HostError;

    /// Accepts colons or dots between the parts. A missing domain is taken as 0.
    fn from_str(text: &str) -> Result<Self, HostError> {
        let hex = |part: &str| {
            let digits_only = part.bytes().all(|byte| byte.is_ascii_hexdigit());
            u32::from_str_radix(part, 16).ok().filter(|_| digits_only)
        };
        // Require a dot before the function number. Otherwise, `0000:01:00` would be parsed as
        // `00:01.0`.
        let parts = text.rsplit_once('.').and_then(|(rest, function)| {
            rest.split([':', '.']).chain([function]).map(hex).collect::<Option<Vec<_>>>()
        });
        let (domain, bus, device, function) = match parts.as_deref() {
            Some(&[bus, device, function]) if !text.starts_with("0000") => {
                (0, bus, device, function)
            }
            Some(&[domain, bus, device, function]) => (domain, bus, device, function),
            _ => (0, u32::MAX, 0, 0),
        };
        if bus > 0xff || device > 0x1f || function > 7 {
            let message = format!("{text:?} is not a PCI address; write it like 0000:01:00.0");
            return Err(HostError::malformed(message));
        }
        Ok(Self { domain, bus: bus as u8, device: device as u8, function: function as u8 })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}

impl From<PciAddress> for String {
    fn from(address: PciAddress) -> Self {
        address.to_string()
    }
}

impl TryFrom<String> for PciAddress {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}
