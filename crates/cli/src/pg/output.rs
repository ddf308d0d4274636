//! What a `pg` command says while it works, and collects for its summary.

use offcopy_core::unstable::sys;
use offcopy_core::{Report, Stop};
use offcopy_pg::{Error, ErrorKind, Outcome};
use serde_json::{Map, Value, json};

use crate::console::{Console, Extra, put_path};
use crate::quote::harmless;

pub struct Output<'a> {
    pub console: &'a Console,
    /// The subcommand, which errors name in JSON.
    operation: &'static str,
    pub json: bool,
    report: Report,
    extra: Extra,
    pub errors: Vec<Value>,
    /// Whether a failure looks as if the cluster's owner would not have had it.
    pub wants_sudo: bool,
}

impl<'a> Output<'a> {
    pub fn new(console: &'a Console, operation: &'static str, json: bool) -> Self {
        let (report, extra) = Default::default();
        Self { console, operation, json, report, extra, errors: Vec::new(), wants_sudo: false }
    }

    /// Adds a field to the summary of `--json`.
    pub fn field(&mut self, name: &str, value: Value) {
        self.extra.fields.insert(name.into(), value);
    }

    /// Prints the JSON object of a command that has no summary, because it copies nothing.
    pub fn print_object(&self, name: &str, items: Vec<Value>) {
        let (errors, count) = (&self.errors, self.errors.len());
        self.console.print_json(&json!({ name: items, "errors": errors, "error_count": count }));
    }

    /// Prints the summary, and returns the exit status.
    pub fn finish(mut self) -> u8 {
        self.report.error_count = self.errors.len() as u64;
        self.extra.fields.insert("errors".into(), self.errors.into());
        self.console.finish(&self.report, self.extra)
    }

    pub fn add_outcome(&mut self, outcome: Outcome) {
        outcome.notes.iter().for_each(|note| self.say(note));
        let seconds = outcome.phases.iter().map(|(name, time)| (*name, time.as_secs_f64()));
        let shown = seconds.clone().map(|(name, seconds)| format!("{name} {seconds:.2} s"));
        self.extra.lines.push(shown.collect::<Vec<_>>().join(", "));
        let phases: Map<_, _> =
            seconds.map(|(name, seconds)| (name.into(), json!(seconds))).collect();
        self.extra.fields.insert("phases".into(), phases.into());
        self.extra.fields.insert("notes".into(), outcome.notes.into());
        self.report = outcome.report;
    }

    /// Prints a message. It may quote a server, so control characters are escaped.
    pub fn say(&self, message: &str) {
        self.console.complain(&message.lines().map(harmless).collect::<Vec<_>>().join("\n"));
    }

    pub fn fail(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Cancelled {
            self.report.stopped = Some(Stop::Cancelled);
            // The interruption needs no message, unless further lines say what it left behind.
            if !error.to_string().contains('\n') {
                return;
            }
        } else if matches!(error.errno(), Some(libc::ENOSPC | libc::EDQUOT)) {
            self.report.stopped = Some(Stop::Full);
        }
        self.say(&error.to_string());
        self.wants_sudo |= error.kind() == ErrorKind::Access;
        let mut object = Map::new();
        object.insert("operation".into(), self.operation.into());
        object.insert("kind".into(), error.kind().name().into());
        error.path().inspect(|path| put_path(&mut object, "path", path));
        let codes =
            [("errno", error.errno().and_then(sys::errno_name)), ("sqlstate", error.sqlstate())];
        object.extend(codes.into_iter().filter_map(|(key, code)| Some((key.into(), code?.into()))));
        object.insert("message".into(), error.to_string().into());
        self.errors.push(object.into());
    }
}
