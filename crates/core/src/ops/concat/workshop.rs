//! The hidden folder in which a join that consumes its parts keeps what another run needs.

use std::ffi::{CStr, CString};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use super::intent::Intent;
use super::target::{Target, parent};
use super::{On, refusal};
use crate::error::{Operation, Result};
use crate::metadata::Metadata;
use crate::place::c_path;
use crate::sys::{self, At, Errno, OFlags, RenameFlags};

pub(super) const OUT: &CStr = c"out";
const INTENT: &CStr = c"intent";
const UNFINISHED_INTENT: &CStr = c"intent.new";

/// The hidden folder, locked.
pub(super) struct Workshop {
    pub dir: OwnedFd,
    name: CString,
    pub path: PathBuf,
}

fn errno_of(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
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

impl Workshop {
    pub fn enter(target: &Target<'_>) -> Result<Self> {
        // FNV-1a, because the name must be the same in every release and fit any result's.
        let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
        let hash = target.name.to_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix);
        let name = format!(".offcopy1-cat-{hash:016x}");
        let (path, name) =
            (parent(&target.real).join(&name), CString::new(name).unwrap_or_default());
        let is_new = match sys::make_directory(target.dir.as_fd(), &name, 0o700) {
            Err(Errno::EXIST) => false,
            made => made.map(|()| true).on(Operation::Create, target.path)?,
        };
        let dir = sys::open(target.dir.as_fd(), &name, OFlags::DIRECTORY | OFlags::NOFOLLOW);
        let dir = dir.on(Operation::Open, &path)?;
        // Its record says which files to remove, so only one's own can be believed.
        let owner = sys::stat(dir.as_fd()).on(Operation::Stat, &path)?.uid;
        if !is_new && owner != rustix::process::geteuid().as_raw() {
            return Err(refusal(Operation::Open, &path, "it holds another user's unfinished join"));
        }
        if sys::is_locked_by_another(dir.as_fd()) {
            return Err(refusal(Operation::Create, target.path, "another join is making it"));
        }
        Ok(Self { dir, name, path })
    }

    pub fn at<'a>(&'a self, name: &'a CStr) -> At<'a> {
        (self.dir.as_fd(), name)
    }

    pub fn has(&self, name: &CStr) -> Result<bool> {
        Ok(look(self.at(name), &self.path)?.is_some())
    }

    fn names(&self) -> Result<Vec<CString>> {
        let mut names = Vec::new();
        let dir = sys::open(self.dir.as_fd(), c".", OFlags::DIRECTORY);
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
        let file = match sys::open(self.dir.as_fd(), INTENT, OFlags::NOFOLLOW) {
            Err(Errno::NOENT) if !self.is_precious()? => return Ok(None),
            opened => opened.on(Operation::Open, &self.path.join("intent"))?,
        };
        let mut text = Vec::new();
        let read = std::fs::File::from(file).read_to_end(&mut text);
        read.map_err(errno_of).on(Operation::Read, &self.path)?;
        let reason = "its record of an unfinished join is damaged, or from a newer offcopy";
        Intent::decode(&text).map(Some).ok_or_else(|| refusal(Operation::Read, &self.path, reason))
    }

    pub fn record(&self, intent: &Intent) -> sys::Result<()> {
        let flags = OFlags::WRONLY | OFlags::EXCL;
        let mut file =
            std::fs::File::from(sys::create(self.dir.as_fd(), UNFINISHED_INTENT, flags, 0o600)?);
        file.write_all(&intent.encode()).map_err(errno_of)?;
        sys::sync(file.as_fd())?;
        sys::close(file.into())?;
        sys::rename(self.at(UNFINISHED_INTENT), self.at(INTENT), RenameFlags::empty())
    }

    /// Empties it. A record without `out` means that the result has its name, so while `out` is
    /// there the record goes first.
    pub fn clear(&self) -> Result<()> {
        let mut names = self.names()?;
        names.sort_by_key(|name| (**name == *OUT, **name == *INTENT));
        let unlink = |name: &CString| sys::unlink(self.dir.as_fd(), name);
        names.iter().try_for_each(unlink).on(Operation::Remove, &self.path)
    }

    pub fn remove(&self, target: &Target<'_>) -> Result<()> {
        self.clear()?;
        sys::remove_directory(target.dir.as_fd(), &self.name).on(Operation::Remove, &self.path)
    }
}
