//! The near end of a session: giving an order, doing its own part, and trying again if the
//! connection is lost.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use offcopy_core::unstable::remote as engine;
use offcopy_core::{
    Cancel, Cause, CompareOptions, CompareReport, Error, Event, Job, Operation, Report, Stop,
    SyncOptions, SyncReport,
};

use crate::far::NEAR;
use crate::link::{self, Inbox, Link, Patience, Pipes};
use crate::names::Names;
use crate::operands::Operands;
use crate::receive::{Receiving, failed, receive};
use crate::source::{FarSource, Setting};
use crate::trouble::Trouble;
use crate::wire::{LONGEST_READ, Message, Order, VERSION, encode};

/// The pauses before each further try, in seconds. The first lets the old far end clear up.
const RETRIES: [u64; 4] = [1, 2, 5, 15];

/// A session that has begun. Dropping it hangs up.
pub struct Connection {
    pub(crate) link: Link,
    pub(crate) inbox: Option<Inbox>,
    /// What lets further channels join.
    pub(crate) session: u128,
    pub(crate) round_trip: Duration,
    /// What carries the session, such as processes. It is dropped after the link has ended.
    pub(crate) transport: Option<Box<dyn Send>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.link.fail(Trouble::Cancelled);
    }
}

impl Connection {
    /// Gives an order to a far end that has sent its greeting.
    pub(crate) fn begin(pipes: Pipes, order: &Order, patience: Patience) -> Result<Self, Trouble> {
        let (hello, began) = (
            Message::Hello {
                versions: (VERSION, VERSION),
                features: Vec::new(),
                session: 0,
                timeout: patience.timeout.as_secs().try_into().unwrap_or(u32::MAX),
            },
            Instant::now(),
        );
        link::write_one(pipes.1.as_fd(), &hello)?;
        let (link, inbox) = Link::new(pipes, patience);
        let mut connection =
            Self { link, inbox: None, session: 0, round_trip: Duration::ZERO, transport: None };
        let encoded = encode(order);
        let parts = encoded.chunks(LONGEST_READ as usize);
        for (left, part) in (0..parts.len()).rev().zip(parts) {
            connection.link.send(&Message::Order(part.to_vec().into(), left > 0));
        }
        let Message::Hello { versions: (oldest, newest), session, .. } = inbox.next()? else {
            return Err(Trouble::Violation("no greeting"));
        };
        if !(oldest..=newest).contains(&VERSION) {
            let age = if newest < VERSION { "old" } else { "new" };
            return Err(Trouble::NoHelper(format!(
                "its offcopy is too {age}: it speaks versions {oldest} to {newest} of the protocol, and this one {VERSION}"
            )));
        }
        (connection.session, connection.round_trip, connection.inbox) =
            (session, began.elapsed(), Some(inbox));
        Ok(connection)
    }

    /// The far end's answer to the order.
    fn answer(&self) -> Result<Message, Trouble> {
        match self.inbox.as_ref().map_or(Err(Trouble::Lost), Inbox::next)? {
            Message::Refusal(why) => Err(Trouble::Refused(why)),
            answer => Ok(answer),
        }
    }

    fn accepted(self) -> Result<Self, Trouble> {
        if self.answer()? == Message::Accepted {
            Ok(self)
        } else {
            Err(Trouble::Violation("a message out of turn"))
        }
    }

    /// Runs `work`, during which only replies may come. Trouble with the link outranks its result.
    fn ask<T>(mut self, work: impl FnOnce(&Link) -> T) -> (T, Option<Trouble>) {
        self.inbox = None;
        (work(&self.link), self.link.trouble())
    }
}

/// The outcome of a sync with another host.
pub struct Synced {
    pub report: SyncReport,
    /// The bytes that are free at a far destination, after a dry run.
    pub free: Option<u64>,
    /// What has ended it early. The report has it as a failure, unless there is a fallback.
    pub trouble: Option<Trouble>,
}

/// A way to reach a far end.
pub trait Connect {
    /// What goes before a path there, such as `host:`.
    fn prefix(&self) -> OsString;

