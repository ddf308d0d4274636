//! Modes, times and extended attributes. Owners take root, and are tested in the lab.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use offcopy_core::unstable::sys::umask;
use offcopy_core::{CopyOptions, Job, Operation};

use crate::support::*;

#[test]
fn read_only_directories_are_filled_and_end_read_only() {
    let scratch = Scratch::new();
    let file = scratch.file("a/b/f", "data");
    file.ancestors().take(3).for_each(|path| chmod(path, 0o500));
    for (name, options) in
        [("r", CopyOptions::new().recursive(true)), ("p", CopyOptions::archive())]
    {
        assert!(Job::new().copy(scratch.path("a"), scratch.path(name), &options).is_success());
        let copy = scratch.path(name).join("b/f");
        assert_eq!(fs::read(&copy).unwrap(), b"data");
        assert!(copy.ancestors().take(3).all(|path| mode(path) == 0o500));
    }
}

#[test]
fn a_plain_copy_follows_the_umask_and_needs_no_chmod() {
    let scratch = Scratch::new();
    chmod(scratch.file("a/f", "data"), 0o4777);
    chmod(scratch.path("a"), 0o777);
    let refuse = failing(&[Call::Chmod, Call::Chown, Call::SetTimes, Call::SetXattr], Errno::PERM);
    let options = CopyOptions::new().recursive(true);
    let copy = || Job::new().copy(scratch.path("a"), scratch.path("b"), &options);
    assert!(inject(refuse, copy).is_success());
    assert_eq!(["b", "b/f"].map(|name| mode(scratch.path(name))), [0o777 & !umask(); 2]);
}

#[test]
fn a_refused_attribute_is_reported_and_the_data_stays() {
    let scratch = Scratch::new();
    let (from, to) = (scratch.file("from", "data"), scratch.path("to"));
    chmod(&from, 0o666);
    let copy = || Job::new().copy(from, &to, &CopyOptions::archive());
    let error = inject(failing(&[Call::Chmod], Errno::PERM), copy).into_result().unwrap_err();
    assert_eq!(error.operation(), Operation::SetMode);
    assert_eq!(fs::read(to).unwrap(), b"data");
}

#[test]
fn permissions_are_never_wider_during_the_copy_than_at_its_end() {
    for exists in [false, true] {
        let scratch = Scratch::new();
        let (from, to) = (scratch.file("from", "secret"), scratch.path("to"));
        chmod(&from, 0o600);
        if exists {
            chmod(scratch.file("to", "public"), 0o666);
        }
        let (widest, watched) = (Arc::new(AtomicU32::new(0)), to.clone());
        let seen = Arc::clone(&widest);
        let hook = move |at: Attempt<'_>| {
            if matches!(at.call, Call::Offload | Call::Write) {
                seen.fetch_or(mode(&watched), Relaxed);
            }
            Fault::None
        };
        let copy = || Job::new().copy(from, to, &CopyOptions::archive());
        assert!(without_sharing(hook, copy).is_success());
        assert_eq!(widest.load(Relaxed), 0o600);
    }
}

#[test]
fn a_new_directory_is_private_until_it_is_finished_so_its_files_need_no_chmod() {
    let scratch = Scratch::new();
    (0..10).for_each(|name| chmod(scratch.file(format!("a/{name}"), "data"), 0o644 & !umask()));
    chmod(scratch.path("a"), 0o755);
    let (chmods, directory) = (Arc::new(AtomicU32::new(0)), scratch.path("b"));
    let counted = Arc::clone(&chmods);
    let hook = move |at: Attempt<'_>| {
        match at.call {
            Call::Chmod => _ = counted.fetch_add(1, Relaxed),
            Call::Create | Call::Close => assert_eq!(mode(&directory), 0o700),
            _ => {}
        }
        Fault::None
    };
    let copy = || Job::new().copy(scratch.path("a"), scratch.path("b"), &CopyOptions::archive());
    assert!(without_sharing(hook, copy).is_success());
    assert_eq!(snapshot(&scratch.path("b")), snapshot(&scratch.path("a")));
    assert_eq!(chmods.load(Relaxed), 1);
}

#[test]
fn a_copy_that_fails_before_it_has_its_owner_stays_private() {
    let scratch = Scratch::new();
    chmod(scratch.file("a/f", "data"), 0o644);
    let copy = || Job::new().copy(scratch.path("a"), scratch.path("b"), &CopyOptions::archive());
    assert!(!without_sharing(failing(&[Call::Offload, Call::Read], Errno::IO), copy).is_success());
    assert_eq!(mode(scratch.path("b/f")), 0o600);
}
