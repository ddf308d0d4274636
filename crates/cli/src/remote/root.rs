//! Keeping a session inside the directory of `--root`.
//!
//! A path that the peer names is opened here a name at a time, without following links. The engine
//! then gets the open directory, as `/proc/self/fd/N`, and below that it follows none either. So it
//! makes no difference if another session puts a link in the directory's place meanwhile.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use offcopy_core::{Cause, Error, Filter, Operation, Selection, SourceTree};
use offcopy_remote::{Aliases, Operands};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::terms::Terms;

const WALK: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// Each takes a descriptor.
const MOST_PINNED: usize = 512;

pub struct Root {
    dir: OwnedFd,
    pinned: RefCell<Vec<OwnedFd>>,
    /// What the peer has called the paths that are used.
    pub aliases: Aliases,
}

/// The names that lead from the root to `path`. Both `/` and `~` mean the root.
fn names_of(path: &Path) -> Result<Vec<&OsStr>, Error> {
    let mut names = Vec::new();
    for component in path.strip_prefix("~").unwrap_or(path).components() {
        match component {
            Component::Normal(name) => names.push(name),
            Component::ParentDir if names.pop().is_none() => {
                return Err(refusal(path, "it is outside the directory that is served"));
            }
            _ => {}
        }
    }
    Ok(names)
}

fn refusal(path: &Path, why: &'static str) -> Error {
    Error::new(Operation::Stat, path, Cause::Invalid(why))
}

/// The first option that could lead out of a root.
pub fn forbidden_option(
    terms: &Terms,
    operands: &Operands,
    filter: &Filter,
) -> Option<&'static str> {
    let links = &terms.flags.links;
    let options = [
        ("--copy-links", links.copy_links),
        ("--copy-dirlinks", links.copy_dirlinks),
        ("--copy-unsafe-links", links.copy_unsafe_links),
        ("--keep-dirlinks", links.keep_dirlinks),
        (
            "--no-implied-dirs",
            matches!(operands, Operands::Trees { implied_attributes: false, .. }),
        ),
        // The file may have another name outside, or a set-id bit.
        ("--inplace", terms.flags.keeping.inplace),
        ("-F or a dir-merge rule", filter.reads_directories()),
    ];
    options.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
}

impl Root {
    pub fn open(path: &Path) -> std::io::Result<Self> {
        let dir = rustix::fs::open(path, WALK, Mode::empty())?;
        Ok(Self { dir, pinned: RefCell::default(), aliases: Aliases::default() })
    }

    /// Opens a directory, and makes the last `makes` of its names where they are missing.
    fn walk(&self, path: &Path, names: &[&OsStr], makes: usize) -> Result<OwnedFd, Error> {
        let failed =
            |errno: Errno| Error::new(Operation::Stat, path, Cause::Os(errno.raw_os_error()));
        let mut dir = rustix::io::fcntl_dupfd_cloexec(&self.dir, 0).map_err(failed)?;
        for (left, &name) in (0..names.len()).rev().zip(names) {
            match rustix::fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if FileType::from_raw_mode(found.st_mode).is_symlink() => {
                    return Err(refusal(
                        path,
                        "it leads through a link, and none is followed there",
                    ));
                }
                Err(Errno::NOENT) if left < makes => {
                    match rustix::fs::mkdirat(&dir, name, 0o777.into()) {
                        Ok(()) | Err(Errno::EXIST) => {}
                        Err(errno) => {
                            return Err(Error::new(
                                Operation::MakeDirectory,
                                path,
                                Cause::Os(errno.raw_os_error()),
                            ));
                        }
                    }
                }
                _ => {}
            }
            dir = rustix::fs::openat(&dir, name, WALK | OFlags::NOFOLLOW, Mode::empty())
                .map_err(failed)?;
        }
        Ok(dir)
    }

    /// A path that stays with `dir`, followed by `rest`.
    fn pin(&self, path: &Path, dir: OwnedFd, rest: &OsStr) -> Result<PathBuf, Error> {
        let used = Path::new("/proc/self/fd").join(dir.as_raw_fd().to_string()).join(rest);
        self.aliases.add(&used, path);
        let mut pinned = self.pinned.borrow_mut();
        pinned.push(dir);
        if pinned.len() <= MOST_PINNED {
            Ok(used)
        } else {
            Err(refusal(path, "too many directories are named"))
        }
    }

    /// The path to use for a directory. One that is missing and is not made gets a path at which
    /// nobody can make anything.
    pub fn directory(&self, path: &Path, makes: usize) -> Result<PathBuf, Error> {
        match self.walk(path, &names_of(path)?, makes) {
            Err(error) if error.errno() == libc::ENOENT && makes == 0 => {
                let nowhere = Path::new("/proc/self/fd/missing").to_owned();
                self.aliases.add(&nowhere, path);
                Ok(nowhere)
            }
            opened => self.pin(path, opened?, "".as_ref()),
        }
    }

    /// The path to use for an entry that is never followed, and its name.
    pub fn file(&self, path: &Path, makes_path: bool) -> Result<(PathBuf, OsString), Error> {
        let names = names_of(path)?;
        let Some((name, above)) = names.split_last() else {
            return Err(refusal(path, "it is a directory"));
        };
        let dir = self.walk(path, above, if makes_path { usize::MAX } else { 0 })?;
        Ok((self.pin(path, dir, name)?, name.into()))
    }

    pub fn is_directory(&self, path: &Path) -> bool {
        names_of(path).and_then(|names| self.walk(path, &names, 0)).is_ok()
    }

    /// The sources that `operands` stand for, and the name of the single file that they may be.
    pub fn sources(
        &self,
        operands: &Operands,
    ) -> Result<(Vec<SourceTree>, Option<OsString>), Error> {
        let mut operands = operands.clone();
        if let Operands::One(path) = &operands
            && let Err(error) = self.walk(path.as_ref(), &names_of(path.as_ref())?, 0)
        {
            if error.errno() != libc::ENOTDIR {
                return Err(error);
            }
            let (file, name) = self.file(path.as_ref(), false)?;
            return Ok((
                vec![SourceTree::new(file.with_file_name(""), Selection::new([&name])?).confined()],
                Some(name),
            ));
        }
        for top in operands.tops_mut() {
            *top = self.directory(top.as_ref(), 0)?.into();
        }
        let (trees, only) = operands.sources()?;
        Ok((trees.into_iter().map(SourceTree::confined).collect(), only))
    }
}
