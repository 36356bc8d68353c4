//! A profile with its matrices expanded and every value checked. Making one touches no drive.

use std::collections::HashSet;

use vroom::{
    Choice, DeviceName, Error, PageSize, Protection, Result,
    profile::{self, Node, ProfileTarget},
    spec::Feature,
};

pub use super::case::Case;
use super::{
    case::QUICK_TIME,
    expect::Expect,
    keys::{Engine, Keys, boolean, case_keys, number},
    preparation::Preparation,
    sample::Direction,
    steady::SteadyState,
};
use crate::workload::Workload;

const MAX_CASES: usize = 2000;
const MAX_REPEATS: usize = 100;
const MAX_NAME_CHARACTERS: usize = 200;
pub const MIN_REPEATS_TO_COMPARE: usize = 3;
pub const WORKLOAD_ONLY_KEYS: &[&str] = &["name", "matrix", "expect", "prepare"];
/// These mean nothing to the kernel's driver.
const OUR_DRIVERS_KEYS: [&str; 4] = ["backend", "page_size", "protection", "timeout"];

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub cases: Vec<Case>,
    pub repeat: usize,
    /// The most repeats that a case gets while its comparison is inconclusive.
    pub max_repeat: usize,
    pub prepare_once: Preparation,
    pub features: Vec<(Feature, u32)>,
    pub steady_state: Option<SteadyState>,
    /// The page sizes to probe the IOTLB with, and the devices.
    pub iotlb: Vec<ProfileTarget>,
    pub is_quick: bool,
}

type Axis<'a> = (&'a str, &'a [Node]);

fn name_in(section: &Node) -> Result<Option<String>> {
    let Some(name) = section.get("name") else { return Ok(None) };
    match name.text()? {
        text if (1..=MAX_NAME_CHARACTERS).contains(&text.chars().count()) => Ok(Some(text.into())),
        _ => Err(name.error("a name has 1 to 200 characters")),
    }
}

fn axes(section: &Node) -> Result<Vec<Axis<'_>>> {
    let Some(matrix) = section.get("matrix") else { return Ok(Vec::new()) };
    matrix.check_keys(&case_keys())?;
    let mut axes = Vec::new();
    for (key, values) in matrix
        .entries()?
        .iter()
        .filter(|(key, _)| !key.text().is_ok_and(|key| key.starts_with("x-")))
    {
        if values.items().is_empty() {
            return Err(values.error("the list is empty; give it a value, or leave the key out"));
        }
        axes.push((key.text()?, values.items()));
    }
    Ok(axes)
}

impl Plan {
    /// `devices`, if there are any, replace the profile's.
    pub fn new(
        root: &Node,
        fallback_name: &str,
        devices: &[DeviceName],
        is_quick: bool,
    ) -> Result<Self> {
        let count = |key, least: usize| {
            let Some(value) = root.get(key) else { return Ok(None) };
            let count = Some(number(value)?).filter(|count| (least..=MAX_REPEATS).contains(count));
            count
                .map(Some)
                .ok_or_else(|| value.error(format!("{key} must be from {least} to {MAX_REPEATS}")))
        };
        let repeat = count("repeat", 1)?.unwrap_or(1);
        let (prepare, is_per_case) = root
            .get("prepare")
            .map_or(Ok(Default::default()), |section| Preparation::parse(section, true))?;
        let mut plan = Self {
            name: name_in(root)?.unwrap_or(fallback_name.into()),
            cases: Vec::new(),
            repeat,
            max_repeat: count("max_repeat", repeat)?.unwrap_or((3 * repeat).min(MAX_REPEATS)),
            prepare_once: if is_per_case { Preparation::default() } else { prepare },
            features: profile::features(root)?,
            steady_state: root
                .get("steady_state")
                .map_or(Ok(None), |section| SteadyState::parse(section, MAX_REPEATS))?,
            iotlb: Vec::new(),
            is_quick,
        };
        if let (Some(rule), Some(repeat)) = (&plan.steady_state, root.get("repeat")) {
            return Err(repeat.error(format!(
                "steady_state repeats up to {} times by itself; leave repeat out",
                rule.max_rounds
            )));
        }

        let workloads = root.get("workloads").map_or(&[][..], Node::items);
        if workloads.is_empty() {
            return Err(root.error(
                "it has no workloads; add `workloads:` with at least one, such as `- rw: randread`",
            ));
        }
        let base = Keys { target: ProfileTarget::of(root)?, ..Keys::default() };
        let each_case = if is_per_case { prepare } else { Preparation::default() };
        let mut names = HashSet::new();
        for (section, axes) in workloads.iter().zip(all_axes(root, workloads, !devices.is_empty())?)
        {
            let first = plan.cases.len();
            plan.add_workload(section, &axes, (&base, each_case), devices)?;
            if let Some(twin) =
                plan.cases[first..].iter().find(|case| !names.insert(case.name.clone()))
            {
                return Err(section.error(format!(
                    "the case {} is there twice; give each workload a name, and each value once",
                    twin.name
                )));
            }
        }
        plan.finish(root)?;
        Ok(plan)
    }

