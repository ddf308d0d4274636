//! Handing a command to the real rsync, for what takes its protocol.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Holds a hash of the command and how many programs on PATH it has been handed to. The next may be
/// another offcopy, or a script that calls one, which must not hand it back.
const TRIED: &str = "OFFCOPY_HANDED_OVER";

/// Replaces this process with the next `rsync` on PATH. It returns only if there is none, with
/// `None`, or if that cannot be run.
pub fn hand_over(arguments: &[OsString]) -> Option<io::Error> {
    let mut hasher = DefaultHasher::new();
    arguments.hash(&mut hasher);
    let command = format!("{:x}:", hasher.finish());
    let tried = std::env::var(TRIED).ok().and_then(|it| it.strip_prefix(&command)?.parse().ok());
    let own = std::fs::metadata("/proc/self/exe").map(|own| (own.dev(), own.ino())).ok();
    let paths = std::env::var_os("PATH")?;
    let programs =
        std::env::split_paths(&paths).map(|dir| std::path::Path::new(".").join(dir).join("rsync"));
    let (index, program) = programs.enumerate().skip(tried.unwrap_or(0)).find(|(_, program)| {
        let is_other = |it: std::fs::Metadata| {
            it.is_file() && it.mode() & 0o111 != 0 && Some((it.dev(), it.ino())) != own
        };
        program.metadata().is_ok_and(is_other)
    })?;
    Some(Command::new(program).args(arguments).env(TRIED, format!("{command}{}", index + 1)).exec())
}
