//! The engine's values as they travel, and back. What comes in is checked here.

use std::ffi::{CString, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use offcopy_core::unstable::end::{FileId, Xattrs};
use offcopy_core::unstable::remote::{self as engine, Described, OPERATIONS};
use offcopy_core::{
    Action, Cause, Change, Differences, Error, Event, Itemized, Kind, Metadata, Operation,
    Progress, Report, Skip, Stop, SyncReport,
};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

// A position in one of these lists is a value's number in the protocol.
const KINDS: [Kind; 7] = [
    Kind::File,
    Kind::Directory,
    Kind::Symlink,
    Kind::Fifo,
    Kind::Socket,
    Kind::CharDevice,
    Kind::BlockDevice,
];
const CHANGES: [Change; 4] = [Change::Create, Change::Replace, Change::Mend, Change::Delete];
const STOPS: [Stop; 3] = [Stop::Cancelled, Stop::Full, Stop::Policy];
const ACTIONS: [Action<'static>; 10] = [
    Action::Kept,
    Action::Copied,
    Action::LinkedToEarlier,
    Action::CopiedFromEarlier,
    Action::Skipped(Skip::Kind),
    Action::Skipped(Skip::UnsafeLink),
    Action::Skipped(Skip::New),
    Action::Skipped(Skip::Exists),
    Action::Skipped(Skip::Newer),
    Action::Skipped(Skip::Size),
];
/// Any other cause arrives as its errno, or as a refusal with the same words.
const CAUSES: [Cause; 11] = [
    Cause::Changed,
    Cause::Vanished,
    Cause::Stopped,
    Cause::DanglingLink,
    Cause::Cycle,
    Cause::SameFile,
    Cause::IntoItself,
    Cause::InsideDestination,
    Cause::FileOverDirectory,
    Cause::OtherFilesystem,
    Cause::Mismatch,
];

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    // Measuring first is cheaper than moving a file's data each time that the vector grows.
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default())
        .and_then(|size| postcard::to_io(value, Vec::with_capacity(size)))
        .expect("messages are plain data")
}

fn number_of<T: PartialEq>(list: &[T], value: &T) -> Option<u8> {
    list.iter().position(|known| known == value).map(|at| at as u8)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    kind: u8,
    mode: u32,
    uid: u32,
    gid: u32,
    links: u64,
    pub size: u64,
    /// In blocks of 512 bytes.
    allocated: u64,
    rdev: u64,
    accessed: (i64, u32),
    modified: (i64, u32),
    /// The inode number and the time of change, which are sent only where they are needed.
    precise: Option<(u64, i64, u32)>,
}

impl Stat {
    pub fn of(own: &Metadata, is_precise: bool) -> Self {
        let Metadata { mode, uid, gid, links, size, rdev, accessed, modified, changed, .. } = *own;
        Self {
            kind: number_of(&KINDS, &own.kind).unwrap_or(u8::MAX),
            mode,
            uid,
            gid,
            links,
            size,
            allocated: own.allocated.div_ceil(512),
            rdev,
            accessed: (accessed.seconds, accessed.nanos),
            modified: (modified.seconds, modified.nanos),
            precise: is_precise.then_some((own.identity.inode, changed.seconds, changed.nanos)),
        }
    }

    /// `None` if no entry can be like this.
    pub fn metadata(&self) -> Option<Metadata> {
        let mut it = engine::metadata(*KINDS.get(usize::from(self.kind))?);
        (it.mode, it.uid, it.gid, it.links) = (self.mode, self.uid, self.gid, self.links);
        (it.size, it.allocated, it.rdev) = (self.size, self.allocated.checked_mul(512)?, self.rdev);
        (it.accessed.seconds, it.accessed.nanos) = self.accessed;
        (it.modified.seconds, it.modified.nanos) = self.modified;
        (it.identity.inode, it.changed.seconds, it.changed.nanos) =
            self.precise.unwrap_or((0, self.modified.0, self.modified.1));
        // Some larger values ask the kernel for the time of day.
        let has_times =
            [it.accessed, it.modified, it.changed].iter().all(|it| it.nanos < 1_000_000_000);
        (has_times && it.mode <= 0o7777 && it.size < 1 << 62).then_some(it)
    }
}

/// All that is known of an entry but a file's data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub stat: Stat,
    xattrs: Vec<(CString, ByteBuf)>,
    pub target: Option<CString>,
    /// What the names of one file have in common, and whether no other file can have it.
    id: Option<([u8; 16], bool)>,
}

impl Attributes {
    pub fn of(own: &Described, is_precise: bool) -> Self {
        Self {
            stat: Stat::of(&own.metadata, is_precise),
            xattrs: own
                .xattrs
                .iter()
                .map(|(name, value)| (name.into(), value.to_vec().into()))
                .collect(),
            target: own.target.clone(),
            id: own.id.as_ref().map(|id| (crate::chunks::hash(&encode(id)), id.is_certain)),
        }
    }

