//! Changing a tree in a bucket. An object appears whole or not at all, so nothing is staged.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use http::{HeaderMap, HeaderValue, Method};
use offcopy_core::unstable::end::{
    At, Attributes, Claim, Contents, Destination, Feature, FileId, Flaws, NewEntry, Removal,
    Scratch, Source, Spelling, TimeMatch, Turn, User,
};
use offcopy_core::unstable::lock;
use offcopy_core::{Cause, Error, Kind, Metadata, Operation, Timestamp};

use super::directory::Directory;
use super::end::{End, Place};
use super::known;
use super::scan::Node;
use super::table::{Form, Found, LINK_SUFFIX};
use crate::attributes::Recorded;
use crate::client::Request;
use crate::failure::Result;
use crate::object::Head;
use crate::transfer::{Data, Upload};

/// A smaller file whose time has changed is sent again, which costs less than asking about it.
const WORTH_COMPARING: u64 = 1 << 20;
const NO_LINKS: &str = "it has said that it has no hard links";

fn refuse(at: Place<'_>, operation: Operation, why: &'static str) -> Error {
    Error::new(operation, at.entry().path(), Cause::Invalid(why))
}

impl End<'_> {
    /// Makes the object for an entry from `data`, with `headers` and the attributes to record.
    fn store(
        &self,
        (at, form): (Place<'_>, Form),
        (data, is_counted): (Data<'_>, bool),
        (mut headers, recorded): (HeaderMap, Recorded),
    ) -> Result<Found> {
        let (name, key) = self.key(at, form)?;
        recorded.write(&mut headers);
        let mut storage = self.bucket.client.service.config.storage.clone();
        // Directories and links have to stay readable, and some classes charge for a least size.
        if name.is_empty() || form == Form::Link {
            storage.remove("x-amz-storage-class");
        }
        headers.extend(storage);
        let version =
            Upload { bucket: &self.bucket, key: &key, headers: &headers, data, is_counted }
                .run()?;
        let mut stored = Recorded::read(&headers, name.is_empty());
        stored.shape.target = recorded.shape.target;
        let found = Found { form, version, recorded: Some(stored) };
        self.note(at.dir, name, found.clone());
        if name.is_empty() {
            self.check_directories_once(&key, &headers);
        }
        Ok(found)
    }

    /// SeaweedFS accepts the metadata of a directory's object, and drops it.
    fn check_directories_once(&self, key: &str, sent: &HeaderMap) {
        let has_metadata =
            |headers: &HeaderMap| headers.keys().any(|it| it.as_str().starts_with("x-amz-meta-"));
        if has_metadata(sent)
            && !self.bucket.learnt.has_tried_directory.swap(true, Relaxed)
            && Head::fetch(&self.bucket.client, key).is_ok_and(|it| !has_metadata(&it.headers))
        {
            let words = "the server keeps no times, modes or owners of directories";
            self.bucket.running.notice("directories", words, || self.bucket.url_of(key));
        }
    }

    fn put_file(
        &self,
        (at, existing): (Place<'_>, Option<&Metadata>),
        file: &dyn Contents,
        recorded: Recorded,
    ) -> Result<Found> {
        let ((_, key), data) = (self.key(at, Form::Object)?, Data::of(file));
        if key.ends_with(LINK_SUFFIX) {
            return Err(refuse(
                at,
                Operation::Create,
                "a key that ends in .rclonelink would be taken for a symbolic link",
            )
            .into());
        }
        let Metadata { size, modified, .. } = *file.metadata();
        let may_be_equal =
            |old: &Metadata| old.kind == Kind::File && old.size == size && old.modified != modified;
        if existing.is_some_and(may_be_equal)
            && size >= WORTH_COMPARING
            && !self.bucket.demands.looks_at_everything
        {
            let upload = Upload {
                bucket: &self.bucket,
                key: &key,
                headers: &HeaderMap::new(),
                data,
                is_counted: true,
            };
            // An object in an archive cannot be copied, and any other failure will show again.
            if let Ok(old) = Head::fetch(&self.bucket.client, &key)
                && upload.equals(&old)?
                && let Ok(found) = self.store(
                    (at, Form::Object),
                    (Data::Object(&old), true),
                    (old.headers_of_copy(true), recorded.clone()),
                )
            {
                return Ok(found);
            }
        }
        let mut headers = HeaderMap::new();
        if let Data::Object(source) = data {
            headers = source.headers_of_copy(false);
            Recorded::erase(&mut headers);
        } else {
            let kind =
                mime_guess::from_path(&key).first_raw().unwrap_or("application/octet-stream");
            headers.insert("content-type", HeaderValue::from_static(kind));
        }
        self.store((at, Form::Object), (data, true), (headers, recorded))
    }

    /// Reads an object back. One that differs is removed, or the next sync would trust it.
    fn verify(
        &self,
        at: Place<'_>,
        (file, stored): (&dyn Contents, &Found),
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (copy, _) = self.open(at, stored, true)?;
        let limit = stored.version.size.max(copy.metadata.size);
        let Some(offset) = self.bucket.running.first_difference([file, &copy], limit, scratch)?
        else {
            return Ok(());
        };
        file.check_unchanged()?;
        self.delete(at, Form::Object)?;
        Err(Error::new(Operation::Verify, at.entry().path(), Cause::Mismatch)
            .with_detail(format!("at offset {offset}"))
            .into())
    }

    fn delete(&self, at: Place<'_>, form: Form) -> Result<()> {
        let (name, key) = self.key(at, form)?;
        match self.bucket.client.headers(&Request::new(Method::DELETE, &key)) {
            Err(failure) if !failure.is_missing() => return Err(failure),
            _ => self.note(at.dir, name, Found::bare(Form::Gone)),
        }
        if form == Form::Directory {
            known::forget(&self.bucket.cache, &key);
        }
        Ok(())
    }

    /// The form in which an entry that exists is stored.
    fn form_of(&self, at: Place<'_>) -> Option<Form> {
        Some(lock(&at.dir.table).get(at.dir.within(at.name)?)?.form)
            .filter(|&form| form != Form::Gone)
    }
}

impl Destination for End<'_> {
    type Link = ();

    fn user(&self) -> &User {
        &self.root
    }

    fn keeps(&self, _: Place<'_>, feature: Feature) -> bool {
        use Feature::*;
        matches!(
            feature,
            Owners | Modes | Times | ExactTimes | DirectoryTimes | Symlinks | SymlinkAttributes
        )
    }

    fn has_links(&self) -> bool {
        false
    }

    fn allows_links(&self, _: Place<'_>, names: u64) -> bool {
        names == 1
    }

    fn holds_time(&self, _: Place<'_>, _: Timestamp) -> bool {
        true
    }

    fn match_time(&self, _: Place<'_>, found: &Metadata, source: Timestamp) -> TimeMatch {
        if found.modified == source { TimeMatch::Same } else { TimeMatch::Different }
    }

    fn spelling(&self, _: &Directory, _: &CStr, _: &CStr) -> Spelling {
        Spelling::Distinct
    }

    fn enter_to_change(
        &self,
        at: Place<'_>,
        _: &Metadata,
        _: bool,
    ) -> Result<(Directory, Metadata), Error> {
        self.enter(at)
    }

    fn is_other_filesystem(&self, _: &Directory) -> bool {
        false
    }

    /// Its object is written last, so that what is in it need not wait for that.
    fn make_directory(
        &self,
        at: Place<'_>,
        attributes: &Attributes,
        _: &mut Turn<'_>,
    ) -> Result<Option<(Directory, Metadata)>, Error> {
        let (name, prefix) =
            self.key(at, Form::Directory).map_err(self.error(at, Operation::MakeDirectory))?;
        self.note(at.dir, name, Found::bare(Form::Directory));
        let mut dir =
            Directory::new(&self.bucket.client, (prefix, at.dir.depth + 1), Node::default());
        dir.is_new = true;
        Ok(Some((dir, attributes.metadata)))
    }

    fn holds_attributes(&self, dir: &Directory) -> bool {
        !dir.prefix.is_empty()
    }

    fn has_changed(&self, dir: &Directory) -> bool {
        dir.is_new
    }

    fn finish_directory(
        &self,
        dir: &Directory,
        attributes: &Attributes,
        _: Option<&Flaws>,
    ) -> Result<bool, Error> {
        // A directory of another bucket that has no object gets none.
        if attributes.metadata.unknown.modified && dir.is_new {
            return Ok(true);
        }
        let (at, recorded) = (At::itself(dir), Recorded::of(&attributes.to_record()));
        let stored =
            self.store((at, Form::Object), (Data::Bytes(&[]), false), (HeaderMap::new(), recorded));
        stored.map(|_| true).map_err(self.error(at, Operation::MakeDirectory))
    }

    fn put(
        &self,
        (at, existing): (Place<'_>, Option<&Metadata>),
        (new, attributes): (NewEntry<'_>, &Attributes),
        turn: &mut Turn<'_>,
        scratch: &mut Scratch,
    ) -> Result<bool, Error> {
        turn.release();
        let (mut recorded, old) = (Recorded::of(&attributes.to_record()), self.form_of(at));
        // A file and a link have different keys, and an interruption must not leave both.
        let make_way =
            |form| old.filter(|&old| old != form).map_or(Ok(()), |old| self.delete(at, old));
        let put = match new {
            NewEntry::File(file, _) => make_way(Form::Object)
                .and_then(|()| self.put_file((at, existing), file, recorded))
                .and_then(|stored| match self.bucket.demands.verify {
                    true => self.verify(at, (file, &stored), scratch),
                    false => Ok(()),
                }),
            NewEntry::Symlink(target) => {
                recorded.shape.target = Some(target.to_bytes().into());
                let store = |()| {
                    self.store(
                        (at, Form::Link),
                        (Data::Bytes(target.to_bytes()), false),
                        (HeaderMap::new(), recorded),
                    )
                };
                make_way(Form::Link).and_then(store).map(drop)
            }
            NewEntry::Special => unreachable!("it has said that it keeps no special files"),
        };
        put.map(|()| true).map_err(self.error(at, Operation::Write))
    }

    /// Metadata cannot be changed, so the server copies the object onto itself.
    fn set_attributes(
        &self,
        at: Place<'_>,
        attributes: &Attributes,
        flaws: &Flaws,
    ) -> Result<bool, Error> {
        let set = || {
            let (old, found) = self.open(at, &self.require(at)?, false)?;
            if old.metadata.identity != flaws.found.identity {
                return Err(crate::failure::Failure::Changed);
            }
            let mut recorded = Recorded::of(&attributes.to_record());
            recorded.shape.target = found.recorded.and_then(|it| it.shape.target);
            self.store(
                (at, found.form),
                (Data::Object(&old.head), false),
                (old.head.headers_of_copy(true), recorded),
            )
        };
        set().map(|_| true).map_err(self.error(at, Operation::SetMode))
    }

    fn claim(&self, _: &FileId) -> Result<Claim<'_, ()>, Error> {
        unreachable!("{NO_LINKS}")
    }

    fn locate(&self, _: Place<'_>) {}

    fn at_link<T>(
        &self,
        (): &(),
        _: impl FnOnce(Place<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        unreachable!("{NO_LINKS}")
    }

    fn link(
        &self,
        _: (Place<'_>, &Metadata),
        _: (Place<'_>, Option<&Metadata>),
    ) -> Result<(), Error> {
        unreachable!("{NO_LINKS}")
    }

    /// A server answers only when an object is durable.
    fn flush(&self, _: Place<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn finish_flushing(&self) -> Result<(), Error> {
        Ok(())
    }

    /// A backup then falls back on a copy.
    fn rename(&self, at: Place<'_>, _: &Metadata, _: &[u8]) -> Result<(), Error> {
        Err(refuse(at, Operation::Rename, "an object cannot be renamed"))
    }

    fn remove(&self, at: Place<'_>, _: Kind, turn: &mut Turn<'_>) -> Result<Removal, Error> {
        turn.release();
        let removed = self.form_of(at).map_or(Ok(()), |form| self.delete(at, form));
        removed.map(|()| Removal::Done).map_err(self.error(at, Operation::Remove))
    }
}
