//! `offcopy cp`.

mod flags;
mod hint;
mod settings;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use flags::{Flags, SYNTAX};
use offcopy_core::{
    Conflict, Entry, Error, Event, Follow, Identity, Keep, Kind, Operation, Policy, Resolution,
    Timestamp, Verdict,
};
use settings::Settings;

use super::messages::{self, Tool};
use super::overwrite::Overwrite;
use super::parents::Parents;
use super::selinux::{self, Relabel};
use super::targets::Pair;
use super::{Exit, conclude};
use crate::console::{Console, Extra};
use crate::quote::quoted;
use crate::{FAILURE, Invocation};

pub fn define() -> clap::Command {
    SYNTAX.define()
}

pub fn run(invocation: Invocation) -> u8 {
    conclude(&invocation, || copy(&invocation))
}

fn copy(invocation: &Invocation) -> Result<u8, Exit> {
    let mut flags = Flags::default();
    let parsed = SYNTAX.parse(invocation, |given| flags.take(invocation, given))?;
    let Settings { options, preserve, follow, mut rules } = Settings::resolve(&flags)?;
    let whole_paths = flags.targets.whole_paths;
    invocation.refuse_questions(flags.interactive).map_err(Exit::Misuse)?;
    flags.targets.candidate(&parsed.operands).inspect(|path| invocation.refresh(path.as_ref()));
    let (mut pairs, directory) = match invocation.follows() {
        true => Default::default(),
        false => std::mem::take(&mut flags.targets).pair(parsed.operands)?,
    };
    if let ([pair], None, true) = (&mut pairs[..], &directory, flags.force) {
        settings::turn_self_copy_into_backup(pair, &mut rules);
    }

    flags.context.as_deref().map_or(Ok(()), selinux::create_with)?;
    let relabel = Relabel::new(flags.default_context);
    let console = &Console::new(invocation, &parsed.shared);
    let attributes = &flags.attributes;
    let default_modes = attributes.mode_refused && !attributes.mode;
    let mut parents = Parents::new(default_modes, attributes.mode || attributes.ownership);
    let mut errors = Vec::new();
    if let (Some(directory), true) = (&directory, whole_paths) {
        pairs.iter().for_each(|pair| invocation.refresh(&pair.1));
        pairs.retain(|pair| parents.make(&pair.0, directory).map_err(|e| errors.push(e)).is_ok());
        let is_below = |path: &&Path| *path != directory && path.starts_with(directory);
        let above = pairs.iter().flat_map(|pair| pair.1.ancestors().skip(1).take_while(is_below));
        above
            .filter(|path| path.file_name().is_some())
            .for_each(|path| relabel.add(|| path.into()));
    }
    let pairs = invocation.share_pairs(pairs);
    let overwrite = Overwrite::new(console, rules, &pairs);
    let sources = Mutex::default();
    let copy = Copy {
        console,
        flags: &flags,
        follow,
        overwrite,
        parents,
        relabel,
        sources,
        pairs: &pairs,
    };
    errors.iter().for_each(|error| copy.show_failure(error));
    if invocation.rank.is_some() {
        // Another rank may copy these sources, and would not know which parents to announce.
        pairs.iter().for_each(|pair| copy.announce_parents(&pair.0));
    }

    let listener = |event: &Event<'_>| copy.show(event);
    let job = console.job().ordered(copy.overwrite.needs_order()).policy(&copy).on_event(&listener);
    let job = console.enlist(job.bandwidth(flags.bwlimit));
    let mut report = job.copy_all(pairs.iter().map(|pair| (&pair.0, &pair.1)), &options);
    if whole_paths && report.stopped.is_none() {
        let (job, preserve) = (console.job().ordered(true), preserve.xattrs(Keep::No).links(false));
        let late = copy.parents.finish(&job, preserve, attributes.mode, flags.fsync);
        errors.extend(late.into_iter().inspect(|error| copy.show_failure(error)));
    }
    copy.relabel.entries(console);
    report.error_count += errors.len() as u64;
    report.errors.extend(errors);
    hint::suggest_sync(console, &report, &flags, follow, &pairs);
    let status = console.finish(&report, Extra::default());
    Ok(if copy.overwrite.was_declined() { FAILURE } else { status })
}

/// Identifies an operand: its inode, the inode of its directory, and its name. The inode's time of
/// change tells it from another that has the same number.
type Source = ((Identity, Timestamp), Option<Identity>, OsString);

