//! The flags of `cp`, as they are given.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;

use offcopy_core::{Follow, Reflink, Sparse};

use crate::Invocation;
use crate::console::units::parse_rate;
use crate::flags::flag;
use crate::gnu::backup::BackupFlags;
use crate::gnu::getopt::{Given, Syntax, choose};
use crate::gnu::overwrite::Update;
use crate::gnu::targets::Targets;
use crate::gnu::{Exit, selinux, warn};

#[derive(Clone, Copy, PartialEq)]
pub enum Key {
    Archive,
    AttributesOnly,
    Backup,
    Bwlimit,
    Context,
    CopyContents,
    Debug,
    Follow(Follow),
    Force,
    Fsync,
    Interactive,
    KeepDirectorySymlink,
    Link,
    Links,
    NoClobber,
    NoPreserve,
    NoTargetDirectory,
    OneFileSystem,
    Parents,
    Preserve,
    Recursive,
    Reflink,
    RemoveDestination,
    ScanHoles,
    Sparse,
    StripSlashes,
    Suffix,
    SymbolicLink,
    TargetDirectory,
    Update,
    Verbose,
    Verify,
}

#[rustfmt::skip]
pub const SYNTAX: Syntax<Key> = Syntax {
    name: "cp",
    about: "Copy files and trees, with the options of GNU cp",
    usages: &["[OPTION]... [-T] SOURCE DEST", "[OPTION]... SOURCE... DIRECTORY", "[OPTION]... -t DIRECTORY SOURCE..."],
    flags: &[
        flag(Key::Archive, "a", "archive", "Copy trees and keep everything: -d -r --preserve=all"),
        flag(Key::AttributesOnly, "", "attributes-only", "Copy attributes and no data"),
        flag(Key::Backup, "b", "backup", "Rename a destination before replacing it").may_take("CONTROL"),
        flag(Key::CopyContents, "", "copy-contents", "With -r, read pipes and devices instead of recreating them"),
        flag(Key::Links, "d", "", "Keep links as they are: -P --preserve=links"),
        flag(Key::Debug, "", "debug", "Like -v, and say how each file's data went"),
        flag(Key::Follow(Follow::Always), "L", "dereference", "Follow every symbolic link among the sources"),
        flag(Key::Force, "f", "force", "Remove a destination that cannot be opened, and try again"),
        flag(Key::Follow(Follow::Operands), "H", "", "Follow the symbolic links that are named as sources"),
        flag(Key::Interactive, "i", "interactive", "Ask before replacing a file"),
        flag(Key::Link, "l", "link", "Make hard links instead of copies"),
        flag(Key::NoClobber, "n", "no-clobber", "Leave existing files alone, as --update=none does"),
        flag(Key::Follow(Follow::Never), "P", "no-dereference", "Copy symbolic links as links"),
        flag(Key::NoPreserve, "", "no-preserve", "Do not keep these attributes").takes("LIST"),
        flag(Key::NoTargetDirectory, "T", "no-target-directory", "Name the copy DEST even if that is a directory"),
        flag(Key::OneFileSystem, "x", "one-file-system", "Do not enter other filesystems"),
        flag(Key::Parents, "", "parents", "Repeat each source's whole path below DIRECTORY"),
        flag(Key::Parents, "", "path", ""),
        flag(Key::Preserve, "p", "preserve", "Keep these attributes; without a list: mode,ownership,timestamps").may_take("LIST"),
        flag(Key::Recursive, "rR", "recursive", "Copy directories with everything in them"),
        flag(Key::RemoveDestination, "", "remove-destination", "Remove a destination instead of writing into it"),
        flag(Key::Sparse, "", "sparse", "Make holes: auto (where the source has them), always (for zeros too) or never").takes("WHEN"),
        flag(Key::Reflink, "", "reflink", "Share blocks with the source: auto (the default), always (or fail) or never").may_take("WHEN"),
        flag(Key::StripSlashes, "", "strip-trailing-slashes", "Ignore slashes at the end of each source"),
        flag(Key::Suffix, "S", "suffix", "Make backups, with this suffix instead of ~").takes("SUFFIX"),
        flag(Key::SymbolicLink, "s", "symbolic-link", "Make symbolic links instead of copies"),
        flag(Key::TargetDirectory, "t", "target-directory", "Copy every operand into DIRECTORY").takes("DIRECTORY"),
        flag(Key::Update, "u", "update", "Replace which files: older (without a value), all, none or none-fail").may_take("WHICH"),
        flag(Key::Verbose, "v", "verbose", "Print each entry as it is copied"),
        flag(Key::KeepDirectorySymlink, "", "keep-directory-symlink", "Copy into a destination that is a link to a directory"),
        flag(Key::Context, "Z", "context", "Give copies the default SELinux context, or else CONTEXT").may_take("CONTEXT"),
    ],
    extensions: &[
        flag(Key::Bwlimit, "", "bwlimit", "Move at most RATE a second, such as 50M; a bare number is KiB").takes("RATE"),
        flag(Key::Verify, "", "verify", "Read each copy back from storage and compare it with its source"),
        flag(Key::Fsync, "", "fsync", "Make the copy durable before exiting"),
        flag(Key::ScanHoles, "", "scan-holes", "Find holes by reading every byte, where the filesystem's map cannot be trusted"),
    ],
    notes: "LIST has commas between any of: mode (with access control lists), ownership, timestamps, links, xattr, context, all.\n\n\
        CONTROL is none, simple, numbered or existing (numbered if such a backup exists). The variables VERSION_CONTROL and SIMPLE_BACKUP_SUFFIX give the defaults.",
};

