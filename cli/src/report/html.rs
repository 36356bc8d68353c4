//! One page that needs no other file, and runs no script.

use super::{
    escaped, figures,
    summary::{self, HEADING},
};
use crate::profile::results::{CaseResult, Results, Status};

/// Beyond this, the rest is folded away, so that the charts stay near the top.
const MAX_SHOWN_ITEMS: usize = 6;
const MAX_SHOWN_CHARTS: usize = 8;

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
    let row = |case: &CaseResult| {
        let cells: String = summary::row(case)[..width]
            .iter()
            .map(|cell| format!("<td>{}</td>", escaped(cell)))
            .collect();
        format!("<tr class=\"{}\">{cells}</tr>\n", class(case.verdict))
    };
    let heading: String = HEADING[..width].iter().map(|name| format!("<th>{name}</th>")).collect();
    format!(
        "<div class=\"wide\"><table><tr>{heading}</tr>\n{}</table></div>",
        results.cases.iter().map(row).collect::<String>()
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
    let fact =
        |(name, value): (&str, String)| format!("<dt>{name}</dt><dd>{}</dd>", escaped(&value));
    Ok(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{name}: {headline}</title>
<style>{style}</style>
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
        style = include_str!("report.css"),
        class = class(results.verdict),
        complaints = list(summary::complaints(results)),
        notes = list(summary::notes(results)),
        charts = figures::sections(results).into_iter().map(section).collect::<String>(),
        table = table(results),
        setting = summary::setting(results).into_iter().map(fact).collect::<String>(),
    ))
}
