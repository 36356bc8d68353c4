use vroom::{
    Buffer,
    emulator::{Emulator, Iommu},
};

fn unmap(emulator: &Emulator, live: &Buffer) {
    emulator.bus().unmap(live.iova(), live.len());
    emulator.bus().release(live.iova());
    if let Some(Iommu::Table(iommu)) = emulator.bus().iommu() {
        iommu.unmap(live.iova(), live.len());
    }
}

fn main() {}
