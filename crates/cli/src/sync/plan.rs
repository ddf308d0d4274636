//! What a dry run ends with: how much would be copied and deleted, and whether it would fit.

use std::path::Path;

use offcopy_core::SyncReport;

use crate::console::units::{count, size};

/// The bytes that the user may still write at `path`, which need not exist. Some mounts do not say.
pub fn free_space(path: &Path) -> Option<u64> {
    let found =
        path.ancestors().find_map(|path| rustix::fs::statvfs(Path::new(".").join(path)).ok());
    found.filter(|it| it.f_blocks > 0).map(|it| it.f_bavail.saturating_mul(it.f_frsize))
}

/// The bytes by which the destination would grow.
pub fn growth(synced: &SyncReport) -> u64 {
    synced.space_needed.saturating_sub(synced.space_freed)
}

pub fn describe(synced: &SyncReport, free: Option<u64>) -> String {
    let needed = growth(synced);
    let room = match free {
        _ if needed == 0 => "that needs no more space".into(),
        Some(free) if needed <= free => {
            format!("that fits: {} needed, {} free", size(needed), size(free))
        }
        Some(free) => format!("that does not fit: {} needed, {} free", size(needed), size(free)),
        None => {
            format!("that needs {}, and the destination does not say what is free", size(needed))
        }
    };
    format!(
        "would copy {} ({}) and delete {} ({}); {room}",
        count(synced.copied_files, "file", "files"),
        size(synced.copied_bytes),
        count(synced.deleted, "entry", "entries"),
        size(synced.deleted_bytes),
    )
}
