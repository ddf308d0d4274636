//! The far end of a session: taking an order, and carrying it out.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;
use offcopy_core::{Cancel, Error, Event, Job, SourceTree, SyncOptions};

use crate::link::{self, Inbox, Link, Patience, Pipes};
use crate::receive::{Receiving, receive};
use crate::trouble::Trouble;
use crate::wire::{Failure, GREETING, Message, Order, Outcome, Told, VERSION};

/// The wait for a greeting.
const TIMEOUT: Duration = Duration::from_secs(120);
/// Even if the near end would wait for ever, the far end leaves after this many seconds of silence.
const LONGEST_SILENCE: u32 = 3600;
/// Room for a list of some million paths.
const LONGEST_ORDER: usize = 256 << 20;
/// No path has this byte, so it marks those of the near end in what is told to it.
pub const NEAR: &str = "\0";

pub struct Session {
    link: Link,
    inbox: Inbox,
}

/// Paths that are used here, each with what the near end has called it.
#[derive(Default)]
pub struct Aliases(Mutex<Vec<(PathBuf, PathBuf)>>);

impl Aliases {
    pub fn add(&self, used: &Path, given: &Path) {
        lock(&self.0).push((used.into(), given.into()));
    }

    fn given(&self, path: &Path) -> PathBuf {
        let given = lock(&self.0)
            .iter()
            .rev()
            .find_map(|(used, given)| Some(given.join(path.strip_prefix(used).ok()?)));
        given.map_or_else(|| path.into(), |path| path.components().collect())
    }
}

/// Greets the near end, and waits for its order. If the pipes are a further channel of another
/// session, this returns `None` when that has ended.
pub fn accept(pipes: Pipes, cancel: &Cancel) -> Result<Option<(Session, Order)>, Trouble> {
    let patience = Patience { cancel: cancel.clone(), timeout: TIMEOUT };
    sys::write_all(pipes.1.as_fd(), format!("{GREETING}\n").as_bytes())
        .map_err(|_| Trouble::Lost)?;
    let (oldest, timeout) = match link::read_one(pipes.0.as_fd(), &patience)? {
        Message::Hello { versions: (oldest, _), timeout, .. } => {
            (oldest, timeout.clamp(1, LONGEST_SILENCE))
        }
        Message::Join(session) => {
            return link::join(session, pipes)
                .map(|()| None)
                .map_err(|_| Trouble::Violation("an unknown session"));
        }
        _ => return Err(Trouble::Violation("no greeting")),
    };
    let mut random = [0; 16];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
        .map_err(|_| Trouble::Lost)?;
    let session = u128::from_le_bytes(random);
    link::write_one(
        pipes.1.as_fd(),
        &Message::Hello { versions: (VERSION, VERSION), features: Vec::new(), session, timeout },
    )?;
    if oldest > VERSION {
        return Err(Trouble::Refused(
            "the near end speaks only later versions of the protocol".into(),
        ));
    }
    // Both ends give up together, so that the next try finds a large file free to go on with.
    let (link, inbox) =
        Link::new(pipes, Patience { timeout: Duration::from_secs(timeout.into()), ..patience });
    let joined = link.clone();
    // Without further channels the session is only slower.
    let _ = link::listen(session, move |pipes| {
        _ = link::write_one(pipes.1.as_fd(), &Message::Alive).map(|()| joined.add(pipes));
    });
    let mut encoded = Vec::new();
    loop {
        let Message::Order(part, more) = inbox.next()? else {
            return Err(Trouble::Violation("no order"));
        };
        encoded.extend(part);
        if encoded.len() > LONGEST_ORDER {
            return Err(Trouble::Violation("an order of over 256 MiB"));
        } else if !more {
            let order = postcard::from_bytes(&encoded)
                .map_err(|_| Trouble::Violation("an order that makes no sense"))?;
            return Ok(Some((Session { link, inbox }, order)));
        }
    }
}

impl Session {
    /// Sends the last message, and waits for the near end to hang up, as it then does.
    fn conclude(self, last: &Message) -> Result<(), Trouble> {
        self.link.send(last);
        while self.link.lasts(link::TICK) {}
        Ok(())
    }

    pub fn refuse(self, why: String) -> Result<(), Trouble> {
        self.conclude(&Message::Refusal(why))
    }

    pub fn probed(self, found: Result<String, Error>) -> Result<(), Trouble> {
        self.conclude(&Message::Probed(found.map_err(|error| Failure::from(&error))))
    }

    /// Offers sources until the near end hangs up. The name is that of a single file.
    pub fn offer(
        self,
        sources: Result<(Vec<SourceTree>, Option<OsString>), Error>,
        options: &SyncOptions,
    ) -> Result<(), Trouble> {
        self.link.send(&Message::Accepted);
        let job = Job::new().cancel_on(self.link.ended());
        let unexpected = |_| Err::<Option<()>, _>(Trouble::Violation("a message out of turn"));
        match crate::offer::offer(&job, (&self.link, &self.inbox), (sources, options), unexpected) {
            Err(Trouble::Lost) => Ok(()),
            ended => ended,
        }
    }

    /// Syncs what the near end offers, and tells it what happens. `free` gives the space that is left.
    pub fn receive(
        self,
        job: &Job<'_>,
        receiving: &Receiving<'_>,
        (aliases, free): (&Aliases, impl FnOnce() -> Option<u64>),
    ) -> Result<(), Trouble> {
        let Self { link, inbox } = self;
        drop(inbox);
        link.send(&Message::Accepted);
        let rename = |path: &Path| aliases.given(path);
        let tell = |event: &Event<'_>| {
            _ = Told::of(event, &rename).map(|told| link.send(&Message::Told(told)))
        };
        let synced = receive(&job.clone().on_event(&tell), &link, receiving, NEAR.as_ref());
        link.trouble().map_or(Ok(()), Err)?;
        link.send(&Message::Done(Outcome::of(synced, free())));
        while link.lasts(link::TICK) {}
        Ok(())
    }
}
