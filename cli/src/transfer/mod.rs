//! Moving data in bulk.

mod copy;

pub use copy::Copier;
