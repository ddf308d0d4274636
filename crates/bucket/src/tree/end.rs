//! One operand in a bucket, and how its entries are found out about.

use std::collections::HashSet;
use std::ffi::CString;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use offcopy_core::unstable::bucket::Unknown;
use offcopy_core::unstable::end::{At, Parent, User};
use offcopy_core::unstable::{lock, remote, sys};
use offcopy_core::{Cause, Error, Kind, Metadata, Operation};

use super::directory::Directory;
use super::scan::{self, Budget, Node, Query};
use super::table::{Form, Found};
use crate::attributes::{NANOS, Recorded};
use crate::bucket::Bucket;
use crate::failure::{Failure, Result};
use crate::object::{Head, date};
use crate::transfer::Opened;
use crate::url::{LONGEST_KEY, Url};

/// No symbolic link holds more.
const LONGEST_TARGET: u64 = 4095;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The source of a download.
    Read,
    /// The source of a copy that the server makes.
    Copied,
    Written,
    Compared,
}

pub(crate) struct End<'a> {
    pub bucket: Bucket<'a>,
    pub(super) role: Role,
    pub(super) working: Directory,
    pub(super) operand: CString,
    pub(super) budget: Budget,
    /// The prefixes whose skipped keys have been reported. A later pass lists them again.
    pub(super) reported: Mutex<HashSet<String>>,
    /// Any owner can be recorded, as root can give any.
    pub(super) root: User,
    /// What an object that records nothing gets: this user, this group, and this umask.
    defaults: [u32; 3],
}

pub(super) type Place<'a> = At<'a, Directory>;

impl<'a> End<'a> {
    pub fn new(bucket: Bucket<'a>, url: &Url, role: Role) -> Self {
        let (uid, groups) = sys::credentials();
        Self {
            working: Directory::new(&bucket.client, (String::new(), 0), Node::default()),
            operand: CString::new(url.to_string()).unwrap_or_default(),
            budget: Budget::default(),
            reported: Mutex::default(),
            root: User { uid: 0, groups: Vec::new() },
            defaults: [uid, groups.last().copied().unwrap_or(0), sys::umask()],
            bucket,
            role,
        }
    }

    pub(super) fn error(&self, at: Place<'_>, operation: Operation) -> impl Fn(Failure) -> Error {
        move |failure| self.bucket.error(failure, operation, at.dir.path_of(at.name))
    }

