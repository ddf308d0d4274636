//! What `cp` and `mv` do about a destination that exists: skip, ask, back up or refuse.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offcopy_core::unstable::sys;
use offcopy_core::{Cause, Conflict, Entry, Error, Kind, Metadata, Operation, Resolution};

use super::Exit;
use super::backup::Backup;
use super::getopt::choose;
use super::messages::{mode_letters, os_cause};
use super::same_file::{Finding, Plan, examine};
use super::targets::Pair;
use crate::console::Console;
use crate::quote::quoted;

/// Which destinations may be replaced.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Update {
    #[default]
    All,
    None,
    NoneFail,
    Older,
}

impl Update {
    pub fn parse(word: Option<&OsStr>) -> Result<Self, Exit> {
        const CHOICES: &[(&[&str], Update)] = &[
            (&["all"], Update::All),
            (&["none"], Update::None),
            (&["none-fail"], Update::NoneFail),
            (&["older"], Update::Older),
        ];
        word.map_or(Ok(Self::Older), |word| choose(word, "--update", CHOICES))
    }

    pub fn replaces_nothing(self) -> bool {
        matches!(self, Self::None | Self::NoneFail)
    }
}

/// When the user is asked before a destination is replaced.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Ask {
    #[default]
    Never,
    /// If it is not writable and there is a terminal to answer on.
    IfProtected,
    Always,
}

#[derive(Default)]
pub struct Rules {
    pub plan: Plan,
    pub update: Update,
    pub ask: Ask,
    pub backup: Option<Backup>,
    pub force: bool,
    pub exchange: bool,
    pub debug: bool,
    pub keeps_times: bool,
    pub reads_special_files: bool,
    pub follows_directory_links: bool,
}

pub struct Overwrite<'a> {
    console: &'a Console,
    rules: Rules,
    /// The operands' destinations that have been written, if any two share a name.
    created: Option<Mutex<HashSet<PathBuf>>>,
    declined: AtomicBool,
}

impl<'a> Overwrite<'a> {
    pub fn new(console: &'a Console, rules: Rules, pairs: &[Pair]) -> Self {
        let distinct = || pairs.iter().map(|pair| &pair.1).collect::<HashSet<_>>().len();
        let created = (pairs.len() > 1 && distinct() < pairs.len()).then(Mutex::default);
        Self { console, rules, created, declined: false.into() }
    }

    /// Whether questions or backups make the order of entries matter.
    pub fn needs_order(&self) -> bool {
        self.rules.ask == Ask::Always || self.has_backups()
    }

    pub fn has_backups(&self) -> bool {
        self.rules.backup.is_some()
    }

    pub fn has_shared_destinations(&self) -> bool {
        self.created.is_some()
    }

    /// Whether the user said no to something, which makes the exit status a failure.
    pub fn was_declined(&self) -> bool {
        self.declined.load(Relaxed)
    }

    /// Notes that an operand's destination has been written, or that writing it failed.
    pub fn set_created(&self, destination: PathBuf, created: bool) {
        if let Some(Ok(mut all)) = self.created.as_ref().map(Mutex::lock) {
            let _ = if created { all.insert(destination) } else { all.remove(&destination) };
        }
    }

    fn was_created(&self, destination: &Entry<'_>) -> bool {
        let all = self.created.as_ref().and_then(|all| all.lock().ok());
        destination.depth() == 0 && all.is_some_and(|all| all.contains(&destination.path()))
    }

    pub fn resolve(&self, conflict: &Conflict<'_>) -> Resolution {
        self.decide(conflict).unwrap_or_else(Resolution::Fail)
    }

    fn error(&self, conflict: &Conflict<'_>, cause: Cause) -> Error {
        let operation = if self.rules.plan.moves { Operation::Rename } else { Operation::Copy };
        Error::new(operation, conflict.source.path(), cause)
            .with_destination(conflict.destination.path())
    }

    fn decide(&self, conflict: &Conflict<'_>) -> Result<Resolution, Error> {
        let Rules { plan, update, .. } = self.rules;
        let (source, destination) = (&conflict.source, &conflict.destination);
        let refuse = |message| Err(self.error(conflict, Cause::Refused(message)));
        let (from, to) = (|| quoted(source.path()), || quoted(destination.path()));
        let through_new_link =
            || refuse(format!("will not copy {} through just-created symlink {}", from(), to()));
        let Some(seen) = self.look_at_destination(conflict)? else {
            return if self.was_created(destination) {
                through_new_link()
            } else {
                Ok(Resolution::Overwrite)
            };
        };
        let finding = if update.replaces_nothing() {
            Finding::Harmless
        } else {
            examine(conflict, &seen, plan)
        };
        if let Finding::Same = finding {
            return Err(self.error(conflict, Cause::SameFile));
        }
        let is_dir = conflict.source_metadata.is_dir();
        if is_dir
            && update == Update::None
            && seen.is_same_file(&conflict.source_metadata)
            && !plan.moves
        {
            return Ok(Resolution::Skip);
        }
        if update == Update::Older && !is_dir && !self.is_newer(&conflict.source_metadata, &seen) {
            return Ok(self.skip(destination, Resolution::UpToDate));
        }
        if plan.moves || !is_dir {
            match update {
                Update::None => return Ok(self.skip(destination, Resolution::Skip)),
                Update::NoneFail => return refuse(format!("not replacing {}", to())),
                _ if !self.user_agrees(destination, &seen) => {
                    self.declined.store(true, Relaxed);
                    return Ok(self.skip(destination, Resolution::Skip));
                }
                _ => {}
            }
        }
        if let Finding::NothingToDo = finding {
            return Ok(Resolution::Skip);
        }
        let backup = self.rules.backup.as_ref();
        if is_dir != seen.is_dir() && backup.is_none() && !self.rules.exchange {
            let cause = if is_dir { Cause::DirectoryOverFile } else { Cause::FileOverDirectory };
            return Err(self.error(conflict, cause));
        }
        let loses_nothing = self.rules.exchange || backup.is_some_and(Backup::is_numbered);
        if !seen.is_dir() && !loses_nothing && self.was_created(destination) {
            return match seen.identity == conflict.destination_metadata.identity {
                true => refuse(format!("will not overwrite just-created {} with {}", to(), from())),
                false => through_new_link(),
            };
        }
        let is_dot = source.file_name() == "." || source.file_name() == "..";
        match backup {
            Some(backup) if !is_dot && (plan.moves || !seen.is_dir()) => {
                self.back_up(conflict, backup)
            }
            _ if plan.unlinks_first && !seen.is_dir() => Ok(Resolution::Unlink),
            _ => Ok(Resolution::Overwrite),
        }
    }

