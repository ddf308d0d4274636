//! Which attributes a copy keeps.

/// How much it matters that an attribute reaches the copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// It is not copied.
    #[default]
    No,
    /// A failure is only a [warning](crate::Event::Warning).
    IfPossible,
    /// A failure is an error, though the data stays.
    Required,
}

/// What a copy keeps of its source besides the data. By default, nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Preserve {
    pub(crate) mode: Keep,
    pub(crate) owner: Keep,
    pub(crate) times: Keep,
    pub(crate) xattrs: Keep,
    pub(crate) links: bool,
    /// `None` leaves the SELinux label to `xattrs`.
    context: Option<Keep>,
    /// Makes it an error if the destination has extended attributes but no room for one.
    pub(crate) needs_room_for_xattrs: bool,
    /// The destination keeps no owners, so a copy that gets another one loses its set-id bits.
    pub(crate) loses_owner: bool,
    pub(crate) acls_like_xattrs: bool,
    /// `owner` is not about the user. The mode is then kept as it is, whoever owns the copy.
    pub(crate) skips_user: bool,
    /// `owner` is not about the group.
    pub(crate) skips_group: bool,
}

impl Preserve {
    /// Nothing: a copy is a new file with its source's permissions, less the umask.
    pub fn nothing() -> Self {
        Self::default()
    }

    /// What `cp -a` keeps: everything, and extended attributes where the destination takes them.
    pub fn all() -> Self {
        let (mode, owner, times) = (Keep::Required, Keep::Required, Keep::Required);
        Self { mode, owner, times, xattrs: Keep::IfPossible, links: true, ..Self::default() }
    }

    /// Permission bits and access control lists.
    pub fn mode(self, mode: Keep) -> Self {
        Self { mode, ..self }
    }

    /// Owner and group. Only root can give a file away, so for other users that is no failure;
    /// the copy then loses its set-id bits.
    pub fn owner(self, owner: Keep) -> Self {
        Self { owner, ..self }
    }

    /// The times of last access and modification, to the nanosecond.
    pub fn times(self, times: Keep) -> Self {
        Self { times, ..self }
    }

    /// Extended attributes, with capabilities and security labels.
    pub fn xattrs(self, xattrs: Keep) -> Self {
        Self { xattrs, ..self }
    }

    /// The SELinux label, whatever [`Self::xattrs`] says.
    pub fn context(self, context: Keep) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Treats POSIX ACLs as Python's `shutil` does: they are copied with the extended attributes
    /// where that works, and one that the copy has inherited stays.
    #[doc(hidden)]
    pub fn acls_like_xattrs(self, acls_like_xattrs: bool) -> Self {
        Self { acls_like_xattrs, ..self }
    }

    pub(crate) fn label(self) -> Keep {
        self.context.unwrap_or(self.xattrs)
    }

    /// Hard links among the entries that are copied.
    pub fn links(self, links: bool) -> Self {
        Self { links, ..self }
    }

    pub(crate) fn needs_only_times(self) -> bool {
        [self.mode, self.owner, self.xattrs, self.label()] == [Keep::No; 4]
    }
}
