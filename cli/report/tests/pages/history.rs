//! The page of a history.

use std::{path::Path, time::UNIX_EPOCH};

use serde_json::{Value, json};
use vroom_analysis::history::{Acceptance, Collector, History, digest};
use vroom_report::HISTORY_REPORTS;

use crate::{between, header, judged, reads, reasons, run_of};

/// Makes one nightly run per number. Each number is that run's read IOPS, which the tests treat as
/// a percentage of normal speed.
fn nights(percentages: &[&[u32]]) -> Vec<Value> {
    percentages.concat().into_iter().map(|percent| reads(&[("reads", percent.into())])).collect()
}

/// The history of runs on successive days. The name of a run's file is its index.
pub fn history(mut runs: Vec<Value>, accept: Option<Acceptance>) -> History {
    let mut collector = Collector::default();
    for (day, run) in runs.iter_mut().enumerate() {
        run["started"] = format!("2026-01-{:02}T02:00:00Z", day + 1).into();
        collector.add(day.to_string().as_ref(), day, digest(&judged(run)));
    }
    let mut archive = collector.finish(Vec::new());
    let load = |file: &Path| Ok(judged(&runs[file.to_str().unwrap().parse::<usize>().unwrap()]));
    if let Some(asked) = accept {
        archive.accept(&asked, UNIX_EPOCH, &load).unwrap();
    }
    archive.findings()
}

pub fn page(runs: Vec<Value>) -> String {
    HISTORY_REPORTS[0].1(&history(runs, None)).unwrap()
}

fn page_after_accepting(runs: Vec<Value>) -> String {
    HISTORY_REPORTS[0].1(&history(runs, Some(Acceptance::default()))).unwrap()
}

#[test]
fn errors_in_the_last_nights_lead() {
    let mut runs = nights(&[&[100; 10]]);
    runs[7..].iter_mut().for_each(|run| run["cases"][0]["failure"] = "the drive is gone".into());
    let csv = HISTORY_REPORTS[1].1(&history(runs.clone(), None)).unwrap();
    assert_eq!(csv.matches(",,,the drive is gone").count(), 3);
    let page = page(runs);
    assert_eq!(header(&page), ("bad", "Failed: 1 of 1 case failed in the latest of 10 runs"));
    assert!(reasons(&page)[0].ends_with("9 (2026-01-10): the drive is gone"));
    assert_eq!(between(&page, "data-name=\"Latest IOPS\"", "<"), [">"]);
}

#[test]
fn every_kind_of_failure_in_the_last_night_leads_and_the_next_good_night_recovers() {
    let kinds: [fn(&mut Value); 4] = [
        |run| run["cases"][0]["samples"][0]["errors"] = 1.into(),
        |run| run["cases"][0]["expect"]["min_iops"] = 200.into(),
        |run| run["failure"] = "the drive could not be given back".into(),
        |run| {
            run["cases"][0]["failure"] = "the drive does not open".into();
            run["cases"][0]["drives"] = json!([]);
            run["cases"][0]["samples"] = json!([]);
        },
    ];
    for spoil in kinds {
        let mut runs = nights(&[&[100; 8]]);
        spoil(&mut runs[6]);
        assert!(header(&page(runs[..7].to_vec())).1.starts_with("Failed"));
        let later = page(runs);
        assert_eq!(header(&later).0, "good");
        assert!(later.contains("<h2>Runs that failed</h2>"));
    }
}

#[test]
fn a_fall_that_is_too_recent_for_a_step_leads() {
    for last in [&[56][..], &[56, 56], &[56, 56, 56]] {
        let page = page(nights(&[&[100; 10], last]));
        assert_eq!((header(&page).0, &header(&page).1[..7]), ("bad", "Slower:"));
        assert!(reasons(&page)[0].ends_with("now IOPS -44.0%"));
    }
    assert!(header(&page(nights(&[&[100; 10], &[56, 100]]))).1.starts_with("No change"));
}

#[test]
fn a_history_that_has_recovered_says_so_also_after_accepting() {
    let runs = nights(&[&[100; 6], &[80; 6], &[100; 6]]);
    for page in [page(runs.clone()), page_after_accepting(runs)] {
        assert_eq!(header(&page), ("good", "Recovered: 1 of 1 case came back in 18 runs"));
        assert!(!page.contains("<tr class=\"bad\""));
    }
}

#[test]
fn a_partial_recovery_is_slower_until_it_is_accepted() {
    let runs = nights(&[&[100; 6], &[80; 6], &[90; 6]]);
    assert!(reasons(&page(runs.clone()))[0].ends_with("now IOPS -10.0%"));
    let accepted = page_after_accepting(runs);
    assert_eq!(
        header(&accepted),
        ("skipped", "Accepted: 1 of 1 case at a lower level after 18 runs")
    );
}

#[test]
fn accepting_a_failed_run_keeps_its_verdict() {
    let mut runs = nights(&[&[100; 6], &[50]]);
    runs[6]["cases"][0]["expect"]["min_iops"] = 90.into();
    let page = page_after_accepting(runs);
    assert!(header(&page).1.starts_with("Accepted"));
    assert!(between(&page, "<h2>Runs that failed", "<h2>")[0].contains("is below the minimum"));
}

#[test]
fn a_slowdown_under_old_settings_does_not_lead() {
    let mut runs = nights(&[&[100; 6], &[50; 12]]);
    runs[12..].iter_mut().for_each(|run| run["cases"][0]["settings"]["bs"] = 65536.into());
    assert!(header(&page(runs)).1.starts_with("No change"));
}

#[test]
fn too_few_runs_are_not_green() {
    assert_eq!(header(&page(nights(&[&[100; 2]]))).0, "skipped");
}

#[test]
fn emulated_runs_are_marked_whatever_their_model() {
    let page_on = |backend: &str| {
        let mut run = reads(&[("reads", 100.0)]);
        run["cases"][0]["warnings"] = json!([]);
        run["cases"][0]["drives"][0]["model"] = "Acme 9000".into();
        run["cases"][0]["drives"][0]["backend"] = backend.into();
        page(vec![run])
    };
    assert!(page_on("emulated").contains("Acme 9000 (emulated)</h3>"));
    assert!(page_on("emulated").contains("<li>emulated: these figures"));
    assert!(!page_on("vfio").contains("emulated"));
}

#[test]
fn a_history_of_a_network_case_has_packets_and_no_iops() {
    let page = page(vec![run_of("cards"); 2]);
    assert!(page.contains("Latest packets/s") && !page.contains("IOPS"));
}
