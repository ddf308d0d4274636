//! The source's host: entering and listing directories, when asked and ahead of that.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use offcopy_core::unstable::end::Listing;
use offcopy_core::unstable::remote::{Described, Offer, OfferedDir};
use offcopy_core::unstable::{lock, sys};
use offcopy_core::{Cause, Error, Kind, Operation};
use serde_bytes::{ByteBuf, Bytes};

use super::{Answer, Server, THREADS};
use crate::names::Table;
use crate::wire::{Attributes, Entry, Failure, Message, Name, Reply, Scouted, encode};

/// A peer of this release stays far below this.
const MOST_DIRECTORIES: usize = 1 << 18;
/// The names that are looked at before some are sent.
const PAGE: usize = 1024;
const LONGEST_ENTRY: usize = 1 << 20;
/// The peer waits for a scout, which is one thread. On a cold disk its own requests do better.
const LONGEST_SCOUTING: Duration = Duration::from_secs(1);

/// Encoded entries, and the names of their owners.
type Page = (ByteBuf, Vec<(Table, u32, String)>);

impl Server<'_, '_> {
    fn register(&self, number: u64, dir: &Arc<OfferedDir>) -> Result<(), Failure> {
        let mut dirs = lock(&self.dirs);
        match dirs.insert(number, Arc::clone(dir)).is_some() || dirs.len() > MOST_DIRECTORIES {
            true => Err(self.link.violated("too many directories")),
            false => Ok(()),
        }
    }

    /// Sends all the replies but the last.
    pub(super) fn enter(&self, id: u64, number: u64, above: Option<Name>) -> Answer {
        let (offer, above) = (self.offer.clone()?, above.map(|at| self.find(&at)).transpose()?);
        let entered = offer.enter(above.as_ref().map(|(dir, name)| (&**dir, &**name)));
        let (dir, own) = entered
            .map(|(dir, own)| (Arc::new(dir), own))
            .map_err(|error| Failure::from(&error))?;
        self.register(number, &dir)?;
        if offer.is_remote(&dir) {
            self.most_threads.store(THREADS[0], Relaxed);
        }
        let only =
            self.only.filter(|_| above.is_none()).map(|name| name.as_bytes().to_vec().into());
        let send = |reply| self.link.send(&Message::Reply(id, Ok(reply), true));
        send(Reply::Entered {
            attributes: Attributes::of(&own, false),
            is_whole: offer.is_whole(&dir),
            only,
        });
        let names = offer.names(&dir).map_err(|error| Failure::from(&error))?;
        let (page, owners) = self.pages(offer, (&dir, &own), &names, |(page, owners)| {
            send(Reply::Entries(page, owners))
        });
        Ok(Reply::Entries(page, owners))
    }

    /// Sends the small directories below one. What it passes over, the peer asks for by itself.
    pub(super) fn scout(
        &self,
        id: u64,
        top: u64,
        mut numbers: Range<u64>,
        mut bytes: u64,
    ) -> Answer {
        let (offer, began) = (self.offer.clone()?, Instant::now());
        // The peer may have finished with it meanwhile.
        let Some(dir) = lock(&self.dirs).get(&top).cloned() else { return Ok(Reply::Done) };
        let names = (!offer.is_remote(&dir)).then(|| offer.names(&dir).ok()).flatten();
        let mut waiting =
            VecDeque::from_iter(names.map(|names| (top, dir, subdirectories(&names))));
        while let Some((above, dir, names)) = waiting.pop_front() {
            for name in names {
                if numbers.is_empty() || bytes == 0 || began.elapsed() > LONGEST_SCOUTING {
                    return Ok(Reply::Done);
                }
                let Ok((below, own)) = offer.enter(Some((&dir, &name))) else { continue };
                let Some((scouted, names)) = self.list_if_small(offer, (&below, &own)) else {
                    offer.leave(&below);
                    continue;
                };
                let (number, below) = (numbers.next().unwrap_or_default(), Arc::new(below));
                self.register(number, &below)?;
                let at = Name { dir: above, name: name.into_bytes().into() };
                bytes = bytes.saturating_sub(encode(&(&at, &scouted)).len() as u64);
                self.link.send(&Message::Reply(id, Ok(Reply::Scouted(at, scouted.into())), true));
                waiting.push_back((number, below, subdirectories(&names)));
            }
        }
        Ok(Reply::Done)
    }