    fn add_workload(
        &mut self,
        section: &Node,
        axes: &[Axis],
        base: (&Keys, Preparation),
        devices: &[DeviceName],
    ) -> Result<()> {
        let mut own = base.0.clone();
        for (key, value) in section.entries()? {
            if case_keys().contains(&key.text()?) {
                own.set(key.text()?, value)?;
            }
        }
        let expect = Expect::parse(section.get("expect"))?;
        if expect.checks_regression() && self.samples_per_case() < MIN_REPEATS_TO_COMPARE {
            let limits = section.get("expect").expect("it has limits");
            return Err(limits.error(
                "a regression check needs at least three repeats; add `repeat: 5` at the top",
            ));
        }
        let prepare = section
            .get("prepare")
            .map_or(Ok(base.1), |steps| Ok::<_, Error>(Preparation::parse(steps, false)?.0))?;
        let workload_name =
            name_in(section)?.or(own.args.rw.map(|rw| rw.name())).unwrap_or("workload".into());

        let (mut kernel_cases, first) = (HashSet::new(), self.cases.len());
        for mut combination in 0..axes.iter().map(|(_, values)| values.len()).product() {
            let (mut keys, mut parameters) = (own.clone(), Vec::new());
            for (key, values) in axes.iter().rev() {
                parameters
                    .push((key.to_string(), keys.set(key, &values[combination % values.len()])?));
                combination /= values.len();
            }
            parameters.sort();
            if !devices.is_empty() {
                keys.target.devices = devices.to_vec();
            } else if keys.target.devices.is_empty() {
                return Err(section.error(
                    "it has no device; add `target: {device: ...}`, or run it with --device",
                ));
            }
            if keys.engine.is_kernel() {
                let varied = parameters
                    .extract_if(.., |(key, _)| OUR_DRIVERS_KEYS.contains(&key.as_str()))
                    .count();
                keys.target = ProfileTarget { devices: keys.target.devices, ..Default::default() };
                if varied > 0 && !kernel_cases.insert(parameters.clone()) {
                    continue;
                }
            }
            let pairs: Vec<_> =
                parameters.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let name = if pairs.is_empty() {
                workload_name.clone()
            } else {
                format!("{workload_name}[{}]", pairs.join(","))
            };
            // A matrix over both must not trip over the patterns that have no mix.
            if keys.args.rw.is_some_and(|rw| !rw.is_mixed())
                && axes.iter().any(|(key, _)| *key == "rw")
            {
                keys.args.rwmixread = None;
            }
            let in_case = |error| section.error(format!("in {name}: {error}"));
            let Keys { target, args, engine } = keys;
            let workload = Workload::try_from(args.clone()).map_err(in_case)?;
            let mut case = Case {
                name: name.clone(),
                workload_name: workload_name.clone(),
                parameters,
                engine,
                target,
                has_own_seed: args.seed.is_some(),
                has_own_size: args.size.is_some(),
                expect: expect.for_workload(&workload),
                workload,
                prepare,
                skipped: None,
            };
            // A matrix of engines compares them at one depth, so there psync is skipped instead.
            if engine == Engine::Psync && !case.varies("engine") {
                case.workload.fit_default_depth(1);
            }
            case.skipped = case.impossibility(self.prepare_once).map_err(in_case)?;
            if self.is_quick {
                case.shorten();
            }
            self.cases.push(case);
        }
        for direction in [Direction::Read, Direction::Write] {
            let is_judged = |case: &Case| case.expect.limits(direction);
            if expect.limits(direction) && !self.cases[first..].iter().any(is_judged) {
                let (limits, way) =
                    (section.get("expect").expect("it has limits"), direction.name());
                return Err(limits.error(format!(
                    "this workload does not {way}; change rw, or leave `{way}:` out"
                )));
            }
        }
        Ok(())
    }

