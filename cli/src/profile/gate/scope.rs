//! The part of a case's figures that a limit is about.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::profile::{
    expect::{Expect, Limits},
    results::CaseResult,
    sample::{Direction, Load},
};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Scope {
    /// An index into the case's drives. Null for all of them together, and for an only drive.
    pub drive: Option<usize>,
    /// Null for both.
    pub direction: Option<Direction>,
}

impl Scope {
    pub fn of_drive(drive: Option<usize>) -> Self {
        Self { drive, direction: None }
    }

    /// The limits of `expect`, each with the figures of `case` that they hold for.
    pub fn with_limits<'a>(case: &CaseResult, expect: &'a Expect) -> Vec<(Self, &'a Limits)> {
        let each = case.each_drive().map(|drive| (drive, &expect.each));
        let groups = each.chain(expect.total.iter().map(|total| (None, total)));
        let scoped = groups.flat_map(|(drive, group)| {
            group.by_direction().map(move |(direction, limits)| (Self { drive, direction }, limits))
        });
        scoped.collect()
    }

    /// One figure from each repeat that counts. None if a repeat lacks it.
    pub fn values(
        self,
        case: &CaseResult,
        figure: impl Fn(&Load, Option<Direction>) -> Option<f64>,
    ) -> Option<Vec<f64>> {
        let samples = case.counted_samples().iter();
        samples.map(|sample| figure(sample.load(self.drive)?, self.direction)).collect()
    }

    /// A figure's name within this scope, such as `drive 2 (0000:02:00.0): read p99`.
    pub fn name(self, case: &CaseResult, figure: &str) -> String {
        let figure = match self.direction {
            Some(direction) => format!("{} {figure}", direction.name()),
            None => figure.into(),
        };
        match self.drive {
            Some(index) => format!("{}: {figure}", case.drive_name(index)),
            None if case.drives.len() > 1 => format!("total {figure}"),
            None => figure,
        }
    }
}
