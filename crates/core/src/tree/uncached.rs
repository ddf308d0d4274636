//! Visiting entries that another host may have changed since this one cached them.

use std::ffi::CStr;

use super::portable::{AnyDirectory, AnyVisitor};
use super::visitor::{Leave, Listed, Visit, Visitor};
use crate::dir::{LocalEntry, Turn};
use crate::engine::Engine;
use crate::file::Scratch;
use crate::metadata::Kind;

/// A visitor that has each entry refreshed first.
pub(super) struct Uncached<'a> {
    pub visitor: &'a AnyVisitor<'a>,
    pub engine: &'a Engine<'a>,
    pub refresh: fn(&Engine<'_>, LocalEntry<'_>),
}

impl Visitor for Uncached<'_> {
    type Directory = AnyDirectory;

    fn operand(
        &self,
        index: usize,
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<AnyDirectory> {
        for path in self.visitor.operand_paths(index) {
            (self.refresh)(self.engine, self.engine.dirs.working().entry(path));
        }
        self.visitor.operand(index, turn, scratch)
    }

    fn entry(
        &self,
        directory: &AnyDirectory,
        (name, kind): (&CStr, Option<Kind>),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Visit<AnyDirectory> {
        for (dir, may_exist) in self.visitor.dirs(directory, name) {
            if may_exist && let Ok(open) = self.engine.dirs.get(&dir) {
                (self.refresh)(self.engine, open.entry(name));
            }
        }
        self.visitor.entry(directory, (name, kind), turn, scratch)
    }

    fn list(&self, directory: &AnyDirectory) -> Listed {
        self.visitor.list(directory)
    }

    fn leave(&self, directory: &AnyDirectory, complete: bool) -> Leave {
        self.visitor.leave(directory, complete)
    }
}
