//! Devices opened through their own VFIO nodes, in one IOMMUFD address space.

use std::{fs::File, io, ops::Range, os::fd::AsRawFd, ptr::NonNull};

use iommufd_bindings::*;
use vfio_bindings::bindings::vfio::{vfio_device_attach_iommufd_pt, vfio_device_bind_iommufd};

use super::{
    IOMMUFD_NODE, Node, checks, has_errno, held_elsewhere, iommu::Iommu, open_node, vfio_device,
};
use crate::{Context, Host, Iova, PageSize, Result, pci::Function, protection::Access, sys::ioctl};

const DEVICE_BIND_IOMMUFD: u32 = vfio_device::request(18);
const DEVICE_ATTACH_IOMMUFD_PT: u32 = vfio_device::request(19);

pub(super) struct Ioas {
    file: File,
    id: u32,
}

/// Issues an IOMMUFD command, filling in the structure's size.
macro_rules! command {
    ($file:expr, $number:ident, $name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let size = size_of::<$name>() as u32;
        #[allow(clippy::needless_update, reason = "only some structures have further fields")]
        let mut argument = $name { size, $($field $(: $value)?,)* ..Default::default() };
        // SAFETY: every use below pairs a command with its own structure, whose pointers are live.
        unsafe { ioctl($file, (IOMMUFD_TYPE as u32) << 8 | $number, &mut argument) }
            .map(|_| argument)
    }};
}

impl Ioas {
    pub fn open(host: &Host, page_size: PageSize) -> Result<Self> {
        if !host.exists(IOMMUFD_NODE) {
            return Err(checks::no_iommufd());
        }
        let file = open_node(host, IOMMUFD_NODE.as_ref())?;
        let id = command!(&file, IOMMUFD_CMD_IOAS_ALLOC, iommu_ioas_alloc {})
            .context("create an IOMMUFD address space")?
            .out_ioas_id;
        command!(
            &file,
            IOMMUFD_CMD_OPTION,
            iommu_option {
                option_id: iommufd_option_IOMMU_OPTION_HUGE_PAGES,
                op: iommufd_option_ops_IOMMU_OPTION_OP_SET as u16,
                object_id: id,
                val64: page_size.is_huge().into(),
            }
        )
        .context("choose the IOMMU's page size")?;
        Ok(Self { file, id })
    }
}

impl Iommu for Ioas {
    fn attach(&mut self, function: &Function) -> Result<File> {
        let host = function.host();
        let node = Node::Cdev.path(function).filter(|path| host.exists(path));
        let device = open_node(host, &node.ok_or_else(checks::no_iommufd)?)?;

        let mut bind = vfio_device_bind_iommufd {
            argsz: size_of::<vfio_device_bind_iommufd>() as u32,
            iommufd: self.file.as_raw_fd(),
            ..Default::default()
        };
        // SAFETY: the argument is the structure that this request takes.
        let bound = unsafe { ioctl(&device, DEVICE_BIND_IOMMUFD, &mut bind) };
        if let Err(error) = bound.context(format!("bind {} to IOMMUFD", function.address())) {
            // Close the device node first, so that the error does not list this process among the
            // device's holders.
            drop(device);
            // EBUSY means that another process has the group open, and EINVAL that another has
            // bound this same node.
            if has_errno(&error, libc::EBUSY) || has_errno(&error, libc::EINVAL) {
                return Err(held_elsewhere(function));
            }
            let refused = has_errno(&error, libc::EPERM);
            return Err(if refused { checks::explain_refused_attach(function) } else { error });
        }

        let mut attach = vfio_device_attach_iommufd_pt {
            argsz: size_of::<vfio_device_attach_iommufd_pt>() as u32,
            pt_id: self.id,
            ..Default::default()
        };
        // SAFETY: the argument is the structure that this request takes.
        unsafe { ioctl(&device, DEVICE_ATTACH_IOMMUFD_PT, &mut attach) }
            .context(format!("attach {} to its address space", function.address()))?;
        Ok(device)
    }

    fn usable_ranges(&self) -> io::Result<Vec<Range<Iova>>> {
        let mut ranges = [iommu_iova_range::default(); 256];
        let answer = command!(
            &self.file,
            IOMMUFD_CMD_IOAS_IOVA_RANGES,
            iommu_ioas_iova_ranges {
                ioas_id: self.id,
                num_iovas: ranges.len() as u32,
                allowed_iovas: ranges.as_mut_ptr() as u64,
            }
        )?;
        let reported = ranges.iter().take(answer.num_iovas as usize);
        Ok(reported.map(|range| range.start..range.last.saturating_add(1)).collect())
    }

    fn map(&self, memory: NonNull<[u8]>, iova: Iova, access: Access) -> io::Result<()> {
        command!(
            &self.file,
            IOMMUFD_CMD_IOAS_MAP,
            iommu_ioas_map {
                // Pass a fixed IOVA, because one that the kernel chose would not be aligned for 1
                // GiB pages.
                flags: iommufd_ioas_map_flags_IOMMU_IOAS_MAP_FIXED_IOVA
                    | access.flags(
                        iommufd_ioas_map_flags_IOMMU_IOAS_MAP_READABLE,
                        iommufd_ioas_map_flags_IOMMU_IOAS_MAP_WRITEABLE
                    ),
                ioas_id: self.id,
                user_va: memory.as_ptr().expose_provenance() as u64,
                length: memory.len() as u64,
                iova,
            }
        )
        .map(drop)
    }

    fn unmap(&self, iova: Iova, bytes: u64) -> io::Result<u64> {
        command!(
            &self.file,
            IOMMUFD_CMD_IOAS_UNMAP,
            iommu_ioas_unmap { ioas_id: self.id, iova, length: bytes }
        )
        .map(|answer| answer.length)
    }
}
