//! Tests of interrupt faults, and of options that a drive does not support.

use vroom::{
    Choice::Exactly,
    CompletionMode::{self, *},
    DataPointer, ErrorKind, Request, ShadowDoorbells, SqMemory,
};

use crate::*;

fn waiting(mode: CompletionMode, settings: &str) -> Subject {
    Subject::of(&Target { completion: Exactly(mode), timeout: None, ..target(settings) })
}

fn cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn a_wait_for_a_slow_drive_takes_little_of_the_cpu() {
    for mode in [Interrupt, Hybrid] {
        let subject = waiting(mode, "latency=50ms");
        let before = cpu_time();
        let mut io = subject.drive.blocking(&subject.namespace()).unwrap();
        (0..10).for_each(|_| io.read_copied(0, &mut [0; 512]).unwrap());
        assert!(cpu_time() - before < Duration::from_millis(75), "{mode}");
        assert!((9..=10).contains(&subject.drive.interrupts().unwrap()), "{mode}");
    }
}

#[test]
fn hybrid_polling_takes_no_interrupt_while_completions_keep_coming() {
    assert_eq!(waiting(Hybrid, "seed=0").works().drive.interrupts(), Some(0));
}

#[test]
fn lost_interrupts_cost_no_timeout_and_spurious_ones_complete_nothing() {
    for fault in ["lose_interrupt@1+", "spurious_interrupt@1+"] {
        let subject = waiting(Interrupt, &format!("latency=2ms,fault={fault}"));
        assert_eq!(subject.read_all(8), [(Ok(()), 0); 8], "{fault}");
        assert_eq!(subject.works().drive.health().timeouts, 0);
    }
}

#[test]
fn a_sleeping_queue_notices_a_timeout() {
    let subject = Subject::of(&Target {
        completion: Exactly(Interrupt),
        ..target("fault=lose_completion@2")
    });
    assert_eq!(subject.read_all(3), [(Ok(()), 0), (Ok(()), 1), (Ok(()), 0)]);
}

#[test]
fn what_must_not_be_retried_fails_at_its_first_trouble() {
    for (fault, expected) in [("lose_completion", Status::TIMED_OUT.code()), ("busy", 0x021)] {
        let subject = Subject::new(&format!("fault={fault}"));
        let mut queue = subject.drive.queue_pair(1).unwrap();
        let request = Request::write(0, subject.drive.allocate(512).unwrap()).never_retry();
        queue.submit(&subject.namespace(), request, 0).unwrap();
        let done = queue.wait();
        assert_eq!((done.result.unwrap_err().code(), done.retries), (expected, 0));
    }
}

#[test]
fn fua_reaches_the_drive_with_a_write_and_with_write_zeroes() {
    let subject = Subject::new("seed=0");
    let plain = subject.namespace();
    let mut queue = subject.drive.queue_pair(1).unwrap();
    let write = || Request::write(0, subject.drive.allocate(512).unwrap());
    for (namespace, request, total) in [
        (plain, write(), 0),
        (plain, Request::write_zeroes(0, 8), 0),
        (plain, write().fua(), 1),
        (plain.with_durable_writes(), Request::write_zeroes(0, 8), 2),
        (plain.with_durable_writes(), Request::trim(0, 8), 2),
    ] {
        queue.submit(&namespace, request, 0).unwrap();
        queue.wait().result.unwrap();
        assert_eq!(subject.drive.emulator().unwrap().counters().fua_commands, total);
    }
}

#[test]
fn auto_takes_an_sgl_for_large_transfers_where_the_drive_can_be_trusted_with_one() {
    for (settings, kib, expected) in
        [("sgl=1", 28, 0), ("sgl=1", 32, 1), ("sgl=0", 128, 0), ("pci_id=19e5.0001", 128, 0)]
    {
        let subject = Subject::new(settings);
        let buffer = subject.drive.allocate(kib << 10).unwrap();
        subject.drive.blocking(&subject.namespace()).unwrap().read(0, buffer).unwrap();
        assert_eq!(
            subject.drive.emulator().unwrap().counters().sgl_commands,
            expected,
            "{settings}"
        );
        assert_eq!(subject.drive.data_pointer(kib << 10) == Some(DataPointer::Sgl), expected == 1);
    }
}

#[test]
fn shadow_doorbells_spare_register_writes() {
    let writes = ["dbbuf=0", "dbbuf=1"].map(|settings| {
        let subject = Subject::new(settings);
        let mut queue = subject.drive.queue_pair(1).unwrap();
        for _ in 0..10 {
            queue.flush(&subject.namespace()).unwrap();
            assert!(queue.poll().is_none());
        }
        subject.drive.emulator().unwrap().counters().doorbell_writes
    });
    assert_eq!(writes, [20, 10]);
}

#[test]
fn a_choice_that_the_drive_cannot_honour_is_refused() {
    let bare = || target("sgl=0,vectors=0");
    for (target, cause) in [
        (Target { completion: Exactly(Hybrid), ..bare() }, "no MSI-X"),
        (Target { data_pointer: Exactly(DataPointer::Sgl), ..bare() }, "SGLs"),
        (Target { sq_memory: SqMemory::Cmb, ..bare() }, "no controller memory buffer"),
        (Target { shadow_doorbells: Exactly(ShadowDoorbells::On), ..bare() }, "shadow doorbells"),
    ] {
        let error = Drive::open(&target).err().unwrap();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains(cause), "{error}");
    }
    assert_eq!(Drive::open(&bare()).unwrap().preferring_sleep().completion_mode(), Poll);

    let subject = Subject::of(&Target { sq_memory: SqMemory::Cmb, ..target("cmb=4k") });
    let first = subject.drive.queue_pair(4).unwrap();
    assert!(subject.drive.queue_pair(4).err().unwrap().to_string().contains("no room"));
    drop(first);
    subject.works();
}
