use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{Error, units};

/// The size of the pages behind DMA memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PageSize {
    /// Ordinary memory.
    #[serde(rename = "4k")]
    Size4K,
    /// 2 MiB hugepages.
    #[serde(rename = "2m")]
    Size2M,
    /// 1 GiB hugepages.
    #[serde(rename = "1g")]
    Size1G,
}

impl PageSize {
    /// Every size, smallest first.
    pub const ALL: [Self; 3] = [Self::Size4K, Self::Size2M, Self::Size1G];

    /// The size in bytes.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Size4K => 4 << 10,
            Self::Size2M => 2 << 20,
            Self::Size1G => 1 << 30,
        }
    }

    /// The largest page size to which both `start` and `bytes` are aligned. If there is none, 4
    /// KiB.
    pub fn largest_for(start: usize, bytes: usize) -> Self {
        let is_whole = |size: &Self| (start | bytes).is_multiple_of(size.bytes());
        Self::ALL.into_iter().rfind(is_whole).unwrap_or(Self::Size4K)
    }

    /// Whether these pages come from the kernel's hugepage pools.
    pub fn is_huge(self) -> bool {
        self != Self::Size4K
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Size4K => "4k",
            Self::Size2M => "2m",
            Self::Size1G => "1g",
        })
    }
}

impl FromStr for PageSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bytes = units::parse_size(text).ok();
        let size = Self::ALL.into_iter().find(|size| Some(size.bytes() as u64) == bytes);
        size.ok_or_else(|| {
            Error::malformed(format!("{text:?} is not a page size; use 4k, 2m or 1g"))
        })
    }
}
