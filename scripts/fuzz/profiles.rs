//! Any text is a plan within the limits, or an error that names its line. No drive is touched.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    match vroomctl::count_cases(text) {
        Ok(cases) => assert!((1..=2000).contains(&cases)),
        Err(error) => assert!(error.to_string().starts_with("the profile, line "), "{error}"),
    }
});
