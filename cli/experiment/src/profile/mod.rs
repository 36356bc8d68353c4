//! The sections of a profile, as typed structs. The schema for editors comes from them too.

pub mod datasheet;
pub mod expect;
pub mod keys;
pub mod preparation;
pub mod probes;
pub mod sections;
pub mod steady;
