//! The progress display: one line on standard error, redrawn on a terminal and repeated elsewhere.

use std::io::{self, IsTerminal};
use std::time::Duration;

use offcopy_core::Progress;
use rustix::{process, termios};

use super::time_left::{Estimator, Pace, is_at_last_file};
use super::units::{clock, count, size};
use crate::shared::When;
use crate::stdio;

/// A job that ends sooner needs no display.
const DELAY: Duration = Duration::from_secs(1);
const ON_TERMINAL_EVERY: Duration = Duration::from_millis(90);
const IN_LOG_EVERY: Duration = Duration::from_secs(1);

pub struct Display {
    on_terminal: bool,
    due: Duration,
    drawn: bool,
    estimator: Estimator,
}

impl Display {
    pub fn new(when: When) -> Option<Self> {
        let on_terminal = when != When::Never
            && io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let due = if when == When::Always { Duration::ZERO } else { DELAY };
        let display = Self { on_terminal, due, drawn: false, estimator: Estimator::default() };
        (on_terminal || when == When::Always).then_some(display)
    }

    pub fn update(&mut self, now: &Progress) {
        let pace = self.estimator.observe(now);
        if now.elapsed < self.due {
            return;
        }
        self.due = now.elapsed + if self.on_terminal { ON_TERMINAL_EVERY } else { IN_LOG_EVERY };
        if !self.on_terminal {
            return stdio::say(&(line(now, pace, usize::MAX) + "\n"));
        }
        // A background job must not draw over the shell.
        if termios::tcgetpgrp(io::stderr()).is_ok_and(|group| group != process::getpgrp()) {
            return;
        }
        let columns = termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col);
        // Some terminals wrap as soon as the last column is written.
        let width = usize::from(if columns == 0 { 80 } else { columns }) - 1;
        stdio::say(&format!("\r{}\x1b[K", line(now, pace, width)));
        self.drawn = true;
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.drawn) {
            stdio::say("\r\x1b[K");
        }
    }
}

/// The fullest line that fits. Parts are left out whole, since half a number would mislead.
fn line(now: &Progress, pace: Pace, width: usize) -> String {
    let percent = |done: u64, left: u64| {
        format!("{}%", u128::from(done) * 100 / (u128::from(done) + u128::from(left)).max(1))
    };
    let (done, is_last) = (now.bytes.total(), is_at_last_file(now));
    let is_tree = now.files + now.entries_left > 1;
    let files = is_tree.then(|| {
        let all = count(now.files + now.entries_left, "file", "files");
        let bound = if now.total_known { "" } else { "at least " };
        format!("{} {bound}{all}", count(now.files, "of", "of"))
    });
    let bytes = match is_last {
        true => Some(format!("{} of {}", size(done), size(done + now.bytes_left))),
        false => (done > 0).then(|| size(done)),
    };
    let rate = Some(match pace.bytes_per_second > 0.0 || is_last {
        true => format!("{}/s", size(pace.bytes_per_second as u64)),
        false => format!("{:.0} files/s", pace.files_per_second),
    });
    let left = pace.left.map(|left| format!("{} left", clock(left)));
    let brief = Some(match (is_last, now.total_known) {
        (true, _) => percent(done, now.bytes_left),
        (false, true) => percent(now.files, now.entries_left),
        (false, false) => count(now.files, "file", "files"),
    });
    let main = if is_tree && !is_last { &files } else { &bytes };
    let choices: [&[&Option<String>]; 6] = [
        &[&files, &bytes, &rate, &left],
        &[main, &rate, &left],
        &[main, &left],
        &[&brief, &left],
        &[&left],
        &[&brief],
    ];
    let join = |parts: &[&Option<String>]| {
        parts.iter().filter_map(|part| part.as_deref()).collect::<Vec<_>>().join(", ")
    };
    choices.into_iter().map(join).find(|line| (1..=width).contains(&line.len())).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_two_seconds(
        files: u64,
        entries_left: u64,
        bytes: (u64, u64),
        known: bool,
    ) -> Progress {
        let mut now = Progress::default();
        (now.files, now.entries_left, now.total_known) = (files, entries_left, known);
        (now.bytes.streamed, now.bytes_left) = (bytes.0 << 20, bytes.1 << 20);
        now.elapsed = Duration::from_secs(2);
        now
    }

    fn shown(now: Progress, width: usize) -> String {
        line(&now, Estimator::default().observe(&now), width)
    }

    #[test]
    fn time_left_appears_once_the_total_is_known() {
        let line = |known| shown(after_two_seconds(1000, 4000, (20, 1), known), 79);
        assert_eq!(line(false), "1,000 of at least 5,000 files, 20.0 MiB, 10.0 MiB/s");
        assert_eq!(line(true), "1,000 of 5,000 files, 20.0 MiB, 10.0 MiB/s, 0:08 left");
    }

    #[test]
    fn one_large_file_counts_bytes_and_a_removal_counts_files() {
        let large = shown(after_two_seconds(0, 1, (20, 900), false), 79);
        assert_eq!(large, "20.0 MiB of 920.0 MiB, 10.0 MiB/s, 1:30 left");
        let removal = shown(after_two_seconds(100, 100, (0, 0), true), 79);
        assert_eq!(removal, "100 of 200 files, 50 files/s, 0:02 left");
    }

    #[test]
    fn a_sync_that_only_skips_has_a_rate_of_files() {
        let mut now = after_two_seconds(100, 100, (0, 0), true);
        now.bytes.skipped = 1 << 40;
        assert_eq!(shown(now, 79), "100 of 200 files, 1.0 TiB, 50 files/s, 0:02 left");
    }

    #[test]
    fn a_narrow_terminal_keeps_how_far_and_how_long() {
        let now = after_two_seconds(1000, 4000, (20, 1), true);
        let mut lines: Vec<_> = (0..53).rev().map(|width| shown(now, width)).collect();
        lines.dedup();
        let wanted = [
            "1,000 of 5,000 files, 10.0 MiB/s, 0:08 left",
            "1,000 of 5,000 files, 0:08 left",
            "20%, 0:08 left",
            "0:08 left",
            "20%",
            "",
        ];
        assert_eq!(lines, wanted);
    }
}
