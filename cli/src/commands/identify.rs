use serde::Serialize;
use vroom::{DeviceName, Error, Inventory, NamespaceInfo, units::format_size};

use crate::{
    output::{Format, columns, grouped},
    target::{Description, TargetArgs},
};

/// Show a controller and its namespaces
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl identify 0000:01:00.0 -o json")]
pub struct Args {
    /// A PCI address, /dev/nvme0n1 or emu [default: emu]
    device: Option<DeviceName>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(Serialize)]
struct Identity {
    target: Description,
    #[serde(flatten)]
    inventory: Inventory,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let selection = self.target.select(self.device)?.or_emulator()?;
        let [name] = &selection.devices[..] else {
            return Err(
                Error::invalid("the profile lists several devices", "name one of them").into()
            );
        };
        let drive = selection.open(0)?.remove(0);
        let mut inventory = drive.inventory().clone();
        inventory.namespaces.retain(|info| drive.named_namespace().is_none_or(|id| id == info.id));
        let queues =
            format!("up to {} pairs, each {} deep", drive.max_queue_pairs(), drive.max_depth());
        let identity = Identity { target: Description::of(&drive, name), inventory };
        format.print(&identity, |identity| text(identity, queues))
    }
}

fn text(Identity { target, inventory }: &Identity, queues: String) -> String {
    let controller = &inventory.controller;
    let [major, minor, tertiary] = controller.version();
    let optional =
        [(controller.can_trim(), "trim"), (controller.can_write_zeroes(), "write zeroes")];
    let optional = optional.into_iter().filter_map(|(present, name)| present.then_some(name));
    let commands: Vec<_> = ["read", "write", "flush"].into_iter().chain(optional).collect();
    let facts = [
        ("Device", format!("{} ({})", target.device, target.access())),
        ("Model", controller.model()),
        ("Serial", controller.serial()),
        ("Firmware", controller.firmware()),
        (
            "NVMe version",
            if major == 0 { "before 1.2".into() } else { format!("{major}.{minor}.{tertiary}") },
        ),
        (
            "Largest transfer",
            controller.max_transfer_bytes().map_or("no limit".into(), format_size),
        ),
        ("I/O queues", queues),
        ("Commands", commands.join(", ")),
        (
            "Write cache",
            if controller.has_volatile_write_cache() { "volatile" } else { "none" }.into(),
        ),
    ];
    let heading = ["Namespace", "Size", "Blocks", "Block size", "I/O"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(inventory.namespaces.iter().map(row)).collect();
    columns("", &facts.map(|(name, value)| [name.to_owned(), value])) + "\n" + &columns("", &rows)
}

fn row(info: &NamespaceInfo) -> [String; 5] {
    let size = |bytes: Option<u64>| bytes.map_or("unknown".into(), format_size);
    [
        info.id.to_string(),
        size(info.bytes()),
        grouped(info.identity.blocks()),
        size(info.block_bytes().map(u64::from)),
        info.unsupported.as_ref().map_or("supported".into(), |reason| format!("refused: {reason}")),
    ]
}
