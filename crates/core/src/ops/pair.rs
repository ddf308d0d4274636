//! What operations on a pair of trees share: paths within them, and listing both sides.

use std::collections::HashMap;
use std::ffi::{CStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::end::Source;
use crate::error::Result;
use crate::listing::Listing;
use crate::run::Run;
use crate::storage::Spelling;
use crate::sys;

/// A directory's path from the top of its tree, each component followed by a slash.
///
/// It is kept in pieces that deeper directories share, so that a deep tree needs little memory and
/// its paths are still quick to put together.
#[derive(Clone, Default)]
pub(super) struct TreePath(Option<Arc<Piece>>);

struct Piece {
    before: TreePath,
    bytes: Vec<u8>,
}

impl Drop for Piece {
    /// Unlinks the chain in a loop, because a tree may be deeper than the stack.
    fn drop(&mut self) {
        let mut before = self.before.0.take();
        while let Some(mut piece) = before.and_then(Arc::into_inner) {
            before = piece.before.0.take();
        }
    }
}

impl TreePath {
    const LONGEST_PIECE: usize = 1024;

    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(Some(Arc::new(Piece { before: Self::default(), bytes })))
    }

    pub fn join(&self, name: &CStr) -> Self {
        let (before, start) = match &self.0 {
            Some(last) if last.bytes.len() < Self::LONGEST_PIECE => {
                (last.before.clone(), &last.bytes[..])
            }
            _ => (self.clone(), &[][..]),
        };
        Self(Some(Arc::new(Piece { before, bytes: [start, name.to_bytes(), b"/"].concat() })))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let pieces = std::iter::successors(self.0.as_deref(), |piece| piece.before.0.as_deref());
        let mut pieces: Vec<_> = pieces.map(|piece| &piece.bytes[..]).collect();
        pieces.reverse();
        pieces.concat()
    }

    /// The path of `name` in the directory. The empty name gives the directory's own; `.` for the top.
    pub fn of(&self, name: &CStr) -> PathBuf {
        let mut path = self.to_bytes();
        match name.to_bytes() {
            b"" if path.pop().is_none() => path.push(b'.'),
            name => path.extend_from_slice(name),
        }
        OsString::from_vec(path).into()
    }
}

/// Lists two directories. Small ones overlap with other workers' work, large ones with each other.
pub(super) fn list_both<A: Source, B: Source>(
    run: &Run<'_>,
    first: (&A, &A::Dir),
    second: (&B, &B::Dir),
) -> Result<(Listing, Listing)> {
    let list_second = || second.0.list(second.1, &mut || ());
    let listed = OnceLock::new();
    let names = std::thread::scope(|scope| {
        first.0.list(first.1, &mut || {
            if !run.settings.ordered {
                // Without a thread it is listed afterwards.
                let _ = sys::spawn(scope, || _ = listed.set(list_second()));
            }
        })
    })?;
    Ok((names, listed.into_inner().unwrap_or_else(list_second)?))
}

/// Of each group of look-alikes, the names that a destination would take for an earlier one, each
/// with that earlier one.
pub(super) fn folded_names(
    groups: Vec<Vec<&CStr>>,
    spelling: impl Fn(&CStr, &CStr) -> Spelling,
) -> HashMap<&CStr, &CStr> {
    /// A larger group is compared with this many of its names, or the trials would grow as its square.
    const MOST_COMPARED: usize = 8;
    let mut folded = HashMap::new();
    for group in groups {
        let mut kept: Vec<&CStr> = Vec::new();
        for name in group {
            match kept
                .iter()
                .rev()
                .take(MOST_COMPARED)
                .find(|it| spelling(it, name) != Spelling::Distinct)
            {
                Some(&earlier) => _ = folded.insert(name, earlier),
                None => kept.push(name),
            }
        }
    }
    folded
}
