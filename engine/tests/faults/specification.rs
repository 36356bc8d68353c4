//! Tests that the driver follows the specification when a drive is busy, pauses or refuses a
//! command. Where the specification is silent, the driver must do what Linux does.

use std::time::Instant;

use vroom::{
    Admin, Choice, CompletionMode, EventKind, FeatureSetting, ShadowDoorbells, ZoneAction,
    spec::Feature,
};

use crate::*;

impl Subject {
    fn admin(&self) -> Admin {
        Admin::from(self.drive.clone())
    }

    fn count(&self, kind: EventKind) -> u64 {
        self.drive.events_since(Default::default()).counts[kind]
    }
}

#[test]
fn an_io_command_of_the_toolkit_is_retried_after_the_drives_delay() {
    let subject = Subject::new("zoned=1,zone_size=1m,fault=busy=1@1,fault=busy=0@3");
    let started = Instant::now();
    assert_eq!(subject.admin().zones(0, 1).unwrap().len(), 1);
    assert!(started.elapsed() >= Duration::from_millis(100));
    subject.admin().manage_zones(ZoneAction::Reset, None, &[]).unwrap();
    assert_eq!(subject.event_kinds(), [EventKind::Retry; 2]);
}

#[test]
fn no_interrupted_admin_command_changes_what_opening_finds() {
    for chance in 1..=12 {
        let subject = Subject::new(&format!("fault=admin_busy=0@{chance}")).works();
        assert_eq!(subject.drive.inventory().namespaces.len(), 1);
        assert!(chance > 8 || subject.event_kinds() == [EventKind::Retry], "{chance}");
    }
}

#[test]
fn a_drive_that_stays_busy_is_not_taken_for_one_without_namespaces() {
    for chance in 1..=6 {
        let refusal = refusal(&format!("fault=admin_busy=0@{chance}+"));
        assert!(refusal.to_string().contains("command interrupted"), "{refusal}");
    }
}

#[test]
fn io_goes_on_without_the_memory_that_a_drive_refuses_after_a_reset() {
    let subject = Subject::new("dbbuf=1,fault=host_memory=8,fault=refuse_after_reset");
    let mut queue = subject.reading(4);
    assert_eq!(subject.drive.shadow_doorbells(), Some(ShadowDoorbells::On));
    subject.drive.reset().unwrap();
    assert!(drain(&mut queue).iter().all(|done| done.result.is_ok()));

    let subject = subject.works();
    let health = subject.drive.health();
    assert_eq!(health.lost_settings, ["shadow doorbells", "the host memory buffer"]);
    assert_eq!(health.host_memory_bytes, 0);
    assert_eq!(subject.drive.shadow_doorbells(), Some(ShadowDoorbells::Off));
    assert_eq!(subject.count(EventKind::SettingLost), 2);
}

#[test]
fn a_vectors_configuration_is_restored_once_its_queue_is() {
    const COALESCING_DISABLED_ON_VECTOR_1: u32 = 1 << 16 | 1;
    let completion = Choice::Exactly(CompletionMode::Interrupt);
    let subject = Subject::of(&Target { completion, ..target("") });
    let mut queue = subject.reading(1);
    let mut admin = subject.admin();
    admin
        .set_feature(Feature::INTERRUPT_VECTOR, COALESCING_DISABLED_ON_VECTOR_1, false, &[])
        .unwrap();
    subject.drive.reset().unwrap();
    assert_eq!(queue.wait().result, Ok(()));

    let read = vroom::RawCommand {
        queue: vroom::QueueKind::Admin,
        opcode: 0x0a,
        namespace_id: 0,
        dwords_2_3: [0; 2],
        dwords: [Feature::INTERRUPT_VECTOR.0.into(), 1, 0, 0, 0, 0],
        timeout: None,
    };
    let value = admin.pass_through(&read, vroom::Data::None, &[]).unwrap();
    assert_eq!(value, COALESCING_DISABLED_ON_VECTOR_1);
}

#[test]
fn a_persistent_internal_error_resets_the_controller() {
    let subject = Subject::new("fault=internal_error");
    assert_eq!(subject.read_all(1)[0].0, Ok(()));
    assert_eq!(subject.drive.health().resets, 1);
    assert_eq!(subject.event_kinds()[..2], [EventKind::AsyncEvent, EventKind::Reset]);
    subject.works();
}

#[test]
fn no_command_is_late_while_the_controller_pauses() {
    let admin_timeout = Some(Duration::from_millis(200));
    let subject =
        Subject::of(&Target { admin_timeout, ..target("fault=pause=700@1,fault=pause=700@5") });
    assert_eq!(subject.read_all(4), [(Ok(()), 0); 4]);

    let mut queue = subject.reading(1);
    queue.ring();
    subject.admin().smart_log().unwrap();
    assert_eq!(queue.wait().result, Ok(()));
    assert!(subject.event_kinds().iter().all(|&kind| kind == EventKind::Pause));
    assert!(subject.count(EventKind::Pause) > 0);
}

#[test]
fn a_namespace_that_is_not_ready_gets_more_time_for_each_try() {
    let subject = Subject::new("fault=not_ready@1,fault=not_ready@2");
    let started = Instant::now();
    assert_eq!(subject.read_all(1), [(Ok(()), 2)]);
    assert!(started.elapsed() >= Duration::from_millis(100 + 200));
}

#[test]
fn only_a_path_in_transition_is_tried_again() {
    for (code, expected) in [(1, (Err(0x301), 0)), (2, (Err(0x302), 0)), (3, (Ok(()), 1))] {
        let (result, retries) = Subject::new(&format!("fault=path_error={code}")).read_all(1)[0];
        assert_eq!((result.map_err(Status::code), retries), expected);
    }
}

