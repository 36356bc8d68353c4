//! Fuzzes the whole driver with an emulator that returns corrupted Identify data and log pages.

#![no_main]

mod liar;

use std::time::Duration;

use vroom::{Admin, DeviceName, Drive, Format, Target};

const PAGES: [(u8, u8); 9] =
    [(6, 0), (6, 1), (6, 2), (6, 3), (6, 6), (2, 1), (2, 2), (2, 3), (2, 6)];

fn use_for_io(drive: &Drive, id: u32) -> vroom::Result<()> {
    let namespace = drive.with_namespace(id).writable_namespace(&[])?;
    let mut io = drive.blocking(&namespace)?;
    let last = namespace.blocks().saturating_sub(3);
    let _ = (io.trim(last, 3), io.write_zeroes(last, 3));
    io.read(last, drive.allocate(3 * namespace.block_bytes())?).map(drop).map_err(Into::into)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let config = liar::config(input, &PAGES, 4096);
    let target =
        Target { timeout: Some(Duration::from_millis(10)), ..DeviceName::from(config).into() };
    #[allow(unsafe_code)]
    // SAFETY: the content of the buffers is never looked at.
    unsafe {
        vroom::emulator::allow_stray_dma()
    };
    let Ok(drive) = Drive::open(&target) else { return };

    let admin = Admin::from(drive.clone());
    let inventory = drive.inventory();
    let identity = &inventory.controller;
    serde_json::to_string(inventory).unwrap();
    let _ = (
        identity.capabilities().count(),
        identity.power_states().count(),
        admin.check_format(&Format::default(), &[]),
    );
    let _ = admin.smart_log().map(|log| (serde_json::to_string(&log).unwrap(), log.warnings()));
    let _ = admin.error_log().map(|log| (serde_json::to_string(&log).unwrap(), log[0].status()));
    let _ = admin.firmware_log().map(|log| serde_json::to_string(&log).unwrap());
    let _ = admin.self_test_log().map(|log| {
        (serde_json::to_string(&log).unwrap(), log.results().first().map(|last| last.words()))
    });
    // Filling a large host memory buffer would take all of the fuzzer's time.
    if identity.host_memory().is_none_or(|wish| {
        wish.preferred_bytes.max(wish.min_bytes).max(wish.min_piece_bytes) < 4 << 20
    }) {
        let _ = inventory.namespaces.first().map(|info| use_for_io(&drive, info.id));
    }
});
