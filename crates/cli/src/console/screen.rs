//! Standard output, standard error and the progress display, kept from writing over each other.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use offcopy_core::Progress;
use offcopy_team::Team;
use serde_json::Value;

use super::progress::Display;
use crate::stdio;

/// Output that is not for a terminal is written in pieces of about this size.
const BUFFER: usize = 32 << 10;
/// The kind of notice that is given for each file, and for how many it is shown.
pub const GREW: &str = "grew";
const MOST_GROWN: usize = 100;

/// What a rank sends the leader: standard output, standard error, and the JSON of the notice if
/// that is what the latter is.
type Relayed = (Vec<u8>, String, Option<String>);

pub struct Screen {
    display: Option<Display>,
    /// Standard output that has not been written yet.
    pending: Vec<u8>,
    is_line_open: bool,
    stdout_is_terminal: Option<bool>,
    pub write_error: Option<io::Error>,
    /// The notices that have been shown, for `--json`.
    pub notices: Vec<Value>,
    /// Set on a rank whose output the leader prints.
    relay: Option<Arc<Team>>,
}

impl Screen {
    pub fn new(display: Option<Display>, relay: Option<Arc<Team>>) -> Self {
        let stdout_is_terminal = relay.as_ref().map(|_| false);
        let (pending, is_line_open, write_error, notices) = Default::default();
        Self { display, pending, is_line_open, stdout_is_terminal, write_error, notices, relay }
    }

    /// Adds a line to standard output.
    pub fn print(&mut self, line: &str) {
        if std::mem::take(&mut self.is_line_open) && !line.starts_with('\r') {
            self.pending.push(b'\n');
        }
        self.pending.extend_from_slice(line.as_bytes());
        self.pending.push(b'\n');
        if *self.stdout_is_terminal.get_or_insert_with(|| io::stdout().is_terminal())
            || self.pending.len() >= BUFFER
        {
            self.flush();
        }
    }

    /// Adds text to standard output, without ending the line.
    pub fn print_passing(&mut self, text: &str) {
        self.pending.extend_from_slice(text.as_bytes());
        self.is_line_open = true;
        self.flush();
    }

    pub fn flush(&mut self) {
        self.say("");
    }

    /// Writes the pending output, and then `text` on standard error.
    pub fn say(&mut self, text: &str) {
        if let Some(team) = &self.relay {
            if !self.pending.is_empty() || !text.is_empty() {
                let relayed: Relayed = (std::mem::take(&mut self.pending), text.into(), None);
                team.send_output(&relayed);
            }
            return;
        }
        self.display.iter_mut().for_each(Display::clear);
        if self.write_error.is_none() {
            self.write_error = stdio::print(&self.pending).err();
        }
        self.pending.clear();
        stdio::say(text);
    }

    /// Says `line` and keeps `json`, unless a notice of that kind has been shown. Each rank finds
    /// out for itself what the destination lacks, so the leader may hear of it from all.
    pub fn notice(&mut self, line: &str, json: Value) {
        if let Some(team) = &self.relay {
            let relayed: Relayed = (Vec::new(), line.into(), Some(json.to_string()));
            team.send_output(&relayed);
        } else if self.notices.iter().filter(|shown| shown["kind"] == json["kind"]).count()
            < if json["kind"] == GREW { MOST_GROWN } else { 1 }
        {
            self.say(line);
            self.notices.push(json);
        }
    }

    /// Brings the output and the display up to date.
    pub fn show_progress(&mut self, progress: Option<Progress>) {
        if !self.pending.is_empty() {
            self.flush();
        }
        self.display.iter_mut().zip(progress).for_each(|(display, now)| display.update(&now));
    }

    /// On the leader, prints what the other ranks have sent.
    pub fn show_relayed(&mut self, team: &Team) {
        for (output, message, notice) in team.take_output::<Relayed>() {
            self.pending.extend(output);
            if let Some(json) = notice.and_then(|json| json.parse().ok()) {
                self.notice(&message, json);
            } else if !message.is_empty() {
                self.say(&message);
            }
        }
    }
}
