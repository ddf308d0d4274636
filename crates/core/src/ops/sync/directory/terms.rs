//! A pair of directories, as another rank sees it.

use std::ffi::CString;
use std::sync::Mutex;

use super::{Pair, Target};
use crate::filter::Scope;
use crate::metadata::{Kind, Metadata};
use crate::ops::pair::Index;
use crate::ops::sync::Syncer;
use crate::place::{Listing, Order, Trail};
use crate::sys::{self, Errno};
use crate::wire::wire;

pub(in crate::ops::sync) struct PairTerms {
    source: Trail,
    /// With its metadata as it was found or made, and whether it was made.
    destination: Option<(Trail, (Metadata, bool))>,
    scope: Scope,
    is_pruning: bool,
    /// Those of the lent names that the destination may have.
    present: Vec<CString>,
    resumable: Vec<CString>,
    expects_copies: bool,
}

wire!(struct PairTerms {
    source, destination, scope, is_pruning, present, resumable, expects_copies,
});

impl Pair {
    pub fn terms(&self, syncer: &Syncer<'_>, names: &[(CString, Option<Kind>)]) -> PairTerms {
        let describe = |target: &Target| (Trail::of(&target.dir), (target.metadata, target.is_new));
        let names = names.iter().map(|(name, _)| name);
        PairTerms {
            source: Trail::of(&self.source),
            destination: self.destination.as_ref().map(describe),
            scope: self.scope.clone(),
            is_pruning: self.is_pruning(),
            present: names.filter(|name| !self.lacks(name)).cloned().collect(),
            resumable: self.resumable.get().cloned().unwrap_or_default(),
            expects_copies: syncer.linkage.expects_copies(),
        }
    }

    pub fn borrow(syncer: &Syncer<'_>, terms: PairTerms) -> sys::Result<Self> {
        let open = |(trail, (found, is_new)): (Trail, (Metadata, bool))| {
            let dir = trail.follow(syncer.engine)?.dir;
            let metadata = Metadata { identity: dir.identity().ok_or(Errno::INVAL)?, ..found };
            let (touched, passes_on_acl) = Default::default();
            sys::Result::Ok(Target { dir, metadata, is_new, touched, passes_on_acl })
        };
        let source = terms.source.follow(syncer.engine)?;
        let destination = terms.destination.map(open).transpose()?;
        if !terms.expects_copies {
            syncer.linkage.expect_no_copies();
        }
        let present = terms.present.iter().map(|name| (&**name, None)).collect();
        Ok(Self {
            metadata: sys::stat(source.fd())?,
            source: source.dir,
            top: destination.as_ref().and_then(|target| target.dir.lineage().last()?.identity()),
            destination,
            scope: terms.scope,
            order: Order::Listed,
            waiting: Mutex::new(terms.is_pruning.then(Listing::default)),
            present: Index::of(&present).into(),
            resumable: terms.resumable.into(),
        })
    }

    pub fn touched(&self) -> Option<bool> {
        self.destination.as_ref()?.touched.get().copied()
    }

    pub fn was_touched(&self, lent: bool) {
        self.destination.iter().for_each(|target| _ = target.touched.set(lent));
    }
}
