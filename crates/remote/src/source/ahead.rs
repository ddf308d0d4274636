//! Asking for small files before their turn, many in one request, so that no worker waits a round
//! trip for each.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use offcopy_core::unstable::lock;

use super::budget::{Budget, Share};
use crate::link::{Link, Pending};
use crate::wire::{Data, LONGEST_READ, Reply, Request, Stat};

/// The other host reads a bundle's files one after another, which on slow storage has to be soon done.
const MOST_FILES: usize = 24;
/// The data in a bundle; and in one that is needed now, while the budget is spent.
const BUNDLE: [u64; 2] = [256 << 10, 32 << 10];
/// What a bundle counts as at least, which bounds the number of requests.
const LEAST_CHARGE: u64 = 16 << 10;
/// The files of one directory that are asked for ahead.
const MOST_AHEAD: usize = 4096;

pub type SmallFile = (Stat, Data);

enum State {
    Asked(Pending),
    Arrived(Vec<Option<SmallFile>>),
}

pub struct Bundle {
    state: Mutex<State>,
    _share: Share,
}

pub struct Asker<'a> {
    pub link: &'a Link,
    pub dir: u64,
    pub name: Box<dyn Fn(u32) -> &'a [u8] + 'a>,
    pub budget: &'a Arc<Budget>,
}

/// The expected files of a directory, by their positions in it.
#[derive(Default)]
pub struct Ahead {
    /// In order, with their sizes.
    unasked: VecDeque<(u32, u32)>,
    asked: HashMap<u32, (Arc<Bundle>, usize)>,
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
    pub fn expect(&mut self, position: u32, size: u32) {
        self.unasked.push_back((position, size));
    }

    pub fn top_up(&mut self, asker: &Asker<'_>) {
        while !self.unasked.is_empty() && self.asked.len() < MOST_AHEAD && asker.budget.left() > 0 {
            self.ask(0, BUNDLE[0], asker);
        }
    }

    /// Asks for the files from the `first` that has not been asked for, up to about `most` bytes.
    fn ask(&mut self, first: usize, most: u64, asker: &Asker<'_>) {
        let mut bytes = 0;
        let has_room = |&&(_, size): &&(u32, u32)| {
            let before = bytes;
            bytes += if before < most { u64::from(size) } else { 0 };
            before < most
        };
        let count = self.unasked.range(first..).take(MOST_FILES).take_while(has_room).count();
        let positions: Vec<_> = self.unasked.drain(first..first + count).map(|it| it.0).collect();
        let names = positions.iter().map(|&it| (asker.name)(it).to_vec().into()).collect();
        let pending =
            asker.link.request(Request::Files(asker.dir, names), LONGEST_READ + (1 << 16));
        let (state, _share) =
            (State::Asked(pending).into(), asker.budget.overdraw(bytes.max(LEAST_CHARGE)));
        let bundle = Arc::new(Bundle { state, _share });
        self.asked.extend(
            positions.into_iter().enumerate().map(|(index, it)| (it, (Arc::clone(&bundle), index))),
        );
    }

    /// The bundle that has a file, if that is expected, and its place there.
    pub fn take(&mut self, position: u32, asker: &Asker<'_>) -> Option<(Arc<Bundle>, usize)> {
        if let Ok(first) = self.unasked.binary_search_by_key(&position, |it| it.0) {
            self.ask(first, BUNDLE[usize::from(asker.budget.left() == 0)], asker);
        }
        let found = self.asked.remove(&position);
        self.top_up(asker);
        found
    }

    pub fn wait_for_all(&mut self) {
        self.asked.drain().for_each(|(_, (bundle, index))| _ = bundle.wait_for(index));
    }
}
