//! Which attributes a copy is asked to have, which of those a destination can keep, and which of
//! those an entry lacks.

use super::syncer::{Item, Syncer};
use crate::end::{At, Destination, Flaws, Source, TimeMatch};
use crate::error::Result;
use crate::feature::Feature;
use crate::file::{Attributes, Keep, Preserve};
use crate::itemized::Differences;
use crate::metadata::{Metadata, Timestamp};
use crate::ops::choice::chosen_xattrs;
use crate::options::AttributeOptions;
use crate::sys::Errno;
use crate::xattrs::{NFS4_ACL, Xattrs, ZFS_ACL, feature_of, is_acl, is_trivial_acl};

impl<S: Source, D: Destination> Syncer<'_, S, D> {
    /// Whether the destination has `feature`. If not, a notice says so.
    pub(super) fn keeps(&self, at: At<'_, D::Dir>, feature: Feature) -> bool {
        let keeps = self.destination.keeps(at, feature);
        if !keeps {
            self.run.notice(feature, at.entry());
        }
        keeps
    }

    pub(super) fn all_attributes(source: &Metadata, xattrs: Xattrs) -> Attributes {
        let mut preserve = Preserve::all().xattrs(Keep::Required);
        preserve.needs_room_for_xattrs = true;
        Attributes { metadata: *source, xattrs, preserve }
    }

    /// Those of the extended attributes that `read` gives which the job is about.
    pub(super) fn xattrs(
        &self,
        item: Item<'_, S, D>,
        read: impl FnOnce() -> Result<Xattrs>,
    ) -> Result<Xattrs> {
        match item.is_placeholder {
            true => Ok(Xattrs::default()),
            false => chosen_xattrs((&self.options.attributes, &self.options.filter), read),
        }
    }

    /// The attributes that the options ask for. `old` is the entry of its type that has the name.
    pub(super) fn asked(
        &self,
        item: Item<'_, S, D>,
        (source, xattrs): (&Metadata, Xattrs),
        old: Option<&Metadata>,
    ) -> Attributes {
        let nothing = item.is_placeholder.then(AttributeOptions::nothing);
        let options = nothing.as_ref().unwrap_or(&self.options.attributes);
        let changed = options.changed(source);
        let mut attributes =
            Self::all_attributes(&changed, options.changed_xattrs(xattrs, &changed));
        let Attributes { metadata, preserve, .. } = &mut attributes;
        let user = self.destination.user();
        // What the source has no record of is left alone, unless the options say what it is to be.
        let unknown = source.unknown;
        preserve.skips_user = !options.owner || unknown.uid && changed.uid == source.uid;
        // The mode of a copy that is not meant to have its source's owner does not hang on its group.
        preserve.skips_group = !options.group
            || unknown.gid && changed.gid == source.gid
            || !options.owner && user.uid != 0 && !user.groups.contains(&metadata.gid);
        preserve.acls_like_xattrs = !options.takes_acls();
        if preserve.skips_user && preserve.skips_group {
            preserve.owner = Keep::No;
        }
        if !options.takes_any_xattr() {
            preserve.xattrs = Keep::No;
        }
        if !options.takes_time(source.kind) || unknown.modified {
            preserve.times = Keep::No;
        }
        match old.filter(|old| old.kind == source.kind) {
            _ if options.permissions && !(unknown.mode && changed.mode == source.mode) => {}
            Some(old) => metadata.mode = old.mode,
            None if item.is_placeholder => (metadata.mode, preserve.mode) = (0o777, Keep::No),
            None => (metadata.mode, preserve.mode) = (metadata.mode & 0o777, Keep::No),
        }
        if self.options.attributes.is_unprivileged && !item.is_placeholder {
            metadata.mode &= !0o6000;
        }
        attributes
    }

    /// Those of the attributes that the destination can keep. All of those are required.
    pub(super) fn keepable(
        &self,
        item: Item<'_, S, D>,
        at: At<'_, D::Dir>,
        mut attributes: Attributes,
    ) -> Attributes {
        let Attributes { metadata: source, preserve, xattrs } = &mut attributes;
        let has_any = [preserve.owner, preserve.times] != [Keep::No; 2];
        if source.is_symlink() && has_any && !self.keeps(at, Feature::SymlinkAttributes) {
            return Attributes {
                xattrs: Xattrs::default(),
                preserve: Preserve::nothing(),
                ..attributes
            };
        }
        // What is made in a new directory gets that directory's owner, so no trial is needed for it.
        let gets_owner = item.parent.is_some_and(|pair| {
            pair.is_new && (pair.found.uid, pair.found.gid) == (source.uid, source.gid)
        });
        if preserve.owner != Keep::No && !gets_owner && !self.keeps(at, Feature::Owners) {
            (preserve.owner, preserve.loses_owner) = (Keep::No, true);
        }
        let has_modes = || match self.options.attributes.permissions && !item.is_placeholder {
            true => self.keeps(at, Feature::Modes),
            false => self.destination.keeps(at, Feature::Modes),
        };
        if preserve.mode != Keep::No && !source.is_symlink() && !has_modes() {
            preserve.mode = Keep::No;
        }
        let times = if source.is_dir() { Feature::DirectoryTimes } else { Feature::Times };
        if preserve.times == Keep::No || !self.keeps(at, times) {
            preserve.times = Keep::No;
        } else if self.keeps(at, Feature::ExactTimes)
            && !self.destination.holds_time(at, source.modified)
        {
            self.run.notice(Feature::ExactTimes, at.entry());
        }
        let group_rights = xattrs.group_rights();
        xattrs.retain(|name, value| match feature_of(name) {
            Some(feature) if is_trivial_acl(name, value) => self.destination.keeps(at, feature),
            Some(feature) if is_acl(name) && preserve.mode == Keep::No => {
                self.run.notice(feature, at.entry());
                false
            }
            feature => feature.is_none_or(|feature| self.keeps(at, feature)),
        });
        // Without its ACL, the mask in the group's bits would give the group more than it had.
        if let (Some(rights), None) = (group_rights, xattrs.group_rights()) {
            attributes.metadata.mode &= !0o070 | rights;
        }
        attributes
    }

    /// Compares the time of an entry, whose metadata is `found`, with its source's.
    pub(super) fn match_time(
        &self,
        at: At<'_, D::Dir>,
        found: &Metadata,
        source: Timestamp,
    ) -> TimeMatch {
        match self.options.transfer.is_within_window(found.modified, source) {
            true => TimeMatch::Same,
            false => self.destination.match_time(at, found, source),
        }
    }

    /// What is wrong with the attributes of an entry, whose metadata is `found`, and those that it
    /// should have. The destination is asked what it keeps only once something differs.
    pub(super) fn flaws(
        &self,
        item: Item<'_, S, D>,
        (entry, found): (At<'_, D::Dir>, &Metadata),
        source: &Metadata,
    ) -> Result<Option<(Attributes, Flaws)>> {
        let xattrs = self.xattrs(item, || self.source.xattrs(item.source))?;
        let mut own = match self.xattrs(item, || self.destination.xattrs(entry)) {
            // Its mode keeps even its owner from reading them. Those it should have are set anew.
            Err(error) if error.cause().is(Errno::ACCESS) => None,
            own => Some(own?),
        };
        // An NFSv4 ACL that the destination has inherited cannot be removed, only replaced.
        let is_comparable =
            |name: &_| ![NFS4_ACL, ZFS_ACL].contains(&name) || xattrs.get(name).is_some();
        own.iter_mut().for_each(|own| own.retain(|name, _| is_comparable(name)));
        // The entry may be in an earlier copy, where no trial is to be made.
        let at = item.destination.unwrap_or(entry);
        let asked = self.asked(item, (source, xattrs), Some(found));
        if self.differences((at, found), own.as_ref(), &asked) == Differences::default() {
            return Ok(None);
        }
        let wanted = self.keepable(item, at, asked);
        let can_change =
            |name: &_| feature_of(name).is_none_or(|feature| self.destination.keeps(at, feature));
        own.iter_mut().for_each(|own| own.retain(|name, _| can_change(name)));
        let differences = self.differences((at, found), own.as_ref(), &wanted);
        if wanted.preserve == Preserve::nothing() || differences == Differences::default() {
            return Ok(None);
        }
        let surplus_xattrs =
            own.iter().flat_map(|own| own.beyond(&wanted.xattrs)).map(Into::into).collect();
        Ok(Some((wanted, Flaws { found: *found, differences, surplus_xattrs })))
    }

    /// Only root can give a file away, and a copy with another owner has no set-id bits.
    fn differences(
        &self,
        (at, found): (At<'_, D::Dir>, &Metadata),
        own: Option<&Xattrs>,
        Attributes { metadata: source, xattrs, preserve }: &Attributes,
    ) -> Differences {
        let user = self.destination.user();
        let has_user = preserve.skips_user || source.uid == found.uid;
        let has_group = preserve.skips_group || source.gid == found.gid;
        let can_set_group =
            user.uid == 0 || found.uid == user.uid && user.groups.contains(&source.gid);
        let mode = if has_user && has_group { source.mode } else { source.mode & 0o777 };
        let can_mend = preserve.owner != Keep::No;
        let (acls, others) = match own {
            Some(own) if own.is_like(xattrs) => (false, false),
            Some(own) => {
                let (own, wanted) = (own.split_acls(), xattrs.split_acls());
                (!own.0.is_like(&wanted.0), !own.1.is_like(&wanted.1))
            }
            None => (false, true),
        };
        let (owner, group) =
            (!has_user && can_mend && user.uid == 0, !has_group && can_mend && can_set_group);
        let mode = if user.uid == 0 && can_mend { source.mode } else { mode };
        Differences {
            size: false,
            time: preserve.times != Keep::No
                && self.match_time(at, found, source.modified) == TimeMatch::Different,
            permissions: found.mode != mode && !found.is_symlink() && preserve.mode != Keep::No,
            owner,
            group,
            acls,
            xattrs: others,
        }
    }
}