/// `--preserve` and `--no-preserve`.
#[derive(Default)]
pub struct Attributes {
    pub mode: bool,
    pub ownership: bool,
    pub timestamps: bool,
    pub links: bool,
    pub xattr: bool,
    /// Whether extended attributes were asked for by name, and so must arrive.
    pub xattr_required: bool,
    /// Whether the SELinux context is wanted as a part of `all`.
    pub context: bool,
    pub context_required: bool,
    /// Whether the context was turned off by name, and so stays behind even as an xattr.
    pub context_refused: bool,
    /// Whether the mode was turned off by name.
    pub mode_refused: bool,
    /// Whether a failure of a best-effort attribute goes unmentioned, as with `-a`.
    pub quiet: bool,
}

#[derive(Default)]
pub struct Flags {
    pub attributes: Attributes,
    pub attributes_only: bool,
    pub backup: BackupFlags,
    pub bwlimit: Option<NonZeroU64>,
    /// `--context=CONTEXT`
    pub context: Option<OsString>,
    pub copy_contents: bool,
    pub debug: bool,
    /// `-Z`
    pub default_context: bool,
    pub follow: Option<Follow>,
    pub force: bool,
    pub fsync: bool,
    pub interactive: bool,
    pub keep_directory_symlink: bool,
    pub link: bool,
    pub no_clobber: bool,
    pub one_file_system: bool,
    pub recursive: bool,
    pub reflink: Reflink,
    pub remove_destination: bool,
    pub sparse: Sparse,
    pub symbolic_link: bool,
    pub targets: Targets,
    pub update: Update,
    pub verbose: bool,
    pub verify: bool,
}

impl Attributes {
    fn set(&mut self, list: &OsStr, on: bool) -> Result<(), Exit> {
        let names = ["mode", "timestamps", "ownership", "links", "context", "xattr", "all"];
        let choices = names.each_ref().map(|name| (std::slice::from_ref(name), *name));
        let of = if on { "--preserve" } else { "--no-preserve" };
        for word in list.as_bytes().split(|&byte| byte == b',') {
            match choose(OsStr::from_bytes(word), of, &choices)? {
                "mode" => (self.mode, self.mode_refused) = (on, !on),
                "timestamps" => self.timestamps = on,
                "ownership" => self.ownership = on,
                "links" => self.links = on,
                "context" => (self.context_required, self.context_refused) = (on, !on),
                "xattr" => (self.xattr, self.xattr_required) = (on, on),
                _ => {
                    self.set_all(on);
                    self.mode_refused = !on;
                }
            }
        }
        Ok(())
    }

