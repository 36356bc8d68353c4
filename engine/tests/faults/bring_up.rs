//! Faults while a controller starts or stops. The numbers in the tests' names refer to the list in
//! docs/faults.md.

use vroom::{Admin, ErrorKind, Rejection};

use crate::*;

#[test]
fn fault_01_ready_comes_late_or_never() {
    let subject = Subject::new("fault=slow_enable=300,fault=slow_disable=300").works();
    subject.drive.reset().unwrap();
    subject.works();
    assert_eq!(
        refusal("fault=slow_enable").to_string(),
        "enabling the controller did not finish within 1.00 s"
    );

    // This controller's own reset never ends, so the driver must fall back to a function level
    // reset.
    let subject = Subject::new("fault=slow_disable").works();
    subject.drive.reset().unwrap();
    subject.works();
}

#[test]
fn fault_02_it_starts_enabled_with_stale_queues() {
    Subject::new("fault=starts_enabled").works();
}

#[test]
fn fault_03_a_fatal_status_while_enabling() {
    assert!(matches!(refusal("fault=fatal_enable"), Error::Fatal));
}

#[test]
fn fault_04_removal_at_any_step_of_a_whole_life() {
    let mut outcomes = (1..).map(|step| {
        let life = |drive: Drive| {
            drive.blocking(&drive.namespace()?)?.read_copied(0, &mut [0; 512])?;
            drive.reset()?;
            Admin::from(drive).smart_log().map(drop)
        };
        in_time(|| Drive::open(&target(&format!("fault=remove_early@{step}"))).and_then(life))
    });
    let failures: Vec<_> = outcomes.by_ref().map_while(Result::err).collect();
    assert!(
        failures.len() > 80
            && failures.iter().all(|error| error.to_string().contains("the drive is gone")),
        "{failures:#?}"
    );
    // At any later step, the drive is removed during its shutdown, after all the operations have
    // already succeeded.
    assert!(outcomes.take(20).all(|outcome| outcome.is_ok()));
}

#[test]
fn fault_05_odd_queue_sizes_and_doorbell_strides() {
    assert!(refusal("fault=mqes=0").to_string().contains("MQES is 0"));
    for (settings, depth) in [
        ("mqes=1", 1),
        ("mqes=65535", 4095),
        ("doorbell_stride=1", 2047),
        ("doorbell_stride=15", 2047),
        ("mqes=0,pci_id=144d.a821", 63),
    ] {
        // The last case has a Samsung drive's PCI ID. For that ID, the driver also pauses for
        // seconds after a reset.
        assert_eq!(Subject::new(&format!("fault={settings}")).works().drive.max_depth(), depth);
    }
}

