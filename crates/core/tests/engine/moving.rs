//! Moves, mostly between what the seam makes look like two filesystems.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use offcopy_core::{Cause, Job, MoveOptions, Report};

use crate::support::*;

fn move_across(
    scratch: &Scratch,
    hook: impl Fn(Attempt<'_>) -> Fault + Send + Sync + 'static,
) -> Report {
    let body = || Job::new().move_to(scratch.path("from"), scratch.path("to"), &MoveOptions::new());
    without_sharing(move |at| crossing(at).unwrap_or_else(|| hook(at)), body)
}

#[test]
fn a_tree_arrives_with_its_links_of_both_kinds() {
    let scratch = Scratch::new();
    random_tree(&scratch.path("from"), 4, 300);
    let is_dir =
        |name: &PathBuf| scratch.path("from").join(name).symlink_metadata().unwrap().is_dir();
    // Only root could empty the read-only ones.
    for name in snapshot(&scratch.path("from")).into_keys().filter(is_dir) {
        chmod(scratch.path("from").join(name), 0o750);
    }
    let before = snapshot(&scratch.path("from"));
    assert_eq!(move_across(&scratch, |_| Fault::None).errors, []);
    assert_eq!(snapshot(&scratch.path("to")), before);
    assert_eq!(scratch.names(""), ["to"]);
}

#[test]
fn a_socket_replaces_a_file() {
    use std::os::unix::fs::FileTypeExt;
    let scratch = Scratch::new();
    drop(UnixListener::bind(scratch.path("from")).unwrap());
    let to = scratch.file("to", "old");
    assert!(move_across(&scratch, |_| Fault::None).is_success());
    assert!(to.metadata().unwrap().file_type().is_socket());
    assert_eq!(scratch.names(""), ["to"]);
}

#[test]
fn the_copy_and_its_name_are_flushed_before_the_source_goes() {
    let scratch = Scratch::new();
    scratch.file("from", "data");
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&calls);
    let report = move_across(&scratch, move |at| {
        if matches!(at.call, Call::Offload | Call::Sync | Call::Rename | Call::Unlink) {
            seen.lock().unwrap().push(at.call);
        }
        Fault::None
    });
    assert!(report.is_success());
    let mut calls = calls.lock().unwrap();
    calls.dedup();
    assert_eq!(*calls, [Call::Offload, Call::Sync, Call::Rename, Call::Sync, Call::Unlink]);
}

#[test]
fn a_failure_leaves_the_source_and_the_old_destination_whole() {
    let faults: [(&[Call], _); 3] = [
        (&[Call::Offload, Call::Write], Errno::NOSPC),
        (&[Call::Close], Errno::DQUOT),
        (&[Call::Sync], Errno::IO),
    ];
    for (calls, errno) in faults {
        let scratch = Scratch::new();
        let files = [scratch.file("from", "new"), scratch.file("to", "old")];
        let error = move_across(&scratch, failing(calls, errno)).into_result().unwrap_err();
        assert_eq!(error.errno(), errno.raw_os_error());
        assert_eq!(files.map(|file| fs::read_to_string(file).unwrap()), ["new", "old"]);
        assert_eq!(scratch.names(""), ["from", "to"]);
    }
}

#[test]
fn what_changed_or_appeared_during_the_move_stays_and_is_reported() {
    let scratch = Scratch::new();
    ["from/same", "from/changed"].iter().for_each(|name| _ = scratch.file(name, "before"));
    let from = scratch.path("from");
    let report = move_across(&scratch, move |at| {
        if at.call == Call::Rename {
            // The size stays, and so only the times can tell.
            fs::write(from.join("changed"), "after!").unwrap();
            fs::write(from.join("new"), "new").unwrap();
        }
        Fault::None
    });
    assert_eq!(report.errors.iter().map(|e| e.cause()).collect::<Vec<_>>(), [&Cause::Changed; 2]);
    assert_eq!(scratch.names("from"), ["changed", "new"]);
    assert_eq!(scratch.names("to"), ["changed", "same"]);
}

#[test]
fn without_no_replace_renames_a_name_that_appears_is_still_not_replaced() {
    for appears in [false, true] {
        let scratch = Scratch::new();
        let (from, to) = (scratch.file("from", "mine"), scratch.path("to"));
        let rival = to.clone();
        let hook = move |at: Attempt<'_>| {
            if at.call == Call::Rename && appears {
                fs::write(&rival, "theirs").unwrap();
            }
            failing(&[Call::Rename], Errno::INVAL)(at)
        };
        let report = inject(hook, || Job::new().move_to(&from, &to, &MoveOptions::new()));
        assert_eq!((report.is_success(), from.exists()), (!appears, appears));
        assert_eq!(fs::read_to_string(to).unwrap(), if appears { "theirs" } else { "mine" });
    }
}
