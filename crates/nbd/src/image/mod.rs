//! Copying a disk image between files, block devices, NBD exports and pipes.
//!
//! `steps` has the order of a copy, and is the place to start reading. An `endpoint` holds an image
//! open, and a `channel` is one thread's access to it. `transfer` plans each region of the image,
//! and every `worker` then reads its share and hands it to a `writer`.
//!
//! Invariants:
//! - Nothing is written until both ends are open and every reason for refusing has been ruled out.
//! - A range is left alone only on evidence that it already reads as it should.
//! - Timing chooses only between plans that are all correct.
//! - Success means that every request was acknowledged, and then a flush.

mod alias;
mod channel;
mod compare;
mod destination;
mod endpoint;
mod format;
mod location;
mod map;
mod options;
mod outcome;
mod prezero;
mod qemu;
mod run;
mod staging;
mod steps;
mod throttle;
mod transfer;
mod worker;
mod writer;

pub use format::Format;
pub use location::Location;
pub use options::{ImageCopy, Zeroing};
pub use outcome::{Outcome, Plan, Zeros};
