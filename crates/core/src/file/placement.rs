//! Where the writer puts an entry, and how it creates a file there in the fewest requests.
//!
//! `O_EXCL` keeps a link or a file that has appeared from being written through, and notices names
//! that fold together. On NFS and FUSE it costs a round trip under the directory's lock, so it is
//! left out where all of this holds instead:
//! - the name is random, or [stays free](OutputDir::keeps_names_free) in its directory;
//! - `O_NOFOLLOW` refuses a link, and without `O_TRUNC` the open itself changes nothing;
//! - on NFS, the attributes that the open brings back are those of a new, empty file with one
//!   name, and on FUSE a lookup has just found the name free.

use super::{Attributes, InitialMode, Keep, Output, OutputDir, Subject};
use crate::dir::{LocalEntry, Turn};
use crate::engine::Engine;
use crate::error::{Operation, Result};
use crate::feature::Feature;
use crate::metadata::Metadata;
use crate::sys::{self, Errno, Inode, OFlags};
use crate::xattrs::{is_acl, is_trivial_acl};

/// The one choice that an operation makes for the writer.
#[derive(Clone, Copy)]
pub(crate) enum Placement<'a> {
    /// Under its own name, which must be free.
    Fresh,
    /// Into the entry that has the name, or through it if it is a link.
    InPlace(&'a Metadata),
    /// Under a hidden name, and then renamed over this entry, if there is one. On storage that
    /// cannot rename, this becomes one of the others.
    Staged(Option<&'a Metadata>),
}

/// The name that an entry is to have.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub entry: LocalEntry<'a>,
    /// Its directory, unless it is an operand.
    pub dir: Option<&'a OutputDir>,
}

impl<'a> Target<'a> {
    /// Whether its mount has `feature`.
    pub fn mount_has(&self, engine: &Engine<'_>, feature: Feature) -> bool {
        let Ok(holder) = engine.dirs.holder_of(self.entry) else { return true };
        holder.dir.mount().is_none_or(|mount| mount.has(feature, holder.fd()))
    }

    /// The first character of a name to stage it under, or `None`, with a notice, if an entry
    /// could not then be renamed. `rename` is the feature that this takes.
    pub fn staging_mark(&self, engine: &Engine<'_>, rename: Feature) -> Option<char> {
        let Ok(holder) = engine.dirs.holder_of(self.entry) else { return Some('.') };
        let (mount, fd) = (holder.dir.mount()?, holder.fd());
        let is_append_only = match self.dir {
            Some(dir) => dir.is_append_only(&holder),
            None => sys::is_append_only(fd, c""),
        };
        if is_append_only || !mount.has(rename, fd) {
            engine.run.notice(rename, self.entry.public());
            return None;
        }
        Some(mount.staging_mark(fd))
    }

    /// A new entry of this name, to be given `attributes`.
    pub fn subject(&self, attributes: &Attributes, initial: InitialMode) -> Subject<'a> {
        let may_have_acl = attributes.preserve.mode != Keep::No
            && self.dir.is_none_or(|dir| dir.passes_on_acl(self.entry.parent));
        Subject { entry: self.entry, inode: self.entry.inode(false), initial, may_have_acl }
    }

    /// The mode to create it with. See [`InitialMode::new`].
    pub fn initial_mode(
        &self,
        attributes: &Attributes,
        default_modes: bool,
        needed: u32,
    ) -> InitialMode {
        let Attributes { metadata, preserve, .. } = attributes;
        let initial = InitialMode::new(metadata, *preserve, default_modes, needed);
        // A default ACL takes the umask's place only in the call that creates an entry.
        let is_left_to_acl = preserve.mode == Keep::No
            && preserve.acls_like_xattrs
            && self.dir.is_some_and(|dir| dir.passes_on_acl(self.entry.parent));
        if is_left_to_acl { initial.withholding_nothing() } else { initial }
    }

    /// Whether a new file may have its final permissions at once: nobody else can reach it yet, or
    /// they admit the same people as the source's do.
    pub(super) fn allows_final_mode(&self, attributes: &Attributes) -> bool {
        let Attributes { metadata, xattrs, .. } = attributes;
        self.dir.is_some_and(|dir| {
            dir.is_private()
                || dir.new_owner.get() == Some(&(metadata.uid, metadata.gid))
                    && !xattrs.iter().any(|(name, acl)| is_acl(name) && !is_trivial_acl(name, acl))
                    && !dir.passes_on_acl(self.entry.parent)
        })
    }

    /// Creates the file. `is_random` says that nobody else can know its name.
    pub(super) fn create(
        &self,
        engine: &Engine<'_>,
        (mode, is_random): (u32, bool),
        turn: &Turn<'_>,
    ) -> Result<Output<'a>> {
        let (entry, device) = (self.entry, self.entry.parent.dir.identity().map(|it| it.device));
        let create = |flags| Output::create(engine, entry, (flags, mode), device);
        match self.dir.filter(|dir| is_random || dir.keeps_names_free()) {
            Some(dir) if dir.filesystem().charges_for_exclusive() => {
                let mut output = create(OFlags::NOFOLLOW | OFlags::NONBLOCK)?;
                output.created =
                    Some(output.stat()?).filter(|found| dir.has_just_made(found, mode));
                let taken = || entry.error(Operation::Create, Errno::EXIST);
                if output.created.is_some() { Ok(output) } else { Err(taken()) }
            }
            // This lookup overlaps with those of the others who are queueing.
            Some(dir)
                if dir.filesystem().looks_up_under_lock()
                    && turn.is_contended()
                    && entry.stat(false) == Err(Errno::NOENT) =>
            {
                create(OFlags::NOFOLLOW)
            }
            _ => create(OFlags::EXCL),
        }
    }
}

/// Keeps new contents from people whom only the old file's permissions would admit.
pub(super) fn narrow_mode(inode: Inode<'_>, attributes: &Attributes, old: &Metadata) {
    let source = &attributes.metadata;
    let other_people = (source.uid, source.gid) != (old.uid, old.gid);
    let wider = old.mode & 0o077 & if other_people { !0 } else { !source.mode };
    if attributes.preserve.mode != Keep::No && wider != 0 {
        // If this is refused, so is the final mode, and that is reported.
        let _ = inode.set_mode(old.mode & 0o777 & !wider);
    }
}
