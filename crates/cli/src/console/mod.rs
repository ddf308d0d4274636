//! Everything that a running command prints: messages, questions, progress and the summary.
//!
//! One lock orders it all, so lines stay whole and never mix with the progress display.

mod progress;
pub mod ranks;
mod screen;
mod summary;
mod time_left;
pub mod units;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offcopy_core::{Cancel, Event, Job, Progress, Report, Stop};
use offcopy_team::Team;
use rustix::process::{Resource, getrlimit, setrlimit};
use screen::{GREW, Screen};
use serde_json::{Map, Value};
pub use summary::{error_json, kind_name, notice_json, put_path};

pub use crate::describe::{describe, describe_io};
use crate::quote::{harmless, harmless_json, quoted};
use crate::shared::{Shared, When};
use crate::{FAILURE, Invocation, signals, stdio};

pub struct Console {
    program: String,
    shared: Shared,
    cancel: &'static Cancel,
    screen: Mutex<Screen>,
    team: Option<Arc<Team>>,
    /// Whether an interruption is still to be put in words.
    announces_interruption: AtomicBool,
}

/// What a command adds to the summary that all commands share.
#[derive(Default)]
pub struct Extra {
    /// Further lines for `--stats`.
    pub lines: Vec<String>,
    /// Further fields for `--json`.
    pub fields: Map<String, Value>,
}

impl Console {
    /// Also catches Ctrl-C, and lets the process use as many descriptors as it is allowed.
    pub fn new(invocation: &Invocation, shared: &Shared) -> Self {
        let mut limit = getrlimit(Resource::Nofile);
        if limit.current != limit.maximum {
            limit.current = limit.maximum;
            // The engine works within whatever limit there is.
            let _ = setrlimit(Resource::Nofile, limit);
        }
        let default = if invocation.linked { When::Never } else { When::Auto };
        let display = progress::Display::new(shared.progress.unwrap_or(default));
        let team = invocation.rank.as_ref().map(|rank| Arc::clone(&rank.team));
        let relay = team.clone().filter(|team| !team.is_leader());
        Self {
            program: invocation.program.clone(),
            shared: shared.clone(),
            cancel: signals::cancel_on_signals(),
            screen: Mutex::new(Screen::new(display, relay)),
            team,
            // The tools that a link stands in for end in silence.
            announces_interruption: (!invocation.linked).into(),
        }
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A job that follows `-j`, `--window`, `--mounts` and Ctrl-C.
    pub fn job<'a>(&self) -> Job<'a> {
        let Shared { jobs, window, mounts, .. } = self.shared;
        Job::new().workers(jobs).window(window).mounts(mounts).cancel_on(self.cancel)
    }

    /// Prints a line on standard output.
    pub fn print(&self, line: &str) {
        self.screen().print(line);
    }

    /// Prints text on standard output that starts with a carriage return, and so is written over
    /// by the next of its kind.
    pub fn print_passing(&self, text: &str) {
        self.screen().print_passing(text);
    }

    /// Prints a line on standard error, as it is.
    pub fn say(&self, line: &str) {
        self.screen().say(&format!("{line}\n"));
    }

    /// Prints a JSON value on standard output, as one line.
    pub fn print_json(&self, value: &Value) {
        self.print(&harmless_json(&value.to_string()));
    }

    /// Says that the job was interrupted, with `advice`, in place of the summary's own message.
    pub fn advise_after_interruption(&self, advice: &str) {
        self.announces_interruption.store(false, Relaxed);
        self.complain(&format!("interrupted; {advice}"));
    }

    /// Prints a message on standard error, after the command's name.
    pub fn complain(&self, message: &str) {
        self.screen().say(&format!("{}: {message}\n", self.program));
    }

    /// Asks a question, and says whether the answer was yes. The end of input means no.
    pub fn ask(&self, question: &str) -> bool {
        let mut screen = self.screen();
        if self.cancel.is_cancelled() {
            return false;
        }
        screen.say(&format!("{}: {question}", self.program));
        // One byte at a time, which leaves the rest of the input to the next program.
        let mut first = None;
        while let Some(byte) = stdio::read_byte().filter(|&byte| byte != b'\n') {
            first.get_or_insert(byte);
        }
        matches!(first, Some(b'y' | b'Y')) && !self.cancel.is_cancelled()
    }

    /// Updates the progress display. It limits its own rate, and waits for nothing.
    pub fn progress(&self, progress: &Progress) {
        if let Ok(mut screen) = self.screen.try_lock() {
            let whole = self.team.as_ref().map_or(Some(*progress), |team| {
                screen.show_relayed(team);
                team.progress(progress)
            });
            screen.show_progress(whole);
        }
    }

    /// Shows the events that every command shows: progress, failures and notices.
    pub fn show(&self, event: &Event<'_>) {
        match event {
            Event::Progress(progress) => self.progress(progress),
            Event::Failed(error) => self.complain(&describe(error)),
            Event::Notice(notice) => {
                let path = if [GREW, "keys", "checksums", "cache"].contains(&notice.kind()) {
                    format!(": {}", quoted(notice.path()))
                } else {
                    "".into()
                };
                let line =
                    format!("{}: notice: {}{path}\n", self.program, harmless(notice.to_string()));
                self.screen().notice(&line, summary::notice_json(notice));
            }
            _ => {}
        }
    }

    /// Takes the progress display off the terminal, before another program writes there.
    #[cfg(feature = "pg")]
    pub fn clear_progress(&self) {
        self.screen().flush();
    }

    /// Prints the summary and returns the exit status, or dies of the signal that ended the job.
    pub fn finish(&self, report: &Report, extra: Extra) -> u8 {
        if let Some(team) = &self.team {
            return self.finish_together(team, report, extra);
        }
        // A signal may end a question or a last call, after which the job never looks for it.
        let status = if report.stopped.is_none() && self.cancel.is_cancelled() {
            let mut report = report.clone();
            report.stopped = Some(Stop::Cancelled);
            self.summarize(&report, extra)
        } else {
            self.summarize(report, extra)
        };
        signals::die_if_caught();
        status
    }

    /// Says why a job has ended early, if it has.
    pub fn explain_stop(&self, report: &Report) {
        let is_silent =
            report.stopped == Some(Stop::Cancelled) && !self.announces_interruption.load(Relaxed);
        if let Some(message) = summary::stop_message(report).filter(|_| !is_silent) {
            self.complain(&message);
        }
    }

    /// Writes what is pending, and says whether all output could be written.
    pub fn flush(&self) -> bool {
        self.screen().flush();
        let write_error = self.screen().write_error.take();
        write_error
            .inspect(|error| self.complain(&format!("write error: {}", describe_io(error))))
            .is_none()
    }

    fn summarize(&self, report: &Report, extra: Extra) -> u8 {
        self.explain_stop(report);
        if self.shared.stats {
            let lines = summary::stats(report).into_iter().chain(extra.lines);
            self.screen().say(&lines.map(|line| line + "\n").collect::<String>());
        }
        if self.shared.json {
            let mut object = summary::json(report);
            object.insert("notices".into(), std::mem::take(&mut self.screen().notices).into());
            object.extend(extra.fields);
            self.print_json(&Value::Object(object));
        }
        if self.flush() && report.is_success() { 0 } else { FAILURE }
    }
}
