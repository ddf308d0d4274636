//! The engine's public types as they are sent. They have no serde implementations of their own,
//! which would make serde part of the engine's API.

use std::ffi::OsString;
use std::time::Duration;

use offcopy_core::unstable::peers::{DataOptions, OPERATIONS};
use offcopy_core::{Cause, Error, Kind, Progress, Reflink, Report, Sparse, Stop};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Kind")]
#[non_exhaustive]
enum KindDef {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    CharDevice,
    BlockDevice,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SentKind(#[serde(with = "KindDef")] pub Kind);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stop")]
#[non_exhaustive]
enum StopDef {
    Cancelled,
    Full,
    Policy,
}

#[derive(Serialize, Deserialize)]
pub struct SentStop(#[serde(with = "StopDef")] pub Stop);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Reflink")]
#[non_exhaustive]
enum ReflinkDef {
    Auto,
    Always,
    Never,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Sparse")]
#[non_exhaustive]
enum SparseDef {
    Auto,
    Always,
    Never,
    Scan,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DataOptions")]
pub struct DataOptionsDef {
    #[serde(with = "ReflinkDef")]
    reflink: Reflink,
    #[serde(with = "SparseDef")]
    sparse: Sparse,
    longest_call: Option<u64>,
    is_across_mounts: bool,
}

#[derive(Serialize, Deserialize)]
pub struct SentProgress {
    entries: [u64; 3],
    bytes: [u64; 6],
    total_known: bool,
    elapsed: Duration,
}

impl From<Progress> for SentProgress {
    fn from(it: Progress) -> Self {
        let Progress { bytes: by, bytes_left, total_known, elapsed, .. } = it;
        let bytes = [by.skipped, by.shared, by.offloaded, by.streamed, by.on_server, bytes_left];
        Self { entries: [it.files, it.directories, it.entries_left], bytes, total_known, elapsed }
    }
}

impl From<SentProgress> for Progress {
    fn from(sent: SentProgress) -> Self {
        let mut it = Progress::default();
        let by = &mut it.bytes;
        [by.skipped, by.shared, by.offloaded, by.streamed, by.on_server, it.bytes_left] =
            sent.bytes;
        [it.files, it.directories, it.entries_left] = sent.entries;
        (it.total_known, it.elapsed) = (sent.total_known, sent.elapsed);
        it
    }
}

/// The causes that hold no data.
const PLAIN_CAUSES: &[Cause] = &[
    Cause::SameFile,
    Cause::IntoItself,
    Cause::InsideDestination,
    Cause::Cycle,
    Cause::NotRecursive,
    Cause::DirectoryOverFile,
    Cause::FileOverDirectory,
    Cause::DanglingLink,
    Cause::RelativeLink,
    Cause::Changed,
    Cause::Root,
    Cause::Dot,
    Cause::OtherFilesystem,
    Cause::Stopped,
    Cause::Mismatch,
    Cause::Vanished,
];

#[derive(Serialize, Deserialize)]
enum SentCause {
    Os(i32),
    /// An index into [`PLAIN_CAUSES`].
    Plain(usize),
    /// Any other cause, which arrives as a refusal with the same words.
    Words(String),
}

#[derive(Serialize, Deserialize)]
struct SentError {
    /// An index into [`OPERATIONS`].
    operation: usize,
    path: OsString,
    cause: SentCause,
    destination: Option<OsString>,
    detail: Option<String>,
}

impl From<&Error> for SentError {
    fn from(error: &Error) -> Self {
        let cause = match (error.cause(), PLAIN_CAUSES.iter().position(|it| it == error.cause())) {
            (Cause::Os(errno), _) => SentCause::Os(*errno),
            (_, Some(index)) => SentCause::Plain(index),
            (other, None) => SentCause::Words(other.to_string()),
        };
        Self {
            operation: error.operation() as usize,
            path: error.path().into(),
            cause,
            destination: error.destination().map(Into::into),
            detail: error.detail().map(Into::into),
        }
    }
}

impl From<SentError> for Error {
    fn from(sent: SentError) -> Self {
        let cause = match sent.cause {
            SentCause::Os(errno) => Cause::Os(errno),
            SentCause::Plain(index) => PLAIN_CAUSES[index].clone(),
            SentCause::Words(words) => Cause::Refused(words),
        };
        let error = Error::new(OPERATIONS[sent.operation], sent.path, cause);
        let error = sent.destination.into_iter().fold(error, Error::with_destination);
        sent.detail.into_iter().fold(error, Error::with_detail)
    }
}

#[derive(Serialize, Deserialize)]
pub struct SentReport {
    progress: SentProgress,
    errors: Vec<SentError>,
    error_count: u64,
    stopped: Option<SentStop>,
    workers: usize,
    mounts: usize,
}

impl From<&Report> for SentReport {
    fn from(report: &Report) -> Self {
        Self {
            progress: report.progress.into(),
            errors: report.errors.iter().map(Into::into).collect(),
            error_count: report.error_count,
            stopped: report.stopped.map(SentStop),
            workers: report.workers,
            mounts: report.mounts,
        }
    }
}

impl From<SentReport> for Report {
    fn from(sent: SentReport) -> Self {
        let mut report = Report::default();
        report.progress = sent.progress.into();
        report.errors = sent.errors.into_iter().map(Into::into).collect();
        report.error_count = sent.error_count;
        report.stopped = sent.stopped.map(|stop| stop.0);
        (report.workers, report.mounts) = (sent.workers, sent.mounts);
        report
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use offcopy_core::unstable::sys::Errno;

    use super::*;
    use crate::codec::{decode, encode};

    #[test]
    fn errors_keep_their_operation_cause_and_bytes() {
        let path = OsString::from_vec(b"a/\xff\n".into());
        let others = [Cause::Os(Errno::ACCESS.raw_os_error()), Cause::Refused("no".into())];
        for cause in PLAIN_CAUSES.iter().chain(&others) {
            for &operation in OPERATIONS {
                let error = Error::new(operation, &path, cause.clone());
                let error = error.with_destination("b").with_detail("why");
                let arrived: SentError = decode(&encode(&SentError::from(&error)));
                assert_eq!(Error::from(arrived), error);
            }
        }
    }
}
