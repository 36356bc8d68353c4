use serde::Serialize;
use vroom::{
    DeviceName, Error, Inventory, NamespaceInfo,
    spec::{IdentifyController, celsius},
    units::{format_duration, format_size},
};

use crate::{
    output::{Format, columns, facts, grouped, table},
    target::{self, Description, Intent, TargetArgs},
};

/// Show a controller and its namespaces, whichever driver holds it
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
        let selection = target::or_emulator(self.target.select(self.device)?)?;
        let [name] = &selection.devices[..] else {
            return Err(
                Error::invalid("the profile lists several devices", "name one of them").into()
            );
        };
        let admin = target::open_admin(&selection.target(name, 0), Intent::Read)?;
        let mut inventory = admin.inventory().clone();
        inventory.namespaces.retain(|info| admin.named_namespace().is_none_or(|id| id == info.id));
        format.print(&Identity { target: Description::of_admin(&admin, name), inventory }, text)
    }
}

fn text(Identity { target, inventory }: &Identity) -> String {
    let controller = &inventory.controller;
    let [major, minor, tertiary] = controller.version();
    let mut lines = vec![
        ("Device", format!("{} ({})", target.device, target.access())),
        ("Model (MN)", controller.model()),
        ("Serial (SN)", controller.serial()),
        ("Firmware (FR)", controller.firmware()),
        (
            "NVMe version (VER)",
            if major == 0 { "before 1.2".into() } else { format!("{major}.{minor}.{tertiary}") },
        ),
        (
            "Largest transfer (MDTS)",
            controller.max_transfer_bytes().map_or("no limit".into(), format_size),
        ),
        ("Most namespaces (NN)", grouped(controller.max_namespace_id().into())),
    ];
    let limits = ["Warning temperature (WCTEMP)", "Critical temperature (CCTEMP)"]
        .into_iter()
        .zip(controller.temperature_limits_kelvin());
    lines.extend(
        limits.filter(|(_, kelvin)| *kelvin > 0).map(|(name, kelvin)| (name, celsius(kelvin))),
    );
    lines.extend(controller.host_memory().map(|size| {
        (
            "Host memory (HMPRE, HMMIN)",
            format!(
                "wants {}, needs {}",
                format_size(size.preferred_bytes),
                format_size(size.min_bytes)
            ),
        )
    }));
    lines.extend(
        controller
            .capabilities()
            .filter(|(_, words)| !words.is_empty())
            .map(|(topic, words)| (topic, words.join(", "))),
    );

    let heading = [
        "Namespace",
        "Size",
        "Blocks (NSZE)",
        "Block size (LBADS)",
        "After a trim (DLFEAT)",
        "I/O",
    ];
    let mut sections = vec![
        facts(lines),
        power_states(controller),
        table(heading, inventory.namespaces.iter().map(row)),
    ];
    sections.extend(inventory.namespaces.iter().map(formats));
    sections.join("\n")
}

fn power_states(controller: &IdentifyController) -> String {
    let rows = controller.power_states().enumerate().map(|(index, state)| {
        let does_io = if state.is_operational { "yes" } else { "no" };
        [
            index.to_string(),
            format!("{} W", state.max_watts),
            does_io.into(),
            format_duration(state.entry_time),
            format_duration(state.exit_time),
        ]
    });
    table(
        [
            "Power state",
            "Most power (MP)",
            "Does I/O (NOPS)",
            "To enter (ENLAT)",
            "To leave (EXLAT)",
        ],
        rows,
    )
}

fn size(bytes: Option<impl Into<u64>>) -> String {
    bytes.map_or("unknown".into(), |bytes| format_size(bytes.into()))
}

fn row(info: &NamespaceInfo) -> [String; 6] {
    [
        info.id.to_string(),
        size(info.bytes()),
        grouped(info.identity.blocks()),
        size(info.block_bytes()),
        if info.identity.trims_to_zeroes() { "zeroes" } else { "not zeroes for sure" }.into(),
        info.unsupported.as_ref().map_or("supported".into(), |reason| format!("refused: {reason}")),
    ]
}

fn formats(info: &NamespaceInfo) -> String {
    let rows = info.identity.formats().enumerate().map(|(index, format)| {
        [
            index.to_string(),
            format!("{} blocks", size(format.block_bytes())),
            if format.metadata_bytes == 0 {
                "no metadata".into()
            } else {
                format!("{} B of metadata", format.metadata_bytes)
            },
            format!(
                "{} performance",
                ["best", "better", "good", "degraded"][usize::from(format.relative_performance)]
            ),
            if index == info.identity.format_index() { "in use" } else { "" }.into(),
        ]
    });
    format!("Formats (LBAF) of namespace {}\n{}", info.id, columns("  ", &rows.collect::<Vec<_>>()))
}
