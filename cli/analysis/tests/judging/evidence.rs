//! What it takes for a case to pass, or to serve as a baseline.

use serde_json::json;

use crate::{compare, with, with_iops};

#[test]
fn saved_results_without_evidence_neither_pass_nor_serve_as_a_baseline() {
    let sound = with_iops([1e3; 3]);
    compare(&sound, &sound).passes();
    for (pointer, value, cause) in [
        ("samples/1/errors", json!(1), "1 error"),
        ("samples/1/read/iops", json!(0.0), "any I/O"),
        ("samples/1/read/ios", json!(0), "any I/O"),
        ("samples/2/states/0/smart_after/critical_warning", json!(4), "critical warning"),
        ("samples/0/rate", json!({"due_ios": 9, "done_ios": 5, "missed": true}), "missed the rate"),
        ("steady_state", json!({"reached": false, "window": 3}), "steady state was not reached"),
        ("samples", json!([]), "not measured"),
    ] {
        let flawed = with(&sound, &format!("/cases/0/{pointer}"), value);
        compare(&sound, &flawed).does_not_pass(&[cause]);
        compare(&flawed, &sound).does_not_pass(&["the baseline is unfit", cause]);
        compare(&flawed, &flawed).does_not_pass(&[]);
    }
}