    fn connect(&self, order: &Order, cancel: &Cancel) -> Result<Connection, Trouble>;

    /// Whether the caller has another way to do the job after this trouble, which is then no failure.
    fn has_fallback(&self, _: &Trouble) -> bool {
        false
    }

    /// The failure that stands for some trouble.
    fn error(&self, trouble: &Trouble) -> Error {
        let prefix = self.prefix();
        let host =
            OsStr::from_bytes(prefix.as_bytes().strip_suffix(b":").unwrap_or(prefix.as_bytes()));
        match trouble {
            Trouble::Cancelled => Error::new(Operation::Connect, host, Cause::Stopped),
            Trouble::Unreachable(_) | Trouble::NoHelper(_) => {
                Error::new(Operation::Connect, host, Cause::Refused(trouble.to_string()))
            }
            _ => Error::new(Operation::Talk, host, Cause::Refused(trouble.to_string())),
        }
    }

    /// Syncs the far end's sources, which `order` asks for, to this host. With `retries`, a lost
    /// connection is made again.
    fn pull(
        &self,
        job: &Job<'_>,
        (order, retries): (&Order, bool),
        receiving: &Receiving<'_>,
    ) -> Synced {
        retrying(self, job, (order, retries), |connection| {
            let (report, trouble) =
                connection.ask(|link| receive(job, link, receiving, &self.prefix()));
            Synced { report, free: None, trouble }
        })
    }

    /// Offers sources of this host, which `order` asks the far end to sync.
    fn push(
        &self,
        job: &Job<'_>,
        (order, retries): (&Order, bool),
        (operands, options): (&Operands, &SyncOptions),
    ) -> Synced {
        let sources = match operands.sources() {
            Ok(sources) => sources,
            Err(error) => return Synced { report: failed(job, error), free: None, trouble: None },
        };
        let prefix = self.prefix();
        let rename = |path: &Path| -> PathBuf {
            let path = path.as_os_str().as_bytes();
            OsStr::from_bytes(
                &path
                    .strip_prefix(NEAR.as_bytes())
                    .map_or_else(|| [prefix.as_bytes(), path].concat(), Into::into),
            )
            .into()
        };
        retrying(self, job, (order, retries), |connection| {
            let (mut told, Some(inbox)) = (SyncReport::default(), &connection.inbox) else {
                unreachable!("it has begun")
            };
            let take = |message| match message {
                Message::Done(outcome) => Ok(Some(outcome)),
                Message::Told(event) => {
                    let listener = |event: &Event<'_>| {
                        count(&mut told, event);
                        engine::emit(job, event);
                    };
                    event
                        .tell(&rename, listener)
                        .map(|()| None)
                        .ok_or(Trouble::Violation("an event that makes no sense"))
                }
                _ => Err(Trouble::Violation("a message out of turn")),
            };
            let offering = job.clone().cancel_on(connection.link.ended());
            match crate::offer::offer(
                &offering,
                (&connection.link, inbox),
                (Ok(sources.clone()), options),
                take,
            ) {
                Ok(outcome) => {
                    let mut report = outcome.report();
                    report.report.error_count =
                        report.report.error_count.max(told.report.error_count);
                    report.report.errors = told.report.errors;
                    Synced { report, free: outcome.free, trouble: None }
                }
                Err(trouble) => Synced { report: told, free: None, trouble: Some(trouble) },
            }
        })
    }

    /// Compares the far end's tree, which `order` asks for, with one of this host.
    fn compare(
        &self,
        job: &Job<'_>,
        (order, operands, names): (&Order, &Operands, &Names),
        (local, is_far_first): (&Path, bool),
        options: &CompareOptions,
    ) -> CompareReport {
        let compare = |link: &Link| {
            let setting =
                Setting { prefix: &self.prefix(), names, bandwidth: engine::bandwidth(job) };
            let far = FarSource::open(link, operands, true, setting)?;
            Ok(engine::compare(
                &job.clone().cancel_on(link.ended()),
                (&far, is_far_first),
                local,
                options,
            ))
        };
        let connected = self.connect(order, &engine::cancel_of(job)).and_then(Connection::accepted);
        let (compared, trouble) =
            connected.map_or_else(|it| (Ok(Default::default()), Some(it)), |it| it.ask(compare));
        let mut compared = compared.unwrap_or_else(|error| {
            let mut compared = CompareReport::default();
            compared.report = failed(job, error).report;
            compared
        });
        trouble.inspect(|trouble| record(job, &mut compared.report, self.error(trouble)));
        compared
    }

    /// The JSON of the probe that `order` asks for. `path` is what errors call its place.
    fn probe(&self, order: &Order, path: &Path, cancel: &Cancel) -> Result<String, Error> {
        match self.connect(order, cancel).and_then(|connection| connection.answer()) {
            Ok(Message::Probed(found)) => found.map_err(|failure| failure.at(path)),
            Ok(_) => Err(self.error(&Trouble::Violation("a message out of turn"))),
            Err(trouble) => Err(self.error(&trouble)),
        }
    }
}

