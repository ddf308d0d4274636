//! What `offcopy rsync` prints and logs while it works, and when it has ended.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use offcopy_core::{Action, Event, Itemized, Kind, Progress, Skip, SyncReport};

use super::format::{Change, Format, Mode, code, escaped, now};
use super::settings::Settings;
use super::stats::Stats;
use crate::console::{Console, describe};
use crate::remote::transfer::Way;
use crate::sync::records::Record;

const PROGRESS_EVERY: Duration = Duration::from_millis(500);

/// The formats of a command line, which are checked before anything changes.
pub struct Formats {
    /// `None` if changes are not printed.
    screen: Option<Format>,
    log: Format,
}

impl Formats {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        let asked = &settings.output;
        let implied = asked.verbose.max((asked.progress_flag && asked.progress < 2).into());
        let default = match (asked.itemize, asked.name.unwrap_or(implied)) {
            (0, 0) => None,
            (0, _) => Some("%n%L"),
            _ => Some("%i %n%L"),
        };
        let screen = asked.format.as_deref().or(default).filter(|_| !asked.quiet);
        let log = Format::parse(asked.log_format.as_deref().unwrap_or("%i %n%L"))?;
        Ok(Self { screen: screen.map(Format::parse).transpose()?, log })
    }
}

pub struct Output<'a> {
    pub console: &'a Console,
    settings: &'a Settings,
    formats: Formats,
    log: Option<Record>,
    shows_root: bool,
    stats: Stats,
    /// The latest progress, and when a line of it was last shown.
    progress: Mutex<(Progress, Duration)>,
}

impl<'a> Output<'a> {
    pub fn new(
        console: &'a Console,
        settings: &'a Settings,
        formats: Formats,
        log: Option<Record>,
    ) -> Self {
        let (stats, progress) = Default::default();
        Self { console, settings, formats, log, shows_root: settings.shows_root(), stats, progress }
    }

    fn stats_level(&self) -> u8 {
        let asked = &self.settings.output;
        if asked.quiet { 0 } else { asked.stats.unwrap_or(asked.verbose.min(1)) }
    }

    /// 1 for a line after each file, and 2 for one line about the whole job.
    fn progress_level(&self) -> u8 {
        let asked = &self.settings.output;
        let is_off = asked.quiet || self.settings.sync.dry_run;
        if is_off { 0 } else { asked.progress.max(asked.progress_flag.into()) }
    }

    fn shows_non_regular(&self) -> bool {
        self.settings.output.non_regular != Some(0)
    }

    /// Whether the engine has to give an account of every entry.
    pub fn needs_items(&self) -> bool {
        let kept = &self.settings.sync.attributes;
        let skips_types = kept.no_links || kept.no_devices || kept.no_specials;
        self.formats.screen.is_some()
            || self.log.is_some()
            || self.stats_level() + self.progress_level() > 0
            || skips_types && self.shows_non_regular() && !self.settings.output.quiet
            || matches!(self.settings.far, Some((Way::Pull, _)))
                && !self.settings.takes_directories()
    }

    pub fn skip_directory(&self, path: &Path) {
        self.inform(&format!("skipping directory {}", escaped(path)));
    }

    /// Prints a line that is no error, and logs it.
    pub fn inform(&self, line: &str) {
        self.log(line);
        if !self.settings.output.quiet {
            self.console.print(line);
        }
    }

    pub fn complain(&self, message: &str) {
        self.log(message);
        self.console.complain(message);
    }

    fn log(&self, line: &str) {
        if let Some(log) = &self.log {
            log.add(format!("{} [{}] {line}\n", now(), std::process::id()).as_bytes());
        }
    }

    pub fn begin(&self) {
        let asked = &self.settings.output;
        let implied = asked.verbose.max(asked.progress_flag.into());
        self.log("building file list");
        if asked.file_list.unwrap_or(implied) > 0 && self.settings.recurses() && !asked.quiet {
            self.console.print("sending incremental file list");
        }
    }

    pub fn show(&self, event: &Event<'_>) {
        match *event {
            Event::Itemized(item) if self.shows_root && item.path != Path::new(".") => {
                let (path, mut item) = (Path::new("/").join(item.path), *item);
                item.path = &path;
                self.show_item(&item);
            }
            Event::Itemized(item) => self.show_item(item),
            Event::Changed {
                path,
                kind,
                change: offcopy_core::Change::Delete,
                is_in_the_way: false,
                ..
            } => {
                self.show_deletion(path, kind);
            }
            Event::Changed { path, change: offcopy_core::Change::Create, .. }
                if path == Path::new(".") =>
            {
                let destination =
                    self.settings.operands.last().map(|it| Path::new(it).components().as_path());
                if let Some(destination) = destination.filter(|_| self.formats.screen.is_some()) {
                    self.inform(&format!("created directory {}", escaped(destination)));
                }
            }
            Event::Progress(now) => self.show_progress(now),
            Event::Failed(error) => self.complain(&describe(error)),
            // `--copy-dest` asks for nothing but copies.
            Event::Notice(notice) if notice.kind() == "clone-dest" && self.settings.copies_dest => {
            }
            Event::Notice(_) if self.settings.output.quiet => {}
            _ => self.console.show(event),
        }
    }

