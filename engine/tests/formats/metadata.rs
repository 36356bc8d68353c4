use vroom::{
    PiMode::{self, *},
    PiSettings, Protection, Rejection,
    spec::metadata::{Guard, PiField, PiType},
};

use crate::*;

/// The formats to test. Each entry is a block size, and namespace settings that both QEMU and the
/// emulator accept.
pub const FORMATS: [(usize, &str); 12] = [
    (512, "ms=8,pi=1"),
    (4096, "ms=8,pi=2"),
    (512, "ms=8,pi=3"),
    (4096, "ms=8,pi=1,mset=1"),
    (4096, "ms=16,pi=1,pif=2"),
    (512, "ms=16,pi=1,pil=1"),
    (4096, "ms=16,pi=2"),
    (4096, "ms=64,pi=1,pif=2"),
    (512, "ms=8"),
    (4096, "ms=64,pi=3,pif=2,mset=1,pil=1"),
    (512, "ms=16,pi=1,mset=1"),
    (512, "ms=16,mset=1"),
];

/// The size of each transfer. It is large enough to be split with `mdts=3`.
pub const BYTES: usize = 80 << 10;

fn each_format(settings: &str, test: impl Fn(&mut Subject)) {
    for (block, format) in FORMATS {
        println!("{block} {format} {settings}");
        test(&mut Subject::emulated(&format!("mdts=3,lba={block},{format},{settings}")));
    }
}

impl Subject {
    /// One handle to the namespace for each mode of handling protection information.
    pub fn modes(&self) -> Vec<Namespace> {
        let with = |mode| self.namespace.with_pi(PiSettings { mode, ..Default::default() });
        let all =
            [None, Some(Host), Some(Controller)].map(|mode| with(mode).unwrap_or(self.namespace));
        all.into()
    }

    /// Reads `BYTES` bytes of data, together with the metadata of those blocks.
    fn read_both(
        &mut self,
        namespace: &Namespace,
        lba: u64,
    ) -> (Result<(), vroom::Status>, Vec<Buffer>) {
        let bytes = BYTES / namespace.block_bytes() * namespace.metadata().unwrap().bytes;
        let [data, metadata] = [BYTES, bytes].map(|bytes| self.drive.allocate(bytes).unwrap());
        let done = self.run_on(namespace, Request::read(lba, data).with_metadata(metadata));
        (done.result, done.into_buffers())
    }

    /// Corrupts each field of the protection information in turn, in one block of a long transfer.
    /// Both the host and the controller must refuse to write that block, and must fail to read it.
    pub fn catches_every_mismatch(&mut self, lba: u64) {
        let format = self.namespace.metadata().unwrap();
        let Some(pi) = format.pi else { return };
        let settings =
            PiSettings { application_tag: 0x5a00, application_mask: 0xff00, ..Default::default() };
        let in_mode = |mode: PiMode| {
            self.namespace.with_pi(PiSettings { mode: Some(mode), ..settings }).unwrap()
        };
        let modes = [Host, Controller].map(|mode| (mode, in_mode(mode)));
        let nothing =
            PiSettings { checks_guard: false, checks_reference_tag: false, ..Default::default() };
        let unchecked = self.namespace.with_pi(nothing).unwrap();

        let data = noise(lba, BYTES);
        self.run_on(&modes[0].1, Request::write(lba, self.buffer(&data))).result.unwrap();
        let right = self.read_both(&modes[1].1, lba).1[1].to_vec();
        let victim = BYTES / self.namespace.block_bytes() - 3;
        let start = victim * format.bytes + if pi.is_first { 0 } else { format.spare_bytes() };
        let application = if pi.guard == Guard::Crc16 { 2 } else { 8 };
        for (field, offset) in [
            (PiField::Guard, 0),
            (PiField::ApplicationTag, application),
            (PiField::ReferenceTag, pi.bytes() - 1),
        ] {
            let mut wrong = right.clone();
            wrong[start + offset] ^= 1;
            let write = |subject: &Self| {
                Request::write(lba, subject.buffer(&data))
                    .with_metadata(subject.buffer(&wrong))
                    .with_own_pi()
            };
            self.run_on(&unchecked, write(self)).result.unwrap();
            for (mode, namespace) in &modes {
                let read = Request::read(lba, self.drive.allocate(BYTES).unwrap());
                for result in [
                    self.run_on(namespace, read).result,
                    self.run_on(namespace, write(self)).result,
                ] {
                    let found = result
                        .err()
                        .map(|status| (status.mismatch(), status.block(), status.is_from_driver()));
                    let is_checked = field != PiField::ReferenceTag || pi.kind != PiType::Three;
                    let expected = (Some(field), Some(lba + victim as u64), *mode == Host);
                    assert_eq!(found, is_checked.then_some(expected), "{format} by the {mode}");
                }
            }
        }
    }
}

