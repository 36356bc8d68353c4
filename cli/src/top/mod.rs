//! The live view of drives.

mod layout;
mod monitor;
mod reading;
mod screen;
mod tracker;

pub use self::{
    layout::line,
    monitor::{Monitor, WARM_UP},
    screen::Screen,
};
