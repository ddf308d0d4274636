//! Finding out what a mount can do, by doing it to a scratch file and looking at the result.
//!
//! Looking matters, because some clients accept a change and drop it. A trial fails, instead of
//! answering no, on an error that says nothing about the mount, such as a full disk.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};

use super::scratch::{remove, with_scratch_directory, with_scratch_file};
use crate::feature::Feature;
use crate::metadata::{Kind, Metadata, Timestamp};
use crate::names::scratch_name;
use crate::sys::{self, Errno, Inode, OFlags, RenameFlags};
use crate::times::{is_same_time, step_of};
use crate::xattrs::{ACCESS_ACL, LABEL, NFS4_ACL, ZFS_ACL};

/// A time that every filesystem can hold, and that any rounding changes.
const AWKWARD_TIME: Timestamp = Timestamp { seconds: 1_000_000_001, nanos: 123_456_789 };

/// What a directory that holds one name makes of another spelling of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// It is another name.
    Distinct,
    /// It is the same name, which is listed as it was made.
    Folded,
    /// It is the same name, which is listed in a spelling of the filesystem's choice.
    Rewritten,
}

/// Whether a call was accepted. Failures that any mount can have are passed on.
fn accepted<T>(result: sys::Result<T>) -> sys::Result<bool> {
    match result {
        Err(errno @ (Errno::IO | Errno::NOSPC | Errno::DQUOT | Errno::NOMEM | Errno::STALE)) => {
            Err(errno)
        }
        _ => Ok(result.is_ok()),
    }
}

/// An entry that a trial has made.
#[derive(Clone, Copy)]
struct Sample<'a>(BorrowedFd<'a>, &'a CStr);

impl<'a> Sample<'a> {
    fn inode(self) -> Inode<'a> {
        Inode::Named { dir: self.0, name: self.1, follow: false }
    }

    fn look(self) -> sys::Result<Metadata> {
        sys::stat_uncached(self.0, self.1, false)
    }

    fn kept_time(self, time: Timestamp) -> sys::Result<Option<Timestamp>> {
        let is_set = accepted(self.inode().set_times(time, time))?;
        is_set.then(|| Ok(self.look()?.modified)).transpose()
    }

    fn time_step(self) -> sys::Result<Option<i128>> {
        let is_near = |kept: &Timestamp| is_same_time(AWKWARD_TIME, *kept, || step_of(*kept));
        Ok(self.kept_time(AWKWARD_TIME)?.filter(is_near).map(step_of))
    }

    /// Tries several owners, since a server may refuse single ones that it does not know.
    fn keeps_owners(self) -> sys::Result<bool> {
        let (own, (user, groups)) = (self.look()?, sys::credentials());
        let owners: Vec<_> = match user {
            0 => [1, 65534, 1000, 0].map(|id| (id, id)).into(),
            _ => groups.into_iter().take(4).map(|group| (user, group)).collect(),
        };
        let mut others = owners.into_iter().filter(|&owner| owner != (own.uid, own.gid)).peekable();
        let mut keeps = others.peek().is_none();
        while let (false, Some((uid, gid))) = (keeps, others.next()) {
            keeps = accepted(self.inode().set_owner(Some(uid), Some(gid)))?
                && self.look().map(|now| (now.uid, now.gid))? == (uid, gid);
        }
        Ok(keeps)
    }

    fn keeps_modes(self) -> sys::Result<bool> {
        Ok(accepted(self.inode().set_mode(0o751))? && self.look()?.mode == 0o751)
    }

    fn keeps_xattr(self, name: &CStr, value: &[u8]) -> sys::Result<bool> {
        Ok(accepted(self.inode().set_xattr(name, value))? && accepted(self.inode().xattr(name))?)
    }

    /// Whether an attribute that the mount hands out can also be set.
    fn takes_back(self, name: &CStr) -> Option<sys::Result<bool>> {
        Some(self.keeps_xattr(name, &self.inode().xattr(name).ok()?))
    }

    fn keeps_acls(self) -> sys::Result<bool> {
        // Version 2, and then tag, rights and id for the owner, a user, the group, the mask and others.
        let entries = [(1, 6), (2, 4), (4, 0), (0x10, 4), (0x20, 0)].map(|(tag, rights)| {
            let id = if tag == 2 { sys::credentials().0 } else { u32::MAX };
            [[tag, 0, rights, 0], id.to_le_bytes()].concat()
        });
        self.keeps_xattr(ACCESS_ACL, &[vec![2, 0, 0, 0], entries.concat()].concat())
    }

    /// Runs `make` with a second name, and returns what then has that name.
    fn second_name(
        self,
        make: impl FnOnce(sys::At<'_>, sys::At<'_>) -> sys::Result<()>,
    ) -> sys::Result<Option<Metadata>> {
        let name = scratch_name();
        let made = accepted(make((self.0, self.1), (self.0, &name)));
        // The name is looked at whatever the call returned, since its reply may have been lost.
        match Sample(self.0, &name).look() {
            Ok(found) => remove(self.0, &name).map(|()| Some(found)),
            Err(_) => made.map(|_| None),
        }
    }

    fn takes_random_writes(self) -> sys::Result<bool> {
        let write = |flags, bytes: &[(u8, u64)]| {
            let file = sys::open(self.0, self.1, OFlags::WRONLY | flags)?;
            let put = |&(byte, at): &_| sys::write_all_at(file.as_fd(), &[byte], at);
            bytes.iter().try_for_each(put).and(sys::close(file))
        };
        let read = || sys::read_all(sys::open(self.0, self.1, OFlags::RDONLY)?.as_fd());
        // Clients refuse with many errnos, EIO among them, and no is the safe answer.
        let written = write(OFlags::TRUNC, &[(b'a', 0), (b'a', 2)])
            .and_then(|()| write(OFlags::empty(), &[(b'b', 0)]));
        Ok(written.and_then(|()| read()).is_ok_and(|data| data == b"b\0a"))
    }
}