/// Keeps track of a far sync, for a report in case that it never sends its own.
fn count(told: &mut SyncReport, event: &Event<'_>) {
    use offcopy_core::Change;
    match event {
        Event::Progress(progress) => told.report.progress = *progress,
        Event::Failed(error) => {
            told.report.error_count += 1;
            // A peer's errors can be long.
            let is_kept =
                told.report.errors.len() < Report::MAX_ERRORS && error.to_string().len() < 1 << 14;
            told.report.errors.extend(is_kept.then(|| (*error).clone()));
        }
        Event::Changed { change: Change::Create, .. } => told.created += 1,
        Event::Changed { change: Change::Replace, .. } => told.replaced += 1,
        Event::Changed { change: Change::Mend, .. } => told.mended += 1,
        Event::Changed { change: Change::Delete, .. } => told.deleted += 1,
        _ => {}
    }
}

/// Puts what has ended a job early into its report.
fn record(job: &Job<'_>, report: &mut Report, error: Error) {
    report.stopped = (*error.cause() == Cause::Stopped).then_some(Stop::Cancelled);
    let failure = failed(job, error).report;
    report.error_count += failure.error_count;
    report.errors.extend(failure.errors);
}

/// Runs a sync, and after a lost connection another, which finishes it.
fn retrying<C: Connect + ?Sized>(
    far: &C,
    job: &Job<'_>,
    (order, retries): (&Order, bool),
    attempt: impl Fn(Connection) -> Synced,
) -> Synced {
    let (cancel, began) = (engine::cancel_of(job), Instant::now());
    let (mut pauses, mut earlier) = (RETRIES.iter().filter(|_| retries), None::<SyncReport>);
    loop {
        let unreached =
            |trouble| Synced { report: SyncReport::default(), free: None, trouble: Some(trouble) };
        let mut synced = far
            .connect(order, &cancel)
            .and_then(Connection::accepted)
            .map_or_else(unreached, &attempt);
        let it = &mut synced.report;
        it.report.progress.elapsed = began.elapsed();
        if let Some(earlier) = &earlier {
            (it.created, it.replaced) =
                (it.created + earlier.created, it.replaced + earlier.replaced);
            (it.mended, it.deleted) = (it.mended + earlier.mended, it.deleted + earlier.deleted);
        }
        let Some(trouble) = &synced.trouble else { return synced };
        let is_down = earlier.is_some() && matches!(trouble, Trouble::Unreachable(_));
        let Some(pause) = pauses.next().filter(|_| trouble.may_pass() || is_down) else {
            if earlier.is_some() || !far.has_fallback(trouble) {
                record(job, &mut it.report, far.error(trouble));
            }
            return synced;
        };
        engine::emit(job, &Event::Warning(&far.error(trouble).with_detail("trying again")));
        let until = Instant::now() + Duration::from_secs(*pause);
        while Instant::now() < until && !cancel.is_cancelled() {
            std::thread::sleep(link::TICK);
        }
        earlier = Some(synced.report);
    }
}
