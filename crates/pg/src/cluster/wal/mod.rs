//! The write-ahead log.

mod log;
mod scan;

pub(crate) use log::{Log, Lsn, start_in_label};
pub(crate) use scan::{Scan, scan};