    fn show_item(&self, item: &Itemized<'_>) {
        let (asked, flags) = (&self.settings.output, &self.settings.sync);
        if matches!(item.action, Action::Skipped(Skip::Kind)) && item.metadata.is_dir() {
            return self.skip_directory(item.path);
        }
        let is_transfer = self.stats.add(item);
        match item.action {
            Action::Skipped(Skip::Kind) if self.shows_non_regular() => {
                return self
                    .inform(&format!("skipping non-regular file \"{}\"", escaped(item.path)));
            }
            Action::Skipped(Skip::UnsafeLink)
                if self.formats.screen.is_some() && asked.verbose > 0 =>
            {
                let (path, target) =
                    (escaped(item.path), escaped(item.link_target.unwrap_or("".as_ref())));
                return self.inform(&format!("ignoring unsafe symlink \"{path}\" -> \"{target}\""));
            }
            Action::Skipped(_) => return,
            _ => {}
        }
        let (keeps_times, keeps_link_times) =
            (!flags.attributes.no_times, !flags.attributes.omit_link_times);
        let code = code(item, Mode { checksum: flags.checksum, keeps_times, keeps_link_times });
        let is_change = !code.ends_with(' ') || matches!(item.action, Action::Linked(_));
        let is_touched = item.metadata.is_dir() && item.differences.is_some_and(|it| it.time);
        let is_shown = |format: &&Format| match format.has('i') {
            true => is_change || asked.itemize > 1 || asked.verbose > 1,
            false => is_change && (item.action != Action::Kept || is_touched),
        };
        if is_change && self.log.is_some() && is_shown(&&self.formats.log) {
            self.log(&self.formats.log.render(Change::Synced(item, &code)));
        }
        let name = self
            .formats
            .screen
            .as_ref()
            .filter(is_shown)
            .map(|it| it.render(Change::Synced(item, &code)));
        let progress = (is_transfer && self.progress_level() == 1).then(|| {
            let now = self.progress.lock().unwrap_or_else(PoisonError::into_inner).0;
            self.stats.progress(
                (item.metadata.size, item.metadata.size),
                &now,
                asked.human_readable,
            )
        });
        let lines: Vec<_> = name.into_iter().chain(progress).collect();
        (!lines.is_empty()).then(|| self.console.print(&lines.join("\n")));
    }

    fn show_deletion(&self, path: &Path, kind: Kind) {
        let asked = &self.settings.output;
        self.stats.deleted.add(kind);
        let line = |format: Option<&Format>| match format.filter(|it| it.has('i') || it.has('o')) {
            Some(format) => format.render(Change::Deleted(path, kind)),
            None => format!(
                "deleting {}{}",
                escaped(path),
                if kind == Kind::Directory { "/" } else { "" }
            ),
        };
        self.log.as_ref().inspect(|_| self.log(&line(Some(&self.formats.log))));
        let has_format = asked.itemize > 0 || asked.format.is_some();
        if (has_format || asked.deletions.unwrap_or(asked.verbose) > 0) && !asked.quiet {
            self.console.print(&line(self.formats.screen.as_ref()));
        }
    }

    /// Many files are in flight at once, so between the lines of files this is about them all.
    fn show_progress(&self, now: Progress) {
        self.console.progress(&now);
        let mut last = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        last.0 = now;
        let is_wanted =
            self.progress_level() > 1 || self.progress_level() == 1 && now.bytes_left > 0;
        if is_wanted && now.elapsed >= last.1 + PROGRESS_EVERY {
            last.1 = now.elapsed;
            self.console.print_passing(&self.whole_progress(&now));
        }
    }

    /// Files that have not been opened yet are taken to be like those that have.
    fn whole_progress(&self, now: &Progress) -> String {
        let done = now.bytes.total();
        let unopened = (done / now.files.max(1)).saturating_mul(now.entries_left);
        let all = done.saturating_add(now.bytes_left.max(if now.files > 0 { unopened } else { 0 }));
        self.stats.progress((done, all), now, self.settings.output.human_readable)
    }

    /// Prints the statistics. `ending` is the last line, for a status other than 0.
    pub fn finish(&self, synced: &SyncReport, ending: Option<&str>) {
        let (level, is_dry) = (self.settings.output.human_readable, self.settings.sync.dry_run);
        if self.progress_level() > 1 {
            self.console.print(&self.whole_progress(&synced.report.progress));
        }
        if self.stats_level() > 1 {
            self.stats.lines(synced, level).iter().for_each(|line| self.inform(line));
        }
        let summary = self.stats.summary(synced, level, is_dry);
        summary.iter().for_each(|line| self.log(line));
        if self.stats_level() > 0 {
            self.console.print(&format!("\n{}", summary.join("\n")));
        }
        if let Some(ending) = ending {
            self.log(ending);
            self.console.say(ending);
        }
    }

    /// The error is a message.
    pub fn close(self) -> Result<(), String> {
        self.log.map_or(Ok(()), Record::close)
    }
}
