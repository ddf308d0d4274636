//! Whether a source and a destination are one thing, or one lies inside the other.
//!
//! On ordinary disks, device and inode numbers settle that. Elsewhere they prove nothing: a client
//! may give one file two numbers, or two files the same. So there is further evidence:
//! - the mount table, which says what path of which server or disk a mount shows;
//! - a marker, which is made in the destination and looked for through the source.
//!
//! A marker costs round trips, so it is made only where cheaper signs leave a doubt.

use std::collections::HashMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Dirs, LocalEntry};
use crate::lock::lock;
use crate::metadata::{Metadata, Timestamp};
use crate::names::{folded_hash, may_be_short_name};
use crate::storage::{Filesystem, Mount, with_scratch_file};
use crate::sys::{self, OFlags};
use crate::times::{is_same_time, step_of};

/// An entry and its metadata.
type Known<'a> = (LocalEntry<'a>, &'a Metadata);

/// How a source and a destination relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sameness {
    Same,
    Different,
    /// They are two names that look alike, on storage that would not show a hard link between
    /// them. One may be removed or replaced, but not written into.
    MaybeLinked,
}

/// An open directory and what is known of it.
struct Pinned {
    fd: OwnedFd,
    metadata: Metadata,
    mount: Arc<Mount>,
}

/// The checks of one operation.
pub(crate) struct Overlap {
    dirs: Arc<Dirs>,
    /// For pairs of directories that hold operands, whether they are one. Many share a pair.
    holders: Mutex<HashMap<[PathBuf; 2], Arc<LazyAnswer>>>,
}

/// Found out once, by the first worker that asks. `None` if there is no telling.
type LazyAnswer = OnceLock<Option<bool>>;

