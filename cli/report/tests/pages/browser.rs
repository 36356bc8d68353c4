//! The pages in Chromium: what the filter shows, and whether the charts can be read.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use serde_json::{Value, json};

use crate::{between, history, judged, page, reads};

const PHONE_PIXELS: u32 = 390;

/// Loads the HTML `page` in Chromium at the width of a phone, runs the JavaScript function body
/// `body`, and returns its result. In that script, the variable `page` is the loaded document.
fn evaluate(page: &str, flags: &[&str], body: &str) -> Value {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("frame.html");
    // Put the page in an iframe, because the browser's window cannot be made as narrow as a phone.
    let frame = format!(
        r#"<meta charset="utf-8"><script>onload = () => {{
            const result = ((page) => {{ {body} }})(frames[0].document);
            document.documentElement.innerHTML = "<output></output>";
            document.querySelector("output").textContent = JSON.stringify(result);
        }}</script><iframe width="{PHONE_PIXELS}" height="800" srcdoc="{}"></iframe>"#,
        page.replace('&', "&amp;").replace('"', "&quot;")
    );
    fs::write(&file, frame).unwrap();
    let is_root = file.metadata().unwrap().uid() == 0;
    let output = Command::new("chromium")
        .args(["--headless", "--disable-gpu", "--hide-scrollbars", "--no-first-run", "--dump-dom"])
        .args(["--disable-background-networking", "--disable-component-update"])
        .args(["--disable-quic", "--disable-sync"])
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", directory.path().join("profile").display()))
        .args(flags)
        .arg(file)
        .output()
        .expect("these tests need chromium on the PATH");
    let dom = String::from_utf8(output.stdout).unwrap();
    let found = between(&dom, "<output>", "</output>");
    let result = found.last().and_then(|text| serde_json::from_str(text).ok());
    result.unwrap_or_else(|| panic!("no result: {}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
fn one_filter_narrows_all_of_a_history() {
    let night = |day: u32| {
        let iops = if day < 5 { 100.0 } else { 50.0 };
        let cases = [("r[iodepth=1]", iops), ("r[iodepth=16]", iops), ("steady", 100.0)];
        let mut run = reads(&cases);
        run["tags"] = json!({"commit": format!("c{day}")});
        run
    };
    let counts = evaluate(
        &history::page((0..10).map(night).collect()),
        &[],
        "const [search, ...others] = page.querySelectorAll('[type=search]');
        const shown = (parts) => [...page.querySelectorAll(parts)].filter((part) => part.offsetHeight).length;
        return [others.length, ...['', 'iodepth=1', 'IODEPTH=', 'commit=c2', 'slower 16', 'commit=c', '(['].map((words) => {
            search.value = words;
            search.dispatchEvent(new Event('input', { bubbles: true }));
            return [shown('tbody'), shown('section')];
        })];",
    );
    // Each pair counts the table rows and chart sections that a search leaves visible. A series has
    // one row and one section, and a second row if it has a step change.
    assert_eq!(counts, json!([0, [5, 3], [2, 1], [4, 2], [5, 3], [2, 1], [0, 0], [0, 0]]));
}

/// A script that lists each unreadable text in a chart: text that is tiny, is cut off, overlaps
/// other text, or has too little contrast with the background.
const UNREADABLE_TEXTS: &str = "
    const brightness = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0);
    const paper = brightness(getComputedStyle(page.body).backgroundColor);
    const faults = [];
    let count = 0;
    for (const chart of page.querySelectorAll('figure > svg')) {
        const frame = chart.getBoundingClientRect();
        const boxes = [];
        for (const text of chart.querySelectorAll('text')) {
            const box = text.getBoundingClientRect();
            const style = getComputedStyle(text);
            const overlaps = (other) => ['left right', 'top bottom'].map((sides) => sides.split(' '))
                .every(([start, end]) => Math.min(box[end], other[end]) - Math.max(box[start], other[start]) > 4);
            const found = {
                tiny: parseFloat(style.fontSize) * frame.width / chart.viewBox.baseVal.width < 11,
                cut: box.left < frame.left - 2 || box.right > frame.right + 2,
                over: boxes.some(overlaps),
                faint: Math.abs(brightness(style.fill) - paper) < 0.5,
            };
            Object.keys(found).filter((fault) => found[fault]).forEach((fault) => faults.push(fault + ': ' + text.textContent));
            boxes.push(box);
            count += 1;
        }
    }
    return { faults, hasTexts: count > 10, isDark: paper < 0.5, width: page.documentElement.scrollWidth };";

#[test]
fn charts_are_readable_on_a_phone_in_light_dark_and_high_contrast() {
    let capitals = "WORKLOAD_WWW_MMM_OF_MANY_WIDE_CAPITALS_AND_NO_SPACE_AT_ALL";
    let run = reads(&[(capitals, 12_345_678.0), ("small", 1500.0)]);
    let dark = "--blink-settings=preferredColorScheme=0";
    let views: [(_, &[_]); 4] = [
        (page(&judged(&run)), &[]),
        (page(&judged(&run)), &[dark]),
        (page(&judged(&run)), &["--force-high-contrast", "--force-dark-mode"]),
        (history::page(vec![run; 7]), &[dark]),
    ];
    for (page, flags) in views {
        assert_eq!(
            evaluate(&page, flags, UNREADABLE_TEXTS),
            json!({"faults": [], "hasTexts": true, "isDark": !flags.is_empty(), "width": PHONE_PIXELS}),
            "{flags:?}"
        );
    }
}
