//! One module for each command.

mod bench;
mod bind;
mod identify;
mod unbind;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    Bind(bind::Args),
    Unbind(unbind::Args),
    Identify(identify::Args),
    Bench(bench::Args),
}

impl Command {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        match self {
            Self::Bind(args) => args.run(format),
            Self::Unbind(args) => args.run(format),
            Self::Identify(args) => args.run(format),
            Self::Bench(args) => args.run(format),
        }
    }
}
