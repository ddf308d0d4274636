//! Which symbolic links inside a tree are followed.

/// Which symbolic links inside the trees are followed. By default, none.
///
/// A link is *unsafe* if its target is absolute, has a `..` after another name, or climbs above
/// the top of the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct LinkOptions {
    pub(crate) follow_all: bool,
    pub(crate) follow_directories: bool,
    pub(crate) follow_unsafe: bool,
    pub(crate) skip_unsafe: bool,
    pub(crate) keep_directories: bool,
}

impl LinkOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes every link of the source for its target. One without a target is a failure.
    pub fn follow_all(self, follow_all: bool) -> Self {
        Self { follow_all, ..self }
    }

    /// Takes the source's links to directories for those directories.
    pub fn follow_directories(self, follow_directories: bool) -> Self {
        Self { follow_directories, ..self }
    }

    /// Takes the source's unsafe links for their targets.
    pub fn follow_unsafe(self, follow_unsafe: bool) -> Self {
        Self { follow_unsafe, ..self }
    }

    /// Skips the source's unsafe links.
    pub fn skip_unsafe(self, skip_unsafe: bool) -> Self {
        Self { skip_unsafe, ..self }
    }

    /// Where the source has a directory and the destination a link to one, follows that link
    /// instead of replacing it. Whoever can make links there can then have the sync write anywhere.
    pub fn keep_directories(self, keep_directories: bool) -> Self {
        Self { keep_directories, ..self }
    }

    pub(crate) fn follows_any(self) -> bool {
        self.follow_all || self.follow_directories || self.follow_unsafe
    }
}

/// Whether a link with this target, `depth` directories below the top, may lead out of the tree.
pub(crate) fn is_unsafe_link(target: &[u8], depth: usize) -> bool {
    let names = target.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
    let climbs = names.clone().take_while(|name| *name == b"..").count();
    matches!(target, [] | [b'/', ..])
        || climbs > depth
        || names.skip(climbs).any(|name| name == b"..")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_safe_only_if_its_text_shows_that_it_stays_inside() {
        for target in ["a", "./a/b", "..", "../a", "..a"] {
            assert!(!is_unsafe_link(target.as_bytes(), 1), "{target}");
        }
        for target in ["", "/a", "../..", "../../a", "a/../b", "a/.."] {
            assert!(is_unsafe_link(target.as_bytes(), 1), "{target}");
        }
    }
}