    pub fn xattrs(&self) -> Xattrs {
        let all = self.xattrs.iter().map(|(name, value)| (name.clone(), value.to_vec()));
        all.filter(|(name, _)| engine::can_be_copied(name)).collect()
    }

    pub fn file_id(&self, metadata: &Metadata) -> FileId {
        let Some((hash, is_certain)) = self.id else { return FileId::doubtful(metadata) };
        let (mut id, hash) = (FileId::by_inode(metadata), u128::from_le_bytes(hash));
        (id.device, id.inode, id.is_certain) = ((hash >> 64) as u64, hash as u64, is_certain);
        id
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum SentCause {
    Errno(i32),
    Known(u8),
    Words(String),
}

/// An error without its paths, which the asking end knows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    operation: String,
    cause: SentCause,
    detail: Option<String>,
}

impl Failure {
    pub fn new(operation: Operation, cause: Cause) -> Self {
        (&Error::new(operation, "", cause)).into()
    }

    pub fn at(&self, path: impl Into<PathBuf>) -> Error {
        let operation =
            OPERATIONS.iter().find(|it| it.name() == self.operation).unwrap_or(&Operation::Sync);
        let cause = match &self.cause {
            SentCause::Errno(errno @ 1..4096) => Cause::Os(*errno),
            SentCause::Known(number) if usize::from(*number) < CAUSES.len() => {
                CAUSES[usize::from(*number)].clone()
            }
            SentCause::Words(words) => Cause::Refused(words.clone()),
            _ => Cause::Invalid("the other end gives a cause that is unknown here"),
        };
        self.detail.iter().fold(Error::new(*operation, path, cause), Error::with_detail)
    }
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        let cause = match (error.cause(), number_of(&CAUSES, error.cause())) {
            (Cause::Os(errno), _) => SentCause::Errno(*errno),
            (_, Some(number)) => SentCause::Known(number),
            (other, None) => SentCause::Words(other.to_string()),
        };
        Self {
            operation: error.operation().name().into(),
            cause,
            detail: error.detail().map(Into::into),
        }
    }
}

/// Changes a path of one host into what the other is to call it.
pub type Rename<'a> = &'a dyn Fn(&Path) -> PathBuf;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SentError(Failure, OsString, Option<OsString>);

impl SentError {
    fn of(error: &Error, rename: Rename<'_>) -> Self {
        Self(
            error.into(),
            rename(error.path()).into(),
            error.destination().map(|it| rename(it).into()),
        )
    }

    fn error(&self, rename: Rename<'_>) -> Error {
        self.2
            .iter()
            .map(|it| rename(it.as_ref()))
            .fold(self.0.at(rename(self.1.as_ref())), Error::with_destination)
    }
}

/// The counts of a [`Progress`], the milliseconds, and whether the total is known.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SentProgress([u64; 9], u32, bool);

fn counts(it: &mut Progress) -> [&mut u64; 9] {
    let by = &mut it.bytes;
    [
        &mut it.files,
        &mut it.directories,
        &mut it.entries_left,
        &mut it.bytes_left,
        &mut by.skipped,
        &mut by.shared,
        &mut by.offloaded,
        &mut by.streamed,
        &mut by.on_server,
    ]
}

/// Sums of a peer's counts must not overflow.
fn fill(fields: impl IntoIterator<Item = impl std::ops::DerefMut<Target = u64>>, values: &[u64]) {
    fields.into_iter().zip(values).for_each(|(mut field, value)| *field = (*value).min(1 << 60));
}

impl SentProgress {
    fn of(mut it: Progress) -> Self {
        Self(
            counts(&mut it).map(|count| *count),
            it.elapsed.as_millis().min(u32::MAX.into()) as u32,
            it.total_known,
        )
    }

    fn progress(&self) -> Progress {
        let mut it = Progress::default();
        fill(counts(&mut it), &self.0);
        it.bytes.on_server = it.bytes.on_server.min(it.bytes.offloaded);
        (it.elapsed, it.total_known) = (Duration::from_millis(self.1.into()), self.2);
        it
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    path: OsString,
    stat: Stat,
    link_target: Option<OsString>,
    /// Its number, or the path of the name that it is linked to.
    action: Result<u8, OsString>,
    existed: bool,
    differences: Option<[bool; 7]>,
    sha256: Option<[u8; 32]>,
}

fn flags(it: &mut Differences) -> [&mut bool; 7] {
    [
        &mut it.size,
        &mut it.time,
        &mut it.permissions,
        &mut it.owner,
        &mut it.group,
        &mut it.acls,
        &mut it.xattrs,
    ]
}

/// An event of a sync.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Told {
    Progress(SentProgress),
    Changed { path: OsString, kind: u8, change: u8, is_in_the_way: bool },
    Itemized(Box<Item>),
    Failed(SentError),
    Warning(SentError),
    Notice { kind: String, words: String, path: OsString },
}

