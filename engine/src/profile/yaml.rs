//! Reads YAML into a tree whose every node knows its line.

use std::{collections::HashMap, sync::Arc};

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::node::{Node, Value, error_at};
use crate::Result;

/// With every alias counted as what it stands for.
const MAX_VALUES: usize = 100_000;
const MAX_DEPTH: usize = 16;

/// A list or map that has not ended yet.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Node>,
    values_before: usize,
}

pub fn parse(origin: &Arc<str>, text: &str) -> Result<Node> {
    let mut anchors: HashMap<usize, (Node, usize)> = HashMap::new();
    let (mut open, mut root, mut values) = (Vec::<Open>::new(), None, 0);
    for event in Parser::new_from_str(text) {
        let (event, span) =
            event.map_err(|error| error_at(origin, error.marker().line(), error.info()))?;
        let line = span.start.line();
        let refuse = |why: &str| Err(error_at(origin, line, why));
        let node = |line, value| Node { origin: origin.clone(), line, value: Arc::new(value) };
        let values_before = values;
        values += 1;
        let (node, anchor, values_before) = match event {
            Event::Scalar(text, style, anchor, _) => {
                let is_null = style == ScalarStyle::Plain && matches!(&*text, "" | "~" | "null");
                (
                    node(line, if is_null { Value::Nothing } else { Value::Text(text.into()) }),
                    anchor,
                    values_before,
                )
            }
            Event::Alias(anchor) => {
                let Some((target, size)) = anchors.get(&anchor) else {
                    return refuse("an alias cannot stand inside its own anchor");
                };
                values += size;
                (target.clone(), 0, values_before)
            }
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => {
                return refuse("it nests deeper than the limit of 16");
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(Open { line, anchor, is_map, children: Vec::new(), values_before });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Open { line, anchor, is_map, children, values_before } =
                    open.pop().expect("it has started");
                let value =
                    if is_map { Value::Map(entries(children)?) } else { Value::List(children) };
                (node(line, value), anchor, values_before)
            }
            _ => continue,
        };
        if values > MAX_VALUES {
            return refuse(
                "with its aliases expanded, it has more than the limit of 100,000 values",
            );
        }
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), values - values_before));
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if matches!(*node.value, Value::Nothing) => {}
            None if root.is_some() => {
                return Err(node.error("a second document starts here; keep one"));
            }
            None => root = Some(node),
        }
    }
    root.ok_or_else(|| error_at(origin, 1, "it is empty; start it with `version: 1`"))
}

/// Pairs keys with values, and adds what `<<` brings for the keys that are missing.
fn entries(children: Vec<Node>) -> Result<Vec<(Node, Node)>> {
    let (mut own, mut merged) = (Vec::new(), Vec::new());
    let mut lines = HashMap::new();
    for [key, value] in children.as_chunks().0 {
        if key.text()? == "<<" {
            for source in value.items() {
                merged.extend_from_slice(source.entries()?);
            }
        } else if let Some(first) = lines.insert(key.text()?.to_owned(), key.line) {
            return Err(key.error(format!(
                "{:?} is given twice, first on line {first}; keep one",
                key.text()?
            )));
        } else {
            own.push((key.clone(), value.clone()));
        }
    }
    for (key, value) in merged {
        if lines.insert(key.text()?.to_owned(), key.line).is_none() {
            own.push((key, value));
        }
    }
    Ok(own)
}