#[test]
fn the_zoned_command_set_is_selected_at_opening_and_after_a_reset() {
    let subject = Subject::new("zoned=1,zone_size=1m,fault=command_sets");
    assert!(subject.namespace().zones().is_some());
    subject.drive.reset().unwrap();
    assert_eq!(
        subject.admin().feature(Feature::COMMAND_SET_PROFILE, vroom::Select::Current).unwrap(),
        1
    );
}

/// The emulator records a violation if it is shut down while the host memory buffer is still
/// enabled.
#[test]
fn the_host_memory_buffer_is_released_before_the_shutdown() {
    let subject = Subject::new("fault=host_memory=8").works();
    assert!(subject.drive.health().host_memory_bytes > 0);
    let emulator = subject.drive.emulator().unwrap().clone();
    drop(subject);
    assert!(emulator.was_shut_down());
}

#[test]
fn io_and_admin_commands_each_have_their_own_timeout() {
    // The tests' timeouts are 100 ms for I/O, and 2 s for admin commands.
    let subject = Subject::new("fault=slow_admin=300@1,fault=stall=1000@1");
    assert_eq!(subject.read_all(1), [(Ok(()), 1)]);
    assert_eq!(subject.event_kinds(), [EventKind::Timeout, EventKind::Abort, EventKind::Retry]);
}

#[test]
fn an_event_is_retained_only_for_a_log_that_has_one() {
    let subject = Subject::new("fault=strict_rae");
    let admin = subject.admin();
    admin.smart_log().unwrap();
    admin.effects_log(0).unwrap();
    admin.self_test_log().unwrap();
    admin.endurance_log(1).unwrap();

    let mut insisting = subject.admin();
    insisting.retain_events(true);
    assert!(insisting.self_test_log().is_err());
}

#[test]
fn another_namespace_after_a_reset_is_noticed_by_any_identifier() {
    for identifiers in ["", "fault=uuid_only"] {
        let subject = Subject::new(&format!("fault=new_identifiers,{identifiers}"));
        let failure = subject.drive.reset().unwrap_err();
        assert!(failure.to_string().contains("has changed"), "{failure}");
    }
}

#[test]
fn identifiers_that_linux_knows_to_be_bogus_are_ignored() {
    let subject = Subject::new("pci_id=144d.a80b,fault=new_identifiers");
    subject.drive.reset().unwrap();
    subject.works();
}

#[test]
fn a_drive_that_hangs_on_descriptors_is_not_asked_for_them() {
    // Only the Namespace Identification Descriptors would show that this namespace is zoned. So if
    // it has no zones, the driver has not asked for them.
    let subject = Subject::new("pci_id=1c5f.0555,zoned=1,zone_size=1m");
    assert_eq!(subject.namespace().zones(), None);
}

#[test]
fn apst_is_refused_on_the_drives_that_it_makes_vanish() {
    let apst = FeatureSetting { data: &[0; 256], ..FeatureSetting::new(Feature::APST, 1, false) };
    Subject::new("").admin().keep_setting(&apst, &[]).unwrap();
    for drive in ["pci_id=144d.a804", "model=THNSF5256GPUK TOSHIBA"] {
        let refusal = Subject::new(drive).admin().keep_setting(&apst, &[]).unwrap_err();
        assert!(refusal.to_string().contains("drop off the bus"), "{refusal}");
    }
}

#[test]
fn zones_that_change_by_themselves_are_refused() {
    let subject = Subject::new("zoned=1,zone_size=1m,fault=variable_zones");
    let refusal = subject.drive.namespace().unwrap_err();
    assert!(refusal.to_string().contains("by itself"), "{refusal}");
}

/// The emulated card records a violation if the driver disables its receiver, accesses its PHY too
/// early, or overwrites TCTL.
#[test]
fn the_network_card_is_reset_and_stopped_as_e1000e_does_it() {
    use vroom::net::{CardSet, Options, Wiring};

    let targets = ["emu-nic".parse().unwrap()];
    let mut set = CardSet::open(&targets, &Options::default(), Wiring::Generators).unwrap();
    let nic = set.emulators()[0].clone();
    let mut packets = Vec::new();
    assert!(set.cards[0].receive(&mut set.pool, &mut packets, 4096).unwrap() > 0);
    set.cards[0].stop_receiving();
    let arrived = set.cards[0].counters().unwrap().arrived;
    set.cards[0].receive(&mut set.pool, &mut packets, 4096).unwrap();
    assert_eq!(set.cards[0].counters().unwrap().arrived, arrived);
    drop(set);
    assert!(!nic.may_do_dma());
    assert_eq!(nic.violations(), [""; 0]);
}

#[test]
fn a_cards_link_power_saving_is_turned_off() {
    use vroom::dma::{Host, pci::Function};

    let root = tempfile::tempdir().unwrap();
    let link = root.path().join("sys/bus/pci/devices/0000:02:00.0/link");
    std::fs::create_dir_all(&link).unwrap();
    std::fs::write(link.join("l1_aspm"), "1\n").unwrap();
    let card = Function::find(&Host::at(root.path()), "0000:02:00.0".parse().unwrap()).unwrap();
    card.disable_link_power_saving().unwrap();
    assert_eq!(std::fs::read_to_string(link.join("l1_aspm")).unwrap(), "0\n");
    assert!(!link.join("l0s_aspm").exists());
}
