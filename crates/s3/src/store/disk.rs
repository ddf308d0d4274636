//! Open directories and files. Every name is one component, and no symbolic link is ever followed,
//! so nothing that is reached from the root lies outside it.

use std::ffi::{CStr, CString};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use offcopy_core::unstable::sys::{self, Inode};
use offcopy_core::{Kind, Metadata, Timestamp};
use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, RenameFlags};
use rustix::fs::{StatxAttributes, StatxFlags};
use rustix::io::{Errno, Result};

use super::digest::hex;
use super::user::as_gateway;

/// Filesystems, as `statfs` numbers them.
pub const BTRFS: u32 = 0x9123_683E;
pub const EXT4: u32 = 0xEF53;
const NFS: u32 = 0x6969;
pub const XFS: u32 = 0x5846_5342;

pub struct Dir {
    fd: OwnedFd,
    /// Whether its names are used with the gateway's rights, whomever the thread is acting as.
    is_private: bool,
    /// Whether the root that it was reached from is on NFS.
    pub is_on_nfs: bool,
}

pub struct File(OwnedFd);

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn component(name: &str) -> Result<CString> {
    if name.contains('/') || name == ".." {
        return Err(Errno::INVAL);
    }
    CString::new(name).map_err(|_| Errno::INVAL)
}

/// Turns the errors that mean "nothing of that kind has this name" into `None`.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG) => Ok(None),
        result => result.map(Some),
    }
}

/// NFS says `ESTALE` of a directory that another host has removed, where a disk says `ENOENT`.
pub fn stale_as_missing(errno: Errno) -> Errno {
    if errno == Errno::STALE { Errno::NOENT } else { errno }
}

pub fn errno_text(errno: i32) -> String {
    sys::errno_text(errno)
}

/// Hexadecimal digits that nobody can guess.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(hex(&random))
}

pub fn stat(fd: impl AsFd) -> Result<Metadata> {
    sys::stat(fd.as_fd())
}

pub fn set_mode(fd: impl AsFd, mode: u32) -> Result<()> {
    Inode::Open(fd.as_fd()).set_mode(mode)
}

pub fn filesystem(fd: impl AsFd) -> Result<u32> {
    sys::filesystem_magic(fd.as_fd())
}

pub fn flush_filesystem(fd: impl AsFd) -> Result<()> {
    sys::sync_filesystem(fd.as_fd())
}

