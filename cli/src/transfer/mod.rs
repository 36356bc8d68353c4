//! Moving data in bulk.

mod copy;
mod end;
mod stream;

pub use copy::Copier;
pub use stream::{read, write};
