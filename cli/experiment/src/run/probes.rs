//! Probes the IOTLB, with as many pages as this machine can spare.

use std::time::Instant;

use anyhow::Result;
use vroom::{
    Choice, Direction,
    dma::{Host, hugepages::Pool},
    units::format_size,
};
use vroom_results::{Phase, Probe};
use vroom_workload::{ProbeSettings, probe};

use super::testbed::Testbed;
use crate::plan::probes::PlannedProbe;

/// The most memory that a probe may use on the emulator. The emulator's large pages are ordinary
/// memory, and a probe touches all of it.
const MAX_EMULATED_BYTES: u64 = 1 << 30;

/// Runs one IOTLB probe. An inner `Err` means that the probe was skipped, and its text says what
/// the probe would need in order to run.
pub fn run_probe(testbed: &mut Testbed, planned: &PlannedProbe) -> Result<Result<Probe, String>> {
    let PlannedProbe { target, page_size, settings } = planned;
    let host = Host::live();
    let page_bytes = page_size.bytes() as u64;
    let is_emulated = target.devices[0].is_emulated();
    let name = format!("the probe of {} pages", format_size(page_bytes));
    if let (true, Choice::Exactly(backend)) = (is_emulated, target.backend) {
        return Ok(Err(format!("{name} with {backend} was skipped: it needs a real drive")));
    }
    let room = match (is_emulated, testbed.binds || !page_size.is_huge()) {
        (true, _) => MAX_EMULATED_BYTES / page_bytes,
        (false, true) => host.available_memory().unwrap_or(0) / 2 / page_bytes,
        // One page is left for the queue pair.
        (false, false) => Pool::machine_wide(*page_size).free(&host).saturating_sub(1),
    };
    if room < ProbeSettings::MIN_PAGES {
        let least = format_size((ProbeSettings::MIN_PAGES + 1) * page_bytes);
        return Ok(Err(format!(
            "{name} was skipped: it needs a real drive and {least} of hugepages"
        )));
    }

    let settings = ProbeSettings { max_pages: settings.max_pages.min(room), ..*settings };
    let drive = testbed.drives(target, settings.buffer_bytes(*page_size))?.remove(0);
    testbed.recorder.enter(Phase::Closing, Instant::now());
    let mut namespace = drive.namespace()?;
    if settings.direction == Direction::Write {
        testbed.operator.with_consent(&mut |destroy| {
            drive.writable_namespace(destroy).map(|writable| namespace = writable)
        })?;
    }
    Ok(Ok(probe(&drive, &namespace, &settings, testbed.operator)?))
}
