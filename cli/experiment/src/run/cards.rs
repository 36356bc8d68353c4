//! One repeat of a case on network cards.

use vroom::{Result, profile::ProfileTarget};
use vroom_results::{CardSample, NetResult, NetWorkload, Sample, Warning};
use vroom_workload::{open_cards, pool_bytes, run_on_cards};

use super::testbed::Testbed;
use crate::outcome::Outcome;

pub fn measure_cards(
    testbed: &mut Testbed,
    target: &ProfileTarget,
    workload: &NetWorkload,
) -> Result<Outcome<Sample>> {
    testbed.bind_for(target, pool_bytes(workload, target.devices.len()))?;
    let NetResult { targets, figures, mapping, mut warnings, failure, .. } =
        run_on_cards(workload, &mut open_cards(workload, target)?, target, testbed.operator)?;
    warnings.extend((figures.dropped > 0).then(|| "frames were dropped or lost".into()));
    let cards = targets.into_iter().map(|card| card.description).collect();
    Ok(Outcome {
        sample: Sample::Card(CardSample { cards, figures, mapping }.into()),
        warnings: warnings.into_iter().map(Warning::Text).collect(),
        failure,
        drives: Vec::new(),
    })
}
