//! Threads, the order of events, and the cost of a file in system calls.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use offcopy_core::{CopyOptions, Event, Job, RemoveOptions, Report};

use crate::support::*;

fn calls_of(body: impl FnOnce() -> Report) -> Vec<Call> {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&calls);
    let hook = move |at: Attempt<'_>| {
        seen.lock().unwrap().push(at.call);
        Fault::None
    };
    assert!(without_sharing(hook, body).is_success());
    calls.lock().unwrap().clone()
}

#[test]
fn one_small_file_starts_no_thread() {
    let scratch = Scratch::new();
    let from = scratch.file("from", "data");
    let calls = calls_of(|| workers(64).copy(from, scratch.path("to"), &CopyOptions::archive()));
    assert!(calls.contains(&Call::Close) && !calls.contains(&Call::Spawn));
}

#[test]
fn a_small_file_costs_five_calls_and_the_close_of_its_source() {
    let count = |files: usize| {
        let scratch = Scratch::new();
        (0..files).for_each(|number| _ = scratch.file(format!("from/{number}"), "data"));
        let options = CopyOptions::new().recursive(true);
        let calls =
            calls_of(|| workers(1).copy(scratch.path("from"), scratch.path("to"), &options));
        // Filesystems that are not known to be local get one more read, to find the end.
        calls.iter().filter(|&&call| call != Call::Read).count()
    };
    assert_eq!(count(30) - count(20), 10 * 5);
}

#[test]
fn a_job_that_gets_no_threads_does_the_work_itself() {
    let scratch = Scratch::new();
    let (from, to) = (scratch.path("from"), scratch.path("to"));
    random_tree(&from, 1, 300);
    let copy = || workers(8).copy(&from, &to, &CopyOptions::archive());
    assert_eq!(
        inject(failing(&[Call::Spawn], Errno::AGAIN), copy).into_result().unwrap().workers,
        1
    );
    assert_eq!(snapshot(&to), snapshot(&from));
}

#[test]
fn an_ordered_job_stays_on_the_calling_thread() {
    let scratch = Scratch::new();
    random_tree(&scratch.path("from"), 2, 300);
    let job = workers(8).ordered(true);
    let copy = || job.copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
    assert!(!calls_of(copy).contains(&Call::Spawn));
}

#[test]
fn a_directory_is_announced_before_its_contents_and_removed_after_them() {
    let scratch = Scratch::new();
    (0..500).for_each(|n| _ = scratch.file(format!("from/{}/{}/{n}", n % 7, n % 11), ""));
    let (from, to) = (scratch.path("from"), scratch.path("to"));
    let present = Mutex::new(HashSet::from([scratch.path("")]));
    let listener = |event: &Event<'_>| {
        let mut present = present.lock().unwrap();
        let (Event::Copying { destination: entry, .. } | Event::Removed { entry, .. }) = event
        else {
            return;
        };
        assert!(present.contains(entry.path().parent().unwrap()), "{event:?}");
        match event {
            Event::Copying { .. } => assert!(present.insert(entry.path())),
            _ => assert!(present.remove(&entry.path())),
        }
    };
    let job = workers(16).on_event(&listener);
    assert!(job.copy(from, &to, &CopyOptions::archive()).is_success());
    assert_eq!(present.lock().unwrap().len(), 2 + 7 + 77 + 500);
    assert!(job.remove(&to, &RemoveOptions::new().recursive(true)).is_success());
    assert_eq!(present.lock().unwrap().len(), 1);
}

#[test]
fn a_panic_in_a_listener_reaches_the_caller_instead_of_hanging_the_job() {
    let scratch = Scratch::new();
    random_tree(&scratch.path("from"), 3, 400);
    let (caller, panics) = (std::thread::current().id(), AtomicUsize::new(0));
    let listener = |_: &Event<'_>| {
        if std::thread::current().id() != caller {
            panics.fetch_add(1, Relaxed);
            panic!("the listener gives up");
        }
    };
    let job = Job::new().workers(8.try_into().ok()).on_event(&listener);
    let copy = || job.copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(copy)).unwrap_err();
    assert!(panics.into_inner() > 0);
    // A scope of threads passes a panic on in its own words.
    let message = panic.downcast_ref::<&str>().copied();
    assert!(
        matches!(message, Some("the listener gives up" | "a scoped thread panicked")),
        "{message:?}"
    );
}

#[test]
fn under_a_limit_on_the_rate_many_workers_do_not_begin_with_a_burst() {
    const FILE: usize = 4096;
    const RATE: usize = 200 * FILE;
    let scratch = Scratch::new();
    (0..100).for_each(|number| _ = scratch.file(format!("from/{number}/file"), [1; FILE]));
    let (began, moved) = (std::time::Instant::now(), AtomicUsize::new(0));
    // A slow machine only moves less, so this bound holds on any.
    let watch = move |attempt: Attempt<'_>| {
        if matches!(attempt.call, Call::Offload | Call::Write) {
            let allowed = (began.elapsed().as_secs_f64() + 0.1) * RATE as f64;
            assert!(moved.fetch_add(attempt.len, Relaxed) as f64 <= allowed + FILE as f64);
        }
        Fault::None
    };
    let job = workers(100).bandwidth((RATE as u64).try_into().ok());
    let copy = || job.copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
    assert_eq!(without_sharing(watch, copy).progress.files, 100);
}