    /// The destination's target if the command would write through it; `None` if there is none.
    fn look_at_destination(&self, conflict: &Conflict<'_>) -> Result<Option<Metadata>, Error> {
        let (plan, own) = (self.rules.plan, conflict.destination_metadata);
        let replaces =
            plan.moves || plan.hard_links || plan.symlinks || plan.backs_up || plan.unlinks_first;
        let goes_through = match conflict.source_metadata.kind {
            Kind::Directory => self.rules.follows_directory_links,
            Kind::Symlink => false,
            kind => !replaces && (kind == Kind::File || self.rules.reads_special_files),
        };
        if !own.is_symlink() || !goes_through {
            return Ok(Some(own));
        }
        match conflict.destination.metadata(true).map_err(os_cause) {
            Ok(target) => Ok(Some(target)),
            Err(_) if conflict.source_metadata.is_dir() => Ok(Some(own)),
            Err(Cause::Os(libc::ENOENT)) => Ok(None),
            Err(Cause::Os(libc::ELOOP)) if self.rules.force => Ok(None),
            Err(cause) => Err(Error::new(Operation::Stat, conflict.destination.path(), cause)),
        }
    }

    /// A filesystem with coarse times rounds a copy's time down, so that it looks older. The
    /// destination's own three times show how coarse its filesystem is.
    fn is_newer(&self, source: &Metadata, destination: &Metadata) -> bool {
        let times = [destination.accessed, destination.modified, destination.changed];
        let fits = |step: &u32| times.iter().all(|time| time.nanos.is_multiple_of(*step));
        let step = [1_000_000_000, 10_000_000, 1_000_000, 1000, 100].into_iter().find(fits);
        let mut modified = source.modified;
        if self.rules.keeps_times && source.identity.device != destination.identity.device {
            modified.nanos -= modified.nanos % step.unwrap_or(1);
        }
        modified > destination.modified
    }

    fn skip(&self, destination: &Entry<'_>, resolution: Resolution) -> Resolution {
        if self.rules.debug {
            self.console.print(&format!("skipped {}", quoted(destination.path())));
        }
        resolution
    }

    fn user_agrees(&self, destination: &Entry<'_>, seen: &Metadata) -> bool {
        let protected =
            || !seen.is_symlink() && !sys::is_root() && !destination.is_writable().unwrap_or(false);
        let protected = match self.rules.ask {
            Ask::Always => protected(),
            Ask::IfProtected if std::io::stdin().is_terminal() && protected() => true,
            _ => return true,
        };
        let (name, mode, letters) =
            (quoted(destination.path()), seen.mode, mode_letters(seen.mode));
        let overrides = self.rules.plan.moves || self.rules.plan.unlinks_first || self.rules.force;
        self.console.ask(&match (protected, overrides) {
            (false, _) => format!("overwrite {name}? "),
            (true, true) => format!("replace {name}, overriding mode {mode:04o} ({letters})? "),
            (true, false) => {
                format!("unwritable {name} (mode {mode:04o}, {letters}); try anyway? ")
            }
        })
    }

    fn back_up(&self, conflict: &Conflict<'_>, backup: &Backup) -> Result<Resolution, Error> {
        let Conflict { source, destination, .. } = conflict;
        let simple = backup.simple_name(destination.file_name());
        let is_source = |there: Metadata| there.identity == conflict.source_metadata.identity;
        let is_source = |follow| destination.sibling_metadata(&simple, follow).is_ok_and(is_source);
        if !backup.is_numbered()
            && source.file_name() == simple
            && (is_source(true) || is_source(false))
        {
            let verb = if self.rules.plan.moves { "moved" } else { "copied" };
            let (from, to) = (quoted(source.path()), quoted(destination.path()));
            let message = format!("backing up {to} might destroy source;  {from} not {verb}");
            return Err(self.error(conflict, Cause::Refused(message)));
        }
        let name = backup.name_for(destination.file_name(), || destination.sibling_names());
        name.map(Resolution::Backup)
            .map_err(|error| Error::new(Operation::Backup, destination.path(), os_cause(error)))
    }
}
