//! Reaching a far end through the user's own ssh.

mod helper;
mod shell;
mod widen;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offcopy_core::Cancel;
use offcopy_core::unstable::lock;
pub use shell::Host;
use shell::{Route, Shell};

use crate::link::{self, Link, Patience};
use crate::near::{Connect, Connection};
use crate::trouble::Trouble;
use crate::wire::{Message, Order};

pub struct Ssh<'a> {
    pub host: Host,
    /// The program that takes ssh's place, and its arguments.
    pub rsh: Vec<OsString>,
    /// The command that stands for offcopy at the far end.
    pub remote_path: Option<String>,
    /// The binary to send to a host that has none.
    pub upload: Option<PathBuf>,
    /// Whether the caller can do without offcopy at the far end.
    pub needs_no_helper: bool,
    /// How long the far end may be silent.
    pub timeout: Duration,
    /// Is told when the binary has been sent.
    pub on_upload: Box<dyn Fn() + 'a>,
}

/// The processes of a session. When it is dropped they end, and no more start.
struct Transport(Arc<Mutex<Option<Vec<shell::Child>>>>);

impl Drop for Transport {
    fn drop(&mut self) {
        // The first is the master, which the others depend on.
        lock(&self.0).take().into_iter().flatten().rev().for_each(drop);
    }
}

impl Connect for Ssh<'_> {
    fn prefix(&self) -> OsString {
        format!("{}:", self.host).into()
    }

    fn has_fallback(&self, trouble: &Trouble) -> bool {
        self.needs_no_helper && matches!(trouble, Trouble::NoHelper(_))
    }

    fn connect(&self, order: &Order, cancel: &Cancel) -> Result<Connection, Trouble> {
        let patience = Patience { cancel: cancel.clone(), timeout: self.timeout };
        let shell = Arc::new(Shell::new(
            &self.rsh,
            &self.host,
            helper::command(self.remote_path.as_deref()),
            self.timeout,
        )?);
        let (mut child, pipes) = shell.start(Route::Login)?;
        // Somebody at a terminal may be typing a password.
        let has_terminal = std::fs::File::open("/dev/tty").is_ok();
        let may_have_asked =
            has_terminal || std::env::var_os("SSH_ASKPASS").is_some() || shell.is_shared_by_user();
        let timeout = if has_terminal { Duration::MAX } else { self.timeout };
        let greeted = helper::await_greeting(
            &pipes,
            &Patience { timeout, ..patience.clone() },
            self.upload.as_deref(),
        );
        match greeted {
            Ok(has_uploaded) => has_uploaded.then(&self.on_upload),
            Err(_) if cancel.is_cancelled() => return Err(Trouble::Cancelled),
            Err(Trouble::Lost) => {
                return Err(helper::diagnose(
                    (child.last_words(), child.has_run_command()),
                    self.remote_path.as_deref(),
                ));
            }
            Err(Trouble::Silent(seconds)) => {
                return Err(Trouble::Unreachable(format!("there is no answer after {seconds} s")));
            }
            Err(trouble) => return Err(trouble),
        };
        let mut connection = Connection::begin(pipes, order, patience.clone())?;
        let children = Arc::new(Mutex::new(Some(vec![child])));
        connection.transport = Some(Box::new(Transport(Arc::clone(&children))));
        let (link, session, round_trip) =
            (connection.link.clone(), connection.session, connection.round_trip);
        if shell.is_ssh() {
            let add = move |link: &Link, route| {
                add_channel((&shell, route), (link, session), &children, &patience)
            };
            // With one channel the session is only slower.
            let _ = std::thread::Builder::new()
                .spawn(move || widen::watch(&link, (round_trip, may_have_asked), &add));
        }
        Ok(connection)
    }
}

/// Says whether the server has allowed one more.
fn add_channel(
    (shell, route): (&Shell, Route),
    (link, session): (&Link, u128),
    children: &Mutex<Option<Vec<shell::Child>>>,
    patience: &Patience,
) -> bool {
    let keep = |child| lock(children).as_mut().map(|children| children.push(child));
    let add = || {
        let (child, pipes) = lock(children).as_ref().and_then(|_| shell.start(route).ok())?;
        // OpenSSH 9.8 shuts out a client that keeps leaving in the middle of a login. So one that the
        // end of the session overtakes is left to finish, and finds its input closed.
        let logging_in =
            if route == Route::Own { Some(child) } else { keep(child).map(|()| None)? };
        link::write_one(pipes.1.as_fd(), &Message::Join(session)).ok()?;
        helper::await_greeting(&pipes, patience, None).ok()?;
        logging_in.map_or(Some(()), keep)?;
        link::read_one(pipes.0.as_fd(), patience).ok().map(|_| link.add(pipes))
    };
    add().is_some()
}
