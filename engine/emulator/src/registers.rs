//! The controller's registers: enabling, resetting, shutting down, and the doorbells.

use std::sync::atomic::Ordering;

use crate::{
    admin::Features,
    command::PAGE,
    controller::Controller,
    lane::{Doorbell, Ring},
};

pub(crate) const VERSION: u32 = 0x0002_0000;
const DOORBELLS: usize = 0x1000;
const READY_TIMEOUT_HALF_SECONDS: u64 = 4;

const ENABLE: u32 = 1;
const SHUTDOWN: u32 = 0b11 << 14;
/// 4 KiB pages, round robin, 64-byte commands and 16-byte completions; any command set.
const REQUIRED_CC: u32 = 0x0046_0000;
const COMMAND_SET: u32 = 0b111 << 4;
const ALL_COMMAND_SETS: u32 = 0b110 << 4;

#[derive(Default)]
pub(crate) struct Control {
    configuration: u32,
    /// AQA, ASQ and ACQ, as five dwords.
    admin_queue: [u32; 5],
    ready: bool,
    shut_down: bool,
    pub safe_to_power_off: bool,
}

impl Controller {
    pub fn register_bytes(&self) -> usize {
        (DOORBELLS + 8 * self.lanes.len()).next_power_of_two()
    }

    #[inline]
    pub fn doorbell_at(&self, offset: usize) -> Option<(usize, Doorbell)> {
        let index = offset.checked_sub(DOORBELLS)? / 4;
        let kind = if index % 2 == 0 { Doorbell::SubmissionTail } else { Doorbell::CompletionHead };
        (index / 2 < self.lanes.len()).then_some((index / 2, kind))
    }

    fn capabilities(&self) -> u64 {
        let contiguous_queues_required = 1 << 16;
        let nvm_and_other_command_sets = 1 << 37 | 1 << 43;
        u64::from(self.config.queue_entries - 1)
            | contiguous_queues_required
            | READY_TIMEOUT_HALF_SECONDS << 24
            | nvm_and_other_command_sets
    }

    pub fn read_register(&self, offset: usize) -> u32 {
        let control = self.control.lock().unwrap();
        match offset {
            0x00 => self.capabilities() as u32,
            0x04 => (self.capabilities() >> 32) as u32,
            0x08 => VERSION,
            0x14 => control.configuration,
            0x1c => {
                u32::from(control.ready)
                    | u32::from(self.fatal.load(Ordering::Relaxed)) << 1
                    | u32::from(control.shut_down) << 3
            }
            0x24..=0x34 => control.admin_queue[(offset - 0x24) / 4],
            DOORBELLS.. => {
                self.record_violation(format!("read of the doorbell at {offset:#x}"));
                0
            }
            _ => 0,
        }
    }

    #[inline]
    pub fn write_register(&self, offset: usize, value: u32) {
        match self.doorbell_at(offset) {
            Some((queue, doorbell)) => self.ring(queue, doorbell, value),
            None => self.write_control(offset, value),
        }
    }

    fn write_control(&self, offset: usize, value: u32) {
        let mut control = self.control.lock().unwrap();
        match offset {
            0x14 => self.configure(&mut control, value),
            0x24..=0x34 if control.configuration & ENABLE == 0 => {
                control.admin_queue[(offset - 0x24) / 4] = value;
            }
            _ => self.record_violation(format!("write to {offset:#x}, which is not writable now")),
        }
    }

    fn configure(&self, control: &mut Control, new: u32) {
        let old = std::mem::replace(&mut control.configuration, new);
        match (old & ENABLE != 0, new & ENABLE != 0) {
            (false, true) => match self.enable(control) {
                Ok(()) => (control.ready, control.safe_to_power_off) = (true, false),
                Err(rule) => self.fail(format!("enabled with {rule}")),
            },
            (true, false) => self.reset(control),
            (true, true) if (old ^ new) & !SHUTDOWN != 0 => {
                self.fail("CC changed while enabled".into());
            }
            (true, true) if new & SHUTDOWN != 0 => self.shut_down(control),
            _ => {}
        }
    }

    fn enable(&self, control: &Control) -> Result<(), &'static str> {
        let command_set = control.configuration & COMMAND_SET;
        if control.configuration & !(ENABLE | COMMAND_SET) != REQUIRED_CC
            || !matches!(command_set, 0 | ALL_COMMAND_SETS)
        {
            return Err("an unsupported CC");
        }
        let [sizes, submission_low, submission_high, completion_low, completion_high] =
            control.admin_queue;
        let ring = |low: u32, high: u32, size: u32| {
            let base = u64::from(high) << 32 | u64::from(low);
            let valid = base != 0 && base.is_multiple_of(PAGE) && (1..4096).contains(&size);
            valid.then(|| Ring::new(base, size + 1)).ok_or("a bad admin queue")
        };
        let submissions = ring(submission_low, submission_high, sizes & 0xffff)?;
        let completions = ring(completion_low, completion_high, sizes >> 16)?;
        let mut admin = self.lanes[0].lock().unwrap();
        admin.create_completion_queue(completions);
        admin.create_submission_queue(submissions);
        Ok(())
    }

    fn reset(&self, control: &mut Control) {
        self.lanes.iter().for_each(|lane| lane.lock().unwrap().delete_queues());
        *self.features.lock().unwrap() = Features::default();
        self.fatal.store(false, Ordering::Relaxed);
        (control.ready, control.shut_down) = (false, false);
    }

    fn shut_down(&self, control: &mut Control) {
        if self.lanes[1..].iter().any(|lane| lane.lock().unwrap().has_completion_queue()) {
            self.record_violation("normal shutdown with I/O queues left".into());
        }
        let flushed = self.namespaces.iter().all(|namespace| namespace.media.flush().is_ok());
        (control.shut_down, control.safe_to_power_off) = (flushed, flushed);
        self.fatal.fetch_or(!flushed, Ordering::Relaxed);
    }
}
