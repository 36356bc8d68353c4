//! Drives with unusual limits and formats. The numbers in the tests' names refer to the list in
//! docs/faults.md.

use vroom::{
    Admin, Choice, Data, DataPointer, ErrorKind, Format, QueueKind, RawCommand, Rejection, Request,
};

use crate::*;

#[test]
fn fault_11_every_transfer_limit_is_obeyed() {
    for (mdts, bytes) in [(0, 4092 << 10), (1, 8 << 10), (255, 4092 << 10)] {
        assert_eq!(
            Subject::new(&format!("fault=mdts={mdts}"))
                .works()
                .drive
                .inventory()
                .max_command_bytes(),
            bytes
        );
    }
}

/// Fills 64 blocks with the byte 1, runs `change`, and returns the first byte of each block.
fn after(settings: &str, change: impl FnOnce(&mut vroom::BlockingIo)) -> Vec<u8> {
    let subject = Subject::new(settings);
    let mut data = vec![1; 64 * 512];
    let mut io = subject.drive.blocking(&subject.namespace()).unwrap();
    // Start with a long transfer. It leaves a PRP list in the memory that a trim later uses for its
    // range.
    io.write_copied(0, &data).unwrap();
    change(&mut io);
    io.read_copied(0, &mut data).unwrap();
    data.into_iter().step_by(512).collect()
}

fn zeroed(blocks: std::ops::Range<usize>) -> Vec<u8> {
    (0..64).map(|block| u8::from(!blocks.contains(&block))).collect()
}

#[test]
fn fault_12_a_trim_reads_a_whole_page_of_ranges() {
    assert_eq!(after("fault=dsm_overread", |io| io.trim(3, 5).unwrap()), zeroed(3..8));
}

