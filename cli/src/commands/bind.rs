use std::process::Command;

use serde::Serialize;
use vroom::{
    DeviceName, Error,
    dma::Host,
    setup::{BindOptions, Binding, Bound},
    units::{format_size, parse_size},
};

use crate::{
    consent::Consent,
    interrupt,
    output::{self, Format},
    target::{TargetArgs, without_kernel},
};

const UNPROTECTED: &str = "With phys, no IOMMU confines these drives: a faulty drive or driver can \
    read and overwrite any memory in this machine.";

/// Hand drives or network cards to user space; any failure undoes all of it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo vroomctl bind /dev/nvme1n1 --user $USER")]
#[command(mut_arg("backend", without_kernel))]
pub struct Args {
    /// PCI addresses, or nodes such as /dev/nvme0n1
    #[arg(value_name = "DEVICE", required_unless_present = "profile")]
    devices: Vec<DeviceName>,
    #[command(flatten)]
    target: TargetArgs,
    /// Hugepage memory to have free for each drive [default: 128m]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// Let this user use these drives without root
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    consent: Consent,
    /// Check, and print the steps without taking them
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Outcome {
    dry_run: bool,
    steps: Vec<String>,
    drives: Vec<Bound>,
    warnings: Vec<&'static str>,
}

impl Args {
    pub fn run(self, format: Format) -> anyhow::Result<()> {
        let selection = self.target.select(self.devices)?;
        let options = BindOptions {
            backend: selection.backend,
            page_size: selection.page_size,
            memory_bytes: self.memory,
            uid: self.user.as_deref().map(uid_of).transpose()?,
            destroy: self.consent.destroy,
        };
        // Planning waits for any other `bind` or `unbind`, and a signal must end that wait.
        let plan = move || Binding::plan(&Host::live(), &selection.devices, &options);
        let binding = interrupt::wait_for(plan)??;
        let dry_run = self.dry_run;
        let steps = binding.steps();
        let warnings = Vec::from_iter(binding.is_unprotected().then_some(UNPROTECTED));
        let announce =
            |step: &str| interrupt::check().map(|()| output::diagnostic(&format!("- {step}")));
        let drives = if dry_run { Vec::new() } else { binding.apply(announce)? };
        format.print(&Outcome { dry_run, steps, drives, warnings }, text)
    }
}

/// Looks a user up by running `id`, which knows every source of accounts on this machine, such as
/// LDAP.
fn uid_of(user: &str) -> vroom::Result<u32> {
    let answer = Command::new("id").args(["-u", "--", user]).output().ok();
    let looked_up =
        answer.and_then(|answer| String::from_utf8(answer.stdout).ok()?.trim().parse().ok());
    // Refuse the highest ID, because chown takes it to mean "change nothing".
    looked_up.or(user.parse().ok().filter(|&uid| uid != u32::MAX)).ok_or_else(|| {
        Error::invalid(format!("there is no user {user:?}"), "give a user's name or numeric ID")
    })
}

fn text(outcome: &Outcome) -> String {
    let mut lines = Vec::new();
    if outcome.dry_run {
        lines.push("Nothing was changed. Without --dry-run, bind would:".to_owned());
        lines.extend(outcome.steps.iter().map(|step| format!("- {step}")));
    }
    for Bound { address, model, serial, backend, page_size, writable, is_card } in &outcome.drives {
        let pages = format_size(*page_size as u64);
        if *is_card {
            lines.push(format!(
                "{address} ({model}, {serial}) is ready: {backend}, {pages} pages.\n  \
                 Use it by that address, with vroomctl net"
            ));
            continue;
        }
        let writes = if *writable { "allowed until unbind" } else { "only with --destroy SERIAL" };
        lines.push(format!(
            "{address} ({model}, serial {serial}) is ready: {backend}, {pages} pages.\n  \
             Use it by that address:  vroomctl bench {address}\n  \
             Writing:                 {writes}"
        ));
    }
    lines.extend(outcome.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.join("\n")
}