    fn set_all(&mut self, on: bool) {
        (self.mode, self.ownership, self.timestamps, self.links, self.xattr) = (on, on, on, on, on);
        (self.context, self.context_refused) = (on, self.context_refused && !on);
    }
}

impl Flags {
    pub fn take(&mut self, invocation: &Invocation, given: Given<'_, Key>) -> Result<(), Exit> {
        const REFLINK: &[(&[&str], Reflink)] = &[
            (&["auto"], Reflink::Auto),
            (&["always"], Reflink::Always),
            (&["never"], Reflink::Never),
        ];
        const SPARSE: &[(&[&str], Sparse)] = &[
            (&["never"], Sparse::Never),
            (&["auto"], Sparse::Auto),
            (&["always"], Sparse::Always),
        ];
        let attributes = &mut self.attributes;
        match (given.key, given.value) {
            (Key::Archive, _) => {
                attributes.set_all(true);
                (attributes.quiet, self.recursive, self.follow) = (true, true, Some(Follow::Never));
            }
            (Key::AttributesOnly, _) => self.attributes_only = true,
            (Key::Backup, control) => self.backup.set_control(control),
            (Key::Bwlimit, rate) => {
                let rate = parse_rate(&rate.unwrap_or_default().to_string_lossy());
                let invalid = |why| Exit::Misuse(format!("invalid argument for --bwlimit: {why}"));
                self.bwlimit = NonZeroU64::new(rate.map_err(invalid)?);
            }
            (Key::Context, None) => self.default_context = true,
            (Key::Context, Some(context)) if selinux::is_enabled() => {
                self.context = Some(context.into());
            }
            (Key::Context, Some(_)) => {
                let message = "warning: ignoring --context; it requires an SELinux-enabled kernel";
                warn(invocation, message);
            }
            (Key::CopyContents, _) => self.copy_contents = true,
            (Key::Debug, _) => (self.debug, self.verbose) = (true, true),
            (Key::Follow(follow), _) => self.follow = Some(follow),
            (Key::Force, _) => self.force = true,
            (Key::Fsync, _) => self.fsync = true,
            (Key::Interactive, _) => (self.interactive, self.no_clobber) = (true, false),
            (Key::KeepDirectorySymlink, _) => self.keep_directory_symlink = true,
            (Key::Link, _) => self.link = true,
            (Key::Links, _) => (attributes.links, self.follow) = (true, Some(Follow::Never)),
            (Key::NoClobber, _) => (self.interactive, self.no_clobber) = (false, true),
            (Key::NoPreserve, list) => attributes.set(list.unwrap_or_default(), false)?,
            (Key::NoTargetDirectory, _) => self.targets.never_directory = true,
            (Key::OneFileSystem, _) => self.one_file_system = true,
            (Key::Parents, _) => self.targets.whole_paths = true,
            (Key::Preserve, Some(list)) => attributes.set(list, true)?,
            (Key::Preserve, None) => {
                (attributes.mode, attributes.ownership, attributes.timestamps) = (true, true, true);
            }
            (Key::Recursive, _) => self.recursive = true,
            (Key::Reflink, None) => self.reflink = Reflink::Always,
            (Key::Reflink, Some(when)) => self.reflink = choose(when, "--reflink", REFLINK)?,
            (Key::RemoveDestination, _) => self.remove_destination = true,
            (Key::ScanHoles, _) => self.sparse = Sparse::Scan,
            (Key::Sparse, when) => {
                self.sparse = choose(when.unwrap_or_default(), "--sparse", SPARSE)?
            }
            (Key::StripSlashes, _) => self.targets.strip_slashes = true,
            (Key::Suffix, suffix) => self.backup.set_suffix(suffix),
            (Key::SymbolicLink, _) => self.symbolic_link = true,
            (Key::TargetDirectory, directory) => self.targets.set_directory(directory)?,
            (Key::Update, which) => self.update = Update::parse(which)?,
            (Key::Verbose, _) => self.verbose = true,
            (Key::Verify, _) => self.verify = true,
        }
        Ok(())
    }
}
