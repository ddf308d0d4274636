//! `offcopy rm`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use offcopy_core::unstable::sys;
use offcopy_core::{Cause, Entry, Error, Event, Kind, Operation, Policy, RemoveOptions, Verdict};

use super::getopt::{Given, Syntax, choose};
use super::messages::{self, Tool, os_cause};
use super::{Exit, conclude};
use crate::Invocation;
use crate::console::{Console, Extra};
use crate::flags::flag;
use crate::quote::{quoted, quoted_if_needed};

#[derive(Clone, Copy, PartialEq)]
enum Key {
    Dir,
    Force,
    Interactive(Option<Ask>),
    NoPreserveRoot,
    OneFileSystem,
    PreserveRoot,
    PresumeTerminal,
    Recursive,
    Verbose,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Ask {
    Never,
    /// About write-protected entries, if there is a terminal to answer on.
    #[default]
    IfProtected,
    /// The same, and once before a large removal.
    Once,
    Always,
}

#[rustfmt::skip]
const SYNTAX: Syntax<Key> = Syntax {
    name: "rm",
    about: "Remove files and trees, with the options of GNU rm",
    usages: &["[OPTION]... [FILE]..."],
    flags: &[
        flag(Key::Force, "f", "force", "Never ask, and take a missing file as removed"),
        flag(Key::Interactive(Some(Ask::Always)), "i", "", "Ask about every entry"),
        flag(Key::Interactive(Some(Ask::Once)), "I", "", "Ask once before removing a tree or more than three files"),
        flag(Key::Interactive(None), "", "interactive", "Ask never, once (-I) or always (-i, and without a value)").may_take("WHEN"),
        flag(Key::OneFileSystem, "", "one-file-system", "Do not enter other filesystems"),
        flag(Key::NoPreserveRoot, "", "no-preserve-root", "Allow emptying the root directory"),
        flag(Key::PreserveRoot, "", "preserve-root", "Refuse the root directory (the default); with 'all', any operand that is a mount point").may_take("all"),
        flag(Key::PresumeTerminal, "", "-presume-input-tty", ""),
        flag(Key::Recursive, "rR", "recursive", "Remove directories with everything in them"),
        flag(Key::Dir, "d", "dir", "Remove empty directories"),
        flag(Key::Verbose, "v", "verbose", "Print each entry as it is removed"),
    ],
    extensions: &[],
    notes: "Symbolic links are never followed, and '.' and '..' are refused. Write a name that begins with a dash as ./-name, or after --.",
};

#[derive(Default)]
struct Flags {
    ask: Ask,
    dir: bool,
    missing_ok: bool,
    allow_root: bool,
    refuse_mount_points: bool,
    one_file_system: bool,
    presume_terminal: bool,
    recursive: bool,
    verbose: bool,
}

impl Flags {
    fn take(&mut self, given: Given<'_, Key>) -> Result<(), Exit> {
        const WHEN: &[(&[&str], Ask)] = &[
            (&["never", "no", "none"], Ask::Never),
            (&["once"], Ask::Once),
            (&["always", "yes"], Ask::Always),
        ];
        match (given.key, given.value) {
            (Key::Dir, _) => self.dir = true,
            (Key::Force, _) => (self.ask, self.missing_ok) = (Ask::Never, true),
            (Key::Interactive(ask), when) => {
                let when = when.map(|when| choose(when, "--interactive", WHEN)).transpose()?;
                self.ask = ask.or(when).unwrap_or(Ask::Always);
                self.missing_ok &= self.ask == Ask::Never;
            }
            (Key::NoPreserveRoot, _) if given.in_full => self.allow_root = true,
            (Key::NoPreserveRoot, _) => {
                let message = "you may not abbreviate the --no-preserve-root option";
                return Err(Exit::Fatal(message.into()));
            }
            (Key::OneFileSystem, _) => self.one_file_system = true,
            (Key::PreserveRoot, Some(value)) if value != "all" => {
                let message = format!("unrecognized --preserve-root argument: {}", quoted(value));
                return Err(Exit::Fatal(message));
            }
            (Key::PreserveRoot, all) => {
                self.refuse_mount_points |= all.is_some();
                self.allow_root = false;
            }
            (Key::PresumeTerminal, _) => self.presume_terminal = true,
            (Key::Recursive, _) => self.recursive = true,
            (Key::Verbose, _) => self.verbose = true,
        }
        Ok(())
    }
}

pub fn define() -> clap::Command {
    SYNTAX.define()
}

pub fn run(invocation: Invocation) -> u8 {
    conclude(&invocation, || remove(&invocation))
}

fn remove(invocation: &Invocation) -> Result<u8, Exit> {
    let mut flags = Flags::default();
    let parsed = SYNTAX.parse(invocation, |given| flags.take(given));
    let parsed = parsed.map_err(|exit| suggest_dot_slash(invocation, exit))?;
    let operands = &parsed.operands;
    let count = operands.len();
    if count == 0 && !flags.missing_ok {
        return Err(Exit::Misuse("missing operand".into()));
    }
    invocation
        .refuse_questions(matches!(flags.ask, Ask::Once | Ask::Always))
        .map_err(Exit::Misuse)?;
    invocation.start_ranks(());
    let console = &Console::new(invocation, &parsed.shared);
    let plural = if count == 1 { "" } else { "s" };
    let how = if flags.recursive { " recursively" } else { "" };
    let agreed = flags.ask != Ask::Once
        || (!flags.recursive && count <= 3)
        || console.ask(&format!("remove {count} argument{plural}{how}? "));

    let checks_protection = flags.ask != Ask::Never
        && invocation.rank.is_none()
        && !sys::is_root()
        && (flags.ask == Ask::Always || flags.presume_terminal || std::io::stdin().is_terminal());
    let removal =
        Removal { console, flags: &flags, checks_protection, operands, asked: Mutex::default() };
    let listener = |event: &Event<'_>| removal.show(event);
    let options = RemoveOptions::new()
        .recursive(flags.recursive)
        .empty_directories(flags.dir)
        .missing_ok(flags.missing_ok)
        .one_file_system(flags.one_file_system)
        .refuse_mount_points(flags.refuse_mount_points)
        .allow_root(flags.allow_root);
    let job = console.job().ordered(flags.ask == Ask::Always).policy(&removal).on_event(&listener);
    let job = console.enlist(job);
    Ok(console
        .finish(&job.remove_all(operands.iter().filter(|_| agreed), &options), Extra::default()))
}

/// Someone whose flag is not understood may have meant a file of that name.
fn suggest_dot_slash(invocation: &Invocation, exit: Exit) -> Exit {
    let is_file = |word: &&OsString| {
        matches!(word.as_bytes(), [b'-', _, ..]) && std::fs::symlink_metadata(word).is_ok()
    };
    match (exit, invocation.arguments.iter().find(is_file)) {
        (Exit::Misuse(message), Some(name)) => Exit::Misuse(format!(
            "{message}\nTry '{} ./{}' to remove the file {}.",
            invocation.program,
            quoted_if_needed(name),
            quoted(name)
        )),
        (exit, _) => exit,
    }
}

/// The policy and the listener of one `rm`.
struct Removal<'a> {
    console: &'a Console,
    flags: &'a Flags,
    checks_protection: bool,
    operands: &'a [OsString],
    /// Empty directories that the user has already been asked about.
    asked: Mutex<HashSet<PathBuf>>,
}

