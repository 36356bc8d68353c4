//! One repeat of a case on network cards.

use vroom::{BackendKind, Error, Result, dma::Host, setup};
use vroom_workload::{NetMode, NetWorkload, Warning};

use super::{binding::BindRequest, repeat::Measurement, testbed::Testbed};
use crate::{
    outcome::Outcome,
    plan::case::Case,
    results::sample::{DirectionFigures, Load, NetSample, Sample},
};

/// Fails if this machine cannot give the case its cards. It changes nothing.
pub fn check_cards(testbed: &Testbed, case: &Case, workload: &NetWorkload) -> Result<()> {
    let (target, host) = (&case.target, Host::live());
    let Some(request) = BindRequest::of(target, workload.pool_bytes(target.devices.len())) else {
        return Ok(());
    };
    for device in &target.devices {
        let card = device.resolve_card(&host)?;
        let is_bound_for = |backend| setup::ensure_bound(&card, backend);
        let bound = match target.backend.explicit().filter(|_| !testbed.binds) {
            Some(backend) => is_bound_for(backend),
            None => is_bound_for(BackendKind::Phys).or_else(|_| is_bound_for(BackendKind::Vfio)),
        };
        match (testbed.binds, bound) {
            (true, Ok(())) => {
                let fix = format!("leave --bind out, or first: sudo vroomctl unbind {device}");
                return Err(Error::not_ready(format!("{device} is already bound"), fix));
            }
            (false, Err(error)) => return Err(error),
            _ => {}
        }
    }
    if testbed.binds { request.plan(testbed.operator).map(drop) } else { Ok(()) }
}

pub fn measure(testbed: &mut Testbed, case: &Case, workload: &NetWorkload) -> Result<Measurement> {
    let target = &case.target;
    testbed.bind_for(target, workload.pool_bytes(target.devices.len()))?;
    let result = workload.run(&mut workload.open(target)?, target, testbed.operator)?;
    let figures = &result.figures;
    // A generator's frame counts once it has come back, if it can.
    let is_received = workload.net == NetMode::Gen && figures.lost.is_some();
    let packets = if is_received { figures.received } else { figures.sent };
    let share = packets as f64 / figures.sent.max(1) as f64;
    let read = DirectionFigures {
        ios: packets,
        iops: share * figures.packets_per_second,
        bytes_per_second: share * figures.bytes_per_second,
        latency_ns: figures.latency_ns,
        ..Default::default()
    };
    let cards = result.targets.iter().map(|card| card.description.clone()).collect();
    let sample = Sample {
        total: Load { seconds: figures.seconds, read, rate: figures.rate, ..Default::default() },
        mapping: result.mapping,
        net: Some(NetSample { cards, figures: figures.clone() }),
        ..Default::default()
    };
    let dropped = (figures.dropped > 0).then(|| "frames were dropped or lost".to_owned());
    let unit = "for network cards, IOPS are packets a second".to_owned();
    let warnings =
        result.warnings.into_iter().chain(dropped).chain([unit]).map(Warning::Net).collect();
    let outcome = Outcome { sample, warnings, failure: result.failure };
    Ok(Measurement { outcome, drives: Vec::new(), workload: case.workload.clone() })
}
