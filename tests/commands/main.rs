//! The binary, as a user runs it. The lab compares it with GNU's programs.

#[cfg(all(feature = "nbd", feature = "pg", feature = "s3"))]
mod help;
mod operands;
mod output;
mod pfutils;
mod remote;
mod stopping;
mod trees;

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

const OFFCOPY: &str = env!("CARGO_BIN_EXE_offcopy");

/// A scratch directory to run scripts in, with offcopy under each of its names on the path.
struct Shell(tempfile::TempDir);

#[derive(Debug)]
struct Done {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Shell {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        for name in ["bin", "work"] {
            fs::create_dir(directory.path().join(name)).unwrap();
        }
        for name in ["offcopy", "cp", "mv", "rm", "pfutils"] {
            std::os::unix::fs::symlink(OFFCOPY, directory.path().join("bin").join(name)).unwrap();
        }
        Self(directory)
    }

    fn path(&self, name: impl AsRef<OsStr>) -> PathBuf {
        self.0.path().join("work").join(name.as_ref())
    }

    fn run(&self, script: &str) -> Done {
        let path = format!("{}:/usr/bin:/bin", self.0.path().join("bin").display());
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).current_dir(self.path("")).env_clear().env("PATH", path);
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Done {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Runs a script that must succeed without a complaint, and returns its output.
    fn ok(&self, script: &str) -> String {
        let done = self.run(&format!("set -e; {script}"));
        assert!(done.status == Some(0) && done.stderr.is_empty(), "{script}: {done:?}");
        done.stdout
    }
}