#[test]
fn fault_06_large_pages_or_no_nvm_command_set() {
    for (fault, cause) in [("large_pages", "8192 bytes"), ("no_nvm", "NVM command set")] {
        let error = refusal(&format!("fault={fault}"));
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn fault_07_the_longer_of_the_two_ready_timeouts_counts() {
    Subject::new("fault=crto=20,fault=slow_enable=1500").works();
    Subject::new("fault=crto=1,fault=slow_enable=700").works();
}

#[test]
fn fault_08_few_queues_and_a_creation_that_fails_halfway() {
    assert_eq!(Subject::new("fault=few_queues=2").works().drive.max_queue_pairs(), 2);
    let degraded = Subject::new("fault=no_queues");
    assert!(matches!(degraded.drive.queue_pair(1), Err(Error::Unsupported(_))));

    let subject = Subject::new("queues=1,fault=refuse_queue");
    assert!(matches!(subject.drive.queue_pair(1), Err(Error::Command { .. })));
    assert_eq!(subject.works().drive.health().resets, 0);
}

#[test]
fn fault_09_a_shutdown_is_slow_or_never_ends() {
    for (fault, is_safe) in [("slow_shutdown=300", true), ("slow_shutdown", false)] {
        let subject = Subject::new(&format!("fault={fault}")).works();
        let emulator = subject.drive.emulator().unwrap().clone();
        let Subject { drive, .. } = subject;
        assert_eq!(drive.close().is_ok(), is_safe);
        assert_eq!((emulator.was_shut_down(), emulator.read32(0x1c) & 1), (is_safe, 0));
    }
}

#[test]
fn fault_10_an_early_access_after_a_reset_wedges_it() {
    let known = Subject::new("fault=early_access=2000,pci_id=1c58.0003");
    known.drive.reset().unwrap();
    assert_eq!(known.works().drive.health().failure, None);

    // This controller lacks the PCI ID that turns on the driver's quirk. So the driver accesses it
    // too soon after a reset, which hangs it, and then recovers it with a function level reset.
    let unknown = Drive::open(&target("fault=early_access=20000")).unwrap();
    in_time(|| unknown.reset()).unwrap();
    assert!(
        unknown.emulator().unwrap().violations()[0].contains("too soon")
            && unknown.queue_pair(1).is_ok()
    );
}

#[test]
fn fault_23_host_memory_is_given_kept_across_resets_or_refused() {
    for (settings, mib) in [
        ("host_memory=8", 8),
        ("host_memory=1", 1),
        ("host_memory=128", 128),
        ("host_memory=200", 128),
        ("host_memory=600", 0),
        ("host_memory,fault=refuse_host_memory", 0),
    ] {
        let subject = Subject::new(&format!("fault={settings}")).works();
        subject.drive.reset().unwrap();
        let subject = subject.works();
        let enabled = Admin::from(subject.drive.clone())
            .feature(vroom::spec::Feature(0x0d), vroom::Select::Current)
            .unwrap();
        assert_eq!(
            (subject.drive.health().host_memory_bytes, enabled),
            (mib << 20, u32::from(mib > 0))
        );
    }
}

#[test]
fn fault_24_all_dma_is_blocked() {
    let admin_timeout = Some(Duration::from_millis(100));
    let refusal = in_time(|| Drive::open(&Target { admin_timeout, ..target("fault=block_dma") }));
    assert_eq!(refusal.err().unwrap().to_string(), "Identify did not finish within 100 ms");
}

#[test]
fn quirks_follow_the_pci_id() {
    assert!(refusal("pci_id=106b.2005").to_string().contains("128-byte commands"));

    let broken = Subject::new("pci_id=8086.f1a5").works();
    let rejection =
        broken.drive.queue_pair(1).unwrap().submit_write_zeroes(&broken.namespace(), 0, 1, 0);
    assert_eq!(rejection, Err(Rejection::Unsupported("Write Zeroes")));

    // The read is 8 KiB long, and crosses an offset that is a multiple of the maximum transfer
    // size. The driver splits this read only on drives with the stripe quirk.
    for (settings, commands) in
        [("mdts=5", 1), ("mdts=5,pci_id=8086.0a55", 2), ("mdts=5,pci_id=8086.0b60", 2)]
    {
        let subject = Subject::new(settings);
        subject
            .drive
            .blocking(&subject.namespace())
            .unwrap()
            .read_copied(248, &mut [0; 8192])
            .unwrap();
        assert_eq!(subject.drive.emulator().unwrap().counters().reads, commands);
    }
}

#[test]
fn drives_that_need_long_rings_get_them() {
    for (settings, entries) in
        [("", 49), ("pci_id=8086.0a55", 1024), ("pci_id=8086.0b60,queue_entries=256", 256)]
    {
        let subject = Subject::new(settings).works();
        let ring = subject.drive.queue_pair(32).unwrap().own_memory(512).remove(0);
        assert_eq!((ring.end - ring.start) / 64, entries);
    }
}

#[test]
fn a_setting_that_is_known_to_hang_a_model_is_refused() {
    use vroom::spec::Feature;
    const SENSOR_1: u32 = 1 << 16;
    for (id, feature, value, is_refused) in [
        ("8086.f1a5", Feature::POWER_STATE, 1, false),
        ("8086.f1a5", Feature::POWER_STATE, 2, true),
        ("8086.f1a5", Feature::TEMPERATURE_THRESHOLD, 330, true),
        ("2646.5013", Feature::POWER_STATE, 2, false),
        ("2646.5013", Feature::TEMPERATURE_THRESHOLD, 330, false),
        ("2646.5013", Feature::TEMPERATURE_THRESHOLD, SENSOR_1 | 330, true),
    ] {
        let subject = Subject::new(&format!("pci_id={id}"));
        let outcome = Admin::from(subject.drive.clone()).apply_features(&[(feature, value)]);
        assert_eq!(
            outcome.err().map(|error| error.kind()),
            is_refused.then_some(ErrorKind::Refused)
        );
    }
}
