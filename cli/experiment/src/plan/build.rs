//! The plan of a whole profile: its cases, how often they run, and what surrounds them.

use std::time::Duration;

use vroom::{
    DeviceName, Direction, Result,
    profile::{self, Node},
    spec::Feature,
};
use vroom_workload::{Count, Time};

use super::{
    case::{Case, QUICK_TIME},
    figures::figures,
    probes::{PlannedProbe, probes},
    workloads::Expander,
};
use crate::{
    profile::{
        preparation::{Preparation, Preparations},
        sections::{Name, Profile},
        steady::SteadyState,
    },
    results::figures::Figure,
    statistics::MIN_REPEATS_TO_COMPARE,
};

const MAX_REPEATS: usize = 100;

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub cases: Vec<Case>,
    pub(crate) repeat: usize,
    /// The most repeats that a case gets while its comparison is inconclusive.
    pub(crate) max_repeat: usize,
    pub prepare_once: Preparation,
    pub(crate) features: Vec<(Feature, u32)>,
    pub(crate) steady_state: Option<SteadyState>,
    pub(crate) sample_health: Option<Duration>,
    pub(crate) iotlb: Vec<PlannedProbe>,
    pub(crate) figures: Vec<Figure>,
    pub(crate) is_quick: bool,
}

impl Plan {
    /// `devices`, if there are any, replace the profile's.
    pub fn new(
        root: &Node,
        fallback_name: &str,
        devices: &[DeviceName],
        is_quick: bool,
    ) -> Result<Self> {
        let top: Profile = root.read()?;
        let repeat = repeats(root, "repeat", top.repeat, 1)?.unwrap_or(1);
        let max_repeat = repeats(root, "max_repeat", top.max_repeat, repeat)?;
        let preparations = top.prepare.map(Preparations::from).unwrap_or_default();
        let mut plan = Self {
            name: top.name.map_or(fallback_name.into(), |Name(name)| name),
            cases: Vec::new(),
            repeat,
            max_repeat: max_repeat.unwrap_or((3 * repeat).min(MAX_REPEATS)),
            prepare_once: preparations.once,
            features: profile::features(root)?,
            steady_state: steady_state(root)?,
            sample_health: sampling_interval(root, top.sample_health)?,
            iotlb: Vec::new(),
            figures: Vec::new(),
            is_quick,
        };
        let samples_per_case = plan.samples_per_case();
        plan.cases =
            Expander { root, devices, preparations: &preparations, samples_per_case }.cases()?;
        plan.check_tracked_cases(root)?;
        plan.iotlb = probes(root, &top.target, &plan.cases, is_quick)?;
        plan.figures = figures(root, &plan.cases)?;
        if is_quick {
            plan.shorten();
        }
        Ok(plan)
    }

    fn check_tracked_cases(&self, root: &Node) -> Result<()> {
        let Some((rule, section)) = self.steady_state.as_ref().zip(root.get("steady_state")) else {
            return Ok(());
        };
        let has_case = |wanted: &Vec<_>| {
            self.cases.iter().any(|case| wanted.iter().all(|pair| case.parameters.contains(pair)))
        };
        if !rule.track.iter().all(has_case) {
            return Err(section.error("track names matrix values that no case has"));
        }
        Ok(())
    }

    /// Cuts everything down for `--quick`.
    fn shorten(&mut self) {
        self.cases.iter_mut().for_each(Case::shorten);
        self.repeat = self.samples_per_case().min(MIN_REPEATS_TO_COMPARE);
        self.max_repeat = self.repeat;
        // A trial is too short to reach steady state, and does not claim that it has.
        self.steady_state = None;
        self.prepare_once.precondition = self.prepare_once.precondition.min(QUICK_TIME);
    }

    /// How many repeats a case's result rests on, at least.
    pub fn samples_per_case(&self) -> usize {
        self.steady_state.as_ref().map_or(self.repeat, |rule| rule.window)
    }

    /// `may_repeat` is whether a case that is too noisy gets further repeats.
    pub fn most_rounds(&self, may_repeat: bool) -> usize {
        let repeats = if may_repeat { self.max_repeat } else { self.repeat };
        self.steady_state.as_ref().map_or(repeats, |rule| rule.max_rounds)
    }

    /// Whether a case, what prepares for it, or a probe of its drive changes data.
    pub fn writes_for(&self, case: &Case) -> bool {
        let writes_there = |probe: &PlannedProbe| {
            probe.settings.direction == Direction::Write
                && case.target.devices.contains(&probe.target.devices[0])
        };
        let is_prepared = !case.prepare.is_nothing() || !self.prepare_once.is_nothing();
        case.net.is_none()
            && (case.workload.changes_data() || is_prepared || self.iotlb.iter().any(writes_there))
    }
}

fn repeats(root: &Node, key: &str, count: Option<Count>, least: usize) -> Result<Option<usize>> {
    match count.zip(root.get(key)) {
        Some((Count(count), value)) if !(least..=MAX_REPEATS).contains(&count) => {
            Err(value.error(format!("{key} must be from {least} to {MAX_REPEATS}")))
        }
        _ => Ok(count.map(usize::from)),
    }
}

fn sampling_interval(root: &Node, time: Option<Time>) -> Result<Option<Duration>> {
    match time.zip(root.get("sample_health")) {
        Some((Time(time), value)) if time < Duration::from_millis(100) => {
            Err(value.error("sample_health must be at least 100ms"))
        }
        _ => Ok(time.map(|Time(time)| time)),
    }
}

fn steady_state(root: &Node) -> Result<Option<SteadyState>> {
    let Some(section) = root.get("steady_state") else { return Ok(None) };
    let rule = SteadyState::of(section, MAX_REPEATS)?;
    if let Some((SteadyState { max_rounds, .. }, repeat)) = rule.as_ref().zip(root.get("repeat")) {
        let why =
            format!("steady_state repeats up to {max_rounds} times by itself; leave repeat out");
        return Err(repeat.error(why));
    }
    Ok(rule)
}
