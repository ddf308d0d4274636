//! Everything that the workers of one operation share.

use std::sync::Arc;

use crate::dir::{Dirs, Flusher, Overlap};
use crate::range::Flow;
use crate::report::Report;
use crate::run::{Run, Settings};

pub(crate) struct Engine<'a> {
    pub run: Run<'a>,
    pub dirs: Arc<Dirs>,
    pub overlap: Overlap,
    pub flow: Flow,
    pub flusher: Flusher,
}

impl<'a> Engine<'a> {
    pub fn new(settings: &'a Settings<'a>) -> Self {
        let (run, flow) = (Run::new(settings), Flow::new(settings));
        let dirs = Arc::new(Dirs::new(Arc::clone(&run.mounts), settings.mounts));
        let overlap = Overlap::new(Arc::clone(&dirs));
        Self { run, dirs, overlap, flow, flusher: Flusher::default() }
    }

    /// Ends the operation.
    pub fn finish(&self) -> Report {
        self.dirs.extra.leave_all();
        Report { mounts: self.dirs.extra.mounted(), ..self.run.report() }
    }
}
