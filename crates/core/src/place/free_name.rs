//! Renaming to a name that must be free. NFS, CephFS and Gluster lack the flag for that.

use super::Entry;
use crate::sys::{self, Errno, RenameFlags};

/// What stands in for the flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Guard {
    /// Look first. This misses only what appears in that very moment.
    Look,
    /// Link and unlink, which misses nothing and costs more round trips.
    Link,
}

/// Fails with `EEXIST` rather than replace anything.
pub(crate) fn rename_to_free_name(from: Entry<'_>, to: Entry<'_>, guard: Guard) -> sys::Result<()> {
    match sys::rename(from.at(), to.at(), RenameFlags::NOREPLACE) {
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => {}
        result => return result,
    }
    if guard == Guard::Link && link(from, to)? {
        return sys::unlink(from.at().0, from.name)
            .inspect_err(|_| _ = sys::unlink(to.at().0, to.name));
    }
    match to.stat(false) {
        Err(Errno::NOENT) => sys::rename(from.at(), to.at(), RenameFlags::empty()),
        there => there.and(Err(Errno::EXIST)),
    }
}

/// Says whether `to` is now a link to `from`. Directories cannot be linked, and some filesystems
/// link nothing.
fn link(from: Entry<'_>, to: Entry<'_>) -> sys::Result<bool> {
    let own = from.stat(false)?;
    Ok(!own.is_dir()
        && match sys::make_link(from.at(), to.at(), false) {
            // NFS 3 says this of a request that worked and was sent again.
            Err(Errno::EXIST) => to.stat(false).is_ok_and(|there| there.identity == own.identity),
            linked => linked.is_ok(),
        })
}
