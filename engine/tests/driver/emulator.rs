//! The suite on the emulator, in each of its ways of working.

use std::time::Duration;

use vroom::{
    DeviceName, DriveSet,
    emulator::{Config, NamespaceConfig, SlowShare},
};

use crate::*;

fn run(base: Config, test: fn(&Rig)) {
    vroom_guest::Deadline::for_this_test();
    let sized = |id| NamespaceConfig { bytes: Some(NAMESPACE_BYTES), ..NamespaceConfig::new(id) };
    let namespaces = vec![
        sized(SMALL_BLOCKS),
        NamespaceConfig { block_bytes: Some(4096), ..sized(LARGE_BLOCKS) },
        NamespaceConfig { metadata_bytes: 8, ..sized(WITH_METADATA) },
        NamespaceConfig { zoned: true, ..sized(ZONED) },
    ];
    let configs = [
        Config { namespaces, mdts: 3, queues: QUEUE_PAIRS as u16, ..base.clone() },
        Config { namespaces: vec![sized(1)], mdts: 0, ..base },
    ];
    let mut set = DriveSet::new();
    let [narrow, wide] = configs.map(|config| set.open(&DeviceName::from(config).into()).unwrap());
    let emulators = [&narrow, &wide].map(|drive| drive.emulator().unwrap().clone());

    let rig = Rig { narrow, wide };
    test(&rig);
    rig.assert_needed_no_recovery();
    drop((rig, set));
    for emulator in emulators {
        assert_eq!(emulator.violations(), [""; 0]);
        assert!(emulator.was_shut_down());
    }
}

fn reordering(own_thread: bool) -> Config {
    let slow = Some(SlowShare { latency: Duration::from_micros(100), percent: 30.0 });
    Config { slow, own_thread, ..Config::default() }
}

macro_rules! tests {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            for config in [Config::default(), reordering(false), reordering(true)] {
                run(config, suite::$name);
            }
        }
    )*};
}
whole_suite!(tests);