#[test]
fn fault_13_odd_formats_are_served_or_refused() {
    let subject = Subject::new("lba=4k,fault=format_17").works();
    assert_eq!(
        (
            subject.drive.inventory().namespaces[0].identity.format_index(),
            subject.namespace().block_bytes()
        ),
        (17, 4096)
    );
    for fault in ["metadata=16", "protection_info"] {
        assert!(Subject::new(&format!("fault={fault}")).works().namespace().metadata().is_some());
    }
    for (fault, cause) in [
        ("metadata=6", "not whole dwords"),
        ("block_shift=3", "impossible"),
        ("block_shift=40", "impossible"),
        ("block_shift=30", "larger than one command"),
    ] {
        let error = Subject::new(&format!("fault={fault}")).drive.namespace().unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn fault_14_sparse_inactive_zoned_and_vanishing_namespaces() {
    for faults in ["inactive_namespace", "no_namespace_list"] {
        assert_eq!(
            Subject::new(&format!("fault=sparse_namespaces,fault={faults}"))
                .works()
                .namespace()
                .id(),
            7
        );
    }
    assert!(Subject::new("fault=zoned").works().namespace().zones().is_some());

    let subject = Subject::new("fault=vanish_namespace");
    assert!(
        subject
            .read_all(4)
            .iter()
            .all(|(result, _)| result.unwrap_err().words() == "invalid namespace or format")
    );
    assert_eq!(subject.drive.health().events[0].to_string(), "a change to its namespaces");
}

#[test]
fn a_drive_whose_blocks_grew_in_a_reset_gets_no_further_command() {
    let subject = Subject::new("fault=reformat");
    let mut queue = subject.reading(4);
    assert!(subject.drive.reset().unwrap_err().to_string().contains("has changed"));
    assert!(drain(&mut queue).iter().all(|done| done.result == Err(Status::FATAL)));
    assert_eq!(subject.drive.emulator().unwrap().counters().reads, 0);
}

#[test]
fn fault_15_missing_commands_tiny_limits_and_trims_that_keep_data() {
    let plain = Subject::new("fault=no_optional_commands").works();
    let namespace = plain.namespace();
    let mut queue = plain.drive.queue_pair(1).unwrap();
    assert!(matches!(queue.submit_trim(&namespace, 0, 1, 0), Err(Rejection::Unsupported(_))));
    assert!(matches!(
        queue.submit_write_zeroes(&namespace, 0, 1, 0),
        Err(Rejection::Unsupported(_))
    ));

    assert_eq!(after("fault=tiny_limits", |io| io.trim(1, 61).unwrap()), zeroed(1..62));
    assert_eq!(after("fault=tiny_limits", |io| io.write_zeroes(2, 59).unwrap()), zeroed(2..61));
    assert_eq!(
        after("fault=dirty_trim", |io| io.trim(0, 9).and(io.write_zeroes(4, 2)).unwrap()),
        zeroed(4..6)
    );
    assert!(
        !Subject::new("fault=dirty_trim").drive.inventory().namespaces[0]
            .identity
            .trims_to_zeroes()
    );
}

#[test]
fn fault_25_wrong_writes_show_on_reading_and_only_flushed_ones_last() {
    // No driver can detect these faults when they happen, so this checks only their effect. Another
    // test shows that `bench --verify` finds them.
    assert_eq!(
        after("fault=lose_write@2", |io| io.write_copied(0, &[0; 512]).unwrap()),
        zeroed(0..0)
    );
    assert_eq!(
        after("fault=misplace_write@2", |io| io.write_copied(0, &[0; 512]).unwrap()),
        zeroed(1..2)
    );

    let directory = tempfile::tempdir().unwrap();
    let image = format!("file={}", directory.path().join("image").display());
    let subject = Subject::new(&format!("{image},fault=lose_cache"));
    let namespace = subject.namespace();
    let [mut io, mut durable] = [namespace, namespace.with_durable_writes()]
        .map(|namespace| subject.drive.blocking(&namespace).unwrap());
    io.write_copied(0, &[1; 512])
        .and(io.flush())
        .and(durable.write_copied(1, &[2; 512]))
        .and(io.write_copied(2, &[3; 512]))
        .unwrap();
    drop((io, durable, subject));
    let subject = Subject::new(&image);
    let mut data = [9; 1536];
    subject.drive.blocking(&subject.namespace()).unwrap().read_copied(0, &mut data).unwrap();
    assert_eq!([data[0], data[512], data[1024]], [1, 2, 0]);
}

#[test]
fn a_raw_command_moves_what_its_dwords_say_or_is_refused() {
    let subject = Subject::new("mdts=0").works();
    let mut admin = Admin::from(subject.drive.clone());
    let mut expected = vec![0; 300 << 10];
    admin.peek(1, 0, &mut expected).unwrap();
    for (blocks, bytes) in
        [(1, 512), (16, 8192), (8, 8192), (9, 4608), (600, 300 << 10), (17, 512), (600, 0)]
    {
        let dwords = [0, 0, blocks as u32 - 1, 0, 0, 0];
        let read = RawCommand {
            queue: QueueKind::Io,
            opcode: 2,
            namespace_id: 1,
            dwords_2_3: [0; 2],
            dwords,
            timeout: None,
        };
        let mut data = vec![0; bytes];
        match admin.pass_through(&read, Data::FromDrive(&mut data), &[]) {
            Ok(_) => assert!(data[..512 * blocks] == expected[..512 * blocks], "{blocks} blocks"),
            Err(refusal) => {
                assert!(512 * blocks > bytes && refusal.to_string().contains("its buffer has"))
            }
        }
    }
}

#[test]
fn a_format_to_another_block_size_voids_every_namespace_handle() {
    let drive = Drive::open(&target("lba=512")).unwrap();
    let old = drive.namespace().unwrap();
    let queue = drive.queue_pair(1).unwrap();
    let mut admin = Admin::from(drive);
    let larger = Format { block_bytes: Some(4096), ..Format::default() };
    assert!(admin.format(&larger, &[], drop).unwrap_err().to_string().contains("in use"));
    drop(queue);
    let mut progress = Vec::new();
    admin.format(&larger, &[], |done| progress.push(done)).unwrap();
    assert!(progress.is_sorted() && progress.iter().all(|done| (0.0..=1.0).contains(done)));

    let drive = admin.drive().unwrap();
    let rejected = drive
        .queue_pair(1)
        .unwrap()
        .submit_read(&old, 0, drive.allocate(512).unwrap(), 0)
        .unwrap_err();
    assert_eq!(
        (rejected.reason, drive.namespace().unwrap().block_bytes()),
        (Rejection::ForeignNamespace, 4096)
    );
}

#[test]
fn a_raw_command_that_no_sgl_can_describe_is_rejected() {
    const WRITE: u8 = 0x01;
    let data_pointer = Choice::Exactly(DataPointer::Sgl);
    let subject = Subject::of(&Target { data_pointer, ..target("sgl=4") });
    let payload = subject.drive.allocate(513).unwrap().into();
    #[allow(unsafe_code)]
    // SAFETY: the command writes one block, and the payload holds that much.
    let request = unsafe { Request::raw(WRITE, [0; 2], [0; 6], payload) };
    let mut queue = subject.drive.queue_pair(1).unwrap();
    let rejected = queue.submit(&subject.namespace(), request, 0).unwrap_err();
    assert!(matches!(rejected.reason, Rejection::Inconsistent(_)));
}
