//! The engine's reports as dictionaries, whose keys are the fields of the package's classes.

use offcopy_core::{
    Answer, Aspect, Cause, CompareReport, Error, Finding, ProbeReport, Progress, Report, Storage,
    SyncReport,
};
use pyo3::prelude::*;
use pyo3::types::PyDict;

type Dict<'py> = PyResult<Bound<'py, PyDict>>;

macro_rules! dict {
    ($py:expr, $($key:ident: $value:expr),* $(,)?) => {{
        let dict = PyDict::new($py);
        $(dict.set_item(stringify!($key), $value)?;)*
        PyResult::Ok(dict)
    }};
}

pub fn progress<'py>(py: Python<'py>, at: &Progress) -> Dict<'py> {
    let bytes = at.bytes;
    dict!(py,
        files: at.files,
        directories: at.directories,
        seconds: at.elapsed.as_secs_f64(),
        bytes: (bytes.skipped, bytes.shared, bytes.offloaded, bytes.streamed, bytes.on_server),
        entries_left: at.entries_left,
        total_known: at.total_known,
    )
}

fn error<'py>(py: Python<'py>, error: &Error) -> Dict<'py> {
    let cause = match error.cause() {
        Cause::Os(_) => "os",
        Cause::SameFile => "same-file",
        Cause::IntoItself => "into-itself",
        Cause::Root | Cause::Dot => "guard",
        Cause::Refused(_) => "refused",
        _ => "other",
    };
    dict!(py,
        cause: cause,
        errno: error.errno(),
        text: error.cause().to_string(),
        path: error.path().as_os_str(),
        destination: error.destination().map(|path| path.as_os_str()),
    )
}

pub fn report<'py>(py: Python<'py>, report: &Report) -> Dict<'py> {
    let errors = report.errors.iter().map(|failure| error(py, failure));
    dict!(py,
        progress: progress(py, &report.progress)?,
        mounts: report.mounts,
        errors: errors.collect::<PyResult<Vec<_>>>()?,
    )
}

pub fn sync_report<'py>(py: Python<'py>, synced: &SyncReport) -> Dict<'py> {
    let all = report(py, &synced.report)?;
    all.set_item("changes", (synced.created, synced.replaced, synced.mended, synced.deleted))?;
    Ok(all)
}

pub fn compare_report<'py>(py: Python<'py>, compared: &CompareReport) -> Dict<'py> {
    let differences = compared.differences.iter().map(|difference| {
        let offset = match difference.aspect {
            Aspect::Content { offset, .. } => Some(offset),
            _ => None,
        };
        (difference.path.as_os_str(), difference.aspect.name(), offset)
    });
    let all = report(py, &compared.report)?;
    all.set_item("differences", differences.collect::<Vec<_>>())?;
    all.set_item("difference_count", compared.difference_count)?;
    Ok(all)
}

fn finding<'py>(py: Python<'py>, finding: &Finding) -> Dict<'py> {
    let works = (finding.answer != Answer::Unknown).then_some(finding.answer == Answer::Yes);
    dict!(py, works: works, cause: &finding.cause, cure: &finding.cure)
}

fn storage<'py>(py: Python<'py>, storage: &Storage) -> Dict<'py> {
    dict!(py,
        directory: storage.directory.as_os_str(),
        filesystem: &storage.filesystem,
        mount_point: storage.mount_point.as_ref().map(|path| path.as_os_str()),
        round_trip: storage.round_trip.as_secs_f64(),
    )
}

pub fn probe_report<'py>(py: Python<'py>, probed: &Result<ProbeReport, Error>) -> Dict<'py> {
    match probed {
        Err(failure) => dict!(py, error: error(py, failure)?),
        Ok(probed) => dict!(py,
            source: storage(py, &probed.source)?,
            destination: storage(py, &probed.destination)?,
            holes: finding(py, &probed.holes)?,
            reflink: finding(py, &probed.reflink)?,
            offload: finding(py, &probed.offload)?,
            owners: finding(py, &probed.owners)?,
            modes: finding(py, &probed.modes)?,
            acls: finding(py, &probed.acls)?,
            xattrs: finding(py, &probed.xattrs)?,
            hard_links: finding(py, &probed.hard_links)?,
            symlinks: finding(py, &probed.symlinks)?,
            case: finding(py, &probed.case)?,
            times: finding(py, &probed.times)?,
            atomic: finding(py, &probed.atomic)?,
            extra_mounts: finding(py, &probed.extra_mounts)?,
        ),
    }
}
