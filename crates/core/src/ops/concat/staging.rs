//! The hidden directory in which a join that consumes its parts keeps what another run needs.

use std::ffi::{CStr, CString};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::failure::{On, refusal};
use super::intent::Intent;
use super::target::{Target, parent};
use crate::dir::{LocalEntry, OpenDir, c_path};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::feature::Feature;
use crate::metadata::Metadata;
use crate::names::hash;
use crate::sys::{self, At, Errno, OFlags};

pub(super) const OUT: &CStr = c"out";
const INTENT: &CStr = c"intent";
const UNFINISHED_INTENT: &CStr = c"intent.new";

/// The hidden directory, locked.
pub(super) struct StagingDir {
    pub dir: OpenDir,
    name: CString,
    pub path: PathBuf,
}

pub(super) fn taken_name(index: usize) -> CString {
    CString::new(format!("part-{index}")).unwrap_or_default()
}

fn look((dir, name): At<'_>, shown: &Path) -> Result<Option<Metadata>> {
    match sys::stat_uncached(dir, name, false) {
        Err(Errno::NOENT) => Ok(None),
        found => found.map(Some).on(Operation::Stat, shown),
    }
}

pub(super) fn look_up(path: &Path) -> Result<Option<Metadata>> {
    look((sys::CWD, &c_path(path, Operation::Stat)?), path)
}

impl StagingDir {
    pub fn enter(engine: &Engine<'_>, target: &Target<'_>) -> Result<Self> {
        let name = format!(".offcopy1-cat-{:016x}", hash(target.name.to_bytes()));
        let (path, name) =
            (parent(&target.real).join(&name), CString::new(name).unwrap_or_default());
        let is_new = match sys::make_directory(target.dir.fd(), &name, 0o700) {
            Err(Errno::EXIST) => false,
            made => made.map(|()| true).on(Operation::Create, target.path)?,
        };
        let (dir, found) =
            engine.dirs.open(target.dir.entry(&name), false).on(Operation::Open, &path)?;
        // Its record says which files to remove, so only one's own can be believed.
        if !is_new && found.uid != sys::credentials().0 && target.mount_has(Feature::Owners) {
            return Err(refusal(Operation::Open, &path, "it holds another user's unfinished join"));
        }
        if sys::is_locked_by_another(dir.fd()) {
            return Err(refusal(Operation::Create, target.path, "another join is making it"));
        }
        Ok(Self { dir, name, path })
    }

    pub fn entry<'a>(&'a self, name: &'a CStr) -> LocalEntry<'a> {
        self.dir.entry(name)
    }

    pub fn has(&self, name: &CStr) -> Result<bool> {
        Ok(look(self.entry(name).at(), &self.path)?.is_some())
    }

    fn names(&self) -> Result<Vec<CString>> {
        let mut names = Vec::new();
        let dir = sys::open(self.dir.fd(), c".", OFlags::DIRECTORY);
        let listed = dir.and_then(|dir| {
            while sys::list(dir.as_fd(), |listed| names.push(listed.name.into()))?.is_some() {}
            Ok(names)
        });
        listed.on(Operation::List, &self.path)
    }

    /// Whether some bytes of the parts exist nowhere else.
    pub fn is_precious(&self) -> Result<bool> {
        let is_part = |name: &CString| name.to_bytes().starts_with(b"part-");
        Ok(self.has(OUT)? && self.names()?.iter().any(is_part))
    }

    pub fn intent(&self) -> Result<Option<Intent>> {
        let file = match sys::open(self.dir.fd(), INTENT, OFlags::NOFOLLOW) {
            Err(Errno::NOENT) if !self.is_precious()? => return Ok(None),
            opened => opened.on(Operation::Open, &self.path.join("intent"))?,
        };
        let text = sys::read_all(file.as_fd()).on(Operation::Read, &self.path)?;
        let reason = "its record of an unfinished join is damaged, or from a newer offcopy";
        Intent::decode(&text).map(Some).ok_or_else(|| refusal(Operation::Read, &self.path, reason))
    }

    /// Writes the record, whole or not at all if the storage `can_rename`.
    pub fn record(&self, intent: &Intent, can_rename: bool) -> sys::Result<()> {
        let entry = self.entry(if can_rename { UNFINISHED_INTENT } else { INTENT });
        let file = sys::create(self.dir.fd(), entry.name, OFlags::WRONLY | OFlags::EXCL, 0o600)?;
        sys::write_all(file.as_fd(), &intent.encode())?;
        sys::sync(file.as_fd())?;
        sys::close(file)?;
        if can_rename { entry.rename(&entry.stat(false)?, self.entry(INTENT)) } else { Ok(()) }
    }

    /// Empties it, removing `out` last. A record without `out` would tell the next run that the
    /// result has been renamed into place.
    pub fn clear(&self) -> Result<()> {
        let mut names = self.names()?;
        names.sort_by_key(|name| (**name == *OUT, **name == *INTENT));
        let unlink = |name: &CString| self.entry(name).unlink();
        names.iter().try_for_each(unlink).on(Operation::Remove, &self.path)
    }

    pub fn remove(&self, target: &Target<'_>) -> Result<()> {
        self.clear()?;
        match sys::remove_directory(target.dir.fd(), &self.name) {
            Err(Errno::NOENT) => Ok(()),
            removed => removed.on(Operation::Remove, &self.path),
        }
    }
}
