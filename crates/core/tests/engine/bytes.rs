//! One file's data: refusals, short counts, holes, and sources that change.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use offcopy_core::{Cancel, Cause, CopyOptions, Job, Operation, Reflink, Report, Sparse};

use crate::support::*;

/// Copies `data` under `hook`, and returns the report and what arrived.
fn copy(
    data: &[u8],
    options: &CopyOptions,
    hook: impl Fn(Attempt<'_>) -> Fault + Send + Sync + 'static,
) -> (Report, Option<Vec<u8>>) {
    let scratch = Scratch::new();
    let (from, to) = (scratch.file("from", data), scratch.path("to"));
    (without_sharing(hook, || Job::new().copy(from, &to, options)), fs::read(&to).ok())
}

fn sparse_file(scratch: &Scratch) -> Vec<u8> {
    let file = File::create(scratch.path("from")).unwrap();
    for at in [1 << 20, 3 << 20] {
        file.write_all_at(&pattern(8192), at).unwrap();
    }
    file.set_len(6 << 20).unwrap();
    fs::read(scratch.path("from")).unwrap()
}

#[test]
fn a_size_of_zero_does_not_mean_empty() {
    let scratch = Scratch::new();
    let report = Job::new().copy("/proc/version", scratch.path("to"), &CopyOptions::new());
    assert!(report.into_result().unwrap().progress.bytes.streamed > 0);
    assert_eq!(fs::read(scratch.path("to")).unwrap(), fs::read("/proc/version").unwrap());
}

#[test]
fn an_offload_of_nothing_is_not_the_end_of_the_file() {
    let data = pattern(100_000);
    let hook =
        |at: Attempt<'_>| if at.call == Call::Offload { Fault::Short(0) } else { Fault::None };
    let (report, arrived) = copy(&data, &CopyOptions::new(), hook);
    assert_eq!(report.into_result().unwrap().progress.bytes.streamed, 100_000);
    assert!(arrived == Some(data));
}

#[test]
fn every_refusal_of_offload_falls_back_from_the_offset_reached() {
    use Errno as E;
    let data = pattern(100_000);
    let unsupported = [E::XDEV, E::OPNOTSUPP, E::INVAL, E::NOSYS, E::NOTTY, E::FBIG];
    let misleading = [E::PERM, E::ACCESS, E::IO, E::BADF, E::TXTBSY, E::NOENT];
    for errno in unsupported.into_iter().chain(misleading) {
        let calls = AtomicUsize::new(0);
        let (report, arrived) = copy(&data, &CopyOptions::new(), move |at| match at.call {
            Call::Offload if calls.fetch_add(1, Relaxed) == 0 => Fault::Short(30_000),
            Call::Offload => Fault::Fail(errno),
            _ => Fault::None,
        });
        let bytes = report.into_result().unwrap().progress.bytes;
        assert_eq!((bytes.offloaded, bytes.streamed), (30_000, 70_000), "{errno}");
        assert!(arrived.as_ref() == Some(&data), "{errno}");
    }
}

#[test]
fn offload_never_asks_past_the_size() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&asked);
    let (report, _) = copy(&pattern(5000), &CopyOptions::new(), move |at| {
        seen.lock().unwrap().extend((at.call == Call::Offload).then_some(at.len));
        Fault::None
    });
    assert!(report.is_success());
    assert_eq!(*asked.lock().unwrap(), [5000]);
}

#[test]
fn short_counts_are_continued_in_every_parallel_range() {
    let data = pattern((17 << 20) + 123);
    for reflink in [Reflink::Auto, Reflink::Never] {
        let hook = |at: Attempt<'_>| match at.call {
            Call::Offload | Call::Read => Fault::Short(99_991),
            Call::Write => Fault::Short(40_009),
            _ => Fault::None,
        };
        let (report, arrived) = copy(&data, &CopyOptions::new().reflink(reflink), hook);
        assert_eq!(report.into_result().unwrap().progress.bytes.total(), data.len() as u64);
        assert!(arrived.as_ref() == Some(&data));
    }
}

#[test]
fn a_refusal_is_remembered_for_the_filesystem_only_if_it_describes_it() {
    for (errno, tries) in [(Errno::XDEV, 1), (Errno::TXTBSY, 5)] {
        let scratch = Scratch::new();
        (0..5).for_each(|number| _ = scratch.file(format!("from/{number}"), "data"));
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&calls);
        let hook = move |at: Attempt<'_>| {
            counted.fetch_add((at.call == Call::Offload).into(), Relaxed);
            failing(&[Call::Offload], errno)(at)
        };
        let copy =
            || workers(1).copy(scratch.path("from"), scratch.path("to"), &CopyOptions::archive());
        assert!(without_sharing(hook, copy).is_success());
        assert_eq!(calls.load(Relaxed), tries, "{errno}");
    }
}

/// An unknown filesystem is asked to clone, which ext4 and tmpfs are not.
fn copy_with_clone_failing(errno: Errno, reflink: Reflink) -> (Report, bool) {
    let scratch = Scratch::new();
    let (from, to) = (scratch.file("from", pattern(9000)), scratch.path("to"));
    let hook = failing(&[Call::Clone, Call::StatFs], errno);
    (inject(hook, || Job::new().copy(from, &to, &CopyOptions::new().reflink(reflink))), to.exists())
}

