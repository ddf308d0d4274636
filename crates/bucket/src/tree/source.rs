//! Reading a tree in a bucket.

use std::ffi::{CStr, CString};
use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use offcopy_core::unstable::end::{At, Contents, FileId, Listing, Source, Xattrs, read_fully};
use offcopy_core::unstable::lock;
use offcopy_core::{Cause, Error, Kind, Metadata, Operation};

use super::directory::Directory;
use super::end::{End, Place, Role};
use super::known;
use super::table::{Form, Found};
use crate::client::Request;
use crate::failure::{Failure, Result};

/// As for a file of rules in a local directory.
const LONGEST_RULES: u64 = 16 << 20;

fn missing() -> Failure {
    Failure::Refused { status: 404, code: String::new(), words: "there is no such key".into() }
}

fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|failure| if failure.is_missing() { Ok(None) } else { Err(failure) })
}

impl End<'_> {
    pub(super) fn require(&self, at: Place<'_>) -> Result<Found> {
        self.find(at)?.ok_or_else(missing)
    }

    fn enter_directory(&self, at: Place<'_>) -> Result<(Directory, Metadata)> {
        let (name, _) = self.key(at, Form::Object)?;
        let (prefix, earlier) = (at.dir.prefix_of(name), lock(&at.dir.below).remove(name));
        let mut node = self.list_directory(&prefix, earlier)?;
        if !self.bucket.demands.looks_at_everything {
            known::recall(&self.bucket.cache, &prefix, &mut node.table);
        }
        let own = node.table.get("");
        let dir = Directory::new(&self.bucket.client, (prefix, at.dir.depth + 1), node);
        let own = own
            .map(|own| unless_missing(self.with_attributes(At::itself(&dir), own)))
            .transpose()?
            .flatten();
        let own = Found { form: Form::Directory, ..own.unwrap_or(Found::bare(Form::Directory)) };
        Ok((dir, self.metadata_of(&own)))
    }

    fn report_skipped(&self, dir: &Directory) {
        if dir.skipped.is_empty() || !lock(&self.reported).insert(dir.prefix.clone()) {
            return;
        }
        for (key, why) in &dir.skipped {
            let (running, url) = (self.bucket.running, || self.bucket.url_of(key));
            match self.role {
                Role::Written => running.notice(
                    "keys",
                    "the destination has keys that cannot be paths, and they stay",
                    url,
                ),
                _ => running.fail(Error::new(Operation::Read, url(), Cause::Invalid(why))),
            }
        }
    }
}

impl Source for End<'_> {
    type Dir = Directory;

    fn top(&self) -> Place<'_> {
        At { dir: &self.working, name: &self.operand }
    }

    fn is_remote(&self, _: &Directory) -> bool {
        true
    }

    fn enter(&self, at: Place<'_>) -> Result<(Directory, Metadata), Error> {
        self.enter_directory(at).map_err(self.error(at, Operation::List))
    }

    fn list(&self, dir: &Directory, _: &mut dyn FnMut()) -> Result<Listing, Error> {
        self.report_skipped(dir);
        let table = lock(&dir.table);
        let entries = table.iter().filter(|(name, _)| !name.is_empty());
        Ok(entries.map(|(name, found)| (name, Some(self.metadata_of(&found).kind))).collect())
    }

    fn leave(&self, dir: &Directory) {
        let has_news = dir.has_news.swap(false, Relaxed)
            && self.role != Role::Compared
            && !self.bucket.demands.dry_run;
        if has_news && known::remember(&self.bucket.cache, &dir.prefix, &lock(&dir.table)).is_err()
        {
            self.bucket.notice_no_cache();
        }
    }

    fn metadata(&self, at: Place<'_>) -> Result<Option<Metadata>, Error> {
        let found = self.find(at).map_err(self.error(at, Operation::List))?;
        Ok(found.map(|found| self.metadata_of(&found)))
    }

    fn lists_no_attributes(&self) -> bool {
        true
    }

    fn examine(&self, at: Place<'_>, _: Metadata) -> Result<Option<Metadata>, Error> {
        let found =
            unless_missing(self.require(at).and_then(|listed| self.with_attributes(at, listed)));
        Ok(found.map_err(self.error(at, Operation::Stat))?.map(|found| self.metadata_of(&found)))
    }

    fn xattrs(&self, _: Place<'_>) -> Result<Xattrs, Error> {
        Ok(Xattrs::default())
    }

    fn link_target(&self, at: Place<'_>) -> Result<CString, Error> {
        let target = |found: Found| CString::new(found.recorded?.shape.target?).ok();
        let found = self.require(at).and_then(|listed| self.with_attributes(at, listed));
        found
            .and_then(|found| target(found).ok_or(Failure::Changed))
            .map_err(self.error(at, Operation::ReadLink))
    }

    fn file_id(&self, _: Place<'_>, metadata: &Metadata) -> FileId {
        FileId::doubtful(metadata)
    }

    fn read<T>(
        &self,
        at: Place<'_>,
        kind: Kind,
        read: impl FnOnce(&dyn Contents) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let opened = self.require(at).and_then(|listed| {
            match self.open(at, &listed, self.role != Role::Copied)? {
                (opened, _) if opened.metadata.kind == kind => Ok(opened),
                _ => Err(Failure::Changed),
            }
        });
        read(&opened.map_err(self.error(at, Operation::Open))?)
    }

    /// There is nothing above a bucket, so an absolute path finds no rules.
    fn read_rules(&self, dir: &Directory, name: &CStr) -> Result<Vec<u8>, Error> {
        let (at, listed) =
            (At { dir, name }, dir.within(name).and_then(|name| lock(&dir.table).get(name)));
        if listed.is_none_or(|it| it.form != Form::Object) {
            return Ok(Vec::new());
        }
        self.read(at, Kind::File, |file| match file.metadata().size {
            size @ ..=LONGEST_RULES => {
                let mut rules = vec![0; size as usize];
                read_fully(file, &mut rules, 0).map(|_| rules)
            }
            _ => Err(Error::new(
                Operation::ReadRules,
                at.entry().path(),
                Cause::Invalid("it is longer than 16 MiB"),
            )),
        })
    }

    fn consume(&self, at: Place<'_>, is_copied: &dyn Fn(&Metadata) -> bool) -> Result<(), Error> {
        let consume = || {
            let (opened, _) = self.open(at, &self.require(at)?, false)?;
            let head = &opened.head;
            if !is_copied(&opened.metadata) {
                return Err(Failure::Changed);
            }
            let request = Request::new(Method::DELETE, &head.key);
            let deleted = match head.client.headers(&head.pin(request.clone(), "if-match")) {
                Err(failure) if failure.may_be_unsupported() => head.client.headers(&request),
                deleted => deleted,
            };
            // A try whose answer was lost may have removed it.
            unless_missing(deleted).map(drop)
        };
        consume().map_err(self.error(at, Operation::Remove))
    }
}
