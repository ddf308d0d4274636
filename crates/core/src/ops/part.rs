//! Copying a range between files that the caller has open.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use crate::error::{Cause, Error, IntoCause, Operation};
use crate::metadata::Kind;
use crate::range::{Buffer, DataOptions, FilePair, Flow, Transfer};
use crate::report::Bytes;
use crate::run::Run;
use crate::run::Settings;
use crate::sys::{self, Errno};

/// An open regular file, and the path that errors call it by.
#[derive(Clone, Copy, Debug)]
pub struct OpenFile<'a> {
    pub(crate) fd: BorrowedFd<'a>,
    pub(crate) path: &'a Path,
}

impl<'a> OpenFile<'a> {
    /// Borrows `file`. The path is only ever shown.
    pub fn new(file: &'a impl AsFd, path: &'a (impl AsRef<Path> + ?Sized)) -> Self {
        Self { fd: file.as_fd(), path: path.as_ref() }
    }
}

/// Does the work of `Job::copy_range`, which describes it.
pub(crate) fn copy_range(
    settings: &Settings<'_>,
    (source, range): (OpenFile<'_>, Range<u64>),
    (destination, offset): (OpenFile<'_>, u64),
    options: DataOptions,
) -> Result<Bytes, Error> {
    let stat = |file: OpenFile<'_>| {
        sys::stat(file.fd).map_err(|e| Error::new(Operation::Stat, file.path, e.into_cause()))
    };
    let (from, to) = (stat(source)?, stat(destination)?);
    let refuse = |cause: Cause| {
        Error::new(Operation::Copy, source.path, cause).with_destination(destination.path)
    };
    let len = range.end.saturating_sub(range.start);
    let fits = |end: &u64| i64::try_from(*end.max(&range.end)).is_ok();
    let Some(end) = offset.checked_add(len).filter(fits) else {
        return Err(refuse(Errno::FBIG.into_cause()));
    };
    if to.kind != Kind::File || sys::appends(destination.fd) {
        let detail = "the destination must be a regular file that is not in append mode";
        return Err(refuse(Errno::INVAL.into_cause()).with_detail(detail));
    }
    if from.identity == to.identity && range.start < end && offset < range.end {
        return Err(refuse(Cause::SameFile));
    }
    if len == 0 {
        return Ok(Bytes::default());
    }
    let (run, flow, mut route) = (Run::new(settings), Flow::new(settings), None);
    let on_device = (destination.fd, to.identity.device);
    let files = FilePair::new(&run, (source.fd, &from), on_device, &mut route);
    let copied =
        Transfer::new(&run, &flow, files, options).part(range, offset, &mut Buffer::default());
    copied.map_err(|fault| fault.at(|| source.path.into(), || destination.path.into()))
}
