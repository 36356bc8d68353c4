//! What a run has measured and the gate has found, as it is saved.

pub mod case;
pub mod claim;
pub mod figures;
pub mod file;
pub mod limits;
pub mod run;
pub mod sample;
pub mod scope;
pub mod selection;
pub mod verdict;
