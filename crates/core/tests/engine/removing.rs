//! Removal: its guards, links that appear, and servers that misbehave.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use offcopy_core::{Cause, Job, RemoveOptions};

use crate::support::*;

fn recursive() -> RemoveOptions {
    RemoveOptions::new().recursive(true)
}

#[test]
fn dot_and_dot_dot_are_refused_before_anything_is_touched() {
    let scratch = Scratch::new();
    scratch.file("a/b/f", "data");
    for name in ["a/.", "a/./", "a/.///", "a/b/..", "a/b/../"] {
        let report = Job::new().remove(scratch.path(name), &recursive());
        assert_eq!(*report.into_result().unwrap_err().cause(), Cause::Dot, "{name}");
        assert_eq!(scratch.names("a/b"), ["f"]);
    }
}

#[test]
fn the_root_is_known_by_its_inode_under_any_name() {
    let scratch = Scratch::new();
    scratch.file("above/root/f", "data");
    symlink("above/root", scratch.path("link")).unwrap();
    let options = recursive().pretend_root(&fs::metadata(scratch.path("above/root")).unwrap());
    for name in ["above/root", "above//root/", "link/", "above"] {
        let report = Job::new().remove(scratch.path(name), &options);
        assert_eq!(*report.into_result().unwrap_err().cause(), Cause::Root, "{name}");
        assert_eq!(scratch.names("above/root"), ["f"]);
    }
    assert!(Job::new().remove(scratch.path("above"), &options.allow_root(true)).is_success());
}

#[test]
fn a_directory_that_is_swapped_for_a_link_takes_nothing_outside_with_it() {
    for (call, name) in [(Call::Open, c"sub"), (Call::Open, c"deeper"), (Call::Unlink, c"f")] {
        let scratch = Scratch::new();
        scratch.file("tree/sub/deeper/f", "data");
        let outside = scratch.file("outside/deeper/f", "keep");
        let (sub, away) = (scratch.path("tree/sub"), scratch.path("away"));
        let hook = move |at: Attempt<'_>| {
            if (at.call, at.name) == (call, name) && !away.exists() {
                fs::rename(&sub, &away).and_then(|()| symlink("../outside", &sub)).unwrap();
            }
            Fault::None
        };
        let _ = inject(hook, || Job::new().remove(scratch.path("tree"), &recursive()));
        assert!(scratch.path("away").exists() && outside.exists(), "{name:?}");
    }
}

#[test]
fn names_that_a_listing_skips_are_found_by_looking_again() {
    let scratch = Scratch::new();
    (0..128).for_each(|number| _ = scratch.file(format!("tree/{number}"), ""));
    let hook = |at: Attempt<'_>| if at.call == Call::List { Fault::Short(30) } else { Fault::None };
    let report = inject(hook, || Job::new().remove(scratch.path("tree"), &recursive()));
    assert_eq!(report.into_result().unwrap().progress.files, 128);
    assert!(scratch.names("").is_empty());
}

#[test]
fn looking_again_ends_when_it_gains_nothing() {
    let scratch = Scratch::new();
    scratch.file("tree/f", "");
    let remove = || Job::new().remove(scratch.path("tree"), &recursive());
    let error = inject(failing(&[Call::Rmdir], Errno::NOTEMPTY), remove).into_result().unwrap_err();
    assert_eq!(error.errno(), libc::ENOTEMPTY);
}

#[test]
fn a_file_that_nfs_keeps_open_is_explained_and_its_siblings_go() {
    let scratch = Scratch::new();
    ["tree/a", "tree/.nfs0001", "tree/z"].iter().for_each(|name| _ = scratch.file(name, ""));
    let hook = |at: Attempt<'_>| match at.name == c".nfs0001" {
        true => failing(&[Call::Unlink], Errno::BUSY)(at),
        false => Fault::None,
    };
    let report = inject(hook, || Job::new().remove(scratch.path("tree"), &recursive()));
    let [error] = &report.errors[..] else { panic!("{report:?}") };
    assert!(error.detail().unwrap().contains("has it open"));
    assert_eq!(scratch.names("tree"), [".nfs0001"]);
}

#[test]
fn a_stale_handle_earns_one_more_try() {
    for (stale_answers, succeeds) in [(1, true), (2, false)] {
        let scratch = Scratch::new();
        let answers = AtomicUsize::new(0);
        let hook = move |at: Attempt<'_>| match at.call {
            Call::Unlink if answers.fetch_add(1, Relaxed) < stale_answers => {
                Fault::Fail(Errno::STALE)
            }
            _ => Fault::None,
        };
        let report = inject(hook, || Job::new().remove(scratch.file("f", ""), &recursive()));
        assert_eq!(report.is_success(), succeeds);
    }
}
