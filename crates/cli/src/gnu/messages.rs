//! The engine's errors and events in the words that scripts and people know from GNU's tools.

use libc::{EDQUOT, EEXIST, EISDIR, EMLINK, ENOSPC, ENOTEMPTY, ETXTBSY};
use offcopy_core::{Bytes, Cause, Entry, Error, Kind, Operation, Reflink, Sparse};

use crate::console::{Console, describe};
use crate::quote::{harmless, quoted, quoted_if_needed, quoted_word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Copy,
    Move,
    Remove,
}

impl Tool {
    /// Reports a failure.
    pub fn complain(self, console: &Console, error: &Error) {
        console.complain(&self.diagnose(error));
        if *error.cause() == Cause::Root && self == Tool::Remove {
            console.complain("use --no-preserve-root to override this failsafe");
        }
    }

    fn diagnose(self, error: &Error) -> String {
        let path = quoted(error.path());
        let to = quoted(error.destination().unwrap_or(error.path()));
        match (error.cause(), error.operation()) {
            (Cause::Os(errno), _) => failed_call(error, *errno, &path, &to),
            (Cause::Refused(message), _) => message.clone(),
            (Cause::SameFile, _) => format!("{path} and {to} are the same file"),
            (Cause::IntoItself, _) if self == Tool::Move => {
                format!("cannot move {path} to a subdirectory of itself, {to}")
            }
            (Cause::IntoItself, _) => format!("cannot copy a directory, {path}, into itself, {to}"),
            (Cause::Cycle, _) => format!("cannot copy cyclic symbolic link {path}"),
            (Cause::NotRecursive, _) => format!("-r not specified; omitting directory {path}"),
            (Cause::DirectoryOverFile, _) => {
                format!("cannot overwrite non-directory {to} with directory {path}")
            }
            (Cause::FileOverDirectory, _) => {
                format!("cannot overwrite directory {to} with non-directory {path}")
            }
            (Cause::DanglingLink, _) => format!("not writing through dangling symlink {path}"),
            (Cause::RelativeLink, _) => {
                let path = quoted_if_needed(error.path());
                format!("{path}: can make relative symbolic links only in current directory")
            }
            (Cause::Dot, _) => format!("refusing to remove '.' or '..' directory: skipping {path}"),
            (Cause::OtherFilesystem, _) => {
                format!("skipping {path}, since it's on a different device")
            }
            (Cause::Changed, Operation::Open) => {
                format!("skipping file {path}, as it was replaced while being copied")
            }
            (Cause::Changed, Operation::Remove) => {
                format!("not removing {path}: it appeared or changed during the move")
            }
            (Cause::Changed, Operation::Read) => {
                format!("error reading {path}: it shrank while being copied")
            }
            (Cause::Root, _) => {
                let alias = if error.path().as_os_str() == "/" { "" } else { " (same as '/')" };
                format!("it is dangerous to operate recursively on {path}{alias}")
            }
            _ => describe(error),
        }
    }
}

fn failed_call(error: &Error, errno: i32, path: &str, to: &str) -> String {
    let mut detail = error.detail();
    let destination_to_blame = [EDQUOT, EEXIST, EISDIR, EMLINK, ENOSPC, ETXTBSY, ENOTEMPTY];
    let what = match error.operation() {
        Operation::Open => format!("cannot open {path} for reading"),
        Operation::List => format!("cannot access {path}"),
        Operation::Create => format!("cannot create regular file {path}"),
        Operation::Read => format!("error reading {path}"),
        Operation::Write => {
            detail = None;
            format!("error writing {path}")
        }
        Operation::Share => format!("failed to clone {to} from {path}"),
        Operation::Resize => format!("failed to extend {path}"),
        Operation::Close => format!("failed to close {path}"),
        Operation::MakeSymlink if error.destination().is_some() => {
            format!("cannot create symbolic link {to} to {path}")
        }
        Operation::MakeLink => format!("cannot create hard link {to} to {path}"),
        Operation::Backup => format!("cannot backup {path}"),
        Operation::Remove if error.destination().is_some() => {
            format!("inter-device move failed: {path} to {to}; unable to remove target")
        }
        Operation::Rename if destination_to_blame.contains(&errno) => {
            format!("cannot overwrite {to}")
        }
        Operation::SetOwner => format!("failed to preserve ownership for {path}"),
        Operation::SetMode => format!("preserving permissions for {}", quoted_word(error.path())),
        Operation::SetTimes => format!("preserving times for {path}"),
        Operation::SetXattr => {
            format!("setting attribute {} for {path}", quoted(detail.take().unwrap_or_default()))
        }
        _ => return describe(error),
    };
    let detail = detail.map(|text| format!(" ({})", harmless(text))).unwrap_or_default();
    format!("{what}: {}{detail}", error.cause())
}

pub fn os_cause(error: std::io::Error) -> Cause {
    Cause::Os(error.raw_os_error().unwrap_or(libc::EIO))
}

/// The line of `-v` for a copy or a rename.
pub fn arrow(source: &Entry<'_>, destination: &Entry<'_>, backup: Option<&Entry<'_>>) -> String {
    let backup = backup.map(|backup| format!(" (backup: {})", quoted(backup.path())));
    let (from, to) = (quoted(source.path()), quoted(destination.path()));
    format!("{from} -> {to}{}", backup.unwrap_or_default())
}

/// The line of `-v` for a removal.
pub fn removed(entry: &Entry<'_>, kind: Kind) -> String {
    let what = if kind == Kind::Directory { "directory " } else { "" };
    format!("removed {what}{}", quoted(entry.path()))
}

/// The line of `--debug` that says how a file's data went.
pub fn steps_taken(bytes: &Bytes, reflink: Reflink, sparse: Sparse) -> String {
    if bytes.shared > 0 {
        return "copy offload: unknown, reflink: yes, sparse detection: unknown".into();
    }
    let offload = match (bytes.offloaded, bytes.streamed) {
        (1.., _) => "yes",
        _ if reflink == Reflink::Never || sparse != Sparse::Auto => "avoided",
        (0, 0) => "unknown",
        _ => "unsupported",
    };
    let shares = reflink != Reflink::Never && matches!(sparse, Sparse::Auto | Sparse::Always);
    let holes = match sparse {
        Sparse::Always | Sparse::Scan => "zeros",
        _ if bytes.skipped > 0 => "SEEK_HOLE",
        _ => "no",
    };
    let reflink = if shares { "unsupported" } else { "no" };
    format!("copy offload: {offload}, reflink: {reflink}, sparse detection: {holes}")
}

/// A mode as `ls -l` shows it, without the type.
pub fn mode_letters(mode: u32) -> String {
    let letter = |bit: u32, letter| if mode & bit == 0 { '-' } else { letter };
    let triple = |(shift, special, marks): (u32, u32, [char; 2])| {
        let execute = match mode & special {
            0 => letter(1 << shift, 'x'),
            _ => marks[(mode >> shift & 1) as usize],
        };
        [letter(4 << shift, 'r'), letter(2 << shift, 'w'), execute]
    };
    let classes = [(6, 0o4000, ['S', 's']), (3, 0o2000, ['S', 's']), (0, 0o1000, ['T', 't'])];
    classes.into_iter().flat_map(triple).collect()
}
