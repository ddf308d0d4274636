//! The progress display: one line on standard error, redrawn on a terminal and repeated elsewhere.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use offcopy_core::Progress;
use rustix::{process, termios};

use super::units::{clock, count, size};
use crate::shared::When;

/// A job that ends sooner needs no display.
const DELAY: Duration = Duration::from_secs(1);
const ON_TERMINAL_EVERY: Duration = Duration::from_millis(90);
const IN_LOG_EVERY: Duration = Duration::from_secs(1);
/// Rates are averaged over this long. Longer is steadier and slower to follow a change.
const RATE_SPAN: Duration = Duration::from_secs(8);

pub struct Display {
    on_terminal: bool,
    due: Duration,
    drawn: bool,
    recent: VecDeque<Progress>,
}

impl Display {
    pub fn new(when: When) -> Option<Self> {
        let on_terminal = when != When::Never
            && io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let due = if when == When::Always { Duration::ZERO } else { DELAY };
        let recent = VecDeque::from([Progress::default()]);
        (on_terminal || when == When::Always).then_some(Self {
            on_terminal,
            due,
            drawn: false,
            recent,
        })
    }

    pub fn update(&mut self, now: &Progress) {
        if now.elapsed < self.due {
            return;
        }
        self.due = now.elapsed + if self.on_terminal { ON_TERMINAL_EVERY } else { IN_LOG_EVERY };
        while self.recent.get(1).is_some_and(|next| next.elapsed + RATE_SPAN < now.elapsed) {
            self.recent.pop_front();
        }
        let mut line = line(&self.recent[0], now);
        self.recent.push_back(*now);
        if !self.on_terminal {
            line.push('\n');
        } else if termios::tcgetpgrp(io::stderr()).is_ok_and(|group| group != process::getpgrp()) {
            // A background job must not draw over the shell.
            return;
        } else {
            let columns = termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
            line.truncate(usize::from(if columns == 0 { 80 } else { columns }) - 1);
            line = format!("\r{line}\x1b[K");
            self.drawn = true;
        }
        let _ = io::stderr().write_all(line.as_bytes());
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.drawn) {
            let _ = io::stderr().write_all(b"\r\x1b[K");
        }
    }
}

fn line(before: &Progress, now: &Progress) -> String {
    let span = now.elapsed.saturating_sub(before.elapsed).as_secs_f64().max(0.001);
    let rate = |of: fn(&Progress) -> u64| of(now).saturating_sub(of(before)) as f64 / span;
    let (file_rate, byte_rate) = (rate(|at| at.files), rate(|at| at.bytes.total()));
    let mut parts = Vec::new();
    if now.files + now.entries_left > 1 {
        let all = count(now.files + now.entries_left, "file", "files");
        let so_far = count(now.files, "of", "of");
        parts.push(format!("{so_far} {}{all}", if now.total_known { "" } else { "at least " }));
    }
    // One file in progress is the last lead of its job, and its size is the total.
    let is_last = now.entries_left <= 1 && now.bytes_left > 0;
    let done = now.bytes.total();
    match (done, is_last) {
        (0, false) => parts.push(format!("{file_rate:.0} files/s")),
        (_, true) => parts.push(format!("{} of {}", size(done), size(done + now.bytes_left))),
        (_, false) => parts.push(size(done)),
    }
    if done > 0 {
        parts.push(format!("{}/s", size(byte_rate as u64)));
    }
    let seconds = |left: u64, rate: f64| (rate > 0.0).then(|| left as f64 / rate);
    let by_files = seconds(now.entries_left, file_rate).filter(|_| !is_last);
    let left = match (by_files, seconds(now.bytes_left, byte_rate)) {
        (Some(by_files), by_bytes) => Some(by_files.max(by_bytes.unwrap_or(0.0))),
        (None, by_bytes) => by_bytes.filter(|_| is_last),
    };
    let left = left.and_then(|left| Duration::try_from_secs_f64(left.ceil()).ok());
    if let Some(left) = left.filter(|_| now.total_known || is_last) {
        parts.push(format!("{} left", clock(left)));
    }
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_two_seconds(files: u64, entries_left: u64, bytes: (u64, u64), known: bool) -> String {
        let mut now = Progress::default();
        (now.files, now.entries_left, now.total_known) = (files, entries_left, known);
        (now.bytes.streamed, now.bytes_left) = (bytes.0 << 20, bytes.1 << 20);
        now.elapsed = Duration::from_secs(2);
        line(&Progress::default(), &now)
    }

    #[test]
    fn time_left_appears_once_the_total_is_known() {
        let line = |known| after_two_seconds(1000, 4000, (20, 1), known);
        assert_eq!(line(false), "1,000 of at least 5,000 files, 20.0 MiB, 10.0 MiB/s");
        assert_eq!(line(true), "1,000 of 5,000 files, 20.0 MiB, 10.0 MiB/s, 0:08 left");
    }

    #[test]
    fn one_large_file_counts_bytes_and_a_removal_counts_files() {
        let large = after_two_seconds(0, 1, (20, 900), false);
        assert_eq!(large, "20.0 MiB of 920.0 MiB, 10.0 MiB/s, 1:30 left");
        let removal = after_two_seconds(100, 100, (0, 0), true);
        assert_eq!(removal, "100 of 200 files, 50 files/s, 0:02 left");
    }
}
