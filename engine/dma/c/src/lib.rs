//! The C library `libvroomdma.so`. The header `vroomdma.h` documents each function, and what its
//! caller must guarantee.

#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc)]

use std::{
    cell::RefCell,
    collections::{BTreeMap, btree_map::Entry},
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    os::fd::BorrowedFd,
    ptr::{self, NonNull},
    sync::{Arc, Mutex},
};

use vroom_dma::{
    Error, Host, Iova, Mapping, PageSize, Result,
    backend::{AddressSpace, PciDevice},
    pci::Function,
    protection::Access,
};

pub struct Domain {
    space: Arc<AddressSpace>,
    mappings: Mappings,
}

/// The length of each mapping that `vroom_dma_map` has made, by its address.
#[derive(Default)]
struct Mappings(Mutex<BTreeMap<Iova, u64>>);

impl Mappings {
    /// Calls `unmap` with the length of the mapping at `iova`, and then forgets the mapping. If
    /// `unmap` fails, the mapping is kept, so that the caller can try again.
    fn remove(&self, iova: Iova, unmap: impl FnOnce(u64) -> Result<()>) -> Result<()> {
        let mut all = self.0.lock().unwrap();
        let missing = || Error::malformed(format!("no mapping starts at {iova:#x}"));
        unmap(*all.get(&iova).ok_or_else(missing)?)?;
        all.remove(&iova);
        Ok(())
    }
}

pub struct Device {
    bars: Mutex<BTreeMap<u32, Mapping>>,
    device: PciDevice,
    _space: Arc<AddressSpace>,
}

thread_local!(static LAST_ERROR: RefCell<CString> = RefCell::default());

/// Runs `call`. If it fails, stores the message for `vroom_last_error` and returns `on_failure`.
fn or_report<T>(on_failure: T, call: impl FnOnce() -> Result<T>) -> T {
    call().unwrap_or_else(|error| {
        LAST_ERROR.set(CString::new(error.to_string()).unwrap_or_default());
        on_failure
    })
}

fn non_null<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| Error::malformed("an argument is NULL"))
}

unsafe fn text(pointer: *const c_char) -> Result<String> {
    // SAFETY: unless it is null, the caller has passed a C string.
    non_null(
        (!pointer.is_null())
            .then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()),
    )
}

#[unsafe(no_mangle)]
pub extern "C" fn vroom_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vroom_domain_open(
    backend: *const c_char,
    address_bits: c_uint,
) -> Option<Box<Domain>> {
    or_report(None, || {
        // SAFETY: the header asks for a C string.
        let backend = unsafe { text(backend) }?.parse()?;
        let space = AddressSpace::open(&Host::live(), backend, PageSize::Size1G, address_bits)?;
        Ok(Some(Box::new(Domain { space: space.into(), mappings: Mappings::default() })))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn vroom_domain_close(_domain: Option<Box<Domain>>) {}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vroom_device_open(
    domain: Option<&Domain>,
    address: *const c_char,
) -> Option<Box<Device>> {
    or_report(None, || {
        let space = &non_null(domain)?.space;
        // SAFETY: the header asks for a C string.
        let address = unsafe { text(address) }?.parse()?;
        let function = Function::find(&Host::live(), address)?;
        if function.driver().as_deref() != Some("vfio-pci") {
            let fix = format!("sudo driverctl --nosave set-override {address} vfio-pci");
            return Err(Error::not_ready(format!("{address} is not bound to vfio-pci"), fix));
        }
        Ok(Some(Box::new(Device {
            bars: Mutex::default(),
            device: space.join(&function)?,
            _space: space.clone(),
        })))
    })
}

/// Dropping the box closes the device's file. The kernel then turns the device's DMA off, and
/// resets it.
#[unsafe(no_mangle)]
pub extern "C" fn vroom_device_close(_device: Option<Box<Device>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn vroom_device_map_bar(
    device: Option<&Device>,
    bar: c_uint,
    bytes: Option<&mut usize>,
) -> *mut c_void {
    or_report(ptr::null_mut(), || {
        let Device { bars, device, .. } = non_null(device)?;
        let mut bars = bars.lock().unwrap();
        let mapping = match bars.entry(bar) {
            Entry::Occupied(mapped) => mapped.into_mut(),
            Entry::Vacant(place) => place.insert(device.map_bar(bar)?),
        };
        *bytes.unwrap_or(&mut 0) = mapping.bytes();
        Ok(mapping.start().as_ptr().cast())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn vroom_device_enable_dma(device: Option<&Device>, enabled: bool) -> c_int {
    or_report(-1, || non_null(device)?.device.set_bus_master(enabled).map(|()| 0))
}

#[unsafe(no_mangle)]
pub extern "C" fn vroom_device_enable_msix(device: Option<&Device>, wanted: c_uint) -> c_int {
    or_report(-1, || Ok(non_null(device)?.device.enable_msix(wanted as usize)? as c_int))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vroom_device_connect_vector(
    device: Option<&Device>,
    vector: c_uint,
    event: c_int,
) -> c_int {
    // SAFETY: unless it is negative, the caller has passed an open descriptor.
    let event = (event >= 0).then(|| unsafe { BorrowedFd::borrow_raw(event) });
    or_report(-1, || non_null(device)?.device.connect_vector(vector as usize, event).map(|()| 0))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vroom_dma_map(
    domain: Option<&Domain>,
    memory: Option<NonNull<u8>>,
    bytes: usize,
    access: c_uint,
    iova: Option<&mut Iova>,
) -> c_int {
    or_report(-1, || {
        let domain = non_null(domain)?;
        let memory = non_null(memory)?;
        let iova = non_null(iova)?;
        let access = *[Access::Read, Access::Write, Access::Both]
            .get(access.wrapping_sub(1) as usize)
            .ok_or_else(|| {
                Error::malformed("access must be VROOM_DEVICE_READS, VROOM_DEVICE_WRITES or both")
            })?;
        if bytes == 0 || !(memory.addr().get() | bytes).is_multiple_of(rustix::param::page_size()) {
            return Err(Error::malformed(
                "the memory must start and end on a page; get it from mmap or aligned_alloc",
            ));
        }
        let page_size = PageSize::largest_for(memory.addr().get(), bytes);
        // SAFETY: the caller lends this memory to its devices.
        *iova = unsafe {
            domain.space.map_memory(NonNull::slice_from_raw_parts(memory, bytes), page_size, access)
        }?;
        domain.mappings.0.lock().unwrap().insert(*iova, bytes as u64);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn vroom_dma_unmap(domain: Option<&Domain>, iova: Iova) -> c_int {
    or_report(-1, || {
        let domain = non_null(domain)?;
        // SAFETY: the mapping is among `mappings`, so `vroom_dma_map` made it.
        let unmap = |bytes| unsafe { domain.space.unmap_memory(iova, bytes) };
        domain.mappings.remove(iova, unmap).map(|()| 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unmap_that_has_failed_can_be_tried_again() {
        let mappings = Mappings(Mutex::new([(0x1000, 4096)].into()));
        assert!(mappings.remove(0x1000, |_| Err(Error::malformed("the IOMMU refuses"))).is_err());
        assert!(mappings.remove(0x1000, |_| Ok(())).is_ok());
        assert!(mappings.remove(0x1000, |_| Ok(())).is_err());
    }
}
