//! Fails each system call of a small job in turn, and stops the job dead at each.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use offcopy_core::unstable::sys::faults::MISHAPS;
pub use offcopy_core::unstable::sys::faults::Mishap;

use super::*;

/// One call of a job, and what happens to it.
#[derive(Clone, Debug)]
pub struct Case {
    pub step: usize,
    pub mishap: Mishap,
    calls: Arc<AtomicUsize>,
}

impl Case {
    /// Runs the job. `setting` answers the calls whose outcome is part of the scene.
    pub fn run<T>(&self, setting: fn(Attempt<'_>) -> Option<Fault>, job: impl FnOnce() -> T) -> T {
        let Self { step, mishap, calls } = self.clone();
        let hook = move |attempt: Attempt<'_>| {
            let moves_data = matches!(attempt.call, Call::Read | Call::Write | Call::Offload);
            match (calls.fetch_add(1, Relaxed), mishap) {
                (call, Mishap::Death) if call >= step => Fault::Fail(Errno::IO),
                (_, Mishap::Once(Fault::Short(_))) if !moves_data => {
                    setting(attempt).unwrap_or(Fault::None)
                }
                (call, Mishap::Once(fault)) if call == step => fault,
                _ => setting(attempt).unwrap_or(Fault::None),
            }
        };
        without_sharing(hook, job)
    }

    /// Whether a correct job carries on as if nothing had happened.
    pub fn is_harmless(&self) -> bool {
        matches!(self.mishap, Mishap::Once(Fault::Short(_)))
    }
}

/// Gives `check` every case of the job that it runs through [`Case::run`].
pub fn for_each_case(check: impl Fn(&Case)) {
    let mut cases = 0;
    for mishap in MISHAPS {
        for step in 0.. {
            let case = Case { step, mishap, calls: Arc::default() };
            check(&case);
            if case.calls.load(Relaxed) <= step {
                break;
            }
            cases += 1;
        }
    }
    assert!(cases > 10 * MISHAPS.len());
    println!("{cases} cases");
}

/// Makes `from`, with one entry of each kind that takes a way of its own through the engine.
pub fn small_tree(scratch: &Scratch) -> Snapshot {
    let file = scratch.file("from/sub/file", pattern(10_000));
    fs::hard_link(file, scratch.path("from/twin")).unwrap();
    scratch.file("from/empty", "");
    symlink("sub/file", scratch.path("from/link")).unwrap();
    let sparse = File::create(scratch.path("from/sparse")).unwrap();
    sparse.write_all_at(&pattern(100), 1 << 16).and_then(|()| sparse.set_len(1 << 18)).unwrap();
    snapshot(&scratch.path("from"))
}

/// Checks that no file has its final size without all its data.
pub fn assert_no_false_whole(wanted: &Snapshot, found: &Snapshot, case: &Case) {
    for (name, state) in wanted {
        let found = found.get(name).filter(|found| found.contents.len() == state.contents.len());
        assert!(found.is_none_or(|found| found.contents == state.contents), "{name:?} {case:?}");
    }
}
