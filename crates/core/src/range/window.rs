//! A limit on the ranges that are in flight, and the threads that fill it.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use super::Buffer;
use crate::lock::lock;
use crate::run::Governor;
use crate::sys;

/// The slots for threads that copy ranges of large files. All files of a job share them.
pub(super) struct Window {
    state: Mutex<State>,
    slot_free: Condvar,
    /// Whether the thread that owns a file waits for a slot too. If not, only helpers do.
    strict: bool,
    /// What the governor counts for one piece.
    work_per_piece: u64,
}

struct State {
    governor: Governor,
    in_use: usize,
    waiting: usize,
    work: u64,
}

/// One thread's slot in a [`Window`].
pub(super) struct Slot<'a>(&'a Window);

impl Window {
    pub fn new(governor: Governor, strict: bool, work_per_piece: u64) -> Self {
        let state = Mutex::new(State { governor, in_use: 0, waiting: 0, work: 0 });
        Self { state, slot_free: Condvar::new(), strict, work_per_piece }
    }

    /// A slot for the thread that owns a file. When the job stops, the others soon leave theirs.
    pub fn enter(&self) -> Slot<'_> {
        let mut state = lock(&self.state);
        while self.strict && state.in_use >= state.governor.limit() {
            state.governor.note_limited();
            state.waiting += 1;
            state = self.slot_free.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.waiting -= 1;
        }
        state.in_use += 1;
        Slot(self)
    }

    /// A slot for a helper, if there is one that no owner is waiting for.
    fn try_enter(&self) -> Option<Slot<'_>> {
        let mut state = lock(&self.state);
        if state.in_use + state.waiting >= state.governor.limit() {
            state.governor.note_limited();
            return None;
        }
        state.in_use += 1;
        Some(Slot(self))
    }

    /// Counts a piece as done, and says whether the window still has room for all who are in it.
    fn count_piece(&self) -> bool {
        let mut state = lock(&self.state);
        state.work += self.work_per_piece;
        let (work, before) = (state.work, state.governor.limit());
        state.governor.update(work);
        if state.governor.limit() > before {
            self.slot_free.notify_all();
        }
        state.in_use <= state.governor.limit()
    }

    /// Cuts a range at the multiples of `piece` and has `copy` take the pieces, on as many threads
    /// as there are slots for. The last piece starts only when all others are complete.
    ///
    /// `copy` returns where it ended, and so does this: early, if the file does.
    pub fn spread<E: Send>(
        &self,
        range: Range<u64>,
        piece: u64,
        buffer: &mut Buffer,
        copy: impl Fn(Range<u64>, &mut Buffer) -> Result<u64, E> + Sync,
    ) -> Result<u64, E> {
        let _own_slot = self.enter();
        let last = last_piece(&range, piece);
        let next = AtomicU64::new(range.start / piece * piece);
        let end = AtomicU64::new(last.start);
        let failure: Mutex<Option<E>> = Mutex::new(None);
        let copy_a_piece = |buffer: &mut Buffer| {
            let boundary = next.fetch_add(piece, Relaxed);
            let start = boundary.max(range.start);
            if start >= end.load(Relaxed) {
                return false;
            }
            let reached = copy(start..boundary + piece, buffer).unwrap_or_else(|fault| {
                lock(&failure).get_or_insert(fault);
                0
            });
            if reached < boundary + piece {
                end.fetch_min(reached, Relaxed);
            }
            true
        };
        let unclaimed = || end.load(Relaxed).saturating_sub(next.load(Relaxed)) / piece;
        // Helpers that have been started and have not yet claimed a piece.
        let starting = AtomicU64::new(0);
        std::thread::scope(|scope| {
            loop {
                while unclaimed() > starting.load(Relaxed) + 1
                    && let Some(slot) = self.try_enter()
                {
                    starting.fetch_add(1, Relaxed);
                    let help = || {
                        let (_slot, mut buffer) = (slot, Buffer::default());
                        starting.fetch_sub(1, Relaxed);
                        while copy_a_piece(&mut buffer) && self.count_piece() {}
                    };
                    if sys::spawn(scope, help).is_err() {
                        starting.fetch_sub(1, Relaxed);
                        break;
                    }
                }
                if !copy_a_piece(buffer) {
                    break;
                }
                self.count_piece();
            }
        });
        if let Some(fault) = lock(&failure).take() {
            return Err(fault);
        }
        match end.load(Relaxed) {
            reached if reached < last.start => Ok(reached),
            _ => copy(last, buffer).inspect(|_| _ = self.count_piece()),
        }
    }
}

/// The piece that [`Window::spread`] copies last.
pub(super) fn last_piece(range: &Range<u64>, piece: u64) -> Range<u64> {
    ((range.end - 1) / piece * piece).max(range.start)..range.end
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.in_use -= 1;
        if state.waiting > 0 {
            self.0.slot_free.notify_one();
        }
    }
}