impl Removal<'_> {
    fn asked(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn show(&self, event: &Event<'_>) {
        match event {
            Event::Removed { entry, kind, .. } if self.flags.verbose => {
                self.console.print(&messages::removed(entry, *kind));
            }
            Event::Failed(error) => {
                Tool::Remove.complain(self.console, error);
                let is_operand = || self.operands.iter().any(|operand| operand == error.path());
                if *error.cause() == Cause::OtherFilesystem && is_operand() {
                    self.console.complain("and --preserve-root=all is in effect");
                }
            }
            _ => self.console.show(event),
        }
    }

    /// The question about an entry, if one is called for. `descend` is the one before a directory.
    fn question(
        &self,
        entry: &Entry<'_>,
        kind: Kind,
        descend: bool,
    ) -> std::io::Result<Option<String>> {
        let protected = self.checks_protection && kind != Kind::Symlink && !entry.is_writable()?;
        if !protected && self.flags.ask != Ask::Always {
            return Ok(None);
        }
        let protected = if protected { "write-protected " } else { "" };
        let empty = (kind == Kind::Directory).then(|| entry.is_empty_directory());
        let what = match (kind, empty) {
            // An empty directory gets only the question about its removal, and gets it first.
            (_, Some(Ok(true))) if descend => {
                self.asked().insert(entry.path());
                "directory"
            }
            (_, Some(Ok(false))) if !self.flags.recursive => {
                return Err(std::io::Error::from_raw_os_error(libc::EISDIR));
            }
            _ if descend => return Ok(Some(format!("descend into {protected}directory"))),
            (_, Some(Err(error))) if error.raw_os_error() == Some(libc::EACCES) => {
                let attempt = Some("attempt removal of inaccessible directory".into());
                return if self.flags.dir { Ok(attempt) } else { Err(error) };
            }
            (Kind::File, _) if entry.metadata(false)?.size == 0 => "regular empty file",
            (Kind::Directory, _) => "directory",
            (Kind::Symlink, _) => "symbolic link",
            (Kind::Fifo, _) => "fifo",
            (Kind::Socket, _) => "socket",
            (Kind::CharDevice, _) => "character special file",
            (Kind::BlockDevice, _) => "block special file",
            _ => "regular file",
        };
        Ok(Some(format!("remove {protected}{what}")))
    }

    fn verdict(&self, entry: &Entry<'_>, kind: Kind, descend: bool) -> Verdict {
        let ask = |question| self.console.ask(&format!("{question} {}? ", quoted(entry.path())));
        match self.question(entry, kind, descend).map(|question| question.is_none_or(ask)) {
            Ok(true) => Verdict::Proceed,
            Ok(false) => Verdict::Skip,
            Err(error) => {
                Verdict::Fail(Error::new(Operation::Remove, entry.path(), os_cause(error)))
            }
        }
    }
}

impl Policy for Removal<'_> {
    fn filter(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        if kind == Kind::Directory { self.verdict(entry, kind, true) } else { Verdict::Proceed }
    }

    fn confirm_removal(&self, entry: &Entry<'_>, kind: Kind) -> Verdict {
        let was_asked = kind == Kind::Directory
            && (self.checks_protection || self.flags.ask == Ask::Always)
            && self.asked().remove(&entry.path());
        if was_asked { Verdict::Proceed } else { self.verdict(entry, kind, false) }
    }
}