/// Whether `make` can make an entry, and it then passes `test`.
fn makes(
    dir: BorrowedFd<'_>,
    make: impl FnOnce(&CStr) -> sys::Result<()>,
    test: impl FnOnce(Sample<'_>) -> sys::Result<bool>,
) -> sys::Result<bool> {
    // The scratch file proves that the directory takes names at all.
    with_scratch_file(dir, |_| {
        let name = scratch_name();
        let (made, sample) = (make(&name), Sample(dir, &name));
        match (made, sample.look()) {
            (_, Ok(_)) => test(sample).and_then(|passed| remove(dir, &name).map(|()| passed)),
            // rclone's mount answers EIO for a kind of entry that it lacks.
            (Err(Errno::IO), _) => Ok(false),
            _ => accepted(made).map(|_| false),
        }
    })
}

/// What nearly every job needs to know, and so is found out on a single scratch file.
#[derive(Clone, Copy)]
pub(super) struct Basics {
    pub owners: bool,
    pub modes: bool,
    /// The step of its times in nanoseconds, or `None` if they cannot be set.
    pub time_step: Option<i128>,
    pub renames: bool,
    /// Whether a file that is made under a dot name gets the DOS mark "hidden", as on Samba.
    pub hides_dot_files: bool,
}

pub(super) fn basics(dir: BorrowedFd<'_>) -> sys::Result<Basics> {
    with_scratch_file(dir, |name| {
        let file = Sample(dir, name);
        let dos_marks = file.inode().xattr(c"user.cifs.dosattrib").unwrap_or_default();
        Ok(Basics {
            hides_dot_files: dos_marks.first().is_some_and(|marks| marks & 2 != 0),
            modes: file.keeps_modes()?,
            time_step: file.time_step()?,
            owners: file.keeps_owners()?,
            renames: file.second_name(rename)?.is_some(),
        })
    })
}

fn link(from: sys::At<'_>, to: sys::At<'_>) -> sys::Result<()> {
    sys::make_link(from, to, false)
}

fn rename(from: sys::At<'_>, to: sys::At<'_>) -> sys::Result<()> {
    sys::rename(from, to, RenameFlags::empty())
}

/// How many names, up to `wanted`, one file can have.
pub(super) fn most_links(wanted: u64, dir: BorrowedFd<'_>) -> sys::Result<u64> {
    with_scratch_file(dir, |name| {
        let names = (1..wanted).map(|_| scratch_name());
        let is_made = |other: &CString| link((dir, name), (dir, other)) != Err(Errno::MLINK);
        let made: Vec<_> = names.take_while(is_made).collect();
        made.iter().try_for_each(|other| remove(dir, other)).map(|()| made.len() as u64 + 1)
    })
}

pub(super) fn has(feature: Feature, dir: BorrowedFd<'_>) -> sys::Result<bool> {
    let on_file = |trial: fn(Sample<'_>) -> sys::Result<bool>| {
        with_scratch_file(dir, |name| trial(Sample(dir, name)))
    };
    let symlink = |name: &CStr| sys::make_symlink(c"nowhere", dir, name);
    let is = |kind| move |made: Sample<'_>| Ok(made.look()?.kind == kind);
    match feature {
        Feature::Owners
        | Feature::Modes
        | Feature::Times
        | Feature::ExactTimes
        | Feature::Rename => {
            unreachable!("{feature:?} is among the basics")
        }
        Feature::DirectoryTimes => {
            with_scratch_directory(dir, |name, _| Ok(Sample(dir, name).time_step()?.is_some()))
        }
        Feature::Symlinks => makes(dir, symlink, is(Kind::Symlink)),
        Feature::SymlinkAttributes => makes(dir, symlink, |link| Ok(link.time_step()?.is_some())),
        Feature::SpecialFiles => {
            makes(dir, |name| sys::make_node(dir, name, Kind::Fifo, 0o600, 0), is(Kind::Fifo))
        }
        Feature::HardLinks | Feature::ManyLinks => {
            on_file(|file| Ok(file.second_name(link)?.is_some()))
        }
        Feature::VisibleLinks => on_file(|file| {
            let identity = file.look()?.identity;
            Ok(file
                .second_name(link)?
                .is_some_and(|twin| (twin.identity, twin.links) == (identity, 2)))
        }),
        Feature::UserXattrs => on_file(|file| file.keeps_xattr(c"user.offcopy", b"1")),
        Feature::TrustedXattrs => on_file(|file| file.keeps_xattr(c"trusted.offcopy", b"1")),
        Feature::SecurityXattrs => on_file(|file| file.keeps_xattr(c"security.offcopy", b"1")),
        Feature::Labels => on_file(|file| {
            file.takes_back(LABEL).unwrap_or_else(|| file.keeps_xattr(LABEL, b"offcopy"))
        }),
        Feature::Acls => on_file(|file| file.keeps_acls()),
        Feature::Nfs4Acls => on_file(|file| file.takes_back(NFS4_ACL).unwrap_or(Ok(false))),
        Feature::ZfsAcls => on_file(|file| {
            // ZFS lists no ACL that only restates the mode. This one lets the owner read and write.
            let plain = [0_u32, 1, 0, 0, 1, 7, 1].map(u32::to_be_bytes).concat();
            accepted(file.inode().set_xattr(ZFS_ACL, &plain))
        }),
        // gcsfuse renames only directories with few files in them, and by default none.
        Feature::DirectoryRename => with_scratch_directory(dir, |name, inner| {
            with_scratch_file(inner, |_| {
                let other = scratch_name();
                let renamed = accepted(rename((dir, name), (dir, &other)));
                match Sample(dir, &other).look() {
                    Ok(_) => Ok(true).inspect(|_| _ = rename((dir, &other), (dir, name))),
                    Err(_) => renamed.map(|_| false),
                }
            })
        }),
        Feature::RandomWrites => on_file(|file| file.takes_random_writes()),
    }
}

pub(super) fn kept_time(time: Timestamp, dir: BorrowedFd<'_>) -> sys::Result<Option<Timestamp>> {
    with_scratch_file(dir, |name| Sample(dir, name).kept_time(time))
}

/// A new directory folds as its parent does, and holds nothing that could confuse the answer.
pub(super) fn spelling(dir: BorrowedFd<'_>, name: &CStr, other: &CStr) -> sys::Result<Spelling> {
    with_scratch_directory(dir, |_, inner| {
        sys::close(sys::create(inner, name, OFlags::WRONLY | OFlags::EXCL, 0o600)?)?;
        let mut is_listed = false;
        let mut look = || {
            while sys::list(inner, |listed| is_listed |= listed.name == name)?.is_some() {}
            match sys::stat_at(inner, other, false) {
                Err(Errno::NOENT) => Ok(Spelling::Distinct),
                found => {
                    found.map(|_| if is_listed { Spelling::Folded } else { Spelling::Rewritten })
                }
            }
        };
        let spelling = look();
        remove(inner, name).and(spelling)
    })
}
