//! The state that all parts of a controller share.
//!
//! Locks are taken in this order: the bus, `control`, the admin lane, one I/O lane, the rest.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Instant,
};

use crate::{
    Bus, Config, Counters, Error, admin::Features, lane::Lane, media::Media, registers::Control,
};

const MAX_VIOLATIONS: usize = 32;

pub(crate) struct Namespace {
    pub id: u32,
    pub blocks: u64,
    pub block_shift: u32,
    pub metadata_bytes: u16,
    pub zoned: bool,
    pub media: Media,
}

pub(crate) struct Controller {
    pub config: Config,
    pub namespaces: Vec<Namespace>,
    pub bus: Arc<Bus>,
    pub powered_on: Instant,
    pub control: Mutex<Control>,
    pub features: Mutex<Features>,
    /// One for each queue ID; the first is the admin queue's.
    pub lanes: Box<[Mutex<Lane>]>,
    pub bus_master: AtomicBool,
    pub fatal: AtomicBool,
    /// How many chances each of the faults has had.
    pub fault_chances: Vec<AtomicU64>,
    pub violations: Mutex<Vec<String>>,
}

impl Controller {
    pub fn new(config: Config, bus: Arc<Bus>) -> Result<Self, Error> {
        config.validate()?;
        let mut namespaces = Vec::new();
        for wanted in &config.namespaces {
            let (media, geometry) = Media::open(&config.storage, wanted)?;
            let block_shift = geometry.block_bytes.ilog2();
            namespaces.push(Namespace {
                id: wanted.id,
                blocks: geometry.bytes >> block_shift,
                block_shift,
                metadata_bytes: wanted.metadata_bytes,
                zoned: wanted.zoned,
                media,
            });
        }
        Ok(Self {
            lanes: (0..=config.queues).map(|id| Mutex::new(Lane::new(id, config.seed))).collect(),
            fault_chances: config.faults.iter().map(|_| 0.into()).collect(),
            config,
            namespaces,
            bus,
            powered_on: Instant::now(),
            control: Mutex::default(),
            features: Mutex::default(),
            bus_master: false.into(),
            fatal: false.into(),

            violations: Mutex::default(),
        })
    }

    #[inline]
    pub fn namespace(&self, id: u32) -> Option<&Namespace> {
        self.namespaces.iter().find(|namespace| namespace.id == id)
    }

    pub fn counters(&self) -> Counters {
        let each = self.lanes[1..].iter().map(|lane| lane.lock().unwrap().counters);
        each.fold(Counters::default(), Counters::plus)
    }

    #[cold]
    pub fn record_violation(&self, what: String) {
        let mut violations = self.violations.lock().unwrap();
        if violations.len() < MAX_VIOLATIONS {
            violations.push(what);
        }
    }

    /// Records a violation that no status can report, and stops until the next reset.
    #[cold]
    pub fn fail(&self, what: String) {
        self.record_violation(what);
        self.fatal.store(true, Ordering::Relaxed);
    }
}
