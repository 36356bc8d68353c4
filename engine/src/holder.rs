//! Access to a drive that another process holds. That process, the holder, runs read-only admin
//! commands for other processes, and reports its I/O load to them.
//!
//! A program becomes a holder with [`Drive::answer`](crate::Drive::answer), and adds its own counters
//! with [`Holding::publish`]. [`Admin::open`](crate::Admin::open) finds a holder by itself.
//!
//! ```
//! use vroom::holder::{Moved, Traffic};
//!
//! let target: vroom::Target = "emu".parse()?;
//! let drive = vroom::Drive::open(&target)?;
//! drive.answer(&target.device)?;
//!
//! let started = std::time::Instant::now();
//! let _publication = drive.holding().publish(move || {
//!     let read = Moved { ios: 1, bytes: 4096 };
//!     Some(Traffic { elapsed: started.elapsed(), read, ..Traffic::default() })
//! });
//! # Ok::<(), vroom::Error>(())
//! ```

pub use vroom_holder::*;
