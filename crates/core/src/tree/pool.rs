//! The threads of a parallel walk. They start when there is work for them, and the caller's thread
//! watches throughput and sets their limit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::Scope;

use super::Visitor;
use super::node::{Batch, Task};
use super::queue::{Queue, Sorted, Work};
use super::walker::Walker;
use crate::dir::{Dirs, Turn};
use crate::file::Scratch;
use crate::lock::lock;
use crate::run::{BYTES_PER_UNIT, Controller, Governor, Run, SHORTEST_SAMPLE};
use crate::sys;

/// Workers to begin with when a server is involved: enough to hide milliseconds of latency.
const REMOTE_START: usize = 128;
/// Samples to wait there before the limit is first varied. A walk's first half second is too uneven
/// to compare limits by.
const REMOTE_SETTLING: u32 = 12;
const REMOTE_LEAST: usize = 16;
const MOST_WORKERS: usize = 512;
/// On local storage, the entries that a worker takes before it asks again where it is needed.
const LOCAL_TIME_SLICE: usize = 64;

struct State<F> {
    queue: Queue<F>,
    limit: usize,
    threads: usize,
    /// Threads that have work.
    busy: usize,
    asleep: usize,
    /// Wake-ups that no sleeping thread has taken yet.
    wakes: usize,
    /// Threads that have been started or woken and have not yet looked for work.
    starting: usize,
    /// Whether work has waited for the limit since the watcher last looked.
    limited: bool,
    finished: bool,
}

pub(super) struct Pool<'a, V: Visitor> {
    walker: &'a Walker<'a, V>,
    state: Mutex<State<V::Directory>>,
    work_ready: Condvar,
    finished: Condvar,
}

pub(super) fn walk<V: Visitor>(
    walker: &Walker<'_, V>,
    dirs: &Dirs,
    tasks: Vec<Task<V::Directory>>,
) {
    let pool = Pool::new(walker, dirs, tasks);
    std::thread::scope(|scope| pool.watch(scope, dirs.most_workers()));
}

fn work_done(run: &Run<'_>) -> u64 {
    let bytes = run.tally.bytes.get();
    run.tally.entries_visited.get() + (bytes.offloaded + bytes.streamed) / BYTES_PER_UNIT
}

fn governor(run: &Run<'_>, remote: bool, most: usize) -> Governor {
    let ceiling = most.min(MOST_WORKERS).min(run.settings.most_workers);
    let controller = match run.settings.workers {
        Some(workers) => Controller::fixed(workers.get().min(most)),
        None if remote => {
            Controller::new(REMOTE_START, REMOTE_LEAST, ceiling).resting(REMOTE_SETTLING)
        }
        None => Controller::new(run.cores(), run.cores().min(4), ceiling),
    };
    Governor::new(controller, run.cores(), work_done(run))
}

type Guard<'a, V> = MutexGuard<'a, State<<V as Visitor>::Directory>>;

impl<'p, V: Visitor> Pool<'p, V> {
    pub fn new(walker: &'p Walker<'p, V>, dirs: &Dirs, tasks: Vec<Task<V::Directory>>) -> Self {
        let mut queue = Queue::new(dirs.most_waiting(), walker.run.settings);
        tasks.into_iter().for_each(|task| queue.push(task.into()));
        dirs.reserve();
        let state = State {
            queue,
            limit: 1,
            threads: 0,
            busy: 0,
            asleep: 0,
            wakes: 0,
            starting: 0,
            limited: false,
            finished: false,
        };
        let (work_ready, finished) = (Condvar::new(), Condvar::new());
        Self { walker, state: Mutex::new(state), work_ready, finished }
    }

