//! What an IOMMU costs: the size of its IOTLB, and the price of each protection mode.

pub mod cost_model;
mod knee;
mod probe;

pub use probe::{Probe, ProbeSettings, probe};