impl Dir {
    pub fn root(path: &Path) -> Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = rustix::fs::open(path, flags, rustix::fs::Mode::empty())?;
        Ok(Self { is_on_nfs: filesystem(&fd) == Ok(NFS), fd, is_private: false })
    }

    pub fn into_private(self) -> Self {
        Self { is_private: true, ..self }
    }

    /// Makes a call about one of its names.
    fn at<T>(&self, name: &str, call: impl FnOnce(BorrowedFd, &CStr) -> Result<T>) -> Result<T> {
        let name = component(name)?;
        match self.is_private {
            true => as_gateway(|| call(self.as_fd(), &name)),
            false => call(self.as_fd(), &name),
        }
    }

    pub fn dir(&self, name: &str) -> Result<Dir> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW;
        let fd = self.at(name, |dir, name| sys::open(dir, name, flags));
        Ok(Self { fd: fd.map_err(stale_as_missing)?, is_private: false, ..*self })
    }

    /// The directory at a path of components below this one, each of which ends in a slash.
    pub fn descend(&self, path: &str) -> Result<Dir> {
        let mut names = path.split_terminator('/');
        let first = self.dir(names.next().unwrap_or("."))?;
        names.try_fold(first, |dir, name| dir.dir(name))
    }

    /// Its own metadata, from the server. That also makes an NFS client forget the names in it
    /// that another host has changed, as opening it does.
    pub fn refresh(&self) -> Result<Metadata> {
        sys::stat_uncached(self.as_fd(), c"", true).map_err(stale_as_missing)
    }

    /// Always false before Linux 5.8, which does not tell.
    pub fn is_mount_point(&self) -> bool {
        rustix::fs::statx(self, c"", AtFlags::EMPTY_PATH, StatxFlags::empty())
            .is_ok_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
    }

    pub fn make_dir(&self, name: &str, mode: u32) -> Result<()> {
        self.at(name, |dir, name| sys::make_directory(dir, name, mode))
    }

    /// Opens a directory that only its owner may use, and makes it if need be.
    pub fn open_or_make(&self, name: &str) -> Result<Dir> {
        match self.dir(name) {
            Err(Errno::NOENT) => match self.make_dir(name, 0o700) {
                Ok(()) => self.dir(name),
                Err(Errno::EXIST) => self.refresh().and_then(|_| self.dir(name)),
                Err(errno) => Err(errno),
            },
            opened => opened,
        }
    }

    pub fn stat(&self, name: &str) -> Result<Metadata> {
        self.at(name, |dir, name| sys::stat_at(dir, name, false))
    }

    /// Like [`Self::stat`], but from the server and not from a network client's cache.
    pub fn stat_uncached(&self, name: &str) -> Result<Metadata> {
        self.at(name, |dir, name| sys::stat_uncached(dir, name, false))
    }

    fn open(&self, name: &str, flags: OFlags) -> Result<File> {
        let open = |flags: OFlags| {
            self.at(name, |dir, name| match flags.contains(OFlags::CREATE) {
                true => sys::create(dir, name, flags | OFlags::NOFOLLOW, 0o666),
                false => sys::open(dir, name, flags | OFlags::NOFOLLOW),
            })
        };
        if !self.is_on_nfs {
            return open(flags).map(File);
        }
        // An NFS client that holds a delegation trusts its cache of the file and of its name. The
        // server recalls that slowly, and not at all for another mount on the same host. An open
        // with `O_DIRECT` asks for no delegation; the flag is then cleared, to keep the page cache.
        match open(flags | OFlags::DIRECT) {
            Ok(fd) => rustix::fs::fcntl_setfl(&fd, flags & OFlags::NONBLOCK).map(|()| File(fd)),
            // A directory, or a bucket on another filesystem. A new file has been made by now.
            Err(Errno::INVAL) => open(flags - OFlags::EXCL).map(File),
            Err(errno) => Err(errno),
        }
    }

    /// Opens a file to read it. A pipe that has taken its place does not make this wait.
    pub fn read(&self, name: &str) -> Result<File> {
        self.open(name, OFlags::NONBLOCK)
    }

    pub fn update(&self, name: &str) -> Result<File> {
        self.open(name, OFlags::RDWR)
    }

    pub fn create(&self, name: &str) -> Result<File> {
        self.open(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
    }

    pub fn update_or_create(&self, name: &str) -> Result<File> {
        self.open(name, OFlags::RDWR | OFlags::CREATE)
    }

    /// A failure does not prove that nothing happened: NFS may repeat a request whose reply it lost.
    pub fn rename(&self, name: &str, to: &Dir, new_name: &str) -> Result<()> {
        let (new_name, flags) = (component(new_name)?, RenameFlags::empty());
        self.at(name, |dir, name| sys::rename((dir, name), (to.as_fd(), &new_name), flags))
    }

    pub fn unlink(&self, name: &str) -> Result<()> {
        self.at(name, sys::unlink)
    }

    /// Removes an empty directory, and says whether it was empty. The kernel looks at that last,
    /// so `false` also means that no permission or mount stands in the way.
    pub fn remove_dir(&self, name: &str) -> Result<bool> {
        match self.at(name, sys::remove_directory) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// Removes one of the gateway's own files, or a directory of them, if it is there.
    pub fn discard(&self, name: &str) -> Result<()> {
        let discarded = as_gateway(|| match self.remove_dir(name) {
            Err(Errno::NOTDIR) => self.unlink(name),
            Ok(false) => {
                let dir = self.dir(name)?;
                dir.names()?.iter().try_for_each(|(name, _)| dir.discard(name))?;
                if self.remove_dir(name)? { Ok(()) } else { Err(Errno::NOTEMPTY) }
            }
            removed => removed.map(drop),
        });
        found(discarded.map_err(stale_as_missing)).map(drop)
    }

    /// Shows the next entries, and says whether there may be more.
    // The listing's large buffer must stay out of the frames of recursive callers.
    #[inline(never)]
    pub fn next_entries(&self, each: &mut dyn FnMut(&CStr, Kind)) -> Result<bool> {
        let mut outcome = Ok(());
        let listed = sys::list(self.as_fd(), |listed| {
            let look = || found(sys::stat_at(self.as_fd(), listed.name, false).map(|s| s.kind));
            match listed.kind.map_or_else(look, |kind| Ok(Some(kind))) {
                Ok(Some(kind)) => each(listed.name, kind),
                Ok(None) => {}
                // To leave the name out would tell a client that syncs that it was deleted.
                Err(errno) => outcome = Err(errno),
            }
        });
        outcome?;
        // A directory that has been removed meanwhile was empty.
        Ok(found(listed.map_err(stale_as_missing))?.flatten().is_some())
    }

    /// Shows entries until `each` returns false, and says whether it never did.
    pub fn all_entries(&self, mut each: impl FnMut(&CStr, Kind) -> bool) -> Result<bool> {
        // A descriptor of its own has a position of its own.
        let Some(own) = found(self.dir("."))? else { return Ok(true) };
        let mut goes_on = true;
        while own.next_entries(&mut |name, kind| goes_on = goes_on && each(name, kind))? && goes_on
        {
        }
        Ok(goes_on)
    }

    /// Shows every name that is UTF-8.
    pub fn each_name(&self, mut each: impl FnMut(&str, Kind)) -> Result<()> {
        let shown = self.all_entries(|name, kind| {
            name.to_str().into_iter().for_each(|name| each(name, kind));
            true
        });
        shown.map(drop)
    }

    pub fn names(&self) -> Result<Vec<(String, Kind)>> {
        let mut names = Vec::new();
        self.each_name(|name, kind| names.push((name.to_owned(), kind))).map(|()| names)
    }

    /// Whether it has no name but these, counting those that are not UTF-8.
    pub fn holds_only(&self, names: &[&str]) -> Result<bool> {
        self.all_entries(|name, _| name.to_str().is_ok_and(|name| names.contains(&name)))
    }

    pub fn sync(&self) -> Result<()> {
        match sys::sync(self.as_fd()) {
            // Some network filesystems cannot flush a directory; their changes are synchronous.
            // Nor is there anything to flush in one that another host has removed.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP | Errno::STALE) => Ok(()),
            result => result,
        }
    }
}

/// The request for a lock on a range of bytes, which must not be empty.
fn byte_lock(kind: libc::c_int, range: &Range<u64>) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: (range.end - range.start) as _,
        l_pid: 0,
    }
}

