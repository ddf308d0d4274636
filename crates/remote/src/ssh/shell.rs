//! Running ssh, or whatever the user has put in its place.

use std::ffi::OsString;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use offcopy_core::unstable::sys;
use rustix::process::{Pid, Signal, kill_process};

use crate::link::Pipes;
use crate::trouble::Trouble;

/// How much of the end of a child's standard error is kept.
const LAST_WORDS: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    pub user: Option<String>,
    /// An IPv6 address is in brackets.
    pub name: String,
    pub port: Option<u16>,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        f.write_str(&self.name)
    }
}

/// How a channel gets to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The first, for which the user may be asked.
    Login,
    /// Through the connection of the first.
    Shared,
    /// Through a connection of its own, if that takes no question.
    Own,
}

pub struct Shell {
    program: OsString,
    /// The user's arguments, which outrank ours, and then those that say where to go and what to run.
    arguments: [Vec<OsString>; 2],
    /// Holds the socket of the first connection, unless the user has ssh share connections anyway.
    control: Option<tempfile::TempDir>,
}

pub struct Child {
    process: std::process::Child,
    stderr: Receiver<Vec<u8>>,
}

impl Shell {
    pub fn new(
        rsh: &[OsString],
        host: &Host,
        command: String,
        timeout: Duration,
    ) -> Result<Self, Trouble> {
        let Some((program, given)) = rsh.split_first() else {
            return Err(Trouble::Unreachable("the remote shell's command is empty".into()));
        };
        if host.name.starts_with('-')
            || host.user.as_ref().is_some_and(|user| user.starts_with('-'))
        {
            return Err(Trouble::Unreachable("ssh would take that name for an option".into()));
        }
        let user = host.user.iter().flat_map(|user| ["-l".into(), user.clone()]);
        let port = host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
        let place = user
            .chain(port)
            .chain([host.name.trim_matches(['[', ']']).into(), command])
            .map(OsString::from);
        let mut shell = Self {
            program: program.clone(),
            arguments: [given.into(), place.collect()],
            control: None,
        };
        if shell.is_ssh() {
            let settings =
                shell.command(&["-G".into()]).stdin(Stdio::null()).stderr(Stdio::null()).output();
            let settings = settings
                .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
                .unwrap_or_default();
            let has = |start: &str| settings.lines().any(|line| line.starts_with(start));
            if has("connecttimeout none") {
                shell.arguments[0]
                    .push(format!("-oConnectTimeout={}", timeout.as_secs().min(3600)).into());
            }
            // A socket's path has to be short, and ssh reads `%` and spaces in it.
            let is_plain = |dir: &tempfile::TempDir| {
                dir.path().to_str().is_some_and(|it| it.len() < 80 && !it.contains(['%', ' ']))
            };
            let control = (!has("controlpath "))
                .then(|| tempfile::Builder::new().prefix("offcopy-ssh-").tempdir().ok());
            shell.control = control.flatten().filter(is_plain);
        }
        Ok(shell)
    }

    /// Whether it takes OpenSSH's options.
    pub fn is_ssh(&self) -> bool {
        Path::new(&self.program).file_name().is_some_and(|name| name == "ssh")
    }

    /// Whether the login may be that of an earlier ssh, through the user's own `ControlPath`.
    pub fn is_shared_by_user(&self) -> bool {
        self.control.is_none()
    }

    fn command(&self, options: &[String]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments[0]).args(options).args(&self.arguments[1]);
        command
    }

    pub fn start(&self, route: Route) -> Result<(Child, Pipes), Trouble> {
        let socket =
            self.control.iter().map(|dir| format!("-oControlPath={}/socket", dir.path().display()));
        let options: Vec<String> = match route {
            Route::Login => socket
                .flat_map(|it| [it, "-oControlMaster=yes".into(), "-oControlPersist=no".into()])
                .collect(),
            // If the server refuses the channel, ssh tries a login of its own, which might fail
            // and count against this host. The proxy that does nothing prevents that.
            Route::Shared => socket
                .chain(
                    ["-oControlMaster=no", "-oBatchMode=yes", "-oProxyCommand=false"]
                        .map(Into::into),
                )
                .collect(),
            Route::Own => vec!["-oControlPath=none".into(), "-oBatchMode=yes".into()],
        };
        let cannot_run = |error: std::io::Error| {
            let why = error.raw_os_error().map_or_else(|| error.to_string(), sys::errno_text);
            Trouble::Unreachable(format!("cannot run {}: {why}", self.program.display()))
        };
        let mut command = self.command(&options);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(cannot_run)?;
        let (Some(input), Some(output), Some(mut errors)) =
            (process.stdout.take(), process.stdin.take(), process.stderr.take())
        else {
            unreachable!("all three were piped")
        };
        let (sender, stderr) = channel();
        let child = Child { process, stderr };
        let listen = move || {
            let (mut kept, mut piece) = (Vec::new(), [0; 4096]);
            while let Ok(len @ 1..) = errors.read(&mut piece) {
                kept.extend(&piece[..len]);
                kept.drain(..kept.len().saturating_sub(LAST_WORDS));
            }
            sender.send(kept)
        };
        std::thread::Builder::new().spawn(listen).map_err(cannot_run)?;
        Ok((child, (input.into(), output.into())))
    }
}

impl Child {
    /// Whether a child that has closed its output had got as far as the command. ssh itself fails
    /// with 255.
    pub fn has_run_command(&mut self) -> bool {
        self.wait_briefly().is_some_and(|status| status.code().is_some_and(|code| code != 255))
    }

    fn wait_briefly(&mut self) -> Option<ExitStatus> {
        (0..300).find_map(|_| {
            self.process.try_wait().ok().flatten().or_else(|| {
                std::thread::sleep(Duration::from_millis(1));
                None
            })
        })
    }

    /// What a child that has closed its output has said on standard error.
    pub fn last_words(&mut self) -> String {
        String::from_utf8_lossy(
            &self.stderr.recv_timeout(Duration::from_secs(2)).unwrap_or_default(),
        )
        .into()
    }
}

impl Drop for Child {
    /// The far end leaves when its connection does, so there is nothing to wait for.
    fn drop(&mut self) {
        // SIGTERM lets ssh restore a terminal on which it is asking for a password.
        if matches!(self.process.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        }
        if self.wait_briefly().is_none() {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}