    fn finish(&mut self, root: &Node) -> Result<()> {
        if let Some(rule) = &self.steady_state {
            let has_match = |wanted: &Vec<_>| {
                self.cases
                    .iter()
                    .any(|case| wanted.iter().all(|pair| case.parameters.contains(pair)))
            };
            if !rule.track.iter().all(has_match) {
                return Err(root
                    .get("steady_state")
                    .expect("it has a rule")
                    .error("track names matrix values that no case has"));
            }
        }
        let first_to_run = self.cases.iter().find(|case| case.skipped.is_none());
        if let Some(sizes) = root.get("iotlb") {
            let base = ProfileTarget {
                devices: first_to_run.unwrap_or(&self.cases[0]).target.devices[..1].to_vec(),
                ..ProfileTarget::of(root)?
            };
            let of_size = |page_size| ProfileTarget {
                page_size: Choice::Exactly(page_size),
                protection: Protection::Static,
                ..base.clone()
            };
            self.iotlb = match boolean(sizes) {
                Ok(on) => Vec::from_iter(on.then(|| of_size(PageSize::Size4K))),
                Err(_) => sizes
                    .items()
                    .iter()
                    .map(|size| size.parse(&["4k", "2m", "1g"], str::parse).map(of_size))
                    .collect::<Result<_>>()?,
            };
        }
        if self.is_quick {
            self.repeat = self.samples_per_case().min(MIN_REPEATS_TO_COMPARE);
            self.max_repeat = self.repeat;
            // A trial is too short for a drive to settle, and does not claim that it has.
            self.steady_state = None;
            self.prepare_once.precondition = self.prepare_once.precondition.min(QUICK_TIME);
        }
        Ok(())
    }

    /// How many repeats a case's result rests on, at least.
    pub fn samples_per_case(&self) -> usize {
        self.steady_state.as_ref().map_or(self.repeat, |rule| rule.window)
    }

    /// Whether a case, or what prepares for it, changes data.
    pub fn writes_for(&self, case: &Case) -> bool {
        case.workload.writes() || !case.prepare.is_nothing() || !self.prepare_once.is_nothing()
    }
}

/// Each workload's axes: its own, and the profile's for the keys that it leaves open. They are
/// counted before anything is expanded.
fn all_axes<'a>(
    root: &'a Node,
    workloads: &'a [Node],
    has_devices: bool,
) -> Result<Vec<Vec<Axis<'a>>>> {
    let (shared, mut cases) = (axes(root)?, 0usize);
    let of_workload = |section: &'a Node| {
        section.check_keys(&[WORKLOAD_ONLY_KEYS, &case_keys()].concat())?;
        let own = axes(section)?;
        if let Some((key, _)) = own.iter().find(|(key, _)| section.get(key).is_some()) {
            return Err(section
                .error(format!("{key} is both in this workload and in its matrix; keep one")));
        }
        let is_open = |(key, _): &&Axis| {
            section.get(key).is_none() && own.iter().all(|(other, _)| other != key)
        };
        let mut all: Vec<_> = shared.iter().filter(is_open).chain(&own).copied().collect();
        all.retain(|(key, _)| !has_devices || *key != "device");
        cases = cases.saturating_add(
            all.iter().fold(1, |product: usize, (_, values)| product.saturating_mul(values.len())),
        );
        if cases > MAX_CASES {
            return Err(section.error(format!("by this workload, the profile has more than the limit of {MAX_CASES} cases; split it")));
        }
        Ok(all)
    };
    workloads.iter().map(of_workload).collect()
}
