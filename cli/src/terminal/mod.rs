//! Measurements as text for the terminal.

pub mod bench;
pub mod iotlb;
pub mod preview;
pub mod results;
