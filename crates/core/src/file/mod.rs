//! One entry from create to close: its data, its attributes and its durability.

mod attributes;
mod finish;
mod flush;
mod open;
mod verify;

pub(crate) use attributes::{Attributes, Subject, passes_on_acl, stays_behind};
pub use attributes::{Keep, Preserve};
pub(crate) use finish::Flush;
pub(crate) use flush::Flusher;
pub(crate) use open::{Input, Output, Scratch};

use crate::job::Job;
use crate::place::Dirs;
use crate::range::Flow;
use crate::run::Run;

/// Everything that the workers of one operation share.
pub(crate) struct Engine<'a> {
    pub run: Run<'a>,
    pub dirs: Dirs,
    pub flow: Flow,
    pub flusher: Flusher,
}

impl<'a> Engine<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self {
            run: Run::new(job),
            dirs: Dirs::new(),
            flow: Flow::new(job),
            flusher: Flusher::default(),
        }
    }
}