impl Told {
    pub fn of(event: &Event<'_>, rename: Rename<'_>) -> Option<Self> {
        Some(match *event {
            Event::Progress(progress) => Self::Progress(SentProgress::of(progress)),
            Event::Changed { path, kind, change, is_in_the_way, .. } => {
                let (kind, change) = (number_of(&KINDS, &kind)?, number_of(&CHANGES, &change)?);
                Self::Changed { path: path.into(), kind, change, is_in_the_way }
            }
            Event::Itemized(&Itemized {
                path,
                metadata,
                link_target,
                action,
                existed,
                differences,
                sha256,
                ..
            }) => {
                let action = match action {
                    Action::Linked(first) => Err(first.into()),
                    _ => Ok(number_of(&ACTIONS, &action)?),
                };
                let (path, stat, link_target) =
                    (path.into(), Stat::of(metadata, false), link_target.map(Into::into));
                let differences = differences.map(|mut it| flags(&mut it).map(|flag| *flag));
                Self::Itemized(
                    Item { path, stat, link_target, action, existed, differences, sha256 }.into(),
                )
            }
            Event::Failed(error) => Self::Failed(SentError::of(error, rename)),
            Event::Warning(error) => Self::Warning(SentError::of(error, rename)),
            Event::Notice(it) => Self::Notice {
                kind: it.kind().into(),
                words: it.to_string(),
                path: rename(it.path()).into(),
            },
            _ => return None,
        })
    }

    /// Shows the event to `listener`. `None` if it makes no sense.
    pub fn tell(&self, rename: Rename<'_>, mut listener: impl FnMut(&Event<'_>)) -> Option<()> {
        match self {
            Self::Progress(progress) => listener(&Event::Progress(progress.progress())),
            Self::Changed { path, kind, change, is_in_the_way } => {
                let (kind, change) =
                    (*KINDS.get(usize::from(*kind))?, *CHANGES.get(usize::from(*change))?);
                listener(&engine::changed(path.as_ref(), kind, change, *is_in_the_way));
            }
            Self::Itemized(sent) => {
                let (metadata, action) = (
                    sent.stat.metadata()?,
                    match &sent.action {
                        Ok(number) => *ACTIONS.get(usize::from(*number))?,
                        Err(first) => Action::Linked(first.as_ref()),
                    },
                );
                let mut item = engine::itemized(sent.path.as_ref(), &metadata, action);
                (item.existed, item.sha256) = (sent.existed, sent.sha256);
                item.link_target = sent.link_target.as_ref().map(AsRef::as_ref);
                item.differences = sent.differences.map(|sent| {
                    let mut differences = Differences::default();
                    flags(&mut differences)
                        .into_iter()
                        .zip(sent)
                        .for_each(|(flag, is_set)| *flag = is_set);
                    differences
                });
                listener(&Event::Itemized(&item));
            }
            Self::Failed(error) => listener(&Event::Failed(&error.error(rename))),
            Self::Warning(error) => listener(&Event::Warning(&error.error(rename))),
            Self::Notice { kind, words, path } => {
                listener(&Event::Notice(&engine::notice(
                    kind,
                    words.clone(),
                    &rename(path.as_ref()),
                )));
            }
        }
        Some(())
    }
}

/// The end of a sync. Its failures have been told.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    progress: SentProgress,
    stopped: Option<u8>,
    workers: u16,
    mounts: u16,
    /// A later release may send more.
    totals: Vec<u64>,
    /// The bytes that are free at the destination.
    pub free: Option<u64>,
}

fn totals(it: &mut SyncReport) -> [&mut u64; 13] {
    [
        &mut it.report.error_count,
        &mut it.created,
        &mut it.replaced,
        &mut it.mended,
        &mut it.deleted,
        &mut it.undeleted,
        &mut it.vanished,
        &mut it.removed,
        &mut it.copied_files,
        &mut it.copied_bytes,
        &mut it.deleted_bytes,
        &mut it.space_needed,
        &mut it.space_freed,
    ]
}

impl Outcome {
    pub fn of(mut synced: SyncReport, free: Option<u64>) -> Self {
        let Report { progress, stopped, workers, mounts, .. } = synced.report;
        let (progress, stopped) =
            (SentProgress::of(progress), stopped.and_then(|it| number_of(&STOPS, &it)));
        let totals = totals(&mut synced).map(|total| *total).into();
        Self { progress, stopped, workers: workers as u16, mounts: mounts as u16, totals, free }
    }

    pub fn report(&self) -> SyncReport {
        let mut it = SyncReport::default();
        fill(totals(&mut it), &self.totals);
        (it.report.workers, it.report.mounts) = (self.workers.into(), self.mounts.into());
        it.report.stopped =
            self.stopped.map(|number| *STOPS.get(usize::from(number)).unwrap_or(&Stop::Policy));
        it.report.progress = self.progress.progress();
        it
    }
}
