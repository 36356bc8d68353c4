//! One test for each case, for the pages of CI systems.

use vroom_results::{CaseResult, Results, Sample, Status};

use crate::{markup::escaped, summary};

fn test(suite: &str, name: &str, seconds: f64, content: &str) -> String {
    format!(
        "    <testcase classname=\"{suite}\" name=\"{}\" time=\"{seconds:.3}\">{content}</testcase>\n",
        escaped(name)
    )
}

fn problem(element: &str, status: Status, message: &str) -> String {
    format!(
        "<{element} type=\"{}\" message=\"{1}\">{1}</{element}>",
        status.word(),
        escaped(message)
    )
}

fn content(case: &CaseResult) -> String {
    let message = format!("{}: {}", case.name, case.complaints().collect::<Vec<_>>().join("; "));
    let outcome = match case.verdict {
        Status::Passed => String::new(),
        Status::Skipped => format!(
            "<skipped message=\"{}\"/>",
            escaped(case.skipped.as_deref().unwrap_or_default())
        ),
        Status::Error => problem("error", case.verdict, &message),
        _ => problem("failure", case.verdict, &message),
    };
    let figures = summary::HEADING
        .iter()
        .zip(summary::row(case, None))
        .skip(2)
        .filter(|(_, cell)| !cell.is_empty());
    let lines = figures
        .map(|(name, cell)| format!("{name}: {cell}"))
        .chain(case.checks.iter().map(|check| check.message.clone()));
    format!(
        "{outcome}<system-out>{}</system-out>",
        escaped(&lines.chain(case.warnings.clone()).collect::<Vec<_>>().join("\n"))
    )
}

pub fn export(results: &Results) -> anyhow::Result<String> {
    let suite = escaped(&results.name);
    let measured = results.cases.iter().map(|case| {
        test(&suite, &case.name, case.samples.iter().map(Sample::seconds).sum(), &content(case))
    });
    let absent = results
        .missing
        .iter()
        .map(|name| (name.as_str(), format!("{name}: only the baseline has it")));
    let absent: Vec<_> = absent
        .chain((!results.complete).then(|| ("the whole run", "the run was interrupted".into())))
        .chain(results.failure.clone().map(|why| ("outside the cases", why)))
        .collect();
    let tests: String =
        measured
            .chain(absent.iter().map(|(name, why)| {
                test(&suite, name, 0.0, &problem("failure", Status::Missing, why))
            }))
            .collect();

    let count = |wanted: fn(Status) -> bool| {
        results.cases.iter().filter(|case| wanted(case.verdict)).count()
    };
    let counts = format!(
        "tests=\"{}\" failures=\"{}\" errors=\"{}\"",
        results.cases.len() + absent.len(),
        count(|status| !status.is_good() && status != Status::Error) + absent.len(),
        count(|status| status == Status::Error),
    );
    let skipped = count(|status| status == Status::Skipped);
    Ok(format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  \
         <testsuite name=\"{suite}\" {counts} skipped=\"{skipped}\">\n{tests}  </testsuite>\n</testsuites>\n"
    ))
}
