//! A real end of a session, joined to a scripted one. Either can be the near end.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use offcopy_core::unstable::sys;
use offcopy_core::{Cancel, Job, SyncOptions};

use crate::far::{Aliases, accept};
use crate::link::{self, Inbox, Link, Patience, Pipes};
use crate::names::Names;
use crate::near::{Connect, Connection};
use crate::operands::Operands;
use crate::receive::Receiving;
use crate::trouble::Trouble;
use crate::wire::{GREETING, Message, Order, Task, VERSION};

/// Where the real end is.
#[derive(Clone, Copy, Debug)]
pub enum Role {
    Near,
    Far,
}

pub const ROLES: [Role; 2] = [Role::Near, Role::Far];

fn patience() -> Patience {
    Patience { cancel: Cancel::new(), timeout: Duration::from_secs(60) }
}

pub fn order() -> Order {
    Order { task: Task::Probe("".into()), options: "{}".into(), lists: Vec::new() }
}

pub struct Piped(pub Mutex<Option<Pipes>>);

impl Connect for Piped {
    fn prefix(&self) -> OsString {
        "far:".into()
    }

    fn connect(&self, order: &Order, cancel: &Cancel) -> Result<Connection, Trouble> {
        let pipes = self.0.lock().unwrap().take().unwrap();
        link::read_exactly(pipes.0.as_fd(), &mut [0; GREETING.len() + 1], &patience(), cancel)?;
        Connection::begin(pipes, order, patience())
    }
}

/// Runs `real` on one pair of pipes, and `script` on a session that has begun on the other.
fn meet<T: Send, U>(
    role: Role,
    real: impl FnOnce(Pipes) -> T + Send,
    script: impl FnOnce(&Link, &Inbox) -> U,
) -> (T, U) {
    let ((a, b), (c, d)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let (theirs, own): (Pipes, Pipes) = ((a.into(), d.into()), (c.into(), b.into()));
    std::thread::scope(|scope| {
        let real = scope.spawn(|| real(theirs));
        let scripted = match role {
            Role::Far => {
                let connection = Piped(Some(own).into()).connect(&order(), &Cancel::new()).unwrap();
                let inbox = connection.inbox.as_ref().unwrap();
                assert_eq!(inbox.next(), Ok(Message::Accepted));
                script(&connection.link, inbox)
            }
            Role::Near => {
                sys::write_all(own.1.as_fd(), format!("{GREETING}\n").as_bytes()).unwrap();
                link::read_one(own.0.as_fd(), &patience()).unwrap();
                let hello = Message::Hello {
                    versions: (VERSION, VERSION + 7),
                    features: vec!["novel".into()],
                    session: 0,
                    timeout: 60,
                };
                link::write_one(own.1.as_fd(), &hello).unwrap();
                let (link, inbox) = Link::new(own, patience());
                assert!(matches!(inbox.next(), Ok(Message::Order(..))));
                link.send(&Message::Accepted);
                let scripted = script(&link, &inbox);
                link.fail(Trouble::Cancelled);
                scripted
            }
        };
        (real.join().unwrap(), scripted)
    })
}

/// Syncs what a script offers to `destination`. Returns what has ended the session early.
pub fn receive_from(
    role: Role,
    (operands, destination, options): (&Operands, &Path, &SyncOptions),
    script: impl FnOnce(&Link, &Inbox),
) -> Option<Trouble> {
    let real = |pipes| {
        let receiving =
            Receiving { operands, destination, options, names: &Names::default(), pin: None };
        match role {
            Role::Near => {
                Piped(Some(pipes).into()).pull(&Job::new(), (&order(), false), &receiving).trouble
            }
            Role::Far => {
                let (session, _) = accept(pipes, &Cancel::new()).unwrap().unwrap();
                session.receive(&Job::new(), &receiving, (&Aliases::default(), || None)).err()
            }
        }
    };
    meet(role, real, script).0
}

/// Offers sources to a script. Returns what has ended the session, unless the script just hung up.
pub fn offer_to(
    role: Role,
    (operands, options): (&Operands, &SyncOptions),
    script: impl FnOnce(&Link),
) -> Option<Trouble> {
    let real = |pipes| match role {
        Role::Near => {
            Piped(Some(pipes).into())
                .push(&Job::new(), (&order(), false), (operands, options))
                .trouble
        }
        Role::Far => accept(pipes, &Cancel::new())
            .unwrap()
            .unwrap()
            .0
            .offer(operands.sources(), options)
            .err(),
    };
    meet(role, real, |link, _| script(link)).0.filter(|trouble| *trouble != Trouble::Lost)
}
