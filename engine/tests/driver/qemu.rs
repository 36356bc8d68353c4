//! The suite on QEMU's controller, through the guest kernel's backends.

use vroom::{
    BackendKind::{self, *},
    Choice::Exactly,
    DeviceName, DriveSet,
    PageSize::{self, *},
    Target,
    dma::Host,
    setup::{self, BindOptions, Binding},
};
use vroom_guest::{Machine, address, disk};

use crate::*;

fn run_suite(backend: BackendKind, page_size: PageSize) {
    let (backend, page_size) = (Exactly(backend), Exactly(page_size));
    let devices = [0, 1].map(|index| address(index).parse::<DeviceName>().unwrap());
    let options =
        BindOptions { backend, page_size, memory_bytes: Some(24 << 20), ..Default::default() };
    Binding::plan(&Host::live(), &devices, &options).unwrap().apply(|_| Ok(())).unwrap();

    let mut set = DriveSet::new();
    let [narrow, wide] = devices
        .clone()
        .map(|device| set.open(&Target { backend, page_size, ..device.into() }).unwrap());
    assert_eq!(
        (wide.backend(), Some(wide.domain().page_size())),
        (backend.explicit(), page_size.explicit())
    );
    let rig = Rig { narrow, wide };
    macro_rules! run {
        ($($name:ident),*) => {$(
            println!("{backend} with {page_size} pages: {}", stringify!($name));
            suite::$name(&rig);
            rig.assert_needed_no_recovery();
        )*};
    }
    whole_suite!(run);
    drop((rig, set));
    setup::unbind(&Host::live(), &devices).unwrap();
}

fn on(options: &[&str], pairs: &[(BackendKind, PageSize)]) {
    let mut machine = Machine::default().options(options);
    if pairs.iter().any(|(_, page_size)| *page_size == Size1G) {
        machine = machine.options(&["--memory", "5G", "--append", "hugepagesz=1G hugepages=2"]);
    }
    machine
        .controller(&format!("mdts=3,max_ioqpairs={QUEUE_PAIRS}"))
        .namespace(NAMESPACE_BYTES, &format!("nsid={SMALL_BLOCKS}"))
        .namespace(
            NAMESPACE_BYTES,
            &format!("nsid={LARGE_BLOCKS},logical_block_size=4096,physical_block_size=4096"),
        )
        .namespace(NAMESPACE_BYTES, &format!("nsid={WITH_METADATA},ms=8"))
        .namespace(NAMESPACE_BYTES, &format!("nsid={ZONED},zoned=on,zoned.zone_size=4M"))
        .controller("mdts=0")
        .namespace(NAMESPACE_BYTES, "")
        .run(|| {
            disk(0, LARGE_BLOCKS);
            disk(1, 1);
            pairs.iter().for_each(|&(backend, page_size)| run_suite(backend, page_size));
        });
}

#[test]
fn vfio_with_every_page_size() {
    on(&[], &[(Vfio, Size4K), (Vfio, Size2M), (Vfio, Size1G)]);
}

#[test]
fn iommufd_with_every_page_size() {
    on(&[], &[(Iommufd, Size4K), (Iommufd, Size2M), (Iommufd, Size1G)]);
}

#[test]
fn phys_with_both_page_sizes() {
    on(&[], &[(Phys, Size2M), (Phys, Size1G)]);
}

#[test]
fn a_48_bit_intel_iommu() {
    on(&["--iommu", "intel48"], &[(Iommufd, Size2M)]);
}

#[test]
fn an_amd_iommu() {
    on(&["--iommu", "amd"], &[(Vfio, Size4K)]);
}

#[test]
fn no_iommu() {
    on(&["--iommu", "none"], &[(Phys, Size2M)]);
}

#[test]
fn debians_own_kernel() {
    on(&["--stock-kernel"], &[(Vfio, Size2M)]);
}