impl File {
    pub fn stat(&self) -> Result<Metadata> {
        stat(self)
    }

    pub fn set_time(&self, time: Timestamp) -> Result<()> {
        Inode::Open(self.as_fd()).set_times(time, time)
    }

    /// A second descriptor that shares this one's locks.
    pub fn duplicate(&self) -> Result<Self> {
        rustix::io::fcntl_dupfd_cloexec(self, 0).map(Self)
    }

    fn control(&self, command: FcntlArg<'_>) -> Result<()> {
        fcntl(self, command).map(drop).map_err(|errno| Errno::from_raw_os_error(errno as i32))
    }

    /// Locks a range of bytes against every other opening of the file, on any host, unless one of
    /// them has part of it. The lock ends with the last descriptor, and so with the process.
    pub fn try_lock(&self, range: &Range<u64>) -> Result<bool> {
        let request = byte_lock(libc::F_WRLCK, range);
        match rustix::io::retry_on_intr(|| self.control(FcntlArg::F_OFD_SETLK(&request))) {
            Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
            locked => locked.map(|()| true),
        }
    }

    pub fn unlock(&self, range: &Range<u64>) -> Result<()> {
        let request = byte_lock(libc::F_UNLCK, range);
        rustix::io::retry_on_intr(|| self.control(FcntlArg::F_OFD_SETLK(&request)))
    }