    /// Takes work from outside the pool, and lets other processes steal from the queue.
    pub fn add<'scope>(
        &'scope self,
        tasks: Vec<Task<V::Directory>>,
        scope: &'scope Scope<'scope, '_>,
    ) {
        let sorted: Vec<Sorted<_>> = tasks.into_iter().map(Sorted::from).collect();
        let mut state = lock(&self.state);
        sorted.into_iter().for_each(|task| state.queue.push(task));
        self.balance(&state);
        self.wake_workers(state, scope);
    }

    fn balance(&self, state: &State<V::Directory>) {
        if let Some(sharing) = self.walker.sharing {
            sharing.balance(&state.queue, state.busy);
        }
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.state).busy == 0
    }

    /// Returns a guard that ends the walk when it is dropped.
    pub fn finish_later(&self) -> impl Drop {
        Finish(self)
    }

    /// Adapts the limit on workers, up to `most`, until the walk ends.
    pub fn watch<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>, most: usize) {
        let _end_on_panic = Finish(self);
        let run = self.walker.run;
        let mut remote = run.mounts.any_remote();
        let mut governor = governor(run, remote, most);
        loop {
            let mut state = lock(&self.state);
            state.limit = governor.limit();
            self.wake_workers(state, scope);
            let mut state = lock(&self.state);
            if state.threads == 0 && (self.walker.sharing.is_none() || state.queue.has_work()) {
                // No thread can be started, so this one does the work.
                (state.threads, state.starting, state.limit) = (1, 1, 1);
                drop(state);
                return self.work(scope);
            }
            let wait = self.finished.wait_timeout_while(state, SHORTEST_SAMPLE, |s| !s.finished);
            let mut state = wait.unwrap_or_else(PoisonError::into_inner).0;
            if state.finished {
                return;
            }
            if std::mem::take(&mut state.limited) {
                governor.note_limited();
            }
            drop(state);
            run.pulse();
            governor.update(work_done(run));
            if !remote && run.mounts.any_remote() {
                remote = true;
                governor = self::governor(run, remote, most);
            }
        }
    }

    /// Wakes or starts one more worker if there is work for it. That one wakes the next.
    fn wake_workers<'scope>(
        &'scope self,
        mut state: Guard<'scope, V>,
        scope: &'scope Scope<'scope, '_>,
    ) {
        // Two at a time, so that the number of workers grows exponentially.
        for _ in 0..2 {
            if state.finished || state.starting >= 4 || !state.queue.has_work() {
                return;
            }
            if state.busy + state.starting >= state.limit {
                state.limited = true;
                return;
            }
            state.starting += 1;
            if state.asleep > 0 {
                (state.asleep, state.wakes) = (state.asleep - 1, state.wakes + 1);
                drop(state);
                return self.work_ready.notify_one();
            }
            state.threads += 1;
            drop(state);
            let started = sys::spawn(scope, || {
                sys::own_credentials();
                self.work(scope);
            });
            state = lock(&self.state);
            if started.is_err() {
                (state.threads, state.starting) = (state.threads - 1, state.starting - 1);
                state.limit = state.threads.max(1);
                return;
            }
        }
    }

    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let _end_on_return_or_panic = Finish(self);
        let run = self.walker.run;
        let mut scratch = Scratch::default();
        let mut found = Vec::new();
        let mut state = lock(&self.state);
        state.starting -= 1;
        while !state.finished && !run.is_stopped() {
            let work = if state.busy < state.limit { state.queue.take() } else { None };
            let Some(work) = work else {
                // In a shared walk, other processes may yet send work.
                if state.busy == 0 && self.walker.sharing.is_none() {
                    break;
                }
                state = self.sleep(state);
                continue;
            };
            state.busy += 1;
            run.most_workers.fetch_max(state.busy, Relaxed);
            self.wake_workers(state, scope);
            match work {
                Work::List(node) => {
                    self.walker.list(node.clone(), &mut found);
                    node.queued.fetch_sub(1, Relaxed);
                }
                Work::Visit(batch) => {
                    // On a network a worker takes one entry at a time, and does not come back.
                    let stays = usize::from(!run.mounts.any_remote());
                    batch.node.workers.fetch_add(stays, Relaxed);
                    self.visit_some(&batch, scope, &mut scratch, &mut found);
                    batch.node.workers.fetch_sub(stays, Relaxed);
                }
            }
            let sorted: Vec<Sorted<_>> = found.drain(..).map(Sorted::from).collect();
            state = lock(&self.state);
            sorted.into_iter().for_each(|task| state.queue.push(task));
            state.busy -= 1;
            self.balance(&state);
        }
        drop(state);
    }

    /// Waits to be woken.
    fn sleep<'a>(&'a self, mut state: Guard<'a, V>) -> Guard<'a, V> {
        state.asleep += 1;
        let waited = self.work_ready.wait_while(state, |state| state.wakes == 0 && !state.finished);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        if !state.finished {
            (state.wakes, state.starting) = (state.wakes - 1, state.starting - 1);
        }
        state
    }

    /// Visits entries of one directory until it is time to ask the queue again.
    fn visit_some<'scope>(
        &'scope self,
        batch: &Batch<V::Directory>,
        scope: &'scope Scope<'scope, '_>,
        scratch: &mut Scratch,
        found: &mut Vec<Task<V::Directory>>,
    ) {
        let run = self.walker.run;
        let node = &batch.node;
        let release = || {
            if node.queued.fetch_sub(1, Relaxed) >= node.queue_limit && batch.unclaimed() > 0 {
                self.wake_workers(lock(&self.state), scope);
            }
        };
        // Compared with a round trip, asking the queue after each entry costs nothing.
        let mut left = if run.mounts.any_remote() { 1 } else { LOCAL_TIME_SLICE };
        while let Some(index) = batch.claim() {
            let mut turn = Turn::new(node.queued.load(Relaxed), batch.unclaimed(), &release);
            self.walker.visit(batch, index, &mut turn, scratch, found);
            left -= 1;
            if left == 0 || !found.is_empty() || run.is_stopped() {
                return;
            }
            if node.queued.fetch_add(1, Relaxed) >= node.queue_limit {
                break;
            }
        }
        node.queued.fetch_sub(1, Relaxed);
    }
}

/// Ends the walk when dropped, so that a panic in a callback leaves no thread waiting.
struct Finish<'a, V: Visitor>(&'a Pool<'a, V>);

impl<V: Visitor> Drop for Finish<'_, V> {
    fn drop(&mut self) {
        if !std::mem::replace(&mut lock(&self.0.state).finished, true) {
            self.0.work_ready.notify_all();
            self.0.finished.notify_all();
        }
    }
}
