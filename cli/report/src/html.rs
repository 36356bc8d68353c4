//! One page that needs no other file, and runs no script.

use vroom_experiment::{CaseResult, Results, Status};

use crate::{figures, markup::escaped, own_figures, summary, summary::HEADING};

/// Beyond this, the rest is folded away, so that the charts stay near the top.
const MAX_SHOWN_ITEMS: usize = 6;
const MAX_SHOWN_CHARTS: usize = 8;
const OWN_FIGURES: &str = "The profile's figures";

fn class(status: Status) -> &'static str {
    match status {
        Status::Skipped => "skipped",
        Status::Passed => "good",
        Status::Inconclusive => "open",
        _ => "bad",
    }
}

fn folded(items: &[String], most: usize, wrap: impl Fn(String) -> String) -> String {
    let (shown, rest) = items.split_at(items.len().min(most));
    let more =
        format!("<details><summary>{} more</summary>{}</details>", rest.len(), wrap(rest.concat()));
    [(!shown.is_empty()).then(|| wrap(shown.concat())), (!rest.is_empty()).then_some(more)]
        .into_iter()
        .flatten()
        .collect()
}

fn list(items: Vec<String>) -> String {
    let items: Vec<_> = items.iter().map(|item| format!("<li>{}</li>", escaped(item))).collect();
    folded(&items, MAX_SHOWN_ITEMS, |items| format!("<ul>{items}</ul>"))
}

fn table(results: &Results) -> String {
    let width = HEADING.len() - usize::from(results.baseline.is_none());
    let rows = |case: &CaseResult| {
        let row = |cells: &[String; 8]| {
            let cells: String =
                cells[..width].iter().map(|cell| format!("<td>{}</td>", escaped(cell))).collect();
            format!("<tr class=\"{}\">{cells}</tr>\n", class(case.verdict))
        };
        summary::rows(case).iter().map(row).collect::<String>()
    };
    let heading: String = HEADING[..width].iter().map(|name| format!("<th>{name}</th>")).collect();
    format!(
        "<div class=\"wide\"><table><tr>{heading}</tr>\n{}</table></div>",
        results.cases.iter().map(rows).collect::<String>()
    )
}

pub fn export(results: &Results) -> anyhow::Result<String> {
    let section = |(title, charts): (&str, Vec<String>)| {
        format!(
            "<h2>{title}</h2>\n{}\n",
            folded(&charts, MAX_SHOWN_CHARTS, |charts| format!(
                "<div class=\"charts\">{charts}</div>"
            ))
        )
    };
    let own = Some(own_figures::charts(results)).filter(|charts| !charts.is_empty());
    let own = own.map(|charts| (OWN_FIGURES, charts));
    let fact =
        |(name, value): (&str, String)| format!("<dt>{name}</dt><dd>{}</dd>", escaped(&value));
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: {headline}</title>
<style>{STYLE}</style>
<header class="{class}"><p>{name}</p><h1>{headline}</h1>{complaints}</header>
<aside>{notes}</aside>
{charts}<h2>Cases</h2>
{table}
<h2>Set-up</h2>
<dl>{setting}</dl>
</html>
"#,
        name = escaped(&results.name),
        headline = summary::headline(results),
        class = class(results.verdict),
        complaints = list(summary::complaints(results)),
        notes = list(summary::notes(results)),
        charts = own.into_iter().chain(figures::sections(results)).map(section).collect::<String>(),
        table = table(results),
        setting = summary::set_up(results).into_iter().map(fact).collect::<String>(),
    ))
}

const STYLE: &str = "
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2024; background: #fff; max-width: 1180px; margin: 24px auto; padding: 0 20px; }
header { border-left: 6px solid #777; background: #f4f5f6; padding: 12px 20px; overflow-wrap: anywhere; }
header.good { border-color: #00795a; background: #eaf6f1; }
header.open { border-color: #a86f00; background: #fdf5e1; }
header.bad { border-color: #b34700; background: #fdeee4; }
header p, aside, .legend, dt { color: #4d555d; }
header p, h1 { margin: 0; }
h1 { font-size: 26px; }
h2 { font-size: 19px; margin: 28px 0 10px; border-bottom: 1px solid #dde1e4; }
ul { margin: 8px 0; padding-left: 20px; }
summary { cursor: pointer; color: #005a8d; margin: 6px 0; }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 500px), 1fr)); gap: 16px 32px; }
figure { margin: 0; }
figcaption { font-weight: 600; overflow-wrap: anywhere; }
svg { width: 100%; max-width: 640px; font-size: 12px; fill: #1c2024; }
polyline { fill: none; stroke-width: 2; stroke-linejoin: round; }
.grid { stroke: #e2e5e8; }
.zero { stroke: #4d555d; }
.interval { stroke: #000; stroke-width: 1.5; }
.limit { stroke: #000; stroke-dasharray: 3 2.5; }
.reference { fill: none; stroke: #4d555d; stroke-width: 1.5; }
.legend svg { width: 24px; height: 10px; margin-right: 6px; }
.legend { font-size: 13px; margin: 0; padding: 0; overflow-wrap: anywhere; }
.legend li { display: inline-block; margin-right: 16px; }
.legend i { display: inline-block; width: 16px; height: 4px; margin: 0 6px 3px 0; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 10px; text-align: right; white-space: nowrap; border-bottom: 1px solid #eceef0; }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left; }
td:first-child { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 200px; }
tr.bad { background: #fdeee4; }
tr.open { background: #fdf5e1; }
tr.skipped { color: #6b737b; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 20px; }
dd { margin: 0; overflow-wrap: anywhere; }
";
