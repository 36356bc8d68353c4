//! Fuzzes the toolkit's decoding of log pages and feature data. The data comes either straight from
//! the fuzzer's bytes, or through the driver from an emulator that reports wrong lengths.

#![no_main]

mod liar;

use vroom::{
    Admin, Among, Capture, DeviceName, Download,
    spec::{HostMemoryAttributes, PowerTransition, SmartLog, Timestamp, logs::*},
};

const PAGES: [(u8, u8); 7] = [(6, 1), (6, 0x10), (6, 0x11), (2, 5), (2, 7), (2, 8), (2, 0x0d)];

fn page<const BYTES: usize>(input: &[u8]) -> [u8; BYTES] {
    std::array::from_fn(|index| input.get(index).copied().unwrap_or(0))
}

fn events(log: &PersistentEventLog) {
    serde_json::to_string(log).unwrap();
    log.events().for_each(|event| drop((event.details(), event.timestamp())));
}

fn decode(which: u8, input: &[u8]) {
    match which % 5 {
        0 => events(&PersistentEventLog(input.into())),
        // The header claims the greatest number of events, so that the whole input is parsed as
        // events.
        1 => events(&PersistentEventLog([&[0xff; 512], input].concat())),
        2 => {
            let log = EffectsLog { command_set: which, bytes: page(input).into() };
            serde_json::to_string(&log).unwrap();
            log.io_commands().iter().for_each(|command| drop(command.effects.words()));
        }
        3 => {
            let bytes = page(input);
            let sanitize = SanitizeLog(bytes);
            let endurance = EnduranceLog(bytes);
            let ocp = OcpSmartLog(bytes);
            serde_json::to_string(&(&sanitize, &endurance, &ocp)).unwrap();
            let _ = (sanitize.state(), sanitize.estimates(), endurance.write_amplification());
            let _ = (
                ocp.write_amplification(&SmartLog(bytes)),
                TelemetryHeader(bytes).bytes_through(which),
            );
        }
        _ => {
            let transitions = PowerTransition::parse_table(input);
            assert_eq!(
                PowerTransition::parse_table(&PowerTransition::table(&transitions)),
                transitions
            );
            let _ = (Timestamp::parse(input), HostMemoryAttributes::parse(input));
        }
    }
}

fn read_from_a_liar(input: &[u8]) {
    let config = liar::config(input, &PAGES, 512);
    let Ok(admin) = Admin::open(&DeviceName::from(config).into()) else { return };
    let _ = admin.persistent_events(|_| ()).map(|log| events(&log));
    let _ = [(Capture::New, 4), (Capture::ByController, 3)]
        .map(|(capture, area)| admin.telemetry(capture, area, |_| ()));
    let _ =
        (admin.effects_log(0), admin.common_formats(), admin.namespace_ids(Among::Allocated, None));
    let _ = admin.download_firmware(&[1; 12_000], &Download::default(), &[], |_| ());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [0xf0..=0xff, rest @ ..] => read_from_a_liar(rest),
    [which, rest @ ..] => decode(*which, rest),
    [] => {}
});
