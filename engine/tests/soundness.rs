//! Tests of what safe code must not be able to do. They have their own process, because other tests
//! allow stray DMA for the whole process.

use vroom::{Admin, Data, Drive, QueueKind, RawCommand};

#[test]
fn the_compiler_rejects_each_misuse_for_its_own_reason() {
    trybuild::TestCases::new().compile_fail("tests/rejected/*.rs");
}

#[test]
fn an_emulator_that_would_write_to_live_memory_is_refused() {
    for fault in ["stray_dma", "overrun", "block_shift=9"] {
        let refusal =
            Drive::open(&format!("emu,lba=4k,fault={fault}").parse().unwrap()).err().unwrap();
        assert!(refusal.to_string().contains("allow_stray_dma"), "{fault}: {refusal}");
    }
}

#[test]
fn a_command_whose_dwords_could_hold_an_address_is_refused() {
    let mut admin = Admin::open(&"emu".parse().unwrap()).unwrap();
    for (queue, opcode, dword_10) in
        [(QueueKind::Admin, 0xc0, 0), (QueueKind::Io, 0x80, 0), (QueueKind::Admin, 0x09, 0xc1)]
    {
        let dwords = [dword_10, 0, 0, 0, 0, 0];
        let raw = RawCommand {
            queue,
            opcode,
            namespace_id: 1,
            dwords_2_3: [0; 2],
            dwords,
            timeout: None,
        };
        let refusal = admin.pass_through(&raw, Data::None, &[]).unwrap_err();
        assert!(refusal.to_string().contains("pass_through_any"), "{refusal}");
    }
}
