//! What a comparison knows: about the job, about each directory, and about the entries at hand.

use std::collections::HashMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use super::{CompareOptions, CompareReport};
use crate::difference::{Aspect, Difference};
use crate::dir::FileId;
use crate::end::{At, Source};
use crate::engine::Engine;
use crate::filter::Scope;
use crate::lock::lock;
use crate::metadata::Metadata;
use crate::ops::choice::{EmptyDirectories, Place};
use crate::policy::Event;

pub(super) struct Comparer<'a, A, B> {
    pub engine: &'a Engine<'a>,
    pub options: &'a CompareOptions,
    pub ends: (&'a A, &'a B),
    /// For each side, the counterpart of every file that has several names there.
    pub counterparts: Mutex<[HashMap<FileId, FileId>; 2]>,
    pub found: Mutex<CompareReport>,
    pub empty_directories: EmptyDirectories,
}

/// Two directories of one name.
pub(super) struct Directory<A, B> {
    pub dirs: (A, B),
    /// With the rules that each side holds.
    pub places: [Place; 2],
    pub scope: Scope,
    /// The device of the first operand.
    pub top_device: u64,
    /// Names that only one side lists, and that the other might answer for in another spelling,
    /// each with the side that lacks it.
    pub unlisted: OnceLock<HashMap<CString, usize>>,
}

/// One name on both sides.
pub(super) struct Item<'a, A: Source, B: Source> {
    pub first: At<'a, A::Dir>,
    pub second: At<'a, B::Dir>,
    /// The directories that it is in, unless these are the operands.
    pub parent: Option<&'a Directory<A::Dir, B::Dir>>,
}

impl<A: Source, B: Source> Item<'_, A, B> {
    /// Its path from the top of the trees. Operands that are files have the first's name for that.
    fn path(&self) -> PathBuf {
        let own_name = || self.first.entry().file_name().into();
        self.parent.map_or_else(own_name, |directory| directory.places[0].path.of(self.first.name))
    }
}

impl<A: Source, B: Source> Comparer<'_, A, B> {
    pub fn note(
        &self,
        item: &Item<'_, A, B>,
        [first, second]: [Option<Metadata>; 2],
        aspect: Aspect,
    ) {
        let difference = Difference { path: item.path(), aspect, first, second };
        self.engine.run.emit(Event::Differs(&difference));
        let mut found = lock(&self.found);
        found.difference_count += 1;
        if found.differences.len() < CompareReport::MAX_DIFFERENCES {
            found.differences.push(difference);
        }
    }
}
