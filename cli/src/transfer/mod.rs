//! Moving data in bulk.

mod copy;
mod end;
mod stream;

pub use copy::Copier;
use end::End;
pub use stream::{read, write};

const CHUNK_BYTES: usize = 256 << 10;