/// The policy and the listener of one `cp`.
struct Copy<'a> {
    console: &'a Console,
    flags: &'a Flags,
    follow: Follow,
    overwrite: Overwrite<'a>,
    parents: Parents,
    pairs: &'a [Pair],
    relabel: Relabel,
    sources: Mutex<HashMap<Source, PathBuf>>,
}

impl Copy<'_> {
    fn show(&self, event: &Event<'_>) {
        let flags = self.flags;
        match event {
            Event::Copying { source, destination, kind, backup, .. } => {
                if destination.depth() == 0 && self.overwrite.has_shared_destinations() {
                    self.overwrite.set_created(destination.path(), true);
                }
                // A hard link's label is its source's.
                if !flags.link || *kind == Kind::Directory {
                    self.relabel.add(|| destination.path());
                }
                if flags.verbose {
                    let backup = backup.as_ref().filter(|_| *kind != Kind::Directory);
                    self.console.print(&messages::arrow(source, destination, backup));
                }
            }
            Event::Restored { backup, destination, .. } if flags.verbose => {
                self.console.print(&(messages::arrow(backup, destination, None) + " (unbackup)"));
            }
            Event::Copied { bytes, .. } if flags.debug => {
                self.console.print(&messages::steps_taken(bytes, flags.reflink, flags.sparse));
            }
            Event::Removed { entry, kind, .. } if flags.verbose => {
                self.console.print(&messages::removed(entry, *kind));
            }
            Event::Failed(error) => {
                self.forget_destination(error);
                self.forget_directory(error);
                self.show_failure(error);
            }
            Event::Warning(error) => {
                let unsupported = matches!(error.errno(), libc::EOPNOTSUPP | libc::ENODATA);
                if flags.attributes_only || !(flags.attributes.quiet || unsupported) {
                    self.show_failure(error);
                }
            }
            _ => self.console.show(event),
        }
    }

    /// Unmarks a destination that could not be made, so that a later operand may take its name.
    fn forget_destination(&self, error: &Error) {
        use Operation::{Create, MakeLink, MakeSymlink, Open};
        let destination = match error.operation() {
            _ if !self.overwrite.has_shared_destinations() => None,
            Open => self.pairs.iter().find(|pair| pair.0 == error.path()).map(|pair| &*pair.1),
            Create | MakeLink | MakeSymlink => error.destination().or(Some(error.path())),
            _ => None,
        };
        destination.inspect(|&path| self.overwrite.set_created(path.into(), false));
    }

    fn show_failure(&self, error: &Error) {
        self.announce_parents(error.path());
        Tool::Copy.complain(self.console, error);
    }

    fn announce_parents(&self, source: &Path) {
        if self.flags.verbose {
            self.parents
                .take_announcements(source)
                .iter()
                .for_each(|line| self.console.print(line));
        }
    }

    /// A directory that was refused is not a repeat when it is named again.
    fn forget_directory(&self, error: &Error) {
        if let Ok(mut seen) = self.sources.lock() {
            seen.retain(|(_, parent, _), path| parent.is_some() || path != error.path());
        }
    }

    fn is_repeated(&self, source: &Entry<'_>, kind: Kind) -> bool {
        let is_dir = kind == Kind::Directory;
        if !self.overwrite.has_shared_destinations() || !is_dir && self.overwrite.has_backups() {
            return false;
        }
        let Ok(own) = source.metadata(self.follow != Follow::Never) else { return false };
        let parent = source.sibling_metadata(".".as_ref(), true).ok().filter(|_| !is_dir);
        let key = (
            (own.identity, own.changed),
            parent.map(|parent| parent.identity),
            source.file_name().into(),
        );
        self.sources.lock().is_ok_and(|mut seen| seen.insert(key, source.path()).is_some())
    }
}

impl Policy for Copy<'_> {
    fn filter(&self, source: &Entry<'_>, kind: Kind) -> Verdict {
        if source.depth() == 0 {
            self.announce_parents(&source.path());
            if self.is_repeated(source, kind) {
                let what = if kind == Kind::Directory { "directory" } else { "file" };
                let path = quoted(source.path());
                self.console
                    .complain(&format!("warning: source {what} {path} specified more than once"));
                return Verdict::Skip;
            }
        }
        Verdict::Proceed
    }

    fn conflict(&self, conflict: &Conflict<'_>) -> Resolution {
        let resolution = self.overwrite.resolve(conflict);
        if conflict.source_metadata.is_dir() && matches!(resolution, Resolution::Overwrite) {
            self.relabel.add(|| conflict.destination.path());
        }
        resolution
    }
}
