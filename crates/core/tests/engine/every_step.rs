//! The promises, after a fault at each step of a job.

use std::fs;

use offcopy_core::{ConcatOptions, CopyOptions, Job, MoveOptions, RemoveOptions, SyncOptions};

use crate::support::steps::*;
use crate::support::*;

fn job() -> Job<'static> {
    Job::new().ordered(true)
}

#[test]
fn a_copy_succeeds_only_if_it_is_whole_and_never_shows_a_false_size() {
    for offloads in [true, false] {
        for_each_case(|case| {
            let scratch = Scratch::new();
            let wanted = small_tree(&scratch);
            let (from, to) = (scratch.path("from"), scratch.path("to"));
            let streams =
                |at: Attempt<'_>| (at.call == Call::Offload).then_some(Fault::Fail(Errno::XDEV));
            let options = CopyOptions::archive().durable(true);
            let report = case.run(if offloads { |_| None } else { streams }, || {
                job().copy(&from, &to, &options)
            });
            assert_eq!(snapshot(&from), wanted, "{case:?}");
            assert_no_false_whole(&wanted, &snapshot(&to), case);
            if report.is_success() || case.is_harmless() {
                assert_eq!((snapshot(&to), report.errors), (wanted, vec![]), "{case:?}");
            }
        });
    }
}

#[test]
fn a_move_leaves_every_file_whole_under_one_of_its_names() {
    for_each_case(|case| {
        let scratch = Scratch::new();
        let wanted = small_tree(&scratch);
        let (from, to) = (scratch.path("from"), scratch.path("to"));
        let report = case.run(crossing, || job().move_to(&from, &to, &MoveOptions::new()));
        let places = [snapshot(&from), snapshot(&to)];
        for (name, state) in &wanted {
            let is_whole =
                |place: &Snapshot| place.get(name).is_some_and(|s| s.contents == state.contents);
            assert!(places.iter().any(is_whole), "{name:?} {case:?}");
        }
        assert_no_false_whole(&wanted, &places[1], case);
        if report.is_success() || case.is_harmless() {
            assert_eq!(scratch.names(""), ["to"], "{case:?}");
        } else if case.mishap != Mishap::Death {
            assert!(scratch.names("").iter().all(|name| !name.starts_with('.')), "{case:?}");
        }
    });
}

#[test]
fn a_removal_succeeds_only_if_everything_is_gone_and_takes_nothing_else() {
    for_each_case(|case| {
        let scratch = Scratch::new();
        small_tree(&scratch);
        let outside = scratch.file("outside/file", "keep");
        std::os::unix::fs::symlink("../outside", scratch.path("from/out")).unwrap();
        let options = RemoveOptions::new().recursive(true);
        let report = case.run(|_| None, || job().remove(scratch.path("from"), &options));
        assert!(outside.exists(), "{case:?}");
        assert_eq!(report.is_success(), !scratch.path("from").exists(), "{case:?}");
    });
}

#[test]
fn a_sync_shows_only_old_or_new_files_and_the_next_one_finishes_it() {
    for durable in [false, true] {
        for_each_case(|case| {
            let scratch = Scratch::new();
            let wanted = small_tree(&scratch);
            let (from, to) = (scratch.path("from"), scratch.path("to"));
            scratch.file("to/sub/file", "stale");
            scratch.file("to/link/in-the-way", "a directory where a link belongs");
            scratch.file("to/extra", "deleted");
            let before = snapshot(&to);
            let options = SyncOptions::new().delete(true).durable(durable);
            let report = case.run(|_| None, || job().sync(&from, &to, &options)).report;
            assert_eq!(snapshot(&from), wanted, "{case:?}");
            let found = snapshot(&to);
            for (name, state) in &found {
                let is_as_in = |tree: &Snapshot| {
                    tree.get(name).is_some_and(|known| known.contents == state.contents)
                };
                let is_staged = name.to_string_lossy().contains(".offcopy-sync1-");
                assert!(is_as_in(&wanted) || is_as_in(&before) || is_staged, "{name:?} {case:?}");
            }
            assert!(to.join("sub/file").exists(), "{case:?}");
            if report.is_success() || case.is_harmless() {
                assert_eq!((&found, report.errors), (&wanted, vec![]), "{case:?}");
            }
            assert_eq!(job().sync(&from, &to, &options).report.errors, [], "{case:?}");
            assert_eq!(snapshot(&to), wanted, "{case:?}");
        });
    }
}

/// Makes parts in `parts/`, and returns their paths and the bytes of them all.
fn parts(scratch: &Scratch) -> (Vec<std::path::PathBuf>, Vec<u8>) {
    let contents = [5000, 4096, 1].map(pattern);
    let make = |data: &Vec<u8>| scratch.file(format!("parts/{}", data.len()), data);
    (contents.iter().map(make).collect(), contents.concat())
}

#[test]
fn a_join_leaves_the_old_result_or_the_whole_new_one() {
    for_each_case(|case| {
        let scratch = Scratch::new();
        let ((parts, whole), out) = (parts(&scratch), scratch.file("out", "old"));
        let report = case.run(|_| None, || job().concat(&parts, &out, &ConcatOptions::new()));
        let expected = if report.is_success() || case.is_harmless() { &whole[..] } else { b"old" };
        assert!(fs::read(&out).unwrap() == expected, "{case:?}");
        if case.mishap == Mishap::Death {
            assert!(job().concat(&parts, &out, &ConcatOptions::new()).is_success());
        }
        assert_eq!(scratch.names(""), ["out", "parts"], "{case:?}");
    });
}

#[test]
fn a_consuming_join_is_finished_with_the_parts_that_are_left() {
    for_each_case(|case| {
        let scratch = Scratch::new();
        let ((mut parts, whole), out) = (parts(&scratch), scratch.path("out"));
        let options = ConcatOptions::new().consume(true);
        let report = case.run(|_| None, || job().concat(&parts, &out, &options));
        assert!(fs::read(&out).ok().is_none_or(|data| data == whole), "{case:?}");
        parts.retain(|part| part.exists());
        if !parts.is_empty() {
            assert!(!report.is_success() && !case.is_harmless(), "{case:?}");
            assert_eq!(job().concat(&parts, &out, &options).errors, [], "{case:?}");
        }
        assert!(fs::read(&out).unwrap() == whole, "{case:?}");
        if report.is_success() || !parts.is_empty() {
            assert_eq!(scratch.names(""), ["out", "parts"], "{case:?}");
            assert!(scratch.names("parts").is_empty(), "{case:?}");
        }
    });
}
