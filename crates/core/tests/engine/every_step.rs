//! The promises, after a fault at each step of a job.

use offcopy_core::{CopyOptions, Job, MoveOptions, RemoveOptions};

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
