//! Finding out what a copy between two paths would do, by trying each step on scratch files.

mod causes;
mod findings;
mod mounts;
mod run;
mod site;
mod survival;
mod trials;
mod zfs;

pub use findings::{Answer, Finding, ProbeOptions, ProbeReport, Storage};
pub(crate) use run::probe;
