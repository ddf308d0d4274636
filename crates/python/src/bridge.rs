//! Runs a job beside the interpreter.
//!
//! The job has a thread of its own. The caller's thread waits without the GIL, and wakes to run
//! signal handlers and callbacks. No thread of the engine ever touches Python, so callbacks need
//! not be thread-safe, and neither `fork` nor the interpreter's end can meet one that holds a lock.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use offcopy_core::{Cancel, Event, ExtraMounts, Job, Progress};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::values;

/// The longest that a KeyboardInterrupt waits to be noticed.
const WAKE_EVERY: Duration = Duration::from_millis(50);

/// What every operation takes.
#[derive(FromPyObject)]
pub struct Control<'py> {
    jobs: Option<NonZeroUsize>,
    /// The most extra mounts; `None` leaves them to the job.
    mounts: Option<usize>,
    /// Gets the kind, path and message of each notice when the job has ended.
    notices: Bound<'py, PyList>,
    /// Takes the counts so far.
    on_progress: Bound<'py, PyAny>,
    /// Takes a directory and its names, and returns those to keep.
    choose: Bound<'py, PyAny>,
}

impl<'py> Control<'py> {
    pub fn py(&self) -> Python<'py> {
        self.on_progress.py()
    }

    fn extra_mounts(&self) -> ExtraMounts {
        match self.mounts {
            None => ExtraMounts::Auto,
            Some(0) => ExtraMounts::Never,
            Some(most) => ExtraMounts::UpTo(most),
        }
    }
}

struct Question {
    directory: PathBuf,
    names: Vec<OsString>,
    answer: Sender<Vec<OsString>>,
}

/// Lets a job ask the Python thread that started it.
pub struct Caller(Sender<Question>);

impl Caller {
    /// The names to keep; none once the job is being cancelled.
    pub fn choose(&self, directory: PathBuf, names: Vec<OsString>) -> Vec<OsString> {
        let (answer, answered) = channel();
        let _ = self.0.send(Question { directory, names, answer });
        answered.recv().unwrap_or_default()
    }
}

/// An exception from a callback or a signal handler cancels the job, and is raised when it has ended.
pub fn run<T: Send>(
    control: &Control<'_>,
    work: impl FnOnce(&Job<'_>, &Caller) -> T + Send,
) -> PyResult<T> {
    let (cancel, latest) = (Cancel::new(), Mutex::new(None));
    let (notify, notices) = channel();
    let listener = |event: &Event<'_>| match event {
        Event::Progress(progress) => _ = latest.lock().map(|mut at| *at = Some(*progress)),
        Event::Notice(notice) => _ = notify.send((*notice).clone()),
        _ => {}
    };
    let job = Job::new().workers(control.jobs).mounts(control.extra_mounts());
    let job = &job.cancel_on(&cancel).on_event(&listener);
    let (caller, mut questions) = channel();
    offcopy_core::unstable::reserve_descriptors();
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, move || work(job, &Caller(caller)))?;
        let served = serve(control, &mut questions, &latest).inspect_err(|_| cancel.cancel());
        // Workers that are waiting for an answer go on, and find the job cancelled.
        drop(questions);
        let outcome = control.py().detach(move || thread.join());
        for notice in notices.try_iter() {
            let fields = (notice.kind(), notice.path().as_os_str(), notice.to_string());
            control.notices.append(fields)?;
        }
        served.map(|()| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Returns when the job has dropped its end of `questions`.
fn serve(
    control: &Control<'_>,
    questions: &mut Receiver<Question>,
    latest: &Mutex<Option<Progress>>,
) -> PyResult<()> {
    let py = control.py();
    loop {
        let questions = &mut *questions;
        match py.detach(move || questions.recv_timeout(WAKE_EVERY)) {
            Ok(Question { directory, names, answer }) => {
                let kept = control.choose.call1((directory.into_os_string(), names))?;
                let _ = answer.send(kept.extract()?);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        py.check_signals()?;
        let progress = latest.lock().ok().and_then(|mut latest| latest.take());
        if let Some(progress) = progress {
            control.on_progress.call1((values::progress(py, &progress)?,))?;
        }
    }
}
