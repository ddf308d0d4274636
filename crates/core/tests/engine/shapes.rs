//! Names and shapes: whole trees, overlapping operands, links that appear, and failures of siblings.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use offcopy_core::{Cause, CopyOptions, Follow, Job, Operation, Stop};
use proptest::prelude::*;

use crate::support::*;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_trees_equal_their_source_with_one_worker_and_with_many(
        seed: u64,
        entries in 0..400_usize,
    ) {
        let scratch = Scratch::new();
        let from = scratch.path("from");
        random_tree(&from, seed, entries);
        let expected = snapshot(&from);
        for (name, job) in [("one", workers(1)), ("many", workers(16)), ("any", Job::new())] {
            let report = job.copy(&from, scratch.path(name), &CopyOptions::archive());
            let progress = report.into_result().unwrap().progress;
            prop_assert_eq!(&snapshot(&scratch.path(name)), &expected);
            prop_assert_eq!(progress.files + progress.directories, expected.len() as u64);
            prop_assert_eq!((progress.entries_left, progress.total_known), (0, true));
        }
    }
}

#[test]
fn a_file_is_never_copied_onto_itself() {
    let scratch = Scratch::new();
    let file = scratch.file("f", "only copy");
    fs::hard_link(&file, scratch.path("hard")).unwrap();
    symlink("f", scratch.path("soft")).unwrap();
    for name in ["f", "./f", "hard", "soft"] {
        let report = Job::new().copy(&file, scratch.path(name), &CopyOptions::new().force(true));
        assert_eq!(*report.into_result().unwrap_err().cause(), Cause::SameFile, "{name}");
        assert_eq!(fs::read(&file).unwrap(), b"only copy");
    }
}

#[test]
fn a_directory_is_refused_as_a_destination_inside_itself_before_anything_changes() {
    let scratch = Scratch::new();
    scratch.file("a/b/f", "data");
    symlink("a/b", scratch.path("link")).unwrap();
    let before = snapshot(&scratch.path("a"));
    for name in ["a/new", "a/b", "link/new"] {
        let report =
            Job::new().copy(scratch.path("a"), scratch.path(name), &CopyOptions::archive());
        assert_eq!(*report.into_result().unwrap_err().cause(), Cause::IntoItself, "{name}");
        assert_eq!(snapshot(&scratch.path("a")), before);
    }
}

#[test]
fn a_cycle_of_followed_links_is_reported() {
    let scratch = Scratch::new();
    scratch.file("a/b/f", "data");
    symlink("..", scratch.path("a/b/up")).unwrap();
    let options = CopyOptions::archive().follow(Follow::Always);
    let report = Job::new().copy(scratch.path("a"), scratch.path("c"), &options);
    assert_eq!(*report.into_result().unwrap_err().cause(), Cause::Cycle);
    assert_eq!(scratch.names("c/b"), ["f"]);
}

#[test]
fn a_link_that_replaces_a_directory_is_followed_on_neither_side() {
    for (side, swap_at_open) in [("from", 0), ("to", 1)] {
        let scratch = Scratch::new();
        scratch.file("from/sub/f", "data");
        scratch.file("outside/secret", "secret");
        let (sub, away) = (scratch.path(side).join("sub"), scratch.path("away"));
        let opens = AtomicUsize::new(0);
        let hook = move |at: Attempt<'_>| {
            if (at.call, at.name) == (Call::Open, c"sub")
                && opens.fetch_add(1, Relaxed) == swap_at_open
            {
                fs::rename(&sub, &away).and_then(|()| symlink("../outside", &sub)).unwrap();
            }
            Fault::None
        };
        let copy =
            || Job::new().copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
        assert_eq!(inject(hook, copy).error_count, 1);
        assert_eq!(scratch.names("outside"), ["secret"]);
        assert!(snapshot(&scratch.path("to")).values().all(|state| state.contents != b"secret"));
    }
}

#[test]
fn a_name_that_is_taken_in_a_new_directory_is_not_overwritten() {
    let scratch = Scratch::new();
    scratch.file("from/name", "second");
    let twin = scratch.path("to/name");
    let hook = move |at: Attempt<'_>| {
        if at.call == Call::Create {
            fs::write(&twin, "first").unwrap();
        }
        Fault::None
    };
    let copy =
        || Job::new().copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
    assert_eq!(inject(hook, copy).into_result().unwrap_err().errno(), libc::EEXIST);
    assert_eq!(fs::read(scratch.path("to/name")).unwrap(), b"first");
}

#[test]
fn one_failure_leaves_its_siblings_going() {
    let scratch = Scratch::new();
    (0..200).for_each(|number| _ = scratch.file(format!("from/{number}"), "data"));
    let hook = |at: Attempt<'_>| match (at.call, at.name.to_bytes()) {
        (Call::Open, b"77") => Fault::Fail(Errno::ACCESS),
        _ => Fault::None,
    };
    let copy =
        || workers(8).copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
    let report = inject(hook, copy);
    let [error] = &report.errors[..] else { panic!("{report:?}") };
    assert_eq!((error.operation(), error.path()), (Operation::Open, &*scratch.path("from/77")));
    assert_eq!(scratch.names("to").len(), 199);
}

#[test]
fn a_full_disk_stops_the_job_and_is_reported_once() {
    for errno in [Errno::NOSPC, Errno::DQUOT] {
        let scratch = Scratch::new();
        (0..300).for_each(|number| _ = scratch.file(format!("from/{number}"), "data"));
        let room = AtomicUsize::new(0);
        let hook = move |at: Attempt<'_>| match at.call {
            Call::Offload | Call::Write if room.fetch_add(1, Relaxed) >= 100 => Fault::Fail(errno),
            _ => Fault::None,
        };
        let copy =
            || workers(8).copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
        let report = without_sharing(hook, copy);
        assert_eq!((report.stopped, report.error_count), (Some(Stop::Full), 1));
        assert_eq!(report.progress.files + report.progress.entries_left, 300);
        assert_eq!(scratch.names("to").len() as u64, report.progress.files);
    }
}
