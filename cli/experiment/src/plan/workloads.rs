//! Turns the `workloads` of a profile into cases.

use std::collections::HashSet;

use vroom::{
    DeviceName, Error, Problem, Result,
    profile::{Node, ProfileTarget},
};
use vroom_workload::{IoPattern, Workload};

use super::{
    case::Case,
    matrix::{Combination, Matrix},
};
use crate::{
    profile::{
        expect::expectation,
        keys::{Engine, EngineKey},
        preparation::{Preparation, Preparations},
        sections::{Name, WorkloadSection},
    },
    results::{limits::Expect, scope::Direction},
    statistics::MIN_REPEATS_TO_COMPARE,
};

const MAX_CASES: usize = 2000;
/// These mean nothing to the kernel's driver.
const OUR_DRIVERS_KEYS: [&str; 4] = ["backend", "page_size", "protection", "timeout"];

/// What the rest of the profile, and the command line, give to every workload.
pub struct Expander<'a> {
    pub root: &'a Node,
    /// If there are any, they replace the profile's.
    pub devices: &'a [DeviceName],
    pub preparations: &'a Preparations,
    pub samples_per_case: usize,
}

impl Expander<'_> {
    pub fn cases(&self) -> Result<Vec<Case>> {
        let (mut cases, mut names) = (Vec::new(), HashSet::new());
        for (section, matrix) in self.matrices()? {
            for case in self.expand(section, &matrix)? {
                if !names.insert(case.name.clone()) {
                    return Err(section.error(format!(
                        "the case {} is there twice; give each workload a name, and each value once",
                        case.name
                    )));
                }
                cases.push(case);
            }
        }
        Ok(cases)
    }

    /// Each workload with its matrix. The cases are counted before any is made.
    fn matrices(&self) -> Result<Vec<(&Node, Matrix<'_>)>> {
        let workloads = self.root.get("workloads").map_or(&[][..], Node::items);
        if workloads.is_empty() {
            return Err(self.root.error(
                "it has no workloads; add `workloads:` with at least one, such as `- rw: randread`",
            ));
        }
        let (shared, mut all, mut cases) = (Matrix::of(self.root)?, Vec::new(), 0usize);
        for section in workloads {
            let mut matrix = shared.for_workload(section)?;
            if !self.devices.is_empty() {
                matrix.remove("device");
            }
            cases = cases.saturating_add(matrix.count());
            if cases > MAX_CASES {
                return Err(section.error(format!(
                    "with this workload, the profile has more than the limit of {MAX_CASES} cases; \
                     split it"
                )));
            }
            all.push((section, matrix));
        }
        Ok(all)
    }

    fn expand(&self, section: &Node, matrix: &Matrix) -> Result<Vec<Case>> {
        let (keys, (args, .., net)) = section.read::<WorkloadSection>()?;
        let name = keys.name.map(|Name(name)| name).or(args.rw.map(IoPattern::name));
        let name = name.or(net.net.map(|mode| format!("{mode:?}").to_lowercase()));
        let template = Template {
            section,
            name: name.unwrap_or("workload".into()),
            expect: expectation(keys.expect.unwrap_or_default()),
            prepare: keys.prepare.map_or(self.preparations.each_case, Into::into),
            varies_rw: matrix.varies("rw"),
        };
        if template.expect.checks_regression() && self.samples_per_case < MIN_REPEATS_TO_COMPARE {
            return Err(template.error_in_expect(
                "a regression check needs at least three repeats; add `repeat: 5` at the top",
            ));
        }

        let (mut cases, mut kernel_cases) = (Vec::new(), HashSet::new());
        for combination in matrix.combinations(section)? {
            let axes = combination.parameters.len();
            let case = self.case(&template, combination)?;
            // Combinations that differ only in our driver's keys are one case on the kernel's.
            if case.parameters.len() == axes || kernel_cases.insert(case.name.clone()) {
                cases.push(case);
            }
        }
        template.check_directions(&cases).map(|()| cases)
    }

    fn case(&self, template: &Template, combination: Combination) -> Result<Case> {
        let Combination { mut section, mut parameters } = combination;
        if let Some(target) = self.root.get("target") {
            section = section.or(target)?;
        }
        let (_, (mut args, EngineKey { engine }, mut target, net)) =
            section.read::<WorkloadSection>()?;
        if !self.devices.is_empty() {
            target.devices = self.devices.to_vec();
        } else if target.devices.is_empty() {
            let why = "it has no device; add `target: {device: ...}`, or run it with --device";
            return Err(section.error(why));
        }
        if engine.is_kernel() {
            parameters.retain(|(key, _)| !OUR_DRIVERS_KEYS.contains(&key.as_str()));
            target = ProfileTarget { devices: target.devices, ..Default::default() };
        }
        // Where a matrix varies rw, a key such as rwmixread is meant for the patterns that have it.
        if template.varies_rw {
            args.drop_unsuited();
        }

        let name = template.case_name(&parameters);
        let in_case = |error: Error| {
            let Problem { cause, fix } = error.problem();
            section.error(Problem { cause: format!("in {name}: {cause}"), fix })
        };
        let workload = Workload::try_from(args.clone()).map_err(in_case)?;
        let mut case = Case {
            name: name.clone(),
            workload_name: template.name.clone(),
            parameters,
            engine,
            target,
            has_own_seed: args.seed.is_some(),
            has_own_size: args.size.is_some(),
            expect: template.expect.for_workload(&workload),
            workload,
            net: None,
            prepare: template.prepare,
            skipped: None,
        };
        super::net::apply(&mut case, &net, &args).map_err(in_case)?;
        // A matrix of engines compares them at one depth, so there psync is skipped instead.
        if engine == Engine::Psync && !case.varies("engine") {
            case.workload.fit_default_depth(1);
        }
        case.skipped = case
            .impossibility(self.preparations.once, self.root.get("features").is_some())
            .map_err(in_case)?;
        Ok(case)
    }
}

/// What all cases of one workload have in common.
struct Template<'a> {
    section: &'a Node,
    name: String,
    expect: Expect,
    prepare: Preparation,
    varies_rw: bool,
}

impl Template<'_> {
    fn case_name(&self, parameters: &[(String, String)]) -> String {
        let pairs: Vec<_> =
            parameters.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if pairs.is_empty() {
            self.name.clone()
        } else {
            format!("{}[{}]", self.name, pairs.join(","))
        }
    }

    fn error_in_expect(&self, why: &str) -> Error {
        self.section.get("expect").unwrap_or(self.section).error(why)
    }

    /// Refuses limits under `read:` or `write:` that no case would be held to.
    fn check_directions(&self, cases: &[Case]) -> Result<()> {
        for direction in [Direction::Read, Direction::Write] {
            let is_judged = |case: &Case| case.expect.has_limits_on(direction);
            if self.expect.has_limits_on(direction) && !cases.iter().any(is_judged) {
                let way = direction.name();
                let why = format!("this workload does not {way}; change rw, or leave `{way}:` out");
                return Err(self.error_in_expect(&why));
            }
        }
        Ok(())
    }
}
