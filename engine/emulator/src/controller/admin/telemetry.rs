//! The telemetry logs. Every byte of their data holds the capture's generation number, so a host
//! that mixes two captures is caught.

use super::AdminState;
use crate::{
    FaultKind,
    codes::log_id::HOST_TELEMETRY,
    command::{Command, Page},
    controller::Controller,
};

/// The last block of each data area.
const LAST_BLOCKS: [u16; 4] = [4, 16, 40, 64];

pub(crate) struct Telemetry {
    /// The generation numbers of the latest host-initiated capture and of the latest
    /// controller-initiated capture.
    generations: [u8; 2],
}

impl Default for Telemetry {
    fn default() -> Self {
        Self { generations: [0, 1] }
    }
}

impl Controller {
    pub fn telemetry_log(&self, state: &mut AdminState, command: &Command) -> Page {
        const CREATE: u32 = 1 << 8;
        let id = command.dword(10) as u8;
        let generations = &mut state.telemetry.generations;
        let own = usize::from(id - HOST_TELEMETRY);
        let creates = id == HOST_TELEMETRY && command.dword(10) & CREATE != 0;
        let reads_data = command.qword(12) != 0;
        if creates || reads_data && self.faults.strikes(FaultKind::TelemetryChanges) {
            generations[own] = generations[own].wrapping_add(1);
        }

        let mut page = Page::new(512);
        page.put(0, &[id]);
        page.put(381, &[generations[0], 1, generations[1]]);
        // Until the host asks for a capture, the host-initiated log consists of only the header.
        if generations[own] != 0 {
            page.put(8, &LAST_BLOCKS.map(u16::to_le_bytes)[..3].concat());
            if state.features.has_telemetry_area_4 {
                let is_endless = self.faults.has(FaultKind::EndlessLogs);
                page.put(
                    16,
                    &if is_endless { u32::MAX } else { LAST_BLOCKS[3].into() }.to_le_bytes(),
                );
            }
            page.0.resize(512 * (usize::from(LAST_BLOCKS[3]) + 1), generations[own]);
        }
        page
    }
}
