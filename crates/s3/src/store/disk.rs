//! Open folders and files. Every name is one component, and no symbolic link is ever followed, so
//! nothing that is reached from the root lies outside it.

use std::ffi::{CStr, CString};
use std::num::NonZeroU64;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use offcopy_core::unstable::sys::{self, Errno, Inode, OFlags, RenameFlags, Result};
use offcopy_core::{Kind, Metadata};
use rustix::fs::{Advice, FallocateFlags};

pub struct Dir(OwnedFd);

pub struct File(OwnedFd);

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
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

/// The value of an extended attribute, if there is one that may be read.
pub fn xattr(fd: impl AsFd, name: &CStr) -> Result<Option<Vec<u8>>> {
    match Inode::Open(fd.as_fd()).xattr(name) {
        Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(None),
        result => result.map(Some),
    }
}

/// Hexadecimal digits that nobody can guess.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut random = vec![0; bytes];
    rustix::rand::getrandom(&mut random[..], rustix::rand::GetRandomFlags::empty())?;
    Ok(super::digest::hex(&random))
}

impl Dir {
    pub fn root(path: &Path) -> Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::open(path, flags, rustix::fs::Mode::empty()).map(Self)
    }

    pub fn dir(&self, name: &str) -> Result<Dir> {
        sys::open(self.as_fd(), &component(name)?, OFlags::DIRECTORY | OFlags::NOFOLLOW).map(Self)
    }

    /// The folder at a path of components below this one, each of which ends in a slash.
    pub fn descend(&self, path: &str) -> Result<Dir> {
        let mut names = path.split_terminator('/');
        let first = self.dir(names.next().unwrap_or("."))?;
        names.try_fold(first, |dir, name| dir.dir(name))
    }

    pub fn make_dir(&self, name: &str, mode: u32) -> Result<()> {
        sys::make_directory(self.as_fd(), &component(name)?, mode)
    }

    pub fn stat(&self, name: &str) -> Result<Metadata> {
        sys::stat_at(self.as_fd(), &component(name)?, false)
    }

    /// Opens a file to read it. A pipe that has taken its place does not make this wait.
    pub fn read(&self, name: &str) -> Result<File> {
        sys::open(self.as_fd(), &component(name)?, OFlags::NOFOLLOW | OFlags::NONBLOCK).map(File)
    }

    pub fn update(&self, name: &str) -> Result<File> {
        sys::open(self.as_fd(), &component(name)?, OFlags::NOFOLLOW | OFlags::RDWR).map(File)
    }

    pub fn create(&self, name: &str) -> Result<File> {
        sys::create(self.as_fd(), &component(name)?, OFlags::RDWR | OFlags::EXCL, 0o666).map(File)
    }

    pub fn rename(&self, name: &str, to: &Dir, new_name: &str) -> Result<()> {
        let (name, new_name) = (component(name)?, component(new_name)?);
        sys::rename((self.as_fd(), &name), (to.as_fd(), &new_name), RenameFlags::empty())
    }

    pub fn unlink(&self, name: &str) -> Result<()> {
        sys::unlink(self.as_fd(), &component(name)?)
    }

    pub fn remove_dir(&self, name: &str) -> Result<()> {
        sys::remove_directory(self.as_fd(), &component(name)?)
    }

    /// Removes one of the gateway's own files, or a folder of them, if it is there.
    pub fn discard(&self, name: &str) -> Result<()> {
        let Some(dir) = found(self.dir(name))? else { return found(self.unlink(name)).map(drop) };
        dir.names()?.iter().try_for_each(|(name, _)| dir.discard(name))?;
        found(self.remove_dir(name)).map(drop)
    }

    /// Shows the next names that are UTF-8, and says whether there may be more.
    // The listing's large buffer must stay out of the frames of recursive callers.
    #[inline(never)]
    pub fn next_names(&self, each: &mut dyn FnMut(&str, Kind)) -> Result<bool> {
        let mut outcome = Ok(());
        let listed = sys::list(self.as_fd(), |listed| {
            let Ok(name) = listed.name.to_str() else { return };
            let look = || found(self.stat(name).map(|stat| stat.kind));
            match listed.kind.map_or_else(look, |kind| Ok(Some(kind))) {
                Ok(Some(kind)) => each(name, kind),
                Ok(None) => {}
                // To leave the name out would tell a client that syncs that it was deleted.
                Err(errno) => outcome = Err(errno),
            }
        });
        outcome?;
        // A folder that has been removed meanwhile was empty.
        Ok(found(listed)?.flatten().is_some())
    }

    /// Shows every name that is UTF-8.
    pub fn each_name(&self, mut each: impl FnMut(&str, Kind)) -> Result<()> {
        // A descriptor of its own has a position of its own.
        let Some(own) = found(self.dir("."))? else { return Ok(()) };
        while own.next_names(&mut each)? {}
        Ok(())
    }

    pub fn names(&self) -> Result<Vec<(String, Kind)>> {
        let mut names = Vec::new();
        self.each_name(|name, kind| names.push((name.to_owned(), kind))).map(|()| names)
    }

    /// Whether it has no name but these, counting those that are not UTF-8.
    pub fn holds_only(&self, names: &[&str]) -> Result<bool> {
        let Some(own) = found(self.dir("."))? else { return Ok(true) };
        let mut holds_only = true;
        loop {
            let listed = sys::list(own.as_fd(), |listed| {
                holds_only &= listed.name.to_str().is_ok_and(|name| names.contains(&name));
            });
            if found(listed)?.flatten().is_none() || !holds_only {
                return Ok(holds_only);
            }
        }
    }

    pub fn sync(&self) -> Result<()> {
        match sys::sync(self.as_fd()) {
            // Some network filesystems cannot flush a folder; their changes are synchronous.
            Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => Ok(()),
            result => result,
        }
    }
}

impl File {
    pub fn stat(&self) -> Result<Metadata> {
        sys::stat(self.as_fd())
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

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let mut all = vec![0; self.stat()?.size as usize];
        self.read_exact_at(&mut all, 0).map(|()| all)
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        sys::resize(self.as_fd(), size)
    }

    /// Sets blocks aside, for an early `ENOSPC` and fewer fragments. Only ext4 and XFS gain: Btrfs
    /// would stop compressing, and ScoutFS moves no extents onto allocated ones.
    pub fn allocate(&self, offset: u64, len: u64) -> Result<()> {
        const WORTH_IT_FROM: u64 = 1 << 20;
        if len < WORTH_IT_FROM
            || !matches!(sys::filesystem_magic(self.as_fd()), Ok(0xEF53 | 0x5846_5342))
        {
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

    pub fn close(self) -> Result<()> {
        sys::close(self.0)
    }
}
