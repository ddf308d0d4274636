//! One operation while it runs: its settings, counts and failures, and how much it does at once.

mod controller;
mod governor;
mod settings;
mod state;
mod tally;

pub(crate) use controller::Controller;
pub(crate) use governor::{BYTES_PER_UNIT, Governor, SHORTEST_SAMPLE};
pub(crate) use settings::Settings;
pub(crate) use state::{DEVICE_FULL, Run, means_full};
pub use tally::Step;
pub(crate) use tally::{ByteCounter, Counter, SpreadCounter, Tally};
