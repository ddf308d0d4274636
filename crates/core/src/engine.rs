//! Everything that the workers of one operation share.

use std::sync::Arc;

use crate::dir::{Dirs, Flusher, Overlap};
use crate::range::Flow;
use crate::report::Report;
use crate::run::{Run, Settings};

/// The state of one operation, from its start to its report.
pub struct Engine<'a> {
    pub(crate) run: Run<'a>,
    pub(crate) dirs: Arc<Dirs>,
    pub(crate) overlap: Overlap,
    pub(crate) flow: Flow,
    pub(crate) flusher: Flusher,
}

impl<'a> Engine<'a> {
    pub(crate) fn new(settings: &'a Settings<'a>) -> Self {
        let (run, flow) = (Run::new(settings), Flow::new(settings));
        let dirs = Arc::new(Dirs::new(Arc::clone(&run.mounts), settings.mounts));
        let overlap = Overlap::new(Arc::clone(&dirs));
        Self { run, dirs, overlap, flow, flusher: Flusher::default() }
    }

    /// Ends the operation.
    pub(crate) fn finish(&self) -> Report {
        self.dirs.extra.leave_all();
        Report { mounts: self.dirs.extra.mounted(), ..self.run.report() }
    }
}
