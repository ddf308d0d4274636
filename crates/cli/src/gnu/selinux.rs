//! Giving entries an SELinux context other than their source's, for `-Z` and `--context`.
//!
//! Only the system's policy knows the default context of a path, so `restorecon` applies it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{MemfdFlags, StatVfsMountFlags, memfd_create, statvfs};

use super::Exit;
use crate::console::{Console, describe_io};
use crate::quote::quoted;

/// A container is told that there is no SELinux by a mount that is read-only.
pub fn is_enabled() -> bool {
    statvfs("/sys/fs/selinux/enforce")
        .is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// Has the kernel give `context` to all that this thread creates, and the threads that it starts.
pub fn create_with(context: &OsStr) -> Result<(), Exit> {
    let value = [context.as_bytes(), b"\0"].concat();
    std::fs::write("/proc/thread-self/attr/fscreate", value).map_err(|error| {
        let (context, why) = (quoted(context), describe_io(&error));
        Exit::Fatal(format!("failed to set default file creation context to {context}: {why}"))
    })
}

/// The entries that are to get their default context when the job is over, as the list that
/// `restorecon` reads. `None` if no entry is.
pub struct Relabel(Option<Mutex<Vec<u8>>>);

impl Relabel {
    pub fn new(is_wanted: bool) -> Self {
        Self((is_wanted && is_enabled()).then(Mutex::default))
    }

    pub fn add(&self, path: impl FnOnce() -> PathBuf) {
        let Some(list) = &self.0 else { return };
        let path = path();
        // restorecon skips a path that ends in `/.`, and takes each for a pattern.
        let path = std::path::absolute(&path).unwrap_or(path);
        let mut list = list.lock().unwrap_or_else(PoisonError::into_inner);
        for byte in path.as_os_str().as_bytes() {
            list.extend(br"\*?[]{}".contains(byte).then_some(b'\\'));
            list.push(*byte);
        }
        list.push(0);
    }

    /// Relabels the entries, and nothing else that the directories among them hold.
    pub fn entries(&self, console: &Console) {
        self.apply(console, &[]);
    }

    /// Relabels the entries with all that is below them.
    pub fn trees(&self, console: &Console) {
        self.apply(console, &["-R"]);
    }

    /// As in GNU's programs, a failure does not change the exit status.
    fn apply(&self, console: &Console, options: &[&str]) {
        let list = self.0.as_ref().and_then(|list| list.lock().ok());
        let Some(list) = list.filter(|list| !list.is_empty()) else { return };
        let why = match restorecon(&list, options) {
            Ok(status) if status.success() => return,
            Ok(status) => status.to_string(),
            Err(error) => describe_io(&error),
        };
        console.complain(&format!("warning: failed to restore contexts: restorecon: {why}"));
    }
}

fn restorecon(list: &[u8], options: &[&str]) -> io::Result<ExitStatus> {
    // Writing to a pipe would end this process if restorecon ended first.
    let mut input = File::from(memfd_create("paths", MemfdFlags::CLOEXEC)?);
    input.write_all(list)?;
    input.rewind()?;
    let mut search_path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    search_path.push(":/usr/sbin:/sbin");
    // -i passes over entries that could not be made, which have been reported.
    Command::new("restorecon")
        .env("PATH", search_path)
        .args(options)
        .args(["-i", "-0", "-f", "-"])
        .stdin(input)
        .stdout(Stdio::null())
        .status()
}
