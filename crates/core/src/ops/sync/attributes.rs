//! Which of a source's attributes a destination can keep, and which of those an entry lacks.

use super::syncer::{Item, Syncer};
use crate::end::{At, Destination, Flaws, Source, TimeMatch};
use crate::error::Result;
use crate::feature::Feature;
use crate::file::{Attributes, Keep, Preserve};
use crate::metadata::Metadata;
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

    /// The attributes of a source that the destination can keep. All of those are required.
    pub(super) fn keepable(
        &self,
        item: Item<'_, S, D>,
        at: At<'_, D::Dir>,
        source: &Metadata,
        xattrs: Xattrs,
    ) -> Attributes {
        let mut attributes = Self::all_attributes(source, xattrs);
        let Attributes { preserve, xattrs, .. } = &mut attributes;
        if source.is_symlink() && !self.keeps(at, Feature::SymlinkAttributes) {
            return Attributes {
                metadata: *source,
                xattrs: Xattrs::default(),
                preserve: Preserve::nothing(),
            };
        }
        // What is made in a new directory gets that directory's owner, so no trial is needed for it.
        let gets_owner = item.parent.is_some_and(|pair| {
            pair.is_new && (pair.found.uid, pair.found.gid) == (source.uid, source.gid)
        });
        if !gets_owner && !self.keeps(at, Feature::Owners) {
            (preserve.owner, preserve.loses_owner) = (Keep::No, true);
        }
        if !source.is_symlink() && !self.keeps(at, Feature::Modes) {
            preserve.mode = Keep::No;
        }
        if !self.keeps(at, if source.is_dir() { Feature::DirectoryTimes } else { Feature::Times }) {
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

    /// What is wrong with the attributes of an entry, whose metadata is `found`, and those that it
    /// should have. The destination is asked what it keeps only once something differs.
    pub(super) fn flaws(
        &self,
        item: Item<'_, S, D>,
        (at, found): (At<'_, D::Dir>, &Metadata),
        (source, xattrs): (&Metadata, &Xattrs),
    ) -> Result<Option<(Attributes, Flaws)>> {
        let mut own = match self.destination.xattrs(at) {
            // Its mode keeps even its owner from reading them. Those it should have are set anew.
            Err(error) if error.cause().is(Errno::ACCESS) => None,
            own => Some(own?),
        };
        // An NFSv4 ACL that the destination has inherited cannot be removed, only replaced.
        let is_comparable =
            |name: &_| ![NFS4_ACL, ZFS_ACL].contains(&name) || xattrs.get(name).is_some();
        own.iter_mut().for_each(|own| own.retain(|name, _| is_comparable(name)));
        let has_time =
            || self.destination.match_time(at, found, source.modified) != TimeMatch::Different;
        let goes_beyond_time = |own: &Option<Xattrs>, (source, preserve), xattrs: &Xattrs| {
            !own.as_ref().is_some_and(|own| own.is_like(xattrs))
                || !self.has_owner_and_mode(found, source, preserve)
        };
        if !goes_beyond_time(&own, (source, Preserve::all()), xattrs) && has_time() {
            return Ok(None);
        }
        let wanted = self.keepable(item, at, source, xattrs.clone());
        let can_change =
            |name: &_| feature_of(name).is_none_or(|feature| self.destination.keeps(at, feature));
        own.iter_mut().for_each(|own| own.retain(|name, _| can_change(name)));
        let beyond_time = wanted.preserve != Preserve::nothing()
            && goes_beyond_time(&own, (&wanted.metadata, wanted.preserve), &wanted.xattrs);
        if !beyond_time && (wanted.preserve.times == Keep::No || has_time()) {
            return Ok(None);
        }
        let surplus_xattrs =
            own.iter().flat_map(|own| own.beyond(&wanted.xattrs)).map(Into::into).collect();
        Ok(Some((wanted, Flaws { found: *found, beyond_time, surplus_xattrs })))
    }

    /// Only root can give a file away, and a copy with another owner has no set-id bits.
    fn has_owner_and_mode(&self, found: &Metadata, source: &Metadata, preserve: Preserve) -> bool {
        let user = self.destination.user();
        let same_owner = (source.uid, source.gid) == (found.uid, found.gid);
        let can_set_group = found.uid == user.uid && user.groups.contains(&source.gid);
        let can_mend = preserve.owner != Keep::No
            && (user.uid == 0 || source.gid != found.gid && can_set_group);
        let mode = if same_owner { source.mode } else { source.mode & 0o777 };
        (same_owner || !can_mend)
            && (found.mode == mode || found.is_symlink() || preserve.mode == Keep::No)
    }
}
