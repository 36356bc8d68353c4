//! Decides which admin commands the process that holds a drive runs for other processes. Each
//! permitted command is rebuilt from the request's fields, and no length from a client is trusted.

use vroom_spec::{
    Feature, PAGE_BYTES,
    command::Command,
    logs::page::{self, CHANGED_NAMESPACES, PERSISTENT_EVENTS},
};

use crate::wire::{AdminRequest, MAX_DATA_BYTES, Refusal};

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const GET_FEATURES: u8 = 0x0a;

const RESERVATION_NOTIFICATION: u8 = 0x80;
const LOG_SPECIFIC_PARAMETER: u32 = 0x7f << 8;
const RETAIN_EVENT: u32 = 1 << 15;

/// The properties of the controller that `permit` needs in order to check a client's command.
#[derive(Clone, Copy)]
pub struct Limits {
    pub command_bytes: usize,
    pub can_retain_events: bool,
}

/// If the request is permitted, returns the command to run and the size of the buffer that the
/// drive may fill.
pub fn permit(request: &AdminRequest, limits: Limits) -> Result<(Command, usize), Refusal> {
    let AdminRequest { opcode, nsid, dwords_2_3, mut dwords, bytes } = *request;
    let id = dwords[0] as u8;
    let mut has_unknown_length = false;
    let (name, moved_bytes) = match opcode {
        IDENTIFY => ("Identify", PAGE_BYTES as u64),
        GET_FEATURES => {
            // A vendor-specific feature could take a memory address in command dwords 11 to 15, so
            // those dwords must be zero.
            has_unknown_length = Feature(id).is_vendor_specific();
            if has_unknown_length && dwords[1..] != [0; 5] {
                return Err(Refusal::NotReadOnly);
            }
            ("Get Features", PAGE_BYTES as u64)
        }
        GET_LOG_PAGE => {
            // The log specific parameter (LSP) can start an action, such as a capture of telemetry.
            // For the persistent event log it only selects the snapshot to read, which is harmless.
            let acts = dwords[0] & LOG_SPECIFIC_PARAMETER != 0 && id != PERSISTENT_EVENTS;
            if acts || [CHANGED_NAMESPACES, RESERVATION_NOTIFICATION].contains(&id) {
                return Err(Refusal::NotReadOnly);
            }
            // Reading a log would clear its pending asynchronous event. Set Retain Asynchronous
            // Event (RAE), so that the event stays pending for the holder.
            if limits.can_retain_events && page::clears_an_event(dwords[0] as u8) {
                dwords[0] |= RETAIN_EVENT;
            }
            let count = u64::from(dwords[1] & 0xffff) << 16 | u64::from(dwords[0] >> 16);
            ("Get Log Page", 4 * (count + 1))
        }
        _ => return Err(Refusal::NotReadOnly),
    };
    if dwords_2_3 != [0; 2] {
        return Err(Refusal::NotReadOnly);
    }
    if moved_bytes > MAX_DATA_BYTES.min(limits.command_bytes) as u64 || bytes as u64 > moved_bytes {
        return Err(Refusal::TooLong);
    }
    let command = Command { dwords, has_unknown_length, ..Command::new(name, opcode, 0, 0) };
    Ok((command.on(nsid), moved_bytes as usize))
}

/// Returns a permitted command's name, followed by the ID of its log page, Identify structure or
/// feature, such as `Get Log Page 0x02`.
pub fn describe(command: &Command) -> String {
    format!("{} {:#04x}", command.name, command.dwords[0] as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { command_bytes: 32 << 10, can_retain_events: true };

    fn ask(opcode: u8, dword_10: u32, dword_11: u32) -> Result<(Command, usize), Refusal> {
        let dwords = [dword_10, dword_11, 0, 0, 0, 0];
        permit(&AdminRequest { opcode, nsid: 0, dwords_2_3: [0; 2], dwords, bytes: 0 }, LIMITS)
    }

    #[test]
    fn only_three_opcodes_pass() {
        let passing: Vec<_> = (0..=255).filter(|&opcode| ask(opcode, 1, 0).is_ok()).collect();
        assert_eq!(passing, [0x02, 0x06, 0x0a]);
    }

    #[test]
    fn the_buffer_is_as_long_as_the_dwords_say_whatever_the_client_expects() {
        let (log, bytes) = ask(GET_LOG_PAGE, 0x07ff_0002, 0).unwrap();
        assert_eq!((log.dwords[0], bytes), (0x07ff_8002, 8192));
        assert_eq!(ask(GET_FEATURES, 0x0c, 0).unwrap().1, PAGE_BYTES);
        for (dword_10, dword_11) in [(0x2000_0002, 0), (0x02, 1), (0xffff_0002, 0xffff)] {
            assert_eq!(ask(GET_LOG_PAGE, dword_10, dword_11).err(), Some(Refusal::TooLong));
        }
    }

    #[test]
    fn a_read_with_an_effect_is_refused() {
        for (opcode, dword_10, dword_11) in [
            (GET_LOG_PAGE, 0x0107, 0),
            (GET_LOG_PAGE, 0x04, 0),
            (GET_LOG_PAGE, 0x80, 0),
            (GET_FEATURES, 0xc1, 0x1000),
        ] {
            assert_eq!(ask(opcode, dword_10, dword_11).err(), Some(Refusal::NotReadOnly));
        }
    }
}
