//! Parsing any text as a device name, a size, a duration or a feature must give a value or an
//! error, and never a panic. No device is opened.

#![no_main]

use vroom::{DeviceName, spec::Feature, units};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(name) = text.parse::<DeviceName>() {
        assert!(!name.to_string().contains(char::is_control));
        if !text.contains(char::is_control) {
            assert_eq!(name.to_string().parse::<DeviceName>().unwrap(), name);
        }
    }
    let _ = (
        units::parse_size(text).map(units::format_size),
        units::parse_duration(text).map(units::format_duration),
    );
    for (feature, _) in Feature::NAMED {
        let _ = feature.parse_value(text).map(|value| feature.describe(value));
    }
});