fn c_string(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

/// Whether two times are equal, once the coarser's rounding is allowed for.
fn agree(a: Timestamp, b: Timestamp) -> bool {
    is_same_time(a, b, || step_of(b)) || is_same_time(b, a, || step_of(a))
}

/// Whether nothing but their numbers tells two entries apart.
fn look_alike(a: &Metadata, b: &Metadata) -> bool {
    a.kind == b.kind && (a.is_dir() || a.size == b.size) && agree(a.modified, b.modified)
}

/// Whether the numbers of two entries on these mounts say that they are one, if they can say.
fn by_numbers((a, on_a): (&Metadata, &Mount), (b, on_b): (&Metadata, &Mount)) -> Option<bool> {
    let (on_a, on_b) = (on_a.filesystem, on_b.filesystem);
    if a.kind != b.kind {
        return Some(false);
    }
    // One overlay never shows a file under two numbers at once.
    let are_overlays = (on_a, on_b) == (Filesystem::Overlay, Filesystem::Overlay);
    let are_lasting = on_a.has_lasting_inodes() && on_b.has_lasting_inodes() || are_overlays;
    // Two mounts of one share have different devices and the same inode numbers, but so do a share
    // and its snapshot.
    let may_be_one_share =
        a.identity.inode == b.identity.inode && (on_a.is_remote() || on_b.is_remote());
    match a.identity == b.identity {
        true => (on_a.has_unique_inodes() || are_overlays || a.is_same_file(b) && !a.is_dir())
            .then_some(true),
        false => (are_lasting && !may_be_one_share).then_some(false),
    }
}

/// Where the mount table puts a directory: on which disk or server, and at what path there.
fn origin(dir: BorrowedFd<'_>, filesystem: Filesystem) -> Option<(String, PathBuf)> {
    let info = sys::mount_of(dir)?;
    let below = info.root.join(sys::path_of(dir)?.strip_prefix(&info.point).ok()?);
    if filesystem.is_ordinary() {
        return Some((info.device, below));
    }
    // sshfs, rclone and NFS name a server and a path. Other sources, such as `s3fs`, name nothing.
    let source = info.source.to_str()?;
    let (server, path) =
        source.starts_with('/').then_some(("", source)).or(source.split_once(':'))?;
    let path = Path::new(path).join(below.strip_prefix("/").ok()?);
    // A client that shows a directory of this host may not show a marker there for minutes.
    let on_this_host = || {
        let shown = sys::open(sys::CWD, &c_string(&path), OFlags::PATH | OFlags::DIRECTORY).ok()?;
        let filesystem = Filesystem::of(shown.as_fd());
        filesystem.is_ordinary().then(|| origin(shown.as_fd(), filesystem))?
    };
    let local = (server.is_empty() && filesystem == Filesystem::Fuse).then(on_this_host);
    local.flatten().or_else(|| Some((format!("{} {server}", info.kind), path)))
}

/// Whether the mount table says that `inner` is `outer` or lies below it, where going up by `..`
/// would leave `inner`'s mount at its top.
fn is_below_by_mount_table(inner: &Pinned, outer: &Pinned) -> bool {
    let compare = || {
        (sys::mount_id(inner.fd.as_fd())? != sys::mount_id(outer.fd.as_fd())?).then_some(())?;
        let origin = |dir: &Pinned| origin(dir.fd.as_fd(), dir.mount.filesystem);
        let (low, high) = (origin(inner)?, origin(outer)?);
        Some(low.0 == high.0 && low.1.starts_with(high.1))
    };
    // NFS shows true inode numbers and honours markers, and two of its exports need not nest.
    inner.mount.filesystem != Filesystem::Nfs && compare().unwrap_or(false)
}

/// Whether a marker made in `destination` shows in `path` below `source`. `None` if none can be made.
fn shows_through(destination: &Pinned, source: BorrowedFd<'_>, path: &Path) -> Option<bool> {
    let look = |name: &CStr| {
        let marker = c_string(&path.join(OsStr::from_bytes(name.to_bytes())));
        Ok(sys::stat_at(source, &marker, false).is_ok())
    };
    destination.mount.alone(|| with_scratch_file(destination.fd.as_fd(), look)).ok()
}

impl Overlap {
    pub fn new(dirs: Arc<Dirs>) -> Self {
        Self { dirs, holders: Mutex::default() }
    }

    fn pin(&self, dir: BorrowedFd<'_>, name: &CStr) -> Option<Pinned> {
        let fd = sys::open(dir, name, OFlags::PATH | OFlags::DIRECTORY).ok()?;
        let metadata = sys::stat(fd.as_fd()).ok()?;
        let mount = self.dirs.mounts.of((fd.as_fd(), metadata.identity.device));
        Some(Pinned { fd, metadata, mount })
    }

    /// Whether two directories are one. Unless `thorough`, those with different times are not.
    fn is_same_directory(&self, source: &Pinned, destination: &Pinned, thorough: bool) -> bool {
        let (a, b) = (&source.metadata, &destination.metadata);
        by_numbers((a, &source.mount), (b, &destination.mount)).unwrap_or_else(|| {
            let is_suspect = a.identity.inode == b.identity.inode || look_alike(a, b);
            let marker = || shows_through(destination, source.fd.as_fd(), "".as_ref());
            is_below_by_mount_table(source, destination)
                && is_below_by_mount_table(destination, source)
                || (thorough || is_suspect)
                    && marker().unwrap_or(look_alike(a, b) && agree(a.changed, b.changed))
        })
    }

    /// How two entries relate. Below the operands, the trees must already be known to be apart.
    pub fn compare(&self, source: Known<'_>, destination: Known<'_>) -> Sameness {
        let (a, b) = (source.1, destination.1);
        let [on_a, on_b] = [source, destination].map(|(entry, own)| self.dirs.mount_of(entry, own));
        let same_if = |same| if same { Sameness::Same } else { Sameness::Different };
        if let Some(same) = by_numbers((a, &on_a), (b, &on_b)) {
            return same_if(same);
        }
        let is_operand = destination.0.depth() == 0;
        if a.is_dir() {
            let is_worth_asking = is_operand || a.identity.inode == b.identity.inode;
            let pin = |(entry, _): Known<'_>| self.pin(entry.parent.fd(), entry.name);
            let pinned = is_worth_asking.then(|| pin(source).zip(pin(destination))).flatten();
            return same_if(pinned.is_some_and(|(a, b)| self.is_same_directory(&a, &b, false)));
        }
        if on_a.filesystem.has_true_handles() && a.identity == b.identity {
            let ids = [source, destination].map(|(entry, own)| self.dirs.file_id(entry, own));
            if ids[0].is_certain {
                return same_if(ids[0] == ids[1]);
            }
        }
        // A client that has no time of change shows the time of modification in its place.
        let changed_alike =
            agree(a.changed, b.changed) || a.changed == a.modified || b.changed == b.modified;
        let are_twins = look_alike(a, b) && changed_alike;
        // Made-up numbers often agree by chance, which a true count of names shows.
        let has_one_name =
            |own: &Metadata, on: &Mount| own.links == 1 && on.filesystem.has_lasting_inodes();
        let has_same_number = a.identity.inode == b.identity.inode
            && !has_one_name(a, &on_a)
            && !has_one_name(b, &on_b);
        let is_one_name = match is_operand {
            true => self.is_one_name(source, destination),
            false => Some(false),
        };
        match is_one_name {
            Some(true) => Sameness::Same,
            None if are_twins => Sameness::Same,
            _ if are_twins || has_same_number => Sameness::MaybeLinked,
            _ => Sameness::Different,
        }
    }

    /// Whether two files are one name in one directory. Sizes and times are no help, since each
    /// mount may have cached others. `None` if that cannot be found out.
    fn is_one_name(&self, source: Known<'_>, destination: Known<'_>) -> Option<bool> {
        let real_path = |(entry, own): Known<'_>| {
            let is_followed =
                !own.is_symlink() && entry.stat(false).is_ok_and(|it| it.is_symlink());
            if is_followed { sys::real_path(&entry.path()).ok() } else { Some(entry.path()) }
        };
        let paths = [real_path(source)?, real_path(destination)?];
        let [a, b] = paths.each_ref().map(|path| path.file_name().unwrap_or_default().as_bytes());
        if folded_hash(a) != folded_hash(b) && !may_be_short_name(a) && !may_be_short_name(b) {
            return Some(false);
        }
        let holders = paths.each_ref().map(|path| path.with_file_name("."));
        let pin = |side: usize| self.pin(sys::CWD, &c_string(&holders[side]));
        let known = Arc::clone(lock(&self.holders).entry(holders.clone()).or_default());
        let is_one_directory = (*known.get_or_init(|| {
            let (from, to) = (pin(0)?, pin(1)?);
            Some(self.is_same_directory(&from, &to, true))
        }))?;
        if !is_one_directory || a == b {
            return Some(is_one_directory);
        }
        // Two spellings are two names only if the directory lists both.
        let holder = c_string(&holders[1]);
        let names = self.dirs.working().entry(&holder).public().sibling_names().ok()?;
        Some(![a, b].iter().all(|name| names.iter().any(|listed| listed.as_bytes() == *name)))
    }

    /// Whether `destination`, which need not exist, is the directory `source` or lies below it.
    pub fn is_inside_source(&self, destination: LocalEntry<'_>, source: LocalEntry<'_>) -> bool {
        let is_directory = destination.stat(false).is_ok_and(|own| own.is_dir());
        let holder = destination.sibling(b".").unwrap_or_default();
        let name = if is_directory { destination.name } else { &holder };
        let inner = self.pin(destination.parent.fd(), name);
        let pinned = inner.zip(self.pin(source.parent.fd(), source.name));
        pinned.is_some_and(|(inner, outer)| self.is_below(&inner, &outer, false))
    }

    /// Whether the directory `source` is the directory `destination` or lies below it.
    pub fn is_inside_destination(
        &self,
        source: LocalEntry<'_>,
        destination: LocalEntry<'_>,
    ) -> bool {
        let [inner, outer] = [source, destination].map(|it| self.pin(it.parent.fd(), it.name));
        inner.zip(outer).is_some_and(|(inner, outer)| self.is_below(&inner, &outer, true))
    }

    /// Whether two directories that a walk has met are one. An operand that is mounted by itself
    /// has no ancestors to give it away beforehand.
    pub fn are_one_directory(&self, source: sys::At<'_>, destination: sys::At<'_>) -> bool {
        let pinned = self.pin(source.0, source.1).zip(self.pin(destination.0, destination.1));
        pinned.is_some_and(|(source, destination)| {
            self.is_same_directory(&source, &destination, false)
        })
    }

    /// Compares `outer` with `inner` and each directory above it. Markers go into the destination,
    /// which is `outer` if `outer_is_destination`, and otherwise `inner`.
    fn is_below(&self, inner: &Pinned, outer: &Pinned, outer_is_destination: bool) -> bool {
        let is_same = match outer_is_destination {
            true => self.is_same_directory(inner, outer, true),
            false => self.is_same_directory(outer, inner, false),
        };
        if is_same || is_below_by_mount_table(inner, outer) {
            return true;
        }
        let path = OnceLock::new();
        let (mut above, mut below, mut steps) =
            (self.pin(inner.fd.as_fd(), c".."), inner.metadata, 1);
        while let Some(dir) = above {
            let found = by_numbers((&dir.metadata, &dir.mount), (&outer.metadata, &outer.mount));
            let by_marker = || {
                // If `dir` is `outer`, the way down from it to `inner` exists in `outer` too.
                let path: &PathBuf =
                    path.get_or_init(|| sys::path_of(inner.fd.as_fd())).as_ref()?;
                let way_down = path.strip_prefix(path.ancestors().nth(steps)?).ok()?;
                let reached = self.pin(outer.fd.as_fd(), &c_string(way_down))?;
                let shows = match outer_is_destination {
                    true => shows_through(outer, dir.fd.as_fd(), "".as_ref()),
                    false => shows_through(inner, outer.fd.as_fd(), way_down),
                };
                Some(shows.unwrap_or(look_alike(&reached.metadata, &inner.metadata)))
            };
            if found.or_else(by_marker).unwrap_or(dir.metadata.is_same_file(&outer.metadata)) {
                return true;
            }
            // The root is its own parent. Elsewhere too, numbers may repeat from one level to the next.
            let is_root = dir.metadata.identity == below.identity
                && sys::path_of(dir.fd.as_fd()).is_none_or(|path| path.parent().is_none());
            above = self.pin(dir.fd.as_fd(), c"..").filter(|_| !is_root);
            (below, steps) = (dir.metadata, steps + 1);
        }
        false
    }
}