#[test]
fn offload_is_tried_after_a_clone_is_refused() {
    for errno in [Errno::XDEV, Errno::INVAL, Errno::OPNOTSUPP] {
        let report = copy_with_clone_failing(errno, Reflink::Auto).0;
        assert_eq!(report.into_result().unwrap().progress.bytes.offloaded, 9000);
    }
}

#[test]
fn a_clone_that_breaks_or_was_demanded_fails_with_its_cause() {
    let broke = [Errno::IO, Errno::NOSPC, Errno::DQUOT, Errno::NOMEM].map(|e| (e, Reflink::Auto));
    for (errno, reflink) in broke.into_iter().chain([(Errno::XDEV, Reflink::Always)]) {
        let (report, exists) = copy_with_clone_failing(errno, reflink);
        let error = report.into_result().unwrap_err();
        assert_eq!((error.operation(), error.errno()), (Operation::Share, errno.raw_os_error()));
        assert!(!exists);
    }
}

#[test]
fn an_error_at_close_fails_the_copy_and_leaves_no_full_size_file() {
    let (report, arrived) = copy(b"data", &CopyOptions::new(), failing(&[Call::Close], Errno::IO));
    assert_eq!(report.into_result().unwrap_err().operation(), Operation::Close);
    assert_eq!(arrived, None);
}

#[test]
fn holes_stay_holes_and_unflushed_data_stays_data() {
    let scratch = Scratch::new();
    let data = sparse_file(&scratch);
    for (sparse, has_map) in [(Sparse::Auto, true), (Sparse::Auto, false), (Sparse::Always, true)] {
        let (to, options) = (scratch.path("to"), CopyOptions::new().sparse(sparse));
        let hook = failing(if has_map { &[] } else { &[Call::Seek] }, Errno::INVAL);
        let report = without_sharing(hook, || Job::new().copy(scratch.path("from"), &to, &options));
        assert_eq!(report.into_result().unwrap().progress.bytes.skipped, (6 << 20) - 16384);
        assert!(fs::read(&to).unwrap() == data);
        assert!(fs::metadata(&to).unwrap().blocks() < 1024);
    }
}

#[test]
fn scanning_does_not_believe_a_map_that_hides_data() {
    let scratch = Scratch::new();
    let data = sparse_file(&scratch);
    let options = CopyOptions::new().sparse(Sparse::Scan);
    let copy = || Job::new().copy(scratch.path("from"), scratch.path("to"), &options);
    let report = inject(failing(&[Call::Seek], Errno::NXIO), copy);
    assert_eq!(report.into_result().unwrap().progress.bytes.streamed, 16384);
    assert!(fs::read(scratch.path("to")).unwrap() == data);
}

#[test]
fn a_source_that_shrinks_is_reported() {
    for (at, sparse) in [(Call::Offload, false), (Call::Offload, true), (Call::Seek, true)] {
        let scratch = Scratch::new();
        let from = scratch.file("from", pattern(100_000));
        if sparse {
            sparse_file(&scratch);
        }
        let file = File::options().write(true).open(&from).unwrap();
        let hook = move |attempt: Attempt<'_>| {
            if attempt.call == at {
                file.set_len(10).unwrap();
            }
            Fault::None
        };
        let copy = || Job::new().copy(from, scratch.path("to"), &CopyOptions::new());
        let error = without_sharing(hook, copy).into_result().unwrap_err();
        assert_eq!(*error.cause(), Cause::Changed, "{at:?}");
    }
}

#[test]
fn a_read_only_file_that_ends_in_a_hole_needs_no_truncation() {
    let scratch = Scratch::new();
    let data = sparse_file(&scratch);
    chmod(scratch.path("from"), 0o444);
    let copy = || Job::new().copy(scratch.path("from"), scratch.path("to"), &CopyOptions::new());
    assert!(without_sharing(failing(&[Call::Resize], Errno::ACCESS), copy).is_success());
    assert!(fs::read(scratch.path("to")).unwrap() == data);
}

#[test]
fn a_file_has_its_final_size_only_after_its_last_write() {
    let scratch = Scratch::new();
    let size = (24 << 20) + 5;
    let (from, to) = (scratch.file("from", pattern(size)), scratch.path("to"));
    let (largest, watched) = (Arc::new(AtomicU64::new(0)), to.clone());
    let seen = Arc::clone(&largest);
    let hook = move |at: Attempt<'_>| {
        if at.call == Call::Write {
            seen.fetch_max(fs::metadata(&watched).unwrap().len(), Relaxed);
        }
        Fault::None
    };
    let options = CopyOptions::new().reflink(Reflink::Never);
    assert!(inject(hook, || workers(8).copy(from, to, &options)).is_success());
    assert!((1..size as u64).contains(&largest.load(Relaxed)));
}

#[test]
fn a_cancelled_copy_makes_no_further_call_and_leaves_no_partial_file() {
    let scratch = Scratch::new();
    let (from, cancel) = (scratch.file("from", pattern(1 << 20)), Cancel::new());
    let switch = cancel.clone();
    let hook = move |at: Attempt<'_>| {
        if at.call != Call::Offload {
            return Fault::None;
        }
        assert!(!switch.is_cancelled());
        switch.cancel();
        Fault::Short(1000)
    };
    let job = Job::new().cancel_on(&cancel);
    let report = without_sharing(hook, || job.copy(from, scratch.path("to"), &CopyOptions::new()));
    assert_eq!(report.stopped, Some(offcopy_core::Stop::Cancelled));
    assert_eq!(scratch.names(""), ["from"]);
}
