//! A workload's matrix, and the combinations of its values.

use vroom::{Result, profile::Node};

use crate::profile::keys::{check_case_keys, parameter};

/// One key of a matrix, with its values.
#[derive(Clone, Copy)]
pub struct Axis<'a> {
    name: &'a str,
    key: &'a Node,
    values: &'a [Node],
}

pub struct Matrix<'a> {
    axes: Vec<Axis<'a>>,
}

/// One value from each axis.
pub struct Combination {
    /// The workload's section, with those values added.
    pub section: Node,
    /// The key and the chosen value of each axis, sorted by key and in the canonical spelling that
    /// the case's name uses.
    pub parameters: Vec<(String, String)>,
}

impl<'a> Matrix<'a> {
    /// The `matrix` of a profile or of a workload.
    pub fn of(section: &'a Node) -> Result<Self> {
        let Some(matrix) = section.get("matrix") else { return Ok(Self { axes: Vec::new() }) };
        check_case_keys(matrix)?;
        let axis = |(key, values): &'a (Node, Node)| match values.items() {
            [] => Err(values.error("the list is empty; give it a value, or leave the key out")),
            values => Ok(Axis { name: key.text()?, key, values }),
        };
        Ok(Self { axes: matrix.settings()?.map(axis).collect::<Result<_>>()? })
    }

    /// The matrix for one workload: the axes of `self` whose keys the workload does not set,
    /// followed by the axes of the workload's own matrix.
    pub fn for_workload(&self, workload: &'a Node) -> Result<Self> {
        let own = Self::of(workload)?;
        let is_fixed = |axis: &Axis| workload.get(axis.name).is_some();
        if let Some(Axis { name, .. }) = own.axes.iter().find(|axis| is_fixed(axis)) {
            let why = format!("{name} is both in this workload and in its matrix; keep one");
            return Err(workload.error(why));
        }
        let inherited = self.axes.iter().filter(|axis| !is_fixed(axis) && !own.varies(axis.name));
        Ok(Self { axes: inherited.chain(&own.axes).copied().collect() })
    }

    pub fn varies(&self, key: &str) -> bool {
        self.axes.iter().any(|axis| axis.name == key)
    }

    pub fn remove(&mut self, key: &str) {
        self.axes.retain(|axis| axis.name != key);
    }

    /// How many combinations there are, without making them.
    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.values.len()).fold(1, usize::saturating_mul)
    }

    /// All combinations, with the last axis varying fastest.
    pub fn combinations(&self, workload: &Node) -> Result<Vec<Combination>> {
        let mut all = vec![Combination { section: workload.clone(), parameters: Vec::new() }];
        for axis in &self.axes {
            let with_each_value = |earlier: &Combination| {
                axis.values.iter().map(|value| earlier.with(axis.key, value)).collect::<Vec<_>>()
            };
            all = all.iter().flat_map(with_each_value).collect::<Result<_>>()?;
        }
        Ok(all)
    }
}

impl Combination {
    fn with(&self, key: &Node, value: &Node) -> Result<Self> {
        let mut parameters = [&self.parameters[..], &[parameter(key, value)?]].concat();
        parameters.sort();
        Ok(Self { section: self.section.or(&key.with_value(value))?, parameters })
    }
}
