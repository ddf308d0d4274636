//! Making this host ask its server again about a name that another rank may have changed.
//!
//! Only clients that do not keep their caches coherent need that.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};

use offcopy_core::unstable::peers::{Engine, Filesystem, LocalEntry, split_last};
use offcopy_core::unstable::sys::{self, OFlags};

/// Makes this host forget what it has cached about an entry, or about there being none.
/// Whatever fails here fails again when the entry is used, and is reported then.
pub fn refresh(engine: &Engine<'_>, entry: LocalEntry<'_>) {
    if let Some(identity) = entry.parent.dir.identity() {
        return refresh_in(engine, (entry.parent.fd(), identity.device), entry.name);
    }
    let refresh_operand = || {
        let dir = sys::open(entry.parent.fd(), &entry.sibling(b".")?, OFlags::PATH)?;
        let name = CString::new(split_last(entry.name.to_bytes()).1).unwrap_or_default();
        refresh_in(engine, (dir.as_fd(), sys::stat(dir.as_fd())?.identity.device), &name);
        sys::Result::Ok(())
    };
    let _ = refresh_operand();
}

/// Refreshes every component of an operand.
pub fn refresh_path(engine: &Engine<'_>, path: &CStr) {
    let path = path.to_bytes_with_nul();
    let is_end = |&at: &usize| matches!(path[at], b'/' | 0) && path[at - 1] != b'/';
    for leading in (1..path.len()).filter(is_end).flat_map(|end| CString::new(&path[..end])) {
        refresh(engine, engine.working_directory().entry(&leading));
    }
}

fn refresh_in(engine: &Engine<'_>, on_device: (BorrowedFd<'_>, u64), name: &CStr) {
    let dir = on_device.0;
    // The kernel looks a name up again before it creates it. A hard link to a directory always
    // fails, but only after that lookup, so trying one refreshes the name and changes nothing.
    let look_up_again = || _ = sys::make_link((dir, c"."), (dir, name), false);
    match engine.filesystem(on_device) {
        Filesystem::Fuse if sys::may_be_cached(dir, name) => {
            look_up_again();
            // On a read-only mount, only this reaches the server.
            let _ = sys::stat_uncached(dir, name, false);
        }
        Filesystem::Nfs | Filesystem::Smb if sys::stat_uncached(dir, name, false).is_err() => {
            // NFS drops a directory's cached names when it sees that the directory has changed.
            let _ = sys::stat_uncached(dir, c"", true);
            look_up_again();
        }
        _ => {}
    }
}
