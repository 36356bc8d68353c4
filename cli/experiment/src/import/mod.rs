//! Reads what `bench -o json` and fio print as results, each case with a single repeat.

mod bench;
mod fio;

use std::{collections::HashMap, fs, path::Path};

use serde::{Deserialize, de::IgnoredAny};
use vroom::{Error, Result};

use crate::{
    gate::{Reference, comparable::other_drive, judge},
    results::{
        case::CaseResult,
        file::{Unreadable, ensure_known, fill_in, read_text},
        run::{FILE_NAME, Results},
    },
};

pub use fio::MARK as FIO_MARK;

const FIX: &str = "name the results.json of `vroomctl run`, or what `vroomctl bench -o json` or \
    `fio --output-format=json` printed";

/// Results in any format that we read. In a directory that has no results.json, each JSON file is
/// one repeat.
pub fn load_any(named: &Path) -> Result<Results> {
    if named.is_dir() && !named.join(FILE_NAME).exists() {
        return load_repeats(named);
    }
    let path = Results::path(named);
    read_text(&path).and_then(|text| parse_any(&text, &path)).map_err(|why| why.about(&path, FIX))
}

pub fn parse_any(text: &str, path: &Path) -> Result<Results, Unreadable> {
    #[derive(Deserialize)]
    struct Header {
        schema: Option<serde_json::Value>,
        vroom_version: Option<IgnoredAny>,
        cases: Option<IgnoredAny>,
        workload: Option<IgnoredAny>,
    }

    let header = serde_json::from_str::<Header>(text);
    let schema = header.as_ref().ok().and_then(|header| header.schema.as_ref()?.as_u64());
    if let Some(schema) = schema {
        ensure_known(schema.try_into().unwrap_or(u32::MAX))?;
    }
    let mut results = match header {
        Ok(header) if schema.is_some() && header.workload.is_some() => bench::parse(text, path)?,
        Ok(header) if schema.is_some() && header.cases.or(header.vroom_version).is_some() => {
            return Results::parse(text);
        }
        _ if text.contains(FIO_MARK) => fio::parse(text)?,
        Err(error) if !error.is_data() && text.trim_start().starts_with('{') => Err(error)?,
        _ if text.trim().is_empty() => return Err(Unreadable::Damaged("it is empty".into())),
        _ => return Err(Unreadable::Foreign),
    };
    results.cases.iter_mut().for_each(fill_in);
    judge(&mut results, &Reference::None);
    Ok(results)
}

fn load_repeats(directory: &Path) -> Result<Results> {
    let listed = fs::read_dir(directory).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = listed.map_err(|error| Unreadable::from(error).about(directory, FIX))?;
    let mut files: Vec<_> = entries.iter().map(fs::DirEntry::path).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "json") && !file.is_dir());
    files.sort();
    let Some((first, others)) = files.split_first() else {
        let cause = format!("{directory:?} has no {FILE_NAME}, nor any other JSON file");
        return Err(Error::invalid(cause, FIX));
    };
    let mut all = load_any(first)?;
    let mut originals = HashMap::from([(all.fingerprint(), first)]);
    for file in others {
        let next = load_any(file)?;
        let is_repeat = all.imported_from.is_some()
            && (&next.imported_from, next.cases.len()) == (&all.imported_from, all.cases.len())
            && all.cases.iter().zip(&next.cases).all(|(old, new)| repeats(old, new));
        if !is_repeat {
            return Err(Error::invalid(
                format!("{file:?} is no repeat of {first:?}"),
                "name one file, or a directory with runs of the same fio jobs or the same bench",
            ));
        }
        // Copies of one run agree exactly, and would pass for repeats without any noise.
        let original = *originals.entry(next.fingerprint()).or_insert(file);
        if original != file {
            all.notes.push(format!("{file:?} was left out: it is a duplicate of {original:?}"));
            continue;
        }
        all.complete &= next.complete;
        all.started = all.started.min(next.started);
        for (case, repeat) in all.cases.iter_mut().zip(next.cases) {
            case.samples.extend(repeat.samples);
            case.failure = case.failure.take().or(repeat.failure);
        }
    }
    judge(&mut all, &Reference::None);
    Ok(all)
}

/// Whether `new` did the same work as `old`, on the same drives and in the same way.
fn repeats(old: &CaseResult, new: &CaseResult) -> bool {
    (&old.name, &old.settings) == (&new.name, &new.settings)
        && old.drives.iter().zip(&new.drives).all(|(old, new)| old.is_same(new))
        && other_drive(old, new).is_none()
}
