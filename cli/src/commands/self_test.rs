use anyhow::ensure;
use serde::Serialize;
use vroom::{Admin, Error, Result, SelfTest, spec::command::ALL_NAMESPACES, units::parse_number};

use super::{log::self_test_text, namespace_id::NamespaceId};
use crate::{
    interrupt,
    nvme_cli::Dialect,
    output::Format,
    progress::Progress,
    target::{DeviceArgs, Intent},
};

/// Have a drive test itself, and wait for the result; Ctrl-C aborts the test
#[derive(clap::Args)]
#[command(after_help = "Example:\n  vroomctl self-test /dev/nvme0 --extended")]
pub struct Args {
    #[command(flatten)]
    device: DeviceArgs,
    /// Run the extended test, instead of the short one of up to two minutes
    #[arg(long)]
    extended: bool,
    /// 1 is the short test, 2 the extended one and 0xe the vendor's; 0xf aborts one, and 0 shows it
    #[arg(long, value_name = "N", value_parser = parse_code, conflicts_with = "extended")]
    self_test_code: Option<Action>,
    #[command(flatten)]
    namespace: NamespaceId,
    /// Wait for the result, also of a test that is running already
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    dialect: Dialect,
}

#[derive(Clone, Copy)]
enum Action {
    Show,
    Start(SelfTest),
    Abort,
}

fn parse_code(text: &str) -> Result<Action> {
    Ok(match parse_number::<u8>(text)? {
        0 => Action::Show,
        1 => Action::Start(SelfTest::Short),
        2 => Action::Start(SelfTest::Extended),
        0xe => Action::Start(SelfTest::Vendor),
        0xf => Action::Abort,
        _ => return Err(Error::malformed("use 0, 1, 2, 0xe or 0xf")),
    })
}

#[derive(Serialize)]
struct State {
    running: bool,
}

fn name(code: u8) -> &'static str {
    match code {
        1 => "short",
        2 => "extended",
        _ => "vendor's",
    }
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let mut admin = self.device.admin(Intent::Read)?;
        let given = self.namespace.select(&mut admin)?;
        let is_nvme_cli = self.dialect.as_nvme_cli;
        let default_action = if self.extended {
            Action::Start(SelfTest::Extended)
        } else if is_nvme_cli {
            Action::Show
        } else {
            Action::Start(SelfTest::Short)
        };
        let action = self.self_test_code.unwrap_or(default_action);
        match action {
            Action::Abort => {
                admin.abort_self_test()?;
                format.print(&State { running: false }, |_| {
                    "No self-test is running any more.".into()
                })
            }
            Action::Show => match admin.self_test_log()? {
                log if self.wait && log.running().is_some() => finish(&admin, format),
                log => format.print(&log, self_test_text),
            },
            Action::Start(kind) => {
                let named = admin.named_namespace().filter(|_| !is_nvme_cli);
                admin.start_self_test(kind, given.or(named).unwrap_or(ALL_NAMESPACES))?;
                // With our own driver, always wait: closing the drive would abort the test.
                if self.wait || !is_nvme_cli || !admin.is_held_by_kernel() {
                    return finish(&admin, format);
                }
                format.print(&State { running: true }, |_| {
                    format!(
                        "Started the {} self-test; `vroomctl log self-test` follows it.",
                        name(kind as u8)
                    )
                })
            }
        }
    }
}

fn finish(admin: &Admin, format: Format) -> anyhow::Result<()> {
    let progress = Progress::new();
    let result = admin.await_self_test(|done| {
        interrupt::check().map(|()| progress.update("testing", done, String::new))
    })?;
    drop(progress);
    format.print(&result, |result| {
        format!("The {} self-test: {}.", name(result.code), result.words())
    })?;
    ensure!(result.result == 0, "the self-test did not pass");
    Ok(())
}