    /// Whether another opening of the file has locked part of a range.
    pub fn is_locked(&self, range: &Range<u64>) -> Result<bool> {
        let mut request = byte_lock(libc::F_WRLCK, range);
        self.control(FcntlArg::F_OFD_GETLK(&mut request))?;
        Ok(libc::c_int::from(request.l_type) != libc::F_UNLCK)
    }

    pub fn write_all_at(&self, mut data: &[u8], mut offset: u64) -> Result<()> {
        while !data.is_empty() {
            match sys::write_at(self.as_fd(), data, offset)? {
                0 => return Err(Errno::NOSPC),
                len => (data, offset) = (&data[len..], offset + len as u64),
            }
        }
        Ok(())
    }

    /// Fills `buffer`. A file that ends first has been cut short by someone else.
    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        while !buffer.is_empty() {
            match sys::read_at(self.as_fd(), buffer, offset)? {
                0 => return Err(Errno::STALE),
                len => (buffer, offset) = (&mut buffer[len..], offset + len as u64),
            }
        }
        Ok(())
    }

    /// Shows a range piece by piece.
    pub fn scan(&self, offset: u64, len: u64, mut each: impl FnMut(&[u8])) -> Result<()> {
        const PIECE: u64 = 256 << 10;
        let mut buffer = vec![0; len.min(PIECE) as usize];
        for at in (0..len).step_by(PIECE as usize) {
            let piece = &mut buffer[..(len - at).min(PIECE) as usize];
            self.read_exact_at(piece, offset + at)?;
            each(piece);
        }
        Ok(())
    }

    pub fn read_range(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        self.read_range(0..self.stat()?.size)
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        sys::resize(self.as_fd(), size)
    }

    /// Sets blocks aside, for an early `ENOSPC` and fewer fragments. Only ext4 and XFS gain: Btrfs
    /// would stop compressing, and ScoutFS moves no extents onto allocated ones.
    pub fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        const WORTH_IT_FROM: u64 = 1 << 20;
        if len < WORTH_IT_FROM || !matches!(filesystem(self), Ok(EXT4 | XFS)) {
            return Ok(());
        }
        match rustix::fs::fallocate(self, FallocateFlags::empty(), offset, len) {
            Err(errno @ (Errno::NOSPC | Errno::DQUOT)) => Err(errno),
            _ => Ok(()),
        }
    }

    /// Makes a range read as zeros, and says whether the filesystem could.
    pub fn punch(&self, offset: u64, len: u64) -> bool {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(self, flags, offset, len).is_ok()
    }

    /// Starts writing a dirty range out without waiting, so that a later flush has less to do.
    pub fn start_writeback(&self, offset: u64, len: u64) {
        let _ = rustix::fs::fadvise(self, offset, NonZeroU64::new(len), Advice::DontNeed);
    }

    /// Whether all of its data that has been written out got to the disk.
    #[allow(unsafe_code)]
    pub fn check_writeback(&self) -> Result<()> {
        let fd = std::os::fd::AsRawFd::as_raw_fd(&self.0);
        // SAFETY: the call takes no pointer, and `self` keeps the descriptor open.
        let status = unsafe { libc::sync_file_range(fd, 0, 0, libc::SYNC_FILE_RANGE_WAIT_AFTER) };
        nix::Error::result(status).map(drop).map_err(|e| Errno::from_raw_os_error(e as i32))
    }

    pub fn sync(&self) -> Result<()> {
        sys::sync(self.as_fd())
    }

    pub fn close(self) -> Result<()> {
        sys::close(self.0)
    }
}
