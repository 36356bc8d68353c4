//! Parsing any text as a profile must give either a benchmark plan within the limits, or an error
//! with a line number. No drive is touched.

#![no_main]

fn count_cases(text: &str) -> vroom::Result<usize> {
    let root = vroom::profile::parse("the profile", text)?;
    let plan = |is_quick| vroom_experiment::Plan::new(&root, "", &[], is_quick);
    let [_, whole] = [true, false].map(plan);
    Ok(whole?.cases.len())
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    match count_cases(text) {
        Ok(cases) => assert!((1..=2000).contains(&cases)),
        Err(error) => assert!(error.to_string().starts_with("the profile, line "), "{error}"),
    }
});
