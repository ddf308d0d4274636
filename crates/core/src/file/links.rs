//! Hard links: where the first name of each file was copied to.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::dir::{Dir, Dirs, FileId, LocalEntry};
use crate::error::{Error, IntoCause, Operation, Result};
use crate::lock::lock;
use crate::sys::Errno;

/// An entry of this host, without a descriptor.
#[derive(Clone)]
pub struct Location {
    /// The directory that holds it.
    pub dir: Arc<Dir>,
    /// Its name in that directory.
    pub name: CString,
    pub(crate) final_name: Option<CString>,
}

impl Location {
    /// The location of `entry`.
    pub fn of(entry: LocalEntry<'_>) -> Self {
        let (dir, final_name) = (Arc::clone(&entry.parent.dir), entry.final_name.map(Into::into));
        Self { dir, name: entry.name.into(), final_name }
    }

    /// Runs `work` on the entry, under its final name if it has got that meanwhile.
    pub(crate) fn with<T>(
        &self,
        dirs: &Dirs,
        work: impl FnOnce(LocalEntry<'_>) -> Result<T>,
    ) -> Result<T> {
        let path = || self.dir.path_of(Some(self.final_name.as_ref().unwrap_or(&self.name)));
        let dir =
            dirs.get(&self.dir).map_err(|e| Error::new(Operation::Stat, path(), e.into_cause()))?;
        let entry = LocalEntry { final_name: self.final_name.as_deref(), ..dir.entry(&self.name) };
        match entry.final_name {
            Some(name) if entry.stat(false) == Err(Errno::NOENT) => work(dir.entry(name)),
            _ => work(entry),
        }
    }
}

/// What a name finds when it claims its file. `L` says where an entry of the destination is.
pub enum Claim<'a, L> {
    /// This is the first name, or the first whose copy did not fail.
    First(FirstName<'a, L>),
    /// An earlier name has this copy. In a dry run it may have none.
    Later(Option<L>),
}

/// The copy, and for how many more names it is to be remembered; `None` if there is no copy.
type Outcome<L> = Option<(Option<L>, u64)>;

/// The right to copy a file. Dropped without [`Self::copied`], it passes to the next name.
pub struct FirstName<'a, L> {
    outcome: Outcome<L>,
    settle: Option<Box<dyn FnOnce(Outcome<L>) + 'a>>,
}

impl<'a, L> FirstName<'a, L> {
    /// A right whose outcome goes to `settle`.
    pub fn new(settle: impl FnOnce(Outcome<L>) + 'a) -> Self {
        Self { outcome: None, settle: Some(Box::new(settle)) }
    }

    /// Records the copy. The record is dropped after `names_left` more names.
    pub fn copied(mut self, copy: Option<L>, names_left: u64) {
        self.outcome = Some((copy, names_left.max(1)));
    }
}

impl<L> Drop for FirstName<'_, L> {
    fn drop(&mut self) {
        self.settle.take().into_iter().for_each(|settle| settle(self.outcome.take()));
    }
}

/// The files with several names that one process has met.
pub struct Links<L> {
    /// `None` while a worker is copying the file, and other names wait.
    slots: Mutex<HashMap<FileId, Outcome<L>>>,
    settled: Condvar,
}

impl<L> Default for Links<L> {
    fn default() -> Self {
        Self { slots: Mutex::default(), settled: Condvar::new() }
    }
}

impl<L: Clone> Links<L> {
    /// Whether an earlier name of a file has been claimed. `id` is called only if any file has.
    pub fn knows(&self, id: impl FnOnce() -> FileId) -> bool {
        let is_empty = lock(&self.slots).is_empty();
        !is_empty && {
            let id = id();
            lock(&self.slots).contains_key(&id)
        }
    }

    /// Claims a file, and waits if another name of it is being copied.
    pub fn claim(&self, id: &FileId) -> Claim<'_, L> {
        let is_claimed = |slots: &mut HashMap<_, Outcome<L>>| matches!(slots.get(id), Some(None));
        let slots = self.settled.wait_while(lock(&self.slots), is_claimed);
        let mut slots = slots.unwrap_or_else(PoisonError::into_inner);
        let Some(Some((copy, names_left))) = slots.get_mut(id) else {
            slots.insert(id.clone(), None);
            let id = id.clone();
            return Claim::First(FirstName::new(move |outcome| self.settle(id, outcome)));
        };
        let copy = copy.clone();
        *names_left -= 1;
        if *names_left == 0 {
            slots.remove(id);
        }
        Claim::Later(copy)
    }

    fn settle(&self, id: FileId, outcome: Outcome<L>) {
        match outcome {
            Some(_) => lock(&self.slots).insert(id, outcome),
            None => lock(&self.slots).remove(&id),
        };
        self.settled.notify_all();
    }
}
