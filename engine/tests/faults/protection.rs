//! Tests which stray DMA accesses each protection mode blocks.

use vroom::{
    Buffer,
    Protection::{self, *},
};

use crate::*;

fn subject(protection: Protection, fault: &str) -> Subject {
    Subject::of(&Target { protection, ..target(&format!("fault={fault}")) })
}

/// Whether a stray write reaches the buffer of a completed read. Before the stray write, `later`
/// more reads complete in the same burst, and then the burst ends if `ends_burst` is set.
fn reaches_a_completed_buffer(protection: Protection, later: usize, ends_burst: bool) -> bool {
    let subject = subject(protection, "stray_dma@1");
    let namespace = subject.namespace();
    let mut queue = subject.drive.queue_pair(1 + later).unwrap();
    for buffer in subject.drive.allocate_many(1 + later, 512).unwrap() {
        queue.submit_read(&namespace, 0, buffer, 0).unwrap();
    }
    let buffers: Vec<Buffer> = (0..=later).map(|_| queue.wait().buffer.unwrap()).collect();
    if ends_burst {
        assert!(queue.poll().is_none());
    }
    queue.flush(&namespace).unwrap();
    let was_reached = buffers[0][0] != 0;
    let faults =
        subject.drive.emulator().unwrap().iommu_counters().map_or(0, |counters| counters.faults);
    assert_eq!(faults, u64::from(!was_reached));
    was_reached
}

#[test]
fn a_touch_after_completion_is_stopped_as_each_mode_promises() {
    let within_the_burst = Protection::ALL.map(|mode| reaches_a_completed_buffer(mode, 0, false));
    let after_the_burst = Protection::ALL.map(|mode| reaches_a_completed_buffer(mode, 0, true));
    assert_eq!(Protection::ALL, [Static, Strict, Deferred, Ring, StrictLinear, DeferredLinear]);
    assert_eq!(
        (within_the_burst, after_the_burst),
        ([true, false, true, true, false, true], [true, false, true, false, false, true])
    );
}

#[test]
fn the_deferred_window_closes_with_the_250th_unmapping() {
    let reaches = |later: usize| {
        let subject =
            Subject::of(&Target { protection: Deferred, ..target("iotlb=1000,fault=stray_dma@1") });
        let mut queue = subject.reading(1 + later);
        let first = (0..=later).map(|_| queue.wait()).collect::<Vec<_>>().remove(0);
        queue.flush(&subject.namespace()).unwrap();
        first.buffer.unwrap()[0] != 0
    };
    assert_eq!([reaches(248), reaches(249)], [true, false]);
}

#[test]
fn only_the_ring_iommu_stops_one_byte_past_the_buffer() {
    let overruns = Protection::ALL.map(|mode| {
        let subject = subject(mode, "overrun");
        let mut buffer = subject.drive.allocate(1024).unwrap();
        buffer.set_window(0..512);
        buffer = subject.drive.blocking(&subject.namespace()).unwrap().read(0, buffer).unwrap();
        buffer.set_window(0..1024);
        buffer[512] != 0
    });
    assert_eq!(overruns, [true, true, true, false, true, true]);
}

#[test]
fn the_ring_never_reuses_the_entry_of_a_slow_command() {
    let subject =
        Subject::of(&Target { protection: Ring, timeout: None, ..target("fault=stall=200@1") });
    let namespace = subject.namespace();
    let mut queue = subject.drive.queue_pair(2).unwrap();
    let [mut slow, mut quick] = [(); 2].map(|()| subject.drive.allocate(512).unwrap());
    slow.fill(7);
    queue.submit_write(&namespace, 0, slow, 0).unwrap();
    let mut laps = 0;
    while queue.in_flight() > 0 {
        queue.submit_write(&namespace, 1, quick, 1).unwrap();
        quick = std::iter::repeat_with(|| queue.wait())
            .find(|done| done.tag == 1)
            .unwrap()
            .buffer
            .unwrap();
        laps += 1;
    }
    let mut data = [1; 1024];
    subject.drive.blocking(&namespace).unwrap().read_copied(0, &mut data).unwrap();
    assert!(laps > 0 && data[..512] == [7; 512] && data[512..] == [0; 512]);
}
