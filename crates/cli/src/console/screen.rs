//! Standard output, standard error and the progress display, kept from writing over each other.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use offcopy_core::Progress;
use offcopy_core::unstable::team::Team;

use super::progress::Display;
use crate::stdio;

/// Output that is not for a terminal is written in pieces of about this size.
const BUFFER: usize = 32 << 10;

pub struct Screen {
    display: Option<Display>,
    /// Standard output that has not been written yet.
    pending: Vec<u8>,
    stdout_is_terminal: Option<bool>,
    pub write_error: Option<io::Error>,
    /// The notices that have been shown, for `--json`.
    pub notices: Vec<serde_json::Value>,
    /// Set on a rank whose output the leader prints.
    relay: Option<Arc<Team>>,
}

impl Screen {
    pub fn new(display: Option<Display>, relay: Option<Arc<Team>>) -> Self {
        let stdout_is_terminal = relay.as_ref().map(|_| false);
        let (pending, write_error, notices) = Default::default();
        Self { display, pending, stdout_is_terminal, write_error, notices, relay }
    }

    /// Adds a line to standard output.
    pub fn print(&mut self, line: &str) {
        self.pending.extend_from_slice(line.as_bytes());
        self.pending.push(b'\n');
        if *self.stdout_is_terminal.get_or_insert_with(|| io::stdout().is_terminal())
            || self.pending.len() >= BUFFER
        {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        self.say("");
    }

    /// Writes the pending output, and then `text` on standard error.
    pub fn say(&mut self, text: &str) {
        if let Some(team) = &self.relay {
            if !self.pending.is_empty() || !text.is_empty() {
                team.note(&(std::mem::take(&mut self.pending), String::from(text)));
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

    /// Brings the output and the display up to date.
    pub fn show_progress(&mut self, progress: Option<Progress>) {
        if !self.pending.is_empty() {
            self.flush();
        }
        self.display.iter_mut().zip(progress).for_each(|(display, now)| display.update(&now));
    }

    /// On the leader, prints what the other ranks have sent.
    pub fn show_relayed(&mut self, team: &Team) {
        for (output, message) in team.take_notes::<(Vec<u8>, String)>() {
            self.pending.extend(output);
            if !message.is_empty() {
                self.say(&message);
            }
        }
    }
}
