//! Get Features and Set Features.

use std::{collections::BTreeMap, sync::atomic::Ordering};

use crate::{
    Access, FaultKind,
    bus::{Dma, DmaFault},
    command::{Command, Failure, Outcome, PAGE, require, status::*},
    controller::{
        Controller,
        identify::{MAX_HOST_MEMORY_PIECES, POWER_STATES, WARNING_KELVIN},
    },
    data,
};

const ARBITRATION: u8 = 0x01;
const POWER_MANAGEMENT: u8 = 0x02;
const TEMPERATURE_THRESHOLD: u8 = 0x04;
const WRITE_CACHE: u8 = 0x06;
const NUMBER_OF_QUEUES: u8 = 0x07;
const EVENT_CONFIGURATION: u8 = 0x0b;
const HOST_MEMORY: u8 = 0x0d;
const HOST_BEHAVIOR: u8 = 0x16;

/// The features that are just a value, with their defaults. All of them can be saved.
const DEFAULTS: [(u8, u32); 5] = [
    (ARBITRATION, 0),
    (POWER_MANAGEMENT, 0),
    (TEMPERATURE_THRESHOLD, WARNING_KELVIN as u32),
    (WRITE_CACHE, 1),
    (EVENT_CONFIGURATION, 0),
];

pub(crate) struct Features {
    current: BTreeMap<u8, u32>,
    saved: BTreeMap<u8, u32>,
    /// Submission queues, and completion queues.
    pub granted_queues: Option<(u16, u16)>,
    /// Whether the host has said that it knows of more than 16 formats.
    pub has_extended_formats: bool,
}

impl Default for Features {
    fn default() -> Self {
        let (current, saved) = (DEFAULTS.into(), DEFAULTS.into());
        Self { current, saved, granted_queues: None, has_extended_formats: false }
    }
}

impl Features {
    pub fn enabled_events(&self) -> u32 {
        self.current[&EVENT_CONFIGURATION]
    }

    pub fn threshold_kelvin(&self) -> u16 {
        self.current[&TEMPERATURE_THRESHOLD] as u16
    }

    fn queue_counts(&self) -> u32 {
        let (submission, completion) = self.granted_queues.unwrap_or((1, 1));
        u32::from(completion - 1) << 16 | u32::from(submission - 1)
    }
}

impl Controller {
    pub(super) fn reset_features(&self, features: &mut Features) {
        let saved = features.saved.clone();
        *features = Features { current: saved.clone(), saved, ..Features::default() };
        self.caches_writes.store(features.current[&WRITE_CACHE] & 1 == 1, Ordering::Relaxed);
        self.delays_retries.store(false, Ordering::Relaxed);
        self.host_memory.lock().unwrap().clear();
    }

    pub(super) fn get_feature(&self, features: &Features, command: &Command) -> Outcome {
        const SAVEABLE_AND_CHANGEABLE: u32 = 0b101;
        let id = command.dword(10) as u8;
        let value = match (id, command.dword(10) >> 8 & 0b111) {
            (NUMBER_OF_QUEUES, 0) => Some(features.queue_counts()),
            (HOST_MEMORY, 0) => Some((!self.host_memory.lock().unwrap().is_empty()).into()),
            (_, 0) => features.current.get(&id).copied(),
            (_, 1) => BTreeMap::from(DEFAULTS).get(&id).copied(),
            (_, 2) => features.saved.get(&id).copied(),
            (_, 3) => features.saved.get(&id).map(|_| SAVEABLE_AND_CHANGEABLE),
            _ => None,
        };
        value.ok_or(Failure::Status(INVALID_FIELD))
    }