#[test]
fn a_program_that_knows_nothing_works_on_every_format_in_every_mode() {
    for settings in ["", "sgl=0,fault=busy@20%,fault=reorder"] {
        each_format(settings, |subject| {
            let block = subject.namespace.block_bytes();
            assert_eq!(subject.read(9, BYTES).unwrap(), [0; BYTES]);
            for (seed, writer) in (0..).zip(subject.modes()) {
                for bytes in [block, 4096, BYTES] {
                    let data = noise(seed, bytes);
                    subject.namespace = writer;
                    // Write twice. The first write enables the fast path, if this format has one,
                    // and the second write uses the fast path.
                    (0..2).for_each(|_| subject.write(7, &data).unwrap());
                    for reader in subject.modes() {
                        subject.namespace = reader;
                        assert!(subject.read(7, bytes).unwrap() == data);
                        subject.run(Request::compare(7, subject.buffer(&data))).result.unwrap();
                    }
                }
            }
            subject.run(Request::write_zeroes(8, 100)).result.unwrap();
            subject.run(Request::trim(9, 2)).result.unwrap();
            assert_eq!(subject.read(8, 32 << 10).unwrap(), [0; 32 << 10]);
        });
    }
}

#[test]
fn every_mismatch_is_caught_on_both_sides_and_names_its_block() {
    each_format("", |subject| subject.catches_every_mismatch(100));
}

#[test]
fn a_mismatch_on_the_fast_path_names_its_block_and_is_no_retry() {
    let mut subject = Subject::emulated("ms=8,pi=1,fault=corrupt_write@2");
    (0..2).for_each(|_| subject.write(40, &noise(1, 8192)).unwrap());
    subject.queue.submit_read(&subject.namespace, 40, subject.buffer(&[0; 8192]), 0).unwrap();
    let done = subject.queue.wait();
    let words = "end-to-end guard check error in block 48 (NVMe status 0x282)";
    assert_eq!((done.result.unwrap_err().to_string(), done.retries), (words.into(), 0));
}

#[test]
fn lists_and_mapped_buffers_carry_a_programs_own_metadata() {
    for (protection, (block, format)) in [Protection::Static, Protection::Strict]
        .into_iter()
        .flat_map(|protection| FORMATS.map(|format| (protection, format)))
    {
        let name = format!("emu,size=16m,mdts=3,iommu=table,lba={block},{format}");
        let mut subject = Subject::open(&Target { protection, ..name.parse().unwrap() });
        let format = subject.namespace.metadata().unwrap();
        let spare = match format.pi {
            Some(pi) if pi.is_first => pi.bytes()..format.bytes,
            _ => 0..format.spare_bytes(),
        };
        let own = |all: &[u8]| {
            all.chunks(format.bytes).map(|one| one[spare.clone()].to_vec()).collect::<Vec<_>>()
        };
        for (seed, namespace) in (0..).zip(subject.modes()) {
            let data = noise(seed, BYTES);
            let metadata = noise(!seed, BYTES / block * format.bytes);
            let list: Vec<_> = [&data[..777], &data[777..]].map(|part| subject.buffer(part)).into();
            let write = Request::write(3, list).with_metadata(subject.buffer(&metadata));
            let done = subject.run_on(&namespace, write);
            assert_eq!((done.result, done.into_buffers().len()), (Ok(()), 3));
            let (result, both) = subject.read_both(&namespace, 3);
            assert!(
                result.is_ok() && both[0][..] == data[..] && own(&both[1]) == own(&metadata),
                "{name}"
            );
        }
    }
}

#[test]
fn extended_blocks_are_what_the_drive_transfers() {
    let mut subject = Subject::emulated("mdts=3,ms=16,pi=1,mset=1");
    let extended = noise(1, 160 * 528);
    subject
        .run(Request::write(5, subject.buffer(&extended)).with_extended_blocks())
        .result
        .unwrap();
    let (result, both) = subject.read_both(&subject.namespace.clone(), 5);
    let read =
        Request::read(5, subject.drive.allocate(extended.len()).unwrap()).with_extended_blocks();
    let again = subject.run(read).into_buffer().unwrap();
    result.unwrap();
    for (index, (given, back)) in extended.chunks(528).zip(again.chunks(528)).enumerate() {
        assert!(given[..520] == back[..520] && back[524..] == (5 + index as u32).to_be_bytes());
        assert!(
            back[..512] == both[0][512 * index..][..512]
                && back[512..] == both[1][16 * index..][..16]
        );
    }
}

