//! Starting a walk.

use super::walker::Walker;
use super::{Visitor, pool, serial};
use crate::dir::Dirs;
use crate::run::Run;

/// Walks `operands` operands. With `ordered`, it stays on the calling thread.
pub(crate) fn walk<V: Visitor>(
    run: &Run<'_>,
    dirs: &Dirs,
    visitor: &V,
    operands: usize,
    ordered: bool,
) {
    let walker = Walker { run, visitor, sharing: None };
    let may_spread = !ordered
        && !run.settings.ordered
        && run.settings.workers.is_none_or(|workers| workers.get() > 1)
        && dirs.most_workers() > 1;
    let left = serial::walk(&walker, operands, may_spread);
    if !left.is_empty() {
        pool::walk(&walker, dirs, left);
    }
}
