//! `offcopy mv`.

use offcopy_core::{
    Cause, Conflict, Error, Event, Kind, MoveOptions, Operation, Policy, Resolution,
};

use super::backup::BackupFlags;
use super::getopt::{Given, Syntax};
use super::messages::{self, Tool};
use super::overwrite::{Ask, Overwrite, Rules, Update};
use super::same_file::Plan;
use super::selinux::Relabel;
use super::targets::Targets;
use super::{Exit, conclude};
use crate::console::{Console, Extra};
use crate::flags::flag;
use crate::quote::quoted;
use crate::{FAILURE, Invocation};

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Backup,
    Context,
    Debug,
    Exchange,
    Replace(Replace),
    NoCopy,
    NoTargetDirectory,
    StripSlashes,
    Suffix,
    TargetDirectory,
    Update,
    Verbose,
    Verify,
}

/// Of `-f`, `-i` and `-n`, the last one counts.
#[derive(Clone, Copy, PartialEq)]
enum Replace {
    Always,
    Ask,
    Never,
}

#[rustfmt::skip]
const SYNTAX: Syntax<Key> = Syntax {
    name: "mv",
    about: "Move files and trees, with the options of GNU mv",
    usages: &["[OPTION]... [-T] SOURCE DEST", "[OPTION]... SOURCE... DIRECTORY", "[OPTION]... -t DIRECTORY SOURCE..."],
    flags: &[
        flag(Key::Backup, "b", "backup", "Rename a destination before replacing it").may_take("CONTROL"),
        flag(Key::Context, "Z", "context", "Give what is moved the default SELinux context"),
        flag(Key::Debug, "", "debug", "Like -v, and say how each file's data went"),
        flag(Key::Exchange, "", "exchange", "Swap the source and the destination atomically"),
        flag(Key::Replace(Replace::Always), "f", "force", "Never ask before replacing a file"),
        flag(Key::Replace(Replace::Ask), "i", "interactive", "Ask before replacing a file"),
        flag(Key::Replace(Replace::Never), "n", "no-clobber", "Leave existing files alone"),
        flag(Key::NoCopy, "", "no-copy", "Fail instead of copying to another filesystem"),
        flag(Key::NoTargetDirectory, "T", "no-target-directory", "Rename to DEST even if that is a directory"),
        flag(Key::StripSlashes, "", "strip-trailing-slashes", "Ignore slashes at the end of each source"),
        flag(Key::Suffix, "S", "suffix", "Make backups, with this suffix instead of ~").takes("SUFFIX"),
        flag(Key::TargetDirectory, "t", "target-directory", "Move every operand into DIRECTORY").takes("DIRECTORY"),
        flag(Key::Update, "u", "update", "Replace which files: older (without a value), all, none or none-fail").may_take("WHICH"),
        flag(Key::Verbose, "v", "verbose", "Print each entry as it is moved"),
    ],
    extensions: &[
        flag(Key::Verify, "", "verify", "Read each copy back from storage before its source is removed"),
    ],
    notes: "Across filesystems a source is removed only after its copy is whole, durable and in place. What changed meanwhile stays, and is reported.\n\n\
        CONTROL is none, simple, numbered or existing (numbered if such a backup exists). The variables VERSION_CONTROL and SIMPLE_BACKUP_SUFFIX give the defaults.",
};

#[derive(Default)]
struct Flags {
    backup: BackupFlags,
    debug: bool,
    default_context: bool,
    exchange: bool,
    no_copy: bool,
    replace: Option<Replace>,
    targets: Targets,
    update: Update,
    verbose: bool,
    verify: bool,
}

impl Flags {
    fn take(&mut self, Given { key, value, .. }: Given<'_, Key>) -> Result<(), Exit> {
        match key {
            Key::Backup => self.backup.set_control(value),
            Key::Context => self.default_context = true,
            Key::Debug => (self.debug, self.verbose) = (true, true),
            Key::Exchange => self.exchange = true,
            Key::Replace(replace) => self.replace = Some(replace),
            Key::NoCopy => self.no_copy = true,
            Key::NoTargetDirectory => self.targets.never_directory = true,
            Key::StripSlashes => {
                (self.targets.strip_slashes, self.targets.strip_pair) = (true, true)
            }
            Key::Suffix => self.backup.set_suffix(value),
            Key::TargetDirectory => self.targets.set_directory(value)?,
            Key::Update => self.update = Update::parse(value)?,
            Key::Verbose => self.verbose = true,
            Key::Verify => self.verify = true,
        }
        Ok(())
    }

