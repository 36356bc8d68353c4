//! One module for each command.

mod bench;
mod bind;
mod copy;
mod doctor;
mod identify;
mod list;
mod unbind;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    List(list::Args),
    Doctor(doctor::Args),
    Bind(bind::Args),
    Unbind(unbind::Args),
    Identify(identify::Args),
    Bench(bench::Args),
    Copy(copy::Args),
}

impl Command {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        match self {
            Self::List(args) => args.run(format),
            Self::Doctor(args) => args.run(format),
            Self::Copy(args) => args.run(format),
            Self::Bind(args) => args.run(format),
            Self::Unbind(args) => args.run(format),
            Self::Identify(args) => args.run(format),
            Self::Bench(args) => args.run(format),
        }
    }
}
