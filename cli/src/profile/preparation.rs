//! `prepare`: the state that a drive is put in before it is measured.

use std::{fmt, time::Duration};

use vroom::{Result, profile::Node, units::parse_duration};

use super::keys::{boolean, number};

pub const STEPS: &[&str] = &["purge", "fill", "precondition"];
const DEFAULT_PRECONDITION: Duration = Duration::from_secs(300);
const MAX_FILLS: u64 = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Preparation {
    pub purge: bool,
    /// How often the range is written from start to end.
    pub fills: u64,
    /// How long random writes follow.
    pub precondition: Duration,
}

impl Preparation {
    /// Takes a step, a list of steps, or a map. Also returns whether it says `when: each_case`.
    pub fn parse(section: &Node, allows_when: bool) -> Result<(Self, bool)> {
        let mut wanted = Self::default();
        if !section.is_map() {
            for step in section.items() {
                match step.word(STEPS)? {
                    0 => wanted.purge = true,
                    1 => wanted.fills = 1,
                    _ => wanted.precondition = DEFAULT_PRECONDITION,
                }
            }
            return Ok((wanted, false));
        }
        section.check_keys(&[STEPS, if allows_when { &["when"] } else { &[] }].concat())?;
        wanted.purge = section.get("purge").map_or(Ok(false), boolean)?;
        if let Some(fill) = section.get("fill") {
            wanted.fills = boolean(fill).map(u64::from).or_else(|_| number(fill))?;
            if wanted.fills > MAX_FILLS {
                return Err(fill.error("fill counts passes over the drive, up to 100"));
            }
        }
        if let Some(time) = section.get("precondition") {
            let as_switch = |_| boolean(time).map(|on| DEFAULT_PRECONDITION * u32::from(on));
            wanted.precondition = time
                .parse(&[], parse_duration)
                .or_else(|error| as_switch(()).map_err(|_| error))?;
        }
        let when = section.get("when").map_or(Ok(0), |when| when.word(&["once", "each_case"]))?;
        Ok((wanted, when == 1))
    }

    pub fn writes_data(&self) -> bool {
        self.fills > 0 || !self.precondition.is_zero()
    }

    pub fn is_nothing(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Preparation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = [
            self.purge.then(|| "purge".to_owned()),
            (self.fills > 0).then(|| format!("fill {}x", self.fills)),
            (!self.precondition.is_zero())
                .then(|| format!("precondition {}", humantime::format_duration(self.precondition))),
        ];
        f.write_str(&steps.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}