    /// An entry's name in its table, and its key in this form.
    pub(super) fn key<'n>(&self, at: Place<'n>, form: Form) -> Result<(&'n str, String)> {
        let refuse =
            |why| Error::new(Operation::Create, at.dir.path_of(at.name), Cause::Invalid(why));
        let name = at
            .dir
            .within(at.name)
            .ok_or_else(|| refuse("a key must be UTF-8, and in the bucket"))?;
        let key = format!("{}{name}{}", at.dir.prefix, form.suffix());
        if key.len() > LONGEST_KEY {
            Err(refuse("a key has at most 1,024 bytes").into())
        } else {
            Ok((name, key))
        }
    }

    pub(super) fn note(&self, dir: &Directory, name: &str, found: Found) {
        lock(&dir.table).set(name, found, dir.depth == 0);
        dir.has_news.store(true, Relaxed);
    }

    /// What is known of an entry. A name that the listing lacked is asked for once more, since a
    /// sync deletes on the strength of that.
    pub(super) fn find(&self, at: Place<'_>) -> Result<Option<Found>> {
        let Ok((name, key)) = self.key(at, Form::Object) else { return Ok(None) };
        let listed = lock(&at.dir.table).get(name);
        let found = match listed {
            _ if name.is_empty() => Found::bare(Form::Directory),
            Some(found) => found,
            None if self.role == Role::Compared && at.dir.depth > 0 => return Ok(None),
            None => {
                let found = self.look_up(at.dir, (name, &key))?;
                if found.form != Form::Gone || self.role == Role::Written {
                    lock(&at.dir.table).set(name, found.clone(), true);
                }
                found
            }
        };
        Ok(Some(found).filter(|found| found.form != Form::Gone))
    }

    fn look_up(&self, dir: &Directory, (name, key): (&str, &str)) -> Result<Found> {
        let client = &self.bucket.client;
        // The right to read one object is enough to download it.
        let denial = match self.list_directory(&dir.prefix_of(name), None) {
            Ok(node) if node.table.iter().next().is_some() || !node.skipped.is_empty() => {
                lock(&dir.below).insert(name.into(), node);
                return Ok(Found::bare(Form::Directory));
            }
            Err(failure) if failure.status() != 403 || failure.ends_job() => return Err(failure),
            listed => listed.err(),
        };
        for form in [Form::Object, Form::Link] {
            match Head::fetch(client, &format!("{key}{}", form.suffix())) {
                Ok(head) => return Ok(Found { form, version: head.version(), recorded: None }),
                // Some servers refuse to be asked for a name that is too long for them.
                Err(failure)
                    if failure.is_missing() || failure.status() == 400 || denial.is_some() => {}
                Err(failure) => return Err(failure),
            }
        }
        denial.map_or(Ok(Found::bare(Form::Gone)), Err)
    }

    pub(super) fn list_directory(&self, prefix: &str, earlier: Option<Node>) -> Result<Node> {
        let (client, permit) = (&self.bucket.client, OnceLock::new());
        // A directory that was listed with its parent makes no request, and needs no permit.
        let fetch = |query: &Query| {
            permit.get_or_init(|| client.service.listings.acquire());
            query.fetch(client)
        };
        scan::list(&fetch, &self.budget, prefix, earlier)
    }

    /// Opens an object, and notes what its headers say. With `reads`, its data is going to be read.
    pub(super) fn open<'o>(
        &'o self,
        at: Place<'o>,
        listed: &Found,
        reads: bool,
    ) -> Result<(Opened<'o>, Found)> {
        let (name, key) = self.key(at, listed.form)?;
        let open =
            || Opened::open(&self.bucket, (&key, at.entry()), reads.then_some(listed.version.size));
        let mut opened = open()?;
        // Its time of upload stands in for its own, and so must differ from that of any later version.
        let is_of_this_second =
            date(&opened.head.headers, "date") == date(&opened.head.headers, "last-modified");
        if reads
            && is_of_this_second
            && listed.version.uploaded % 1000 == 0
            && opened.head.recorded().modified.is_none()
        {
            self.bucket.running.pause(Duration::from_secs(1));
            opened = open()?;
        }
        let (version, mut recorded) = (opened.head.version(), opened.head.recorded());
        if listed.form == Form::Link || recorded.is_link() {
            let mut target = vec![0; version.size.min(LONGEST_TARGET) as usize];
            opened.read_in_order(&mut target, 0)?;
            if !(1..=LONGEST_TARGET).contains(&version.size) || target.contains(&0) {
                let why = Cause::Invalid("the object does not hold a path");
                return Err(Error::new(Operation::ReadLink, at.entry().path(), why).into());
            }
            recorded.shape.target = Some(target);
        }
        let version = if listed.version.is_still(&version) { listed.version } else { version };
        let found = Found { form: listed.form, version, recorded: Some(recorded) };
        opened.metadata = self.metadata_of(&found);
        if found != *listed {
            self.note(at.dir, name, found.clone());
        }
        Ok((opened, found))
    }

    /// An object with its attributes, which are asked for unless they are known.
    pub(super) fn with_attributes(&self, at: Place<'_>, listed: Found) -> Result<Found> {
        match listed.recorded.is_some() || listed.form == Form::Directory {
            true => Ok(listed),
            false => Ok(self.open(at, &listed, listed.form == Form::Link)?.1),
        }
    }

    pub(super) fn metadata_of(&self, Found { form, version, recorded }: &Found) -> Metadata {
        let (nothing, [uid, gid, umask]) = (Recorded::default(), self.defaults);
        let Recorded { modified, shape } = recorded.as_ref().unwrap_or(&nothing);
        let (kind, mode) = match form {
            Form::Directory => (Kind::Directory, 0o777 & !umask),
            _ if *form == Form::Link || shape.target.is_some() => (Kind::Symlink, 0o777),
            _ => (Kind::File, 0o666 & !umask),
        };
        let mut metadata = remote::metadata(kind);
        let time = modified.unwrap_or(i128::from(version.uploaded) * 1_000_000);
        (metadata.modified.seconds, metadata.modified.nanos) =
            (time.div_euclid(NANOS) as i64, time.rem_euclid(NANOS) as u32);
        // These two stand for the version, so that the engine can tell when it has been replaced.
        (metadata.changed.seconds, metadata.changed.nanos) =
            (version.uploaded / 1000, (version.etag % NANOS as u64) as u32);
        metadata.identity.inode = version.etag;
        metadata.mode = shape.mode.map_or(mode, |mode| mode & 0o7777);
        (metadata.uid, metadata.gid) = (shape.uid.unwrap_or(uid), shape.gid.unwrap_or(gid));
        (metadata.size, metadata.allocated, metadata.links) = (version.size, version.size, 1);
        metadata.accessed = metadata.modified;
        metadata.unknown = Unknown {
            mode: shape.mode.is_none(),
            uid: shape.uid.is_none(),
            gid: shape.gid.is_none(),
            modified: modified.is_none() && version.uploaded == 0,
        };
        metadata
    }
}
