//! The I/O that needs special handling in a job: extended blocks (data with metadata), zone
//! appends, writes with data placement, and zone management.

use std::ops::Range;

use vroom::{Direction, Payload, RejectedRequest, Rejection, Request, ZoneAction};

use super::{Job, take_fitted};
use crate::{Result, abi::Action, device::IoMode, zones};

impl Job {
    /// Submits the unit at `index`, whatever kind of I/O it asks for. The caller has checked that
    /// the unit's queue pair has room.
    pub(super) fn submit_any(&mut self, index: usize) -> Result<(), i32> {
        let io_u = self.units[index].io_u;
        let io_mode = self.io_modes[io_u.file_number()];
        let is_plain = match io_u.action() {
            Action::Transfer(Direction::Write) => io_mode == IoMode::default(),
            Action::Transfer(Direction::Read) | Action::Trim => {
                io_mode.extended_block_bytes.is_none()
            }
            Action::Flush | Action::Unknown(_) => true,
        };
        if is_plain {
            return self.submit(index);
        } else if io_u.action() != Action::Trim {
            self.ensure_adopted(index)?;
        }
        self.submit_special(index, io_mode).map_err(|reason| self.refuse(io_u, reason))
    }

    fn submit_special(&mut self, index: usize, io_mode: IoMode) -> Result<(), Rejection> {
        let io_u = self.units[index].io_u;
        let place = &mut self.units[index].buffer;
        let (port, namespace) = &self.files[io_u.file_number()];
        let queue = &mut self.ports[*port].queue;
        let block_bytes = io_mode.block_bytes(namespace);
        let in_blocks = |bytes: u64| match bytes % block_bytes {
            0 => Ok(bytes / block_bytes),
            _ => Err(Rejection::NotWholeBlocks { bytes, block_bytes: block_bytes as usize }),
        };
        let lba = in_blocks(io_u.offset())?;
        let Action::Transfer(direction) = io_u.action() else {
            return queue.submit_trim(namespace, lba, in_blocks(io_u.bytes())?, index as u64);
        };
        let placement =
            io_u.placement().filter(|_| io_mode.places_data && direction == Direction::Write);
        let too_large = |_| Rejection::Inconsistent("a placement identifier has 16 bits");
        let placement = placement.map(u16::try_from).transpose().map_err(too_large)?;

        let buffer = take_fitted(place, io_u.bytes())?;
        let mut request = match (direction, namespace.zones().filter(|_| io_mode.appends)) {
            (Direction::Read, _) => Request::read(lba, buffer),
            (Direction::Write, None) => Request::write(lba, buffer),
            (Direction::Write, Some(zones)) => Request::append(zones.start_of(lba), buffer),
        };
        if io_mode.extended_block_bytes.is_some() {
            request = request.with_extended_blocks();
        }
        if let Some(id) = placement {
            request = request.placed(id);
        }
        queue.submit(namespace, request, index as u64).map_err(
            |RejectedRequest { reason, request }| {
                if let (Payload::Buffer(buffer), _) = request.into_memory() {
                    *place = Some(buffer);
                }
                reason
            },
        )
    }

    /// Resets or finishes the zones in a byte range of a file. It first waits for all of the job's
    /// I/O on that drive.
    pub fn manage_zones(
        &mut self,
        file: usize,
        action: ZoneAction,
        range: Range<u64>,
    ) -> Result<()> {
        let &(port, namespace) = self.files.get(file).ok_or("the job has no such file")?;
        while self.ports[port].queue.in_flight() > 0 {
            let completion = self.ports[port].queue.wait();
            self.complete(port, completion);
            self.work_off_backlog(port);
        }
        zones::manage(&mut self.ports[port].queue, &namespace, action, range)
    }
}
