//! The vfio backend: VFIO groups that share one type 1 container.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ffi::CString,
    fs::File,
    io,
    mem::offset_of,
    ops::Range,
    os::fd::{AsRawFd, FromRawFd},
    ptr::{self, NonNull},
};

use vfio_bindings::bindings::vfio::*;

use super::{
    CONTAINER_NODE, checks, has_errno, held_elsewhere,
    iommu::Iommu,
    open_node,
    vfio_device::{Info, request},
};
use crate::{Context, Host, Iova, Result, pci::Function, protection::Access, sys::ioctl};

const SET_IOMMU: u32 = request(2);
const GROUP_SET_CONTAINER: u32 = request(4);
const GROUP_GET_DEVICE_FD: u32 = request(6);
const IOMMU_GET_INFO: u32 = request(12);
const IOMMU_MAP_DMA: u32 = request(13);
const IOMMU_UNMAP_DMA: u32 = request(14);

pub(super) struct Container {
    /// The open groups by number. A group can be opened only once, so all of its devices share one
    /// file.
    groups: BTreeMap<u32, File>,
    file: File,
}

impl Container {
    pub fn open(host: &Host) -> Result<Self> {
        Ok(Self { groups: BTreeMap::new(), file: open_node(host, CONTAINER_NODE.as_ref())? })
    }
}

fn join(container: &File, function: &Function, number: u32, is_first: bool) -> Result<File> {
    let group = match open_node(function.host(), format!("/dev/vfio/{number}").as_ref()) {
        Err(error) if has_errno(&error, libc::EBUSY) => return Err(held_elsewhere(function)),
        opened => opened?,
    };
    // SAFETY: this request takes a pointer to the container's descriptor.
    let mut joined = unsafe { ioctl(&group, GROUP_SET_CONTAINER, &mut container.as_raw_fd()) };
    if is_first && joined.is_ok() {
        // Ask for version 2 of the type 1 IOMMU, because version 1 may unmap more or less than it
        // is told to.
        let kind = ptr::without_provenance_mut::<u8>(VFIO_TYPE1v2_IOMMU as usize);
        // SAFETY: this request takes a number.
        joined = unsafe { ioctl(container, SET_IOMMU, kind) };
    }
    joined.context(format!("attach IOMMU group {number}")).map_err(|error| {
        if has_errno(&error, libc::EPERM) {
            checks::explain_refused_attach(function)
        } else {
            error
        }
    })?;
    Ok(group)
}

impl Iommu for Container {
    fn attach(&mut self, function: &Function) -> Result<File> {
        let number = checks::iommu_group(function)?;
        let is_first = self.groups.is_empty();
        let group = match self.groups.entry(number) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(join(&self.file, function, number, is_first)?),
        };
        let name = CString::new(function.address().to_string()).expect("an address has no NUL");
        // SAFETY: this request reads a C string.
        let fd = unsafe { ioctl(&*group, GROUP_GET_DEVICE_FD, name.as_ptr().cast_mut()) }
            .context(format!("open {} through VFIO", function.address()))?;
        // SAFETY: the request returned a new descriptor, which nothing else owns.
        Ok(unsafe { File::from_raw_fd(fd) })
    }

    fn usable_ranges(&self) -> io::Result<Vec<Range<Iova>>> {
        // SAFETY: this request takes a `vfio_iommu_type1_info`.
        let info = unsafe { Info::query(&self.file, IOMMU_GET_INFO, 0) }?;
        let link = offset_of!(vfio_iommu_type1_info, cap_offset);
        let ranges = info
            .pairs(link, VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE)
            .ok_or_else(|| io::Error::other("the kernel reports none; Linux 5.4 and later do"))?;
        Ok(ranges.into_iter().map(|(first, last)| first..last.saturating_add(1)).collect())
    }

    fn map(&self, memory: NonNull<[u8]>, iova: Iova, access: Access) -> io::Result<()> {
        let mut map = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags: access.flags(VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE),
            vaddr: memory.as_ptr().expose_provenance() as u64,
            iova,
            size: memory.len() as u64,
        };
        // SAFETY: the argument is the structure that this request takes.
        unsafe { ioctl(&self.file, IOMMU_MAP_DMA, &mut map) }.map(drop)
    }

    fn unmap(&self, iova: Iova, bytes: u64) -> io::Result<u64> {
        let argsz = size_of::<vfio_iommu_type1_dma_unmap>() as u32;
        let mut unmap =
            vfio_iommu_type1_dma_unmap { argsz, iova, size: bytes, ..Default::default() };
        // SAFETY: the argument is the structure that this request takes.
        unsafe { ioctl(&self.file, IOMMU_UNMAP_DMA, &mut unmap) }?;
        Ok(unmap.size)
    }
}