#[test]
fn split_requests_count_their_reference_tags_on_and_wrap_around() {
    for (format, tag) in [
        ("ms=8,pi=2", 0xffff_ffc0),
        ("ms=16,pi=2,pif=2", 0xffff_ffff_ffc0),
        ("ms=16,pi=2,pif=2", 0x1_ffff_ffc0),
    ] {
        let mut subject = Subject::emulated(&format!("mdts=2,{format}"));
        for writer in subject.modes() {
            let write = Request::write(0, subject.buffer(&noise(1, BYTES))).with_reference_tag(tag);
            subject.run_on(&writer, write.with_application_tag(7, 0xffff)).result.unwrap();
            for reader in subject.modes() {
                let mut read = |tag| {
                    let read = Request::read(1, subject.drive.allocate(BYTES - 512).unwrap());
                    subject
                        .run_on(&reader, read.with_reference_tag(tag).with_application_tag(7, 0xf))
                        .result
                };
                assert_eq!((read(tag + 1), read(tag).unwrap_err().block()), (Ok(()), Some(1)));
            }
        }
    }
}

#[test]
fn a_reference_tag_beyond_32_bits_is_the_lba() {
    for format in ["ms=8,pi=1", "ms=16,pi=1,pif=2"] {
        let mut subject = Subject::open(&format!("emu,size=4t,{format}").parse().unwrap());
        let lba = (1 << 32) - 4;
        let data = noise(1, 4096);
        for namespace in subject.modes().repeat(2) {
            subject.write(lba, &data).unwrap();
            subject.namespace = namespace;
            assert!(subject.read(lba + 4, 2048).unwrap() == data[2048..]);
        }
    }
}

#[test]
fn tags_and_metadata_pointers_do_not_leak_into_plain_commands() {
    let emulated = |id, metadata_bytes, protection_type| vroom::emulator::NamespaceConfig {
        metadata_bytes,
        protection_type,
        ..vroom::emulator::NamespaceConfig::new(id)
    };
    let namespaces = vec![emulated(1, 0, 0), emulated(2, 8, 1), emulated(3, 16, 1)];
    let name =
        vroom::DeviceName::from(vroom::emulator::Config { namespaces, ..Default::default() });
    let mut subject = Subject::of(Drive::open(&name.into()).unwrap().with_namespace(1));
    let mut random = fastrand::Rng::with_seed(1);
    let mut tagged = 0;
    for _ in 0..60 {
        let id = random.u32(1..=3);
        let count = random.u64(1..60);
        subject.namespace = subject.drive.with_namespace(id).namespace().unwrap();
        (0..count).for_each(|_| drop(subject.read(9, 512).unwrap()));
        tagged += if id == 1 { 0 } else { count };
    }
    assert_eq!(subject.drive.emulator().unwrap().counters().tagged_commands, tagged);
}

#[test]
fn requests_that_do_not_suit_the_format_are_rejected() {
    type Change = fn(Request, Buffer) -> Request;
    let cases: [(&str, Change, &str); 7] = [
        ("", |request, metadata| request.with_metadata(metadata), "has none"),
        ("ms=16", |request, metadata| request.with_metadata(metadata), "have 16 bytes of metadata"),
        ("ms=8", |request, _| request.with_application_tag(1, 1), "no protection information"),
        ("ms=8,pi=1", |request, _| request.with_reference_tag(1), "must be the LBA"),
        ("ms=8,pi=2", |request, _| request.with_reference_tag(1 << 32), "too many bits"),
        ("ms=8,pi=1", |request, _| request.with_own_pi(), "that has metadata"),
        ("ms=8,pi=1", |request, _| request.with_extended_blocks(), "interleaves"),
    ];
    for (format, change, why) in cases {
        let mut subject = Subject::emulated(format);
        let request = change(Request::write(0, subject.buffer(&[0; 512])), subject.buffer(&[0; 8]));
        let reason: Rejection =
            subject.queue.submit(&subject.namespace, request, 0).unwrap_err().reason;
        assert!(reason.to_string().contains(why), "{reason}");
    }
}