    pub(super) fn set_feature(
        &self,
        features: &mut Features,
        dma: &Dma,
        command: &Command,
    ) -> Outcome {
        let (id, value, saves) =
            (command.dword(10) as u8, command.dword(11), command.dword(10) >> 31 == 1);
        match id {
            NUMBER_OF_QUEUES | HOST_MEMORY | HOST_BEHAVIOR if saves => {
                return Err(Failure::Status(FEATURE_NOT_SAVEABLE));
            }
            NUMBER_OF_QUEUES => return self.grant_queues(features, value),
            HOST_MEMORY => return self.accept_host_memory(dma, command),
            HOST_BEHAVIOR => {
                let mut behavior = [0; 512];
                data::from_host(dma, command, &mut behavior)?;
                self.delays_retries.store(behavior[0] == 1, Ordering::Relaxed);
                features.has_extended_formats = behavior[2] == 1;
                return Ok(0);
            }
            POWER_MANAGEMENT if value as usize & 0x1f >= POWER_STATES.len() => {
                return Err(Failure::Status(INVALID_FIELD));
            }
            WRITE_CACHE => self.caches_writes.store(value & 1 == 1, Ordering::Relaxed),
            _ => {}
        }
        *features.current.get_mut(&id).ok_or(Failure::Status(INVALID_FIELD))? = value;
        if saves {
            features.saved.insert(id, value);
        }
        Ok(0)
    }

    fn grant_queues(&self, features: &mut Features, value: u32) -> Outcome {
        let wanted = [value as u16, (value >> 16) as u16];
        require(!wanted.contains(&0xffff), INVALID_FIELD, "it asks for 65,536 queues")?;
        require(!self.has_io_queues(), SEQUENCE_ERROR, "I/O queues exist already")?;
        if self.faults.has(FaultKind::NoQueues) {
            return Err(Failure::Status(INTERNAL_ERROR));
        }
        let count = self.config.queues.min(wanted[0].min(wanted[1]) + 1);
        let few = self.faults.value(FaultKind::FewQueues, 1).unwrap_or(u64::MAX);
        // The first grant stands until the next reset.
        features.granted_queues.get_or_insert((few.clamp(1, count.into()) as u16, count));
        Ok(features.queue_counts())
    }

    fn accept_host_memory(&self, dma: &Dma, command: &Command) -> Outcome {
        let wanted = self.faults.value(FaultKind::HostMemory, 8);
        let (Some(wanted_mib), false) = (wanted, self.faults.has(FaultKind::RefuseHostMemory))
        else {
            return Err(Failure::Status(INVALID_FIELD));
        };
        let mut in_use = self.host_memory.lock().unwrap();
        if command.dword(11) & 1 == 0 {
            in_use.clear();
            return Ok(0);
        }
        require(in_use.is_empty(), SEQUENCE_ERROR, "the host memory buffer is enabled already")?;
        let list = u64::from(command.dword(14)) << 32 | u64::from(command.dword(13));
        let count = command.dword(15);
        require(
            (1..=MAX_HOST_MEMORY_PIECES.into()).contains(&count),
            INVALID_FIELD,
            "it exceeds HMMAXD",
        )?;
        let mut pieces = Vec::new();
        for index in 0..u64::from(count) {
            let mut entry = [0; 16];
            dma.read(list + 16 * index, &mut entry)?;
            let entry = u128::from_le_bytes(entry);
            let (address, bytes) = (entry as u64, u64::from((entry >> 64) as u32) * PAGE);
            require(
                address.is_multiple_of(PAGE) && bytes > 0,
                INVALID_FIELD,
                "a piece is no pages",
            )?;
            dma.check(address + bytes - 1, 1, Access::Write)?;
            pieces.push((address, bytes));
        }
        let total = pieces.iter().map(|(_, bytes)| bytes).sum::<u64>();
        require(
            total == u64::from(command.dword(12)) * PAGE,
            INVALID_FIELD,
            "HSIZE is not the sum",
        )?;
        require(total >= wanted_mib << 18, INVALID_FIELD, "it is less than HMMIN")?;
        *in_use = pieces;
        Ok(0)
    }

    /// Writes to both ends of the host memory buffer, if there is one.
    pub fn use_host_memory(&self, dma: &Dma) -> Result<(), DmaFault> {
        if !self.faults.has(FaultKind::HostMemory) {
            return Ok(());
        }
        let pieces = self.host_memory.lock().unwrap();
        let mut ends = pieces.first().into_iter().chain(pieces.last());
        ends.try_for_each(|(address, bytes)| dma.write(address + bytes - 4, b"FTL!"))
    }
}
