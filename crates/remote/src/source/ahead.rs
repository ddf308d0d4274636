//! Asking for small files before their turn, many in one request, so that no worker waits a round
//! trip for each. They are asked for in the order in which their directories were listed, which is
//! the order in which the walk takes them.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::CStr;
use std::sync::{Arc, Mutex, Weak};

use offcopy_core::unstable::lock;
use offcopy_core::{Kind, Metadata};

use super::budget::{Budget, Share};
use super::entries::Entries;
use crate::link::{Link, Pending};
use crate::wire::{Data, LONGEST_READ, Reply, Request, SMALL_FILE, Stat};

/// The other host reads a bundle's files one after another, which on slow storage has to be soon done.
const MOST_FILES: usize = 24;
/// The data in a bundle; and in one that is needed now, while the budget is spent.
const BUNDLE: [u64; 2] = [256 << 10, 64 << 10];
/// What a bundle counts as at least, which bounds the number of requests.
const LEAST_CHARGE: u64 = 24 << 10;

pub type SmallFile = (Stat, Data);

enum State {
    Asked(Pending),
    Arrived(Vec<Option<SmallFile>>),
}

pub struct Bundle {
    state: Mutex<State>,
    _share: Share,
}

/// The expected files of a directory, by their positions in it.
pub struct Expected {
    dir: u64,
    entries: Arc<Entries>,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// In order, with their sizes.
    unasked: VecDeque<(u32, u32)>,
    asked: BTreeMap<u32, (Arc<Bundle>, usize)>,
}

/// The expected files of a whole source.
pub struct Ahead {
    link: Link,
    budget: Arc<Budget>,
    /// The directories that may have files which have not been asked for.
    waiting: Mutex<VecDeque<Weak<Expected>>>,
}

impl Bundle {
    /// After a failure there is no file, and opening it by itself says why.
    pub fn wait_for(&self, index: usize) -> Option<SmallFile> {
        let mut state = lock(&self.state);
        if let State::Asked(pending) = &*state {
            *state = State::Arrived(if let Ok((Reply::Files(files), _)) = pending.next() {
                files
            } else {
                Vec::new()
            });
        }
        let State::Arrived(files) = &mut *state else { return None };
        files.get_mut(index)?.take()
    }
}

impl Ahead {
    pub fn new(link: &Link, budget: &Arc<Budget>) -> Self {
        Self { link: link.clone(), budget: Arc::clone(budget), waiting: Mutex::default() }
    }

    /// Begins to fetch the small files of a directory that `is_needed` accepts.
    pub fn expect(
        &self,
        (dir, entries): (u64, &Arc<Entries>),
        is_needed: &dyn Fn(&CStr, &Metadata) -> bool,
    ) -> Option<Arc<Expected>> {
        let mut unasked = VecDeque::new();
        (self.budget.most > 0).then_some(())?;
        entries.each(|name, metadata, position| {
            // Of several names of a file, only one is read.
            let is_small =
                |it: &Metadata| it.kind == Kind::File && it.size <= SMALL_FILE && it.links < 2;
            if let Some(own) = metadata.filter(|own| is_small(own) && is_needed(name, own)) {
                unasked.push_back((position as u32, own.size as u32));
            }
        });
        let files = (!unasked.is_empty()).then(|| Files { unasked, ..Files::default() })?.into();
        let expected = Arc::new(Expected { dir, entries: Arc::clone(entries), files });
        lock(&self.waiting).push_back(Arc::downgrade(&expected));
        self.top_up();
        Some(expected)
    }

    /// Asks for many bundles at a time, so that their requests share a frame.
    fn top_up(&self) {
        if self.budget.left() < self.budget.most / 32 {
            return;
        }
        let mut waiting = lock(&self.waiting);
        while self.budget.left() > 0
            && let Some(first) = waiting.front()
        {
            if !first
                .upgrade()
                .is_some_and(|it| self.ask((&it, &mut lock(&it.files)), 0, BUNDLE[0]))
            {
                waiting.pop_front();
            }
        }
    }

    /// Asks for the files from the `first` that has not been asked for, up to about `most` bytes.
    /// Says whether there were any.
    fn ask(&self, (expected, files): (&Expected, &mut Files), first: usize, most: u64) -> bool {
        let mut bytes = 0;
        let has_room = |&&(_, size): &&(u32, u32)| {
            let before = bytes;
            bytes += if before < most { u64::from(size) } else { 0 };
            before < most
        };
        let count = files.unasked.range(first..).take(MOST_FILES).take_while(has_room).count();
        if count == 0 {
            return false;
        }
        let positions: Vec<_> = files.unasked.drain(first..first + count).map(|it| it.0).collect();
        let names =
            positions.iter().map(|&it| expected.entries.name_at(it).to_vec().into()).collect();
        let request = Request::Files(expected.dir, names);
        let pending = self.link.request_data(request, bytes, LONGEST_READ + (1 << 16));
        let (state, _share) =
            (State::Asked(pending).into(), self.budget.overdraw(bytes.max(LEAST_CHARGE)));
        let bundle = Arc::new(Bundle { state, _share });
        files.asked.extend(
            positions.into_iter().enumerate().map(|(index, it)| (it, (Arc::clone(&bundle), index))),
        );
        true
    }

    /// The file, if it was expected and could be sent with others.
    pub fn take(&self, expected: &Expected, name: &CStr) -> Option<SmallFile> {
        let (position, mut files) =
            (expected.entries.position(name)? as u32, lock(&expected.files));
        if let Ok(first) = files.unasked.binary_search_by_key(&position, |it| it.0) {
            self.ask((expected, &mut files), first, BUNDLE[usize::from(self.budget.left() == 0)]);
        }
        let (bundle, index) = files.asked.remove(&position)?;
        drop(files);
        self.top_up();
        bundle.wait_for(index)
    }
}

impl Expected {
    /// Asks for no more, and waits for what is on its way.
    pub fn finish(&self) {
        let files = std::mem::take(&mut *lock(&self.files));
        files.asked.into_values().for_each(|(bundle, index)| _ = bundle.wait_for(index));
    }
}
