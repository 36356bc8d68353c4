use serde::Serialize;
use vroom::{
    PciAddress,
    dma::{Host, backend::checks, pci::Function},
    setup::{self, Journal, KernelView, Usage},
    units::format_size,
};

use crate::output::{Format, table};

/// Show every NVMe drive, and who uses it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl list")]
pub struct Args {}

#[derive(Serialize)]
struct Listing {
    drives: Vec<Entry>,
}

#[derive(Serialize)]
struct Entry {
    address: PciAddress,
    model: Option<String>,
    serial: Option<String>,
    size: Option<u64>,
    driver: Option<String>,
    block_devices: Vec<String>,
    numa_node: Option<u32>,
    iommu_group: Option<u32>,
    link: Option<String>,
    /// Whether it was bound with `--destroy`.
    writable: bool,
    used_by: Vec<String>,
    /// False if a use could have been missed, as without root.
    used_by_is_complete: bool,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let host = Host::live();
        let journal = Journal::load(&host);
        let drives = setup::controllers(&host).iter().map(|each| entry(each, &journal)).collect();
        format.print(&Listing { drives }, text)
    }
}

fn entry(function: &Function, journal: &Journal) -> Entry {
    let (view, record) = (KernelView::of(function), journal.record(function));
    let disks = view.as_ref().map_or(&[][..], |view| &view.disks);
    let identity = match (&view, record) {
        (Some(view), _) => {
            Some((&view.model, &view.serial, disks.iter().map(|disk| disk.bytes).sum()))
        }
        (None, Some(record)) => Some((&record.model, &record.serial, record.bytes)),
        (None, None) => None,
    };
    let usage = Usage::of(function, journal);
    Entry {
        address: function.address(),
        model: identity.map(|known| known.0.clone()),
        serial: identity.map(|known| known.1.clone()),
        size: identity.map(|known| known.2),
        driver: function.driver(),
        block_devices: disks.iter().map(|disk| format!("/dev/{}", disk.name)).collect(),
        numa_node: function.numa_node(),
        iommu_group: function.iommu_group(),
        link: checks::link(function, "current"),
        writable: record.is_some_and(|record| record.may_destroy),
        used_by: usage.describe(),
        used_by_is_complete: usage.is_certain(),
    }
}

fn text(listing: &Listing) -> String {
    if listing.drives.is_empty() {
        return "This machine has no NVMe drive. `vroomctl bench` runs on the emulator.".into();
    }
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|known| known.to_string()).filter(|text| !text.is_empty()).unwrap_or("-".into())
    }
    let row = |drive: &Entry| {
        let writable = if drive.writable { " (writable)" } else { "" };
        [
            drive.address.to_string(),
            cell(drive.model.as_ref()),
            cell(drive.serial.as_ref()),
            cell(drive.size.map(format_size)),
            cell(drive.driver.as_ref()) + writable,
            cell(Some(drive.block_devices.join(" "))),
            cell(drive.numa_node),
            cell(drive.iommu_group),
            cell(drive.link.as_ref()),
            match drive.used_by.is_empty() && !drive.used_by_is_complete {
                true => "nothing that this user can see".into(),
                false => cell(Some(drive.used_by.join("; "))),
            },
        ]
    };
    let heading = [
        "Address", "Model", "Serial", "Size", "Driver", "Disks", "NUMA", "Group", "Link", "Used by",
    ];
    table(heading, listing.drives.iter().map(row))
}
