use serde::{Serialize, Serializer};
use vroom::spec::RegisterDump;

use crate::{
    output::{Format, columns},
    target::{DeviceArgs, without_kernel},
};

/// Decode a bound controller's registers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl regs 0000:01:00.0")]
#[command(mut_arg("backend", without_kernel))]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Serialize)]
struct Registers<'a> {
    #[serde(flatten, serialize_with = "values_by_name")]
    values: &'a [RegisterDump],
    registers: &'a [RegisterDump],
}

/// Serializes the registers as a map from name to value, as `nvme show-regs` does.
fn values_by_name<S: Serializer>(
    registers: &&[RegisterDump],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(registers.iter().map(|register| (register.name, register.value)))
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let registers = self.device.bound_drive()?.registers();
        format.print(&Registers { values: &registers, registers: &registers }, |_| {
            registers.iter().map(text).collect()
        })
    }
}

fn text(RegisterDump { name, offset, value, fields }: &RegisterDump) -> String {
    let rows = fields
        .iter()
        .map(|field| [format!("{:6}", field.name.to_uppercase()), field.meaning.clone()]);
    format!(
        "{} at {offset:#04x}: {value:#x}\n{}",
        name.to_uppercase(),
        columns("  ", &rows.collect::<Vec<_>>())
    )
}
