use anyhow::Context;
use serde::Serialize;
use vroom::Sanitize;

use crate::{
    consent::Consent,
    interrupt,
    output::Format,
    progress::Progress,
    target::{DeviceArgs, Intent},
};

/// Erase a whole drive beyond recovery
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  vroomctl sanitize 0000:01:00.0 --action block-erase --destroy SERIAL"
)]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// How [default: the quickest that the drive has]
    #[arg(long, ignore_case = true)]
    action: Option<Action>,
    /// Go ahead although the drive has other namespaces
    #[arg(long)]
    all_namespaces: bool,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Action {
    CryptoErase,
    BlockErase,
    Overwrite,
}

const ACTIONS: [(Action, Sanitize, &str); 3] = [
    (Action::CryptoErase, Sanitize::CryptoErase, "erasing its keys"),
    (Action::BlockErase, Sanitize::BlockErase, "erasing its flash"),
    (Action::Overwrite, Sanitize::Overwrite, "overwriting it"),
];

#[derive(Serialize)]
struct Sanitized {
    action: Action,
}

impl Args {
    pub fn run(mut self, format: Format) -> anyhow::Result<()> {
        let admin = self.device.admin(Intent::Write)?;
        let (action, kind, how) =
            ACTIONS[self.action.map_or(admin.best_sanitize()? as usize, |action| action as usize)];
        let progress = Progress::new();
        let show =
            |done| interrupt::check().map(|()| progress.update("sanitizing", done, String::new));
        match self.consent.grant_for(admin.consent_token(), |destroy| {
            admin.sanitize(kind, self.all_namespaces, destroy, show)
        }) {
            interrupted @ Err(vroom::Error::Interrupted) => {
                interrupted.context("a sanitize that has begun goes on in the drive")?
            }
            outcome => outcome?,
        }
        drop(progress);
        format.print(&Sanitized { action }, |_| format!("Sanitized the drive by {how}."))
    }
}
