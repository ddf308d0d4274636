//! Two real ends. Each system call of either fails in turn, and either is stopped dead at each.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use offcopy_core::unstable::sys::faults::{Attempt, Fault, MISHAPS, Mishap, inject};
use offcopy_core::unstable::sys::{Call, Errno};
use offcopy_core::{Cancel, Job, SyncOptions};

use super::peers::{Piped, order};
use crate::far::{Aliases, accept};
use crate::link::Pipes;
use crate::names::Names;
use crate::near::Connect;
use crate::operands::Operands;
use crate::receive::Receiving;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const NAMES: [&str; 3] = ["new", "deep/er/changed", "large"];

fn write(top: &Path, files: &Files, seconds: u64) {
    for (name, data) in files {
        let path = top.join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, data)).unwrap();
        let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(seconds);
        fs::File::open(path).and_then(|file| file.set_modified(time)).unwrap();
    }
}

fn read(top: &Path) -> Files {
    NAMES.iter().filter_map(|name| Some((name.into(), fs::read(top.join(name)).ok()?))).collect()
}

/// One step of one end, the near or the far, and what befalls it.
#[derive(Clone, Copy, Debug)]
struct Case {
    pushes: bool,
    is_far: bool,
    step: usize,
    mishap: Mishap,
}

/// Moves `from` to `to`. Returns whether that succeeded, and whether it got as far as the step.
fn session(scene: &Path, Case { pushes, is_far, step, mishap }: Case) -> (bool, bool) {
    let ((a, b), (c, d)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let (far, near): (Pipes, Pipes) = ((a.into(), d.into()), (c.into(), b.into()));
    let calls = Arc::new(AtomicUsize::new(0));
    let hook = |is_hit: bool| {
        let calls = Arc::clone(&calls);
        move |attempt: Attempt<'_>| match (is_hit.then(|| calls.fetch_add(1, Relaxed)), mishap) {
            (Some(call), Mishap::Death) if call >= step => Fault::Fail(Errno::IO),
            (_, Mishap::Once(Fault::Short(_)))
                if !matches!(attempt.call, Call::Read | Call::Write) =>
            {
                Fault::None
            }
            (Some(call), Mishap::Once(fault)) if call == step => fault,
            _ => Fault::None,
        }
    };
    let (operands, options) =
        (&Operands::One(scene.join("from").into()), &SyncOptions::new().remove_sources(true));
    let (destination, names) = (&*scene.join("to"), &Names::default());
    let (receiving, job) = (
        || Receiving { operands, destination, options, names, pin: None },
        Job::new().ordered(true),
    );
    let serve = || {
        let (session, _) = accept(far, &Cancel::new()).ok()??;
        match pushes {
            true => session.receive(&job, &receiving(), (&Aliases::default(), || None)).ok(),
            false => session.offer(operands.sources(), options).ok(),
        }
    };
    let ask = || match Piped(Some(near).into()) {
        far if pushes => far.push(&job, (&order(), false), (operands, options)),
        far => far.pull(&job, (&order(), false), &receiving()),
    };
    let synced = std::thread::scope(|scope| {
        scope.spawn(|| inject(hook(is_far), serve));
        inject(hook(!is_far), ask)
    });
    (synced.report.report.is_success() && synced.trouble.is_none(), calls.load(Relaxed) > step)
}

/// Says whether the session got as far as the step.
fn check(case: Case) -> bool {
    let scene = tempfile::tempdir().unwrap();
    let (from, to) = (scene.path().join("from"), scene.path().join("to"));
    let large =
        Vec::from_iter((0..80_000_u32).flat_map(|it| it.wrapping_mul(2_654_435_761).to_le_bytes()));
    let old =
        Files::from([(NAMES[1].into(), b"old".into()), (NAMES[2].into(), large[1000..].into())]);
    let new = Files::from_iter(NAMES.map(PathBuf::from).into_iter().zip([
        b"new".into(),
        b"newer".into(),
        large,
    ]));
    write(&from, &new, 2);
    write(&to, &old, 1);
    let (has_succeeded, was_reached) = session(scene.path(), case);
    let (left, arrived) = (read(&from), read(&to));
    for (name, data) in &new {
        let has_arrived = arrived.get(name) == Some(data);
        assert!(has_arrived || arrived.get(name) == old.get(name), "{name:?} {case:?}");
        assert!(has_arrived || !has_succeeded && left.get(name) == Some(data), "{name:?} {case:?}");
    }
    assert!(session(scene.path(), Case { step: usize::MAX, ..case }).0, "{case:?}");
    assert!(
        read(&to) == new && read(&from).is_empty() && to.read_dir().unwrap().count() == 3,
        "{case:?}"
    );
    was_reached
}

/// Each mishap takes every fifth step, so that together they take all. `EVERY_STEP=1` gives each all.
#[test]
fn a_file_is_always_whole_at_one_end_and_the_next_run_finishes() {
    let (stride, cases) = (
        if std::env::var_os("EVERY_STEP").is_some() { 1 } else { MISHAPS.len() },
        AtomicUsize::new(0),
    );
    std::thread::scope(|scope| {
        for (pushes, is_far) in [(true, true), (true, false), (false, true), (false, false)] {
            for (first, mishap) in MISHAPS.into_iter().enumerate() {
                let steps = (first % stride..).step_by(stride).map(move |step| Case {
                    pushes,
                    is_far,
                    step,
                    mishap,
                });
                let cases = &cases;
                scope.spawn(move || {
                    cases.fetch_add(steps.take_while(|&case| check(case)).count(), Relaxed)
                });
            }
        }
    });
    println!("{cases:?} cases");
    assert!(cases.into_inner() > 100);
}
