//! Everything that a running command prints: messages, questions, progress and the summary.
//!
//! One lock orders it all, so lines stay whole and never mix with the progress display.

mod progress;
pub mod ranks;
mod summary;
pub mod units;

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use offcopy_core::unstable::sys;
use offcopy_core::unstable::team::Team;
use offcopy_core::{Cancel, Error, Event, Job, Progress, Report};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::{Map, Value};
pub use summary::put_path;

use crate::quote::{harmless, quoted};
use crate::shared::{Shared, When};
use crate::{FAILURE, Invocation, signals};

/// Output that is not for a terminal is written in pieces of about this size.
const BUFFER: usize = 32 << 10;

pub struct Console {
    program: String,
    shared: Shared,
    cancel: &'static Cancel,
    screen: Mutex<Screen>,
    team: Option<Arc<Team>>,
}

struct Screen {
    display: Option<progress::Display>,
    pending: Vec<u8>,
    stdout_is_terminal: Option<bool>,
    write_error: Option<io::Error>,
    /// Set on a rank whose output the leader prints.
    relay: Option<Arc<Team>>,
}

/// What a command adds to the summary that all commands share.
#[derive(Default)]
pub struct Extra {
    /// Further lines for `--stats`.
    pub lines: Vec<String>,
    /// Further fields for `--json`.
    pub fields: Map<String, Value>,
}

impl Screen {
    fn flush(&mut self) {
        if let Some(team) = &self.relay {
            return ranks::relay(team, std::mem::take(&mut self.pending), "");
        }
        self.display.iter_mut().for_each(progress::Display::clear);
        let mut rest = &self.pending[..];
        // `Stdout` would hide that the descriptor is closed.
        while !rest.is_empty() && self.write_error.is_none() {
            match rustix::io::write(io::stdout(), rest) {
                Ok(written) => rest = &rest[written..],
                Err(rustix::io::Errno::INTR) => {}
                Err(errno) => self.write_error = Some(errno.into()),
            }
        }
        self.pending.clear();
    }

    fn say(&mut self, text: &str) {
        if let Some(team) = &self.relay {
            return ranks::relay(team, std::mem::take(&mut self.pending), text);
        }
        self.flush();
        // With standard error gone there is nowhere left to complain.
        let _ = io::stderr().write_all(text.as_bytes());
    }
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
        let relay = team.clone().filter(|team| !team.leads());
        let stdout_is_terminal = relay.as_ref().map(|_| false);
        let screen =
            Screen { display, pending: Vec::new(), stdout_is_terminal, write_error: None, relay };
        Self {
            program: invocation.program.clone(),
            shared: shared.clone(),
            cancel: signals::cancel_on_signals(),
            screen: Mutex::new(screen),
            team,
        }
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A job that follows `-j`, `--window` and Ctrl-C.
    pub fn job<'a>(&self) -> Job<'a> {
        Job::new().workers(self.shared.jobs).window(self.shared.window).cancel_on(self.cancel)
    }

    /// Prints a line on standard output.
    pub fn print(&self, line: &str) {
        let mut screen = self.screen();
        screen.pending.extend_from_slice(line.as_bytes());
        screen.pending.push(b'\n');
        if *screen.stdout_is_terminal.get_or_insert_with(|| io::stdout().is_terminal())
            || screen.pending.len() >= BUFFER
        {
            screen.flush();
        }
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
        let (mut first, mut byte) = (None, [0]);
        while let Ok(1) = rustix::io::read(io::stdin(), &mut byte)
            && byte != *b"\n"
        {
            first.get_or_insert(byte[0]);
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
            if !screen.pending.is_empty() {
                screen.flush();
            }
            screen.display.iter_mut().zip(whole).for_each(|(display, now)| display.update(&now));
        }
    }

    /// Shows the events that every command shows: progress and failures.
    pub fn show(&self, event: &Event<'_>) {
        match event {
            Event::Progress(progress) => self.progress(progress),
            Event::Failed(error) => self.complain(&describe(error)),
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
        let status = self.summarize(report, extra);
        signals::die_if_caught();
        status
    }

    fn summarize(&self, report: &Report, extra: Extra) -> u8 {
        if let Some(message) = summary::stop_message(report) {
            self.complain(&message);
        }
        if self.shared.stats {
            let lines = summary::stats(report).into_iter().chain(extra.lines);
            self.screen().say(&lines.map(|line| line + "\n").collect::<String>());
        }
        if self.shared.json {
            let mut object = summary::json(report);
            object.extend(extra.fields);
            self.print(&Value::Object(object).to_string());
        }
        self.screen().flush();
        let write_error = self.screen().write_error.take();
        if let Some(error) = &write_error {
            self.complain(&format!("write error: {}", describe_io(error)));
        }
        if report.is_success() && write_error.is_none() { 0 } else { FAILURE }
    }
}

/// An error in plain words, with its paths quoted.
pub fn describe(error: &Error) -> String {
    let to = error.destination().map(|path| format!(" to {}", quoted(path))).unwrap_or_default();
    let detail = error.detail().map(|text| format!(" ({})", harmless(text))).unwrap_or_default();
    let (verb, path) = (error.operation().verb(), quoted(error.path()));
    format!("cannot {verb} {path}{to}: {}{detail}", error.cause())
}

/// An I/O error without the number that Rust appends.
pub fn describe_io(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), sys::errno_text)
}
