//! What a run on network cards has counted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use vroom::{
    Protection, Result,
    dma::units::format_mac_address,
    net::{Card, Counters},
    profile::ProfileTarget,
    setup::CARD_MODEL,
};

use super::{
    args::{NetMode, NetWorkload},
    frames::Arrivals,
    session::Session,
};
use crate::{
    args::RateProcess, description::Description, incidents::IommuCounts, result::MappingFigures,
    schedule::RateFigures, tally::Latency, text::counted,
};

#[derive(Clone, Serialize)]
pub struct NetResult {
    pub workload: NetWorkload,
    pub protection: String,
    pub targets: Vec<CardResult>,
    #[serde(flatten)]
    pub figures: NetFigures,
    pub mapping: Option<MappingFigures>,
    pub interrupted: bool,
    pub warnings: Vec<String>,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NetFigures {
    pub seconds: f64,
    /// For the generator: its own frames that came back whole, each once.
    pub received: u64,
    pub sent: u64,
    /// For the forwarder: frames that came and did not leave. For the generator: those that its
    /// card did not send, and those that are lost.
    pub dropped: u64,
    /// Of those that were sent.
    pub packets_per_second: f64,
    /// As the cards count them, with each frame's CRC.
    pub bytes_per_second: f64,
    /// How well a generator with a rate kept to it.
    pub rate: Option<RateFigures>,
    /// The mean number of packets in a batch that had any.
    pub effective_batch: f64,
    /// By Huber's equation 5.1. Null where a buffer gets a new address for each packet.
    pub working_set_pages: Option<u64>,
    /// Ticks of the time stamp counter for each packet that was sent, with all waiting.
    pub cycles_per_packet: Option<f64>,
    /// These five are null unless the generator has a card to receive on.
    pub lost: Option<u64>,
    pub reordered: Option<u64>,
    pub duplicated: Option<u64>,
    pub corrupted: Option<u64>,
    pub latency_ns: Option<Latency>,
    /// What the emulator's IOMMU has counted.
    pub iommu: Option<IommuCounts>,
}

#[derive(Clone, Serialize)]
pub struct CardResult {
    /// Its serial is its Ethernet address.
    #[serde(flatten)]
    pub description: Description,
    /// Null if the link is down at the end.
    pub link_megabits: Option<u32>,
    /// The driver's counts.
    pub received: u64,
    pub sent: u64,
    pub too_long: u64,
    /// The card's own.
    pub card: CardCounts,
}

#[derive(Clone, Serialize)]
pub struct CardCounts {
    pub received: u64,
    pub sent: u64,
    pub sent_bytes: u64,
    /// It had no buffer for them.
    pub missed: u64,
    /// Their CRC was wrong.
    pub damaged: u64,
}

impl NetResult {
    pub(super) fn of(
        mut session: Session,
        target: &ProfileTarget,
        arrivals: Option<Arrivals>,
    ) -> Result<Self> {
        let cards = (0..target.devices.len()).map(|index| card_result(&mut session, target, index));
        let targets = cards.collect::<Result<Vec<_>>>()?;
        let sum = |count: fn(&CardResult) -> u64| targets.iter().map(count).sum::<u64>();
        let (workload, set, (elapsed, cycles)) = (session.workload, &session.set, session.span);

        let (sent, seconds) = (sum(|card| card.sent), elapsed.as_secs_f64());
        let arrivals = arrivals.as_ref();
        let lost = arrivals.map(|arrivals| sent.saturating_sub(arrivals.whole.ios));
        let (received, not_passed_on) = match workload.net {
            NetMode::Fwd => (
                sum(|card| card.received),
                sum(|it| it.too_long + it.card.missed + it.card.damaged),
            ),
            NetMode::Gen => (arrivals.map_or(0, |it| it.whole.ios), lost.unwrap_or(0)),
        };
        let (costs, page_size) =
            (set.cards.iter().map(Card::mapping_costs).sum(), set.domain().page_size());
        let iommu = set.emulators().first().and_then(|nic| nic.bus().iommu());
        let figures = NetFigures {
            seconds,
            received,
            sent,
            dropped: not_passed_on + session.queued() - sent,
            packets_per_second: sent as f64 / seconds.max(1e-9),
            bytes_per_second: sum(|it| it.card.sent_bytes) as f64 / seconds.max(1e-9),
            rate: workload.rate.map(|rate| {
                let limit = workload.runtime.map_or(seconds, |it| it.as_secs_f64().min(seconds));
                RateFigures::estimate(limit * rate as f64, 1, RateProcess::Linear, sent)
            }),
            effective_batch: session.queued() as f64 / session.batches.max(1) as f64,
            working_set_pages: (target.protection == Protection::Static)
                .then(|| workload.working_set_pages(targets.len(), page_size.bytes())),
            cycles_per_packet: (sent > 0).then(|| cycles as f64 / sent as f64),
            lost,
            reordered: arrivals.map(|it| it.reordered),
            duplicated: arrivals.map(|it| it.duplicated),
            corrupted: arrivals.map(|it| it.corrupted),
            latency_ns: arrivals.and_then(|it| it.whole.latency()),
            iommu: iommu.map(|iommu| iommu.counters().into()),
        };
        let violation = set.emulators().iter().find_map(|nic| nic.violations().into_iter().next());
        Ok(Self {
            workload: workload.clone(),
            protection: target.protection.to_string(),
            mapping: MappingFigures::of(costs),
            interrupted: session.is_interrupted,
            warnings: warnings(&targets, &figures, arrivals),
            failure: violation.or_else(|| failure(&targets, &figures, session.queued())),
            targets,
            figures,
        })
    }
}

fn card_result(session: &mut Session, target: &ProfileTarget, index: usize) -> Result<CardResult> {
    let (backend, page_size) = (session.set.backend(), session.set.domain().page_size());
    let (card, counts) = (&mut session.set.cards[index], session.counts[index]);
    let Counters { arrived, missed, damaged, too_long, sent, sent_bytes } = card.counters()?;
    Ok(CardResult {
        description: Description {
            device: target.devices[index].to_string(),
            model: CARD_MODEL.into(),
            serial: format_mac_address(&card.mac_address()),
            firmware: String::new(),
            backend: Description::backend_name(backend),
            page_size: Some(page_size.bytes()),
        },
        link_megabits: card.link().map(|link| link.megabits),
        received: counts.received,
        sent: counts.queued - card.in_flight() as u64,
        too_long,
        card: CardCounts {
            received: arrived.saturating_sub(missed + damaged),
            sent,
            sent_bytes,
            missed,
            damaged,
        },
    })
}

fn failure(cards: &[CardResult], figures: &NetFigures, queued: u64) -> Option<String> {
    let has_link = cards.iter().all(|card| card.link_megabits.is_some());
    let cause = if has_link { "look for a fault of the IOMMU in dmesg" } else { "a link is down" };
    match (queued - figures.sent, figures.corrupted) {
        (unsent @ 1.., _) => Some(format!("{} never left: {cause}", counted(unsent, "frame"))),
        (_, Some(bad @ 1..)) => Some(format!("{} came back changed", counted(bad, "frame"))),
        _ => None,
    }
}

fn warnings(
    cards: &[CardResult],
    figures: &NetFigures,
    arrivals: Option<&Arrivals>,
) -> Vec<String> {
    let mut all = Vec::new();
    if cards[0].description.is_emulated() {
        all.push("emulated: these figures measure this CPU and the emulator, not a card".into());
    }
    if figures.rate.is_some_and(|rate| rate.missed) {
        all.push("the generator did not keep up with its rate".into());
    }
    if cards.iter().any(|card| card.too_long > 0) {
        all.push("frames that are longer than a buffer were dropped; raise buffer-bytes".into());
    }
    if arrivals.is_some_and(|arrivals| arrivals.foreign > 0) {
        all.push("frames of another sender came in too, and were left out".into());
    }
    for card in cards.iter().filter(|card| card.link_megabits.is_none()) {
        all.push(format!("{} has lost its link", card.description.device));
    }
    all
}