    fn list_if_small(
        &self,
        offer: &Offer<'_>,
        (dir, own): (&OfferedDir, &Described),
    ) -> Option<(Scouted, Listing)> {
        let names = (!offer.is_remote(dir)).then(|| offer.names(dir).ok())??;
        let mut is_small = names.len() <= PAGE;
        let (page, owners) =
            is_small.then(|| self.pages(offer, (dir, own), &names, |_| is_small = false))?;
        let (attributes, is_whole) = (Attributes::of(own, false), offer.is_whole(dir));
        is_small.then_some((Scouted { attributes, is_whole, page, owners }, names))
    }

    /// Gives `full` each page of a directory's entries but the last, which it returns.
    fn pages(
        &self,
        offer: &Offer<'_>,
        (dir, own): (&OfferedDir, &Described),
        names: &Listing,
        mut full: impl FnMut(Page),
    ) -> Page {
        let (mut page, mut owners) = (Vec::new(), BTreeSet::from_iter(owners_of(own)));
        for start in (0..names.len()).step_by(PAGE).take_while(|_| self.link.trouble().is_none()) {
            for (name, described) in
                describe(offer, dir, names, start..names.len().min(start + PAGE))
            {
                owners.extend(described.iter().flat_map(owners_of));
                let sent = described
                    .map(|it| Attributes::of(&it, offer.removes()))
                    .map_err(|it| Failure::from(&it));
                let entry = |sent| encode::<Entry<'_>>(&(Bytes::new(name.to_bytes()), sent));
                let too_large = || {
                    entry(Err(Failure::new(
                        Operation::ReadXattr,
                        Cause::Invalid("they have over 1 MiB"),
                    )))
                };
                page.extend(
                    Some(entry(sent))
                        .filter(|it| it.len() <= LONGEST_ENTRY)
                        .unwrap_or_else(too_large),
                );
                if page.len() >= LONGEST_ENTRY / 8 || owners.len() >= PAGE {
                    full(self.page(std::mem::take(&mut page), std::mem::take(&mut owners)));
                }
            }
        }
        self.page(page, owners)
    }

    fn page(&self, page: Vec<u8>, owners: BTreeSet<(bool, u32)>) -> Page {
        let named = |(is_group, id)| {
            let table = if is_group { Table::Groups } else { Table::Users };
            (table, id, self.names.look_up(table, id))
        };
        // Root is root everywhere.
        (ByteBuf::from(page), owners.into_iter().filter(|it| it.1 != 0).map(named).collect())
    }
}

fn subdirectories(names: &Listing) -> Vec<CString> {
    names
        .iter()
        .filter(|(_, kind)| *kind == Some(Kind::Directory))
        .map(|(name, _)| name.into())
        .collect()
}

/// The ids that an entry names, each with whether it is a group's.
fn owners_of(own: &Described) -> impl Iterator<Item = (bool, u32)> {
    [(false, own.metadata.uid), (true, own.metadata.gid)].into_iter().chain(own.xattrs.acl_ids())
}

/// The entries that are offered among some names. On slow storage, several are looked at at once.
fn describe<'n>(
    offer: &Offer<'_>,
    dir: &OfferedDir,
    names: &'n Listing,
    range: Range<usize>,
) -> Vec<(&'n CStr, Result<Described, Error>)> {
    let (next, found) = (AtomicUsize::new(range.start), Mutex::new(Vec::new()));
    let work = || {
        while let index = next.fetch_add(1, Relaxed)
            && index < range.end
        {
            let name = names.get(index).0;
            let described = offer.describe(dir, name).transpose();
            lock(&found).extend(described.map(|described| (name, described)));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..if offer.is_remote(dir) { (range.len() / 4).min(32) } else { 0 } {
            // With fewer threads it only takes longer.
            let _ = sys::spawn(scope, work);
        }
        work();
    });
    found.into_inner().unwrap_or_else(PoisonError::into_inner)
}
