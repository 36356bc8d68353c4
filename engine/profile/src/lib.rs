//! Reads a profile's text, for `vroomctl` and for the fio engine.
//!
//! [`load`] gives a tree of [`Node`]s with aliases and merges resolved, and [`Node::read`] turns a
//! part of it into any type that derives `Deserialize`. Every error names its line.
#![forbid(unsafe_code)]

mod file;
mod node;
mod outline;
mod precheck;
mod schema;
mod source;
mod typed;
mod yaml;

pub use file::{KEYS, SHIPPED, load, load_yaml, parse, shipped};
pub use node::Node;
pub use schema::{editor_schema, keys_of, matrix_schema};
pub use typed::{MapOr, parse_switch, parsed};

#[cfg(test)]
mod tests;
