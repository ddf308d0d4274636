//! Renaming a destination out of the way, and back.

use std::ffi::{CStr, CString};

use crate::dir::{Guard, LocalEntry};
use crate::error::{Operation, Result};
use crate::metadata::Metadata;
use crate::policy::Event;
use crate::run::Run;
use crate::sys::Errno;

/// Renames an entry to `name` in its directory, and returns how to reach it there.
pub(super) fn back_up(
    entry: LocalEntry<'_>,
    own: &Metadata,
    name: &[u8],
) -> Result<Option<CString>> {
    let renamed = entry.sibling(name).and_then(|backup| {
        entry.rename(own, entry.parent.entry(&backup))?;
        Ok(backup)
    });
    match renamed {
        Err(Errno::NOENT) => Ok(None),
        _ => renamed.map(Some).map_err(|errno| entry.error(Operation::Backup, errno)),
    }
}

/// Gives a backup its name again, after the entry that was to replace it failed. With
/// `may_replace`, whatever has the name by now is only a partial copy.
pub(super) fn restore(run: &Run<'_>, entry: LocalEntry<'_>, backup: &CStr, may_replace: bool) {
    let backup = entry.parent.entry(backup);
    let renamed = backup.stat(false).and_then(|own| match may_replace {
        true => backup.rename(&own, entry),
        false => backup.rename_to_free_name(&own, entry, Guard::Look),
    });
    match renamed {
        Ok(()) => {
            run.emit(Event::Restored { backup: backup.public(), destination: entry.public() })
        }
        Err(errno) => _ = run.fail(backup.error_to(entry, Operation::Rename, errno)),
    }
}
