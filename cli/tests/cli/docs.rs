//! The examples in the help and in the manual.

use std::fs;

use crate::{Place, checkout, common::*};

#[test]
fn every_command_has_an_example_that_parses() {
    let (mut pending, mut seen) = (vec![String::new()], 0);
    while let Some(command) = pending.pop() {
        let help = vroomctl(&format!("{command} --help")).succeeds().stdout;
        // The commands are listed under headings of their own, between the usage and the options.
        let sections =
            help.split("\n\n").skip_while(|section| !section.starts_with("Usage:")).skip(1);
        let is_of_commands =
            |section: &&str| !["Arguments:", "Options:"].iter().any(|it| section.starts_with(it));
        let names = sections.take_while(is_of_commands).flat_map(|section| {
            let lines = section.lines().skip(1).filter(|line| !line.starts_with("   "));
            let per_line = if section.starts_with("nvme-cli") { usize::MAX } else { 1 };
            lines.flat_map(move |line| {
                line.split([' ', ',']).filter(|it| !it.is_empty()).take(per_line)
            })
        });
        pending
            .extend(names.filter(|name| *name != "help").map(|name| format!("{command} {name}")));
        if !command.is_empty() {
            let example =
                help.split_once("Example:").unwrap_or_else(|| panic!("{command} has no example")).1;
            let arguments = example
                .split_once(&format!("vroomctl{command}"))
                .unwrap()
                .1
                .split(['|', '>', ')'])
                .next()
                .unwrap();
            // clap reports bad usage before it handles --help, so this checks the example without
            // running it.
            vroomctl(&format!("{command} {arguments} --help")).succeeds();
            seen += 1;
        }
    }
    assert!(seen > 35);
}

/// In an expected line, `[..]` stands for any text. A line of `...` stands for any lines.
fn matches(expected: &[&str], found: &[&str]) -> bool {
    fn fits(pattern: &str, line: &str) -> bool {
        match pattern.split_once("[..]") {
            None => pattern == line,
            Some((start, rest)) => line.strip_prefix(start).is_some_and(|line| {
                (0..=line.len())
                    .any(|skipped| line.get(skipped..).is_some_and(|line| fits(rest, line)))
            }),
        }
    }
    match (expected, found) {
        (["...", rest @ ..], _) => {
            (0..=found.len()).any(|skipped| matches(rest, &found[skipped..]))
        }
        ([pattern, rest @ ..], [line, others @ ..]) => fits(pattern, line) && matches(rest, others),
        _ => expected.is_empty() && found.is_empty(),
    }
}

#[test]
fn the_manuals_console_blocks_print_what_they_show() {
    let pages = fs::read_dir(checkout("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([checkout("README.md")]);
    let mut commands = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let (text, place) = (fs::read_to_string(&page).unwrap(), Place::new());
        for (index, profile) in text
            .split("```yaml\n")
            .skip(1)
            .filter(|block| block.starts_with("version:"))
            .enumerate()
        {
            place.write(&format!("{index}.yaml"), profile.split("```").next().unwrap());
            place.run(&format!("run {index}.yaml --device emu --dry-run")).succeeds();
        }
        let blocks =
            text.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
        for example in blocks.flat_map(|block| block.split("\n$ ").skip(1)) {
            let (command, expected) = example.split_once('\n').unwrap_or((example, ""));
            let found = place.shell(&format!("exec 2>&1; {command}")).stdout;
            let [expected, lines] =
                [expected, &found].map(|text| text.trim_end().lines().collect::<Vec<_>>());
            assert!(matches(&expected, &lines), "{}: `{command}` prints:\n{found}", page.display());
            commands += 1;
        }
    }
    assert!(commands > 20);
}

#[test]
fn the_manual_lists_every_fault() {
    let page = fs::read_to_string(checkout("docs/faults.md")).unwrap();
    for (_, name) in vroom::emulator::FaultKind::ALL {
        assert!(
            page.contains(&format!("`{name}`")) || page.contains(&format!("`{name}=")),
            "{name}"
        );
    }
}