    fn rules(&self) -> Result<Rules, Exit> {
        let update = if self.replace == Some(Replace::Never) { Update::None } else { self.update };
        if self.backup.wanted && (self.exchange || update.replaces_nothing()) {
            let message = "cannot combine --backup with --exchange, -n, or --update=none-fail";
            return Err(Exit::Misuse(message.into()));
        }
        let backup = self.backup.resolve()?;
        let ask = match self.replace {
            None => Ask::IfProtected,
            Some(Replace::Ask) => Ask::Always,
            Some(_) => Ask::Never,
        };
        let plan = Plan { moves: true, backs_up: backup.is_some(), ..Plan::default() };
        let (exchange, debug) = (self.exchange, self.debug);
        Ok(Rules {
            plan,
            update,
            ask,
            backup,
            exchange,
            debug,
            keeps_times: true,
            ..Rules::default()
        })
    }
}

pub fn define() -> clap::Command {
    SYNTAX.define()
}

pub fn run(invocation: Invocation) -> u8 {
    conclude(&invocation, || {
        let mut flags = Flags::default();
        let parsed = SYNTAX.parse(&invocation, |given| flags.take(given))?;
        let (pairs, _) = std::mem::take(&mut flags.targets).pair(parsed.operands)?;
        let rules = flags.rules()?;
        let console = &Console::new(&invocation, &parsed.shared);
        let overwrite = Overwrite::new(console, rules, &pairs);
        let relabel = Relabel::new(flags.default_context);
        let moving = Move { console, flags: &flags, overwrite, relabel };
        let listener = |event: &Event<'_>| moving.show(event);
        // Questions and backups concern only operands, which are already moved one at a time.
        let job = console.job().policy(&moving).on_event(&listener);
        let options = MoveOptions::new()
            .rename_only(flags.no_copy)
            .exchange(flags.exchange)
            .drop_context(flags.default_context)
            .verify(flags.verify);
        let report = job.move_all(pairs, &options);
        moving.relabel.trees(console);
        let status = console.finish(&report, Extra::default());
        Ok(if moving.overwrite.was_declined() { FAILURE } else { status })
    })
}

/// The policy and the listener of one `mv`.
struct Move<'a> {
    console: &'a Console,
    flags: &'a Flags,
    overwrite: Overwrite<'a>,
    relabel: Relabel,
}

impl Move<'_> {
    fn show(&self, event: &Event<'_>) {
        if let Event::Renamed { destination, .. } | Event::Copying { destination, .. } = event
            && destination.depth() == 0
        {
            self.overwrite.set_created(destination.path(), true);
            self.relabel.add(|| destination.path());
        }
        match event {
            Event::Failed(error) => self.show_failure(error),
            Event::Warning(error) => {
                let is_xattr =
                    matches!(error.operation(), Operation::SetXattr | Operation::ReadXattr);
                if !(is_xattr && error.errno() == libc::EOPNOTSUPP) {
                    self.show_failure(error);
                }
            }
            Event::Progress(_) | Event::Notice(_) => self.console.show(event),
            _ if self.flags.verbose => {
                self.describe(event).iter().for_each(|line| self.console.print(line))
            }
            _ => {}
        }
    }

    fn describe(&self, event: &Event<'_>) -> Option<String> {
        Some(match event {
            Event::Renamed { source, destination, .. } if self.flags.exchange => {
                format!("exchanged {} <-> {}", quoted(source.path()), quoted(destination.path()))
            }
            Event::Renamed { source, destination, backup, .. } => {
                format!("renamed {}", messages::arrow(source, destination, backup.as_ref()))
            }
            Event::Copying { destination, kind: Kind::Directory, .. } => {
                format!("created directory {}", quoted(destination.path()))
            }
            Event::Copying { source, destination, backup, linked: false, .. } => {
                format!("copied {}", messages::arrow(source, destination, backup.as_ref()))
            }
            Event::Copied { bytes, .. } if self.flags.debug => {
                messages::steps_taken(bytes, Default::default(), Default::default())
            }
            Event::Removed { entry, kind, .. } => messages::removed(entry, *kind),
            _ => return None,
        })
    }

    fn show_failure(&self, error: &Error) {
        match (error.operation(), error.cause(), error.destination()) {
            (Operation::Rename, cause @ Cause::Os(_), Some(to)) if self.flags.exchange => {
                let (from, to) = (quoted(error.path()), quoted(to));
                self.console.complain(&format!("cannot exchange {from} and {to}: {cause}"));
            }
            _ => Tool::Move.complain(self.console, error),
        }
    }
}

impl Policy for Move<'_> {
    fn conflict(&self, conflict: &Conflict<'_>) -> Resolution {
        self.overwrite.resolve(conflict)
    }
}
