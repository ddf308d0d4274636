//! `offcopy._native`: the engine's operations, with plain values in and out.
//!
//! The Python half gives them `shutil`'s signatures and exceptions.

mod bridge;
mod copying;
mod values;

/// The engine of offcopy. Its interface is private to the package.
#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;
    use std::num::NonZeroU64;
    use std::path::PathBuf;

    use offcopy_core::{
        CompareOptions, ConcatOptions, Error, Filter, MoveOptions, OnError, Policy, ProbeOptions,
        RemoveOptions,
    };
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;
    use pyo3::types::PyDict;

    use crate::bridge::{self, Control};
    use offcopy_cli::far::{self, Place};

    use crate::copying::{CopySettings, Rules};
    use crate::values;

    type Outcome<'py> = PyResult<Bound<'py, PyDict>>;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MOST_MOUNTS: usize = offcopy_core::ExtraMounts::MAX;

    /// Runs the command line, which takes over the process's signals.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| offcopy_cli::main(arguments))
    }

    /// Whether this operand is `local`, on a `host` or in a `bucket`; why it cannot be used; and a
    /// warning about it.
    #[pyfunction]
    fn locate(py: Python<'_>, operand: PathBuf) -> (&'static str, Option<String>, Option<String>) {
        match py.detach(|| far::locate(&operand)) {
            Ok(Place::Local(warning)) => ("local", None, warning),
            Ok(Place::Far(_)) => ("host", None, None),
            Ok(Place::Bucket(_)) => ("bucket", None, None),
            Err(why) => ("local", Some(why), None),
        }
    }

    #[pyfunction]
    fn copy(src: PathBuf, dst: PathBuf, how: CopySettings, control: Control<'_>) -> Outcome<'_> {
        let report = bridge::run(&control, |job, caller| {
            let rules = Rules::new(&how, caller);
            job.clone().policy(&rules).copy(src, dst, &how.options())
        })?;
        values::report(control.py(), &report)
    }

    #[pyfunction]
    fn move_to(src: PathBuf, dst: PathBuf, control: Control<'_>) -> Outcome<'_> {
        let report = bridge::run(&control, |job, _| job.move_to(src, dst, &MoveOptions::new()))?;
        values::report(control.py(), &report)
    }

    struct AfterError(OnError);

    impl Policy for AfterError {
        fn error(&self, _: &Error) -> OnError {
            self.0
        }
    }

    #[pyfunction]
    fn remove(path: PathBuf, keep_going: bool, control: Control<'_>) -> Outcome<'_> {
        let policy = AfterError(if keep_going { OnError::Continue } else { OnError::Stop });
        let options = RemoveOptions::new().recursive(true);
        let report =
            bridge::run(&control, |job, _| job.clone().policy(&policy).remove(path, &options))?;
        values::report(control.py(), &report)
    }

    fn invalid(error: Error) -> PyErr {
        PyValueError::new_err(error.to_string())
    }

    /// Patterns in the order in which they are tried, each with whether it includes.
    type Patterns = Vec<(bool, OsString)>;

    fn filter(patterns: Patterns) -> PyResult<Filter> {
        let add = |filter: Filter, (includes, pattern): (bool, OsString)| match includes {
            true => filter.include(pattern),
            false => filter.exclude(pattern),
        };
        patterns.into_iter().try_fold(Filter::new(), add).map_err(invalid)
    }

    /// `flags` are those of the command.
    #[pyfunction]
    fn sync(
        operands: [PathBuf; 2],
        flags: Vec<OsString>,
        only: Option<Vec<OsString>>,
        bwlimit: Option<NonZeroU64>,
        control: Control<'_>,
    ) -> Outcome<'_> {
        let operands = operands.each_ref().map(PathBuf::as_path);
        let synced = bridge::run(&control, |job, _| {
            offcopy_cli::sync(&job.clone().bandwidth(bwlimit), &flags, operands, only)
        })?;
        values::sync_report(control.py(), &synced.map_err(PyValueError::new_err)?)
    }

    #[pyfunction]
    fn compare(
        pair: (PathBuf, PathBuf),
        metadata: bool,
        patterns: Patterns,
        control: Control<'_>,
    ) -> Outcome<'_> {
        let options = CompareOptions::new().metadata(metadata).filter(filter(patterns)?);
        let compared = bridge::run(&control, |job, _| job.compare(pair.0, pair.1, &options))?;
        values::compare_report(control.py(), &compared)
    }

    #[pyfunction]
    fn concat(
        parts: Vec<PathBuf>,
        dst: PathBuf,
        consume: bool,
        fsync: bool,
        control: Control<'_>,
    ) -> Outcome<'_> {
        let options = ConcatOptions::new().consume(consume).durable(fsync);
        let report = bridge::run(&control, |job, _| job.concat(&parts, dst, &options))?;
        values::report(control.py(), &report)
    }

    #[pyfunction]
    fn probe(src: PathBuf, dst: PathBuf, read_only: bool, control: Control<'_>) -> Outcome<'_> {
        let options = ProbeOptions::new().read_only_source(read_only);
        values::probe_report(
            control.py(),
            &bridge::run(&control, |job, _| job.probe(src, dst, &options))?,
        )
    }
}
