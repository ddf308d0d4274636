//! Running qemu's programs, and reporting what they say when they fail.

use std::ffi::OsString;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::fault::{Fault, Result};
use crate::net::{self, Deadline};

/// How long `qemu-nbd` gets to close its image when the copy has failed.
const GRACE: Duration = Duration::from_secs(2);

/// One of qemu's programs while it runs.
pub struct Process {
    child: Child,
    stderr: File,
}

impl Process {
    pub fn start(mut command: Command) -> Result<Self> {
        let stderr = tempfile::tempfile()?;
        // In its own group it is spared Ctrl-C, and ends in good order when we leave.
        let started = command.stderr(stderr.try_clone()?).process_group(0).spawn();
        let child = started.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                Fault::new(Errno::NOENT, "this format needs qemu-img and qemu-nbd")
            }
            _ => Fault { detail: Some("cannot start qemu".into()), ..error.into() },
        })?;
        Ok(Self { child, stderr })
    }

    /// Waits for its end. A failure comes with what it said.
    pub fn finish(&mut self, deadline: Deadline<'_>) -> Result<()> {
        let started = Instant::now();
        let status = loop {
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => break status,
                None => deadline.check()?,
            }
            std::thread::sleep(
                (started.elapsed() / 8).clamp(Duration::from_millis(1), net::POLL_INTERVAL),
            );
        };
        let words = String::from_utf8_lossy(&read_all(&self.stderr)?).into_owned();
        // qemu repeats its options, which say nothing to whoever did not write them.
        let line = words.lines().next().map(|line| match line.rsplit_once("': ") {
            Some((subject, reason)) if subject.contains("'driver=") => format!("qemu: {reason}"),
            // The path of a new image is that of its staging directory.
            _ => match line.strip_prefix("qemu-img: /").and_then(|rest| rest.rsplit_once(": ")) {
                Some((_, reason)) => format!("qemu: {reason}"),
                None => line.into(),
            },
        });
        Err(Fault::new(Errno::IO, line.unwrap_or_else(|| format!("qemu ended with {status}"))))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Only after a failure is it still running, and that failure is what gets reported.
        if self.finish(Deadline::new(&Default::default(), Some(GRACE))).is_err() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn read_all(mut file: &File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Runs `qemu-img` and returns its output.
pub fn qemu_img(
    arguments: impl IntoIterator<Item = OsString>,
    deadline: Deadline<'_>,
) -> Result<Vec<u8>> {
    let (mut command, output) = (Command::new("qemu-img"), tempfile::tempfile()?);
    command.args(arguments).stdin(Stdio::null()).stdout(output.try_clone()?);
    Process::start(command)?.finish(deadline)?;
    read_all(&output)
}
