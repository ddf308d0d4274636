//! Giving an account of each entry of the source, for a caller that has asked for one.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::syncer::{Item, Syncer};
use crate::end::{At, Destination, Source};
use crate::error::{Cause, Operation, Result};
use crate::file::{Contents, Scratch, stream};
use crate::itemized::{Action, Differences, Itemized};
use crate::metadata::{Kind, Metadata};
use crate::policy::Event;

/// What the destination had for an entry before the sync came to it.
#[derive(Clone, Copy, Default)]
pub(super) struct Before {
    existed: bool,
    differences: Option<Differences>,
}

/// An entry of the destination or of an earlier copy.
type Found<'a, Dir> = (At<'a, Dir>, &'a Metadata);

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Compares an entry with the destination's of its type, or else with an earlier copy's.
    pub(super) fn before(
        &self,
        (item, metadata): (Item<'_, S, D>, &Metadata),
        [own, earlier]: [Option<Found<'_, D::Dir>>; 2],
    ) -> Result<Before> {
        let own = own.filter(|(_, found)| found.kind == metadata.kind);
        let Some((at, found)) = own.or(earlier).filter(|_| self.options.itemize) else {
            return Ok(Before::default());
        };
        let flaws = self.flaws(item, (at, found), metadata)?.map(|(_, flaws)| flaws.differences);
        let size = metadata.kind == Kind::File && metadata.size != found.size;
        Ok(Before {
            existed: own.is_some(),
            differences: Some(Differences { size, ..flaws.unwrap_or_default() }),
        })
    }

    /// `path` is asked for only if there is anybody to tell.
    pub(super) fn itemize(
        &self,
        (item, metadata): (Item<'_, S, D>, &Metadata),
        path: impl FnOnce() -> PathBuf,
        (action, before): (Action<'_>, Before),
        scratch: Option<&mut Scratch>,
    ) -> Result<()> {
        if !self.options.itemize {
            return Ok(());
        }
        let target =
            metadata.is_symlink().then(|| self.source.link_target(item.source)).transpose()?;
        let scratch = scratch.filter(|_| self.options.sha256 && metadata.kind == Kind::File);
        self.run.emit(Event::Itemized(&Itemized {
            path: &path(),
            metadata: &self.options.attributes.changed(metadata),
            link_target: target.as_ref().map(|it| Path::new(OsStr::from_bytes(it.as_bytes()))),
            action,
            existed: before.existed,
            differences: before.differences,
            sha256: scratch.map(|scratch| self.sha256(item, metadata, scratch)).transpose()?,
        }));
        Ok(())
    }

    /// The hash of the source, so that checking the copy against it proves something. If the
    /// source has changed since it was synced, only the copy still has that state.
    fn sha256(
        &self,
        item: Item<'_, S, D>,
        synced: &Metadata,
        scratch: &mut Scratch,
    ) -> Result<[u8; 32]> {
        let mut hash = |file: &dyn Contents| {
            let (mut hasher, engine) = (Sha256::new(), (self.run, &self.coordinator.engine.flow));
            stream(engine, (file, file.metadata().size), &mut scratch.buffer, |data, _| {
                hasher.update(data);
                Ok(true)
            })?;
            file.check_unchanged().map(|()| hasher.finalize().into())
        };
        let hashed = self.source.read(item.source, Kind::File, |file| {
            let Metadata { size, modified, .. } = *file.metadata();
            match (size, modified) == (synced.size, synced.modified) {
                true => hash(file),
                false => Err(file.entry().error(Operation::Read, Cause::Changed)),
            }
        });
        match (hashed, self.to_change(item)) {
            (Err(error), Some(at)) if *error.cause() == Cause::Changed => {
                self.destination.read(at, Kind::File, hash)
            }
            (hashed, _) => hashed,
        }
    }
}
