//! The probes of the IOTLB that a profile asks for.

use vroom::{
    Choice, Direction, PageSize, Protection, Result,
    profile::{Node, ProfileTarget},
};
use vroom_profile::MapOr;
use vroom_results::Count;
use vroom_workload::ProbeSettings;

use super::case::Case;
use crate::profile::probes::{ProbeKeys, ProbeSection};

const MIN_SAMPLES: usize = 16;
const MAX_SAMPLES: usize = (1 << 24) - 1;

#[derive(Debug)]
pub struct PlannedProbe {
    pub target: ProfileTarget,
    pub page_size: PageSize,
    pub settings: ProbeSettings,
}

/// Reads the profile's `iotlb`. The probes use the first drive of the first case that runs.
pub fn probes(
    root: &Node,
    base: &ProfileTarget,
    cases: &[Case],
    is_quick: bool,
) -> Result<Vec<PlannedProbe>> {
    let mut all = Vec::new();
    for section in root.get("iotlb").map_or(&[][..], Node::items) {
        let keys = match section.read::<ProbeSection>()? {
            MapOr::Map(keys) => keys,
            MapOr::Short(page_size) => {
                ProbeKeys { page_size, backend: None, write: false, samples: None }
            }
        };
        let Some(page_size) = keys.page_size.0 else { continue };
        let on_drives = cases.iter().filter(|case| case.workload().is_some());
        let first = on_drives.min_by_key(|case| case.skipped.is_some());
        let first =
            first.ok_or_else(|| section.error("a probe needs a workload on a drive; add one"))?;
        let mut settings = ProbeSettings::for_profile(page_size, is_quick);
        match keys.samples {
            Some(Count(MIN_SAMPLES..=MAX_SAMPLES)) if is_quick => {}
            Some(Count(samples @ MIN_SAMPLES..=MAX_SAMPLES)) => settings.samples = samples as u64,
            Some(_) => return Err(section.error("samples must be from 16 to 16,777,215")),
            None => {}
        }
        settings.direction = if keys.write { Direction::Write } else { Direction::Read };
        let target = ProfileTarget {
            devices: first.target.devices[..1].to_vec(),
            backend: keys.backend.map_or(base.backend, Choice::Exactly),
            page_size: Choice::Exactly(page_size),
            protection: Protection::Static,
            ..base.clone()
        };
        all.push(PlannedProbe { target, page_size, settings });
    }
    Ok(all)
}
