//! rsync's exit statuses, as its manual lists them.

use std::path::Path;

use offcopy_core::{Cause, Operation, Stop, SyncReport};
use offcopy_remote::Trouble;

/// Why the command ends before its job starts.
pub type Early = (Status, String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Usage = 1,
    Selecting = 3,
    Unsupported = 4,
    FileIo = 11,
    Stream = 12,
    Diagnostics = 13,
    Signal = 20,
    Partial = 23,
    Vanished = 24,
    DeleteLimit = 25,
    Timeout = 30,
    Shell = 255,
}

impl Status {
    /// The status of a sync to `destination`.
    pub fn of(synced: &SyncReport, destination: &Path, ignores_vanished: bool) -> Self {
        let report = &synced.report;
        let vanished = if ignores_vanished { 0 } else { synced.vanished };
        let has_begun = report.progress.files + report.progress.directories > 0;
        let first = report.errors.first().filter(|_| !has_begun);
        let at_top = first.filter(|error| destination.starts_with(error.path()));
        match (report.stopped, at_top.map(|error| (error.operation(), error.cause()))) {
            (Some(Stop::Cancelled), _) => Self::Signal,
            (Some(_), _) | (_, Some((Operation::MakeDirectory, _))) => Self::FileIo,
            (_, Some((Operation::Stat | Operation::List | Operation::Lock, _)))
            | (_, Some((Operation::Create, Cause::Os(libc::ENOENT)))) => Self::Selecting,
            (_, Some((Operation::Backup, Cause::Invalid(_)))) => Self::Usage,
            _ if report.error_count > vanished + u64::from(synced.undeleted > 0) => Self::Partial,
            _ if vanished > 0 => Self::Vanished,
            _ if synced.undeleted > 0 => Self::DeleteLimit,
            _ => Self::Success,
        }
    }

    pub fn after(trouble: &Trouble) -> Self {
        match trouble {
            Trouble::Unreachable(_) => Self::Shell,
            Trouble::Refused(_) => Self::Usage,
            Trouble::Silent(_) => Self::Timeout,
            Trouble::Cancelled => Self::Signal,
            Trouble::NoHelper(_) | Trouble::Lost | Trouble::Violation(_) => Self::Stream,
        }
    }

    /// The last line of a run that ends so. Scripts look for its start.
    pub fn line(self) -> Option<String> {
        let (level, words) = match self {
            Self::Success => return None,
            Self::Usage => ("error", "syntax or usage error"),
            Self::Selecting => ("error", "errors selecting input/output files, dirs"),
            Self::Unsupported => ("error", "requested action not supported"),
            Self::FileIo => ("error", "error in file IO"),
            Self::Stream => ("error", "error in rsync protocol data stream"),
            Self::Timeout => ("error", "timeout in data send/receive"),
            Self::Shell => ("error", "unexplained error"),
            Self::Diagnostics => ("error", "errors with program diagnostics"),
            Self::Signal => ("error", "received SIGINT, SIGTERM, or SIGHUP"),
            Self::Partial => {
                ("error", "some files/attrs were not transferred (see previous errors)")
            }
            Self::Vanished => ("warning", "some files vanished before they could be transferred"),
            Self::DeleteLimit => ("error", "the --max-delete limit stopped deletions"),
        };
        Some(format!("rsync {level}: {words} (code {})", self as u8))
    }
}
