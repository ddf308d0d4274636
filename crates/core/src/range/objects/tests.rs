//! The order and shape of the calls, on any filesystem. lab/tests/network has the real client.

use std::fs::File;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::lock::lock;
use crate::range::{DataOptions, FilePair, Flow};
use crate::report::Bytes;
use crate::run::Run;
use crate::run::Settings;
use crate::sys::Call;
use crate::sys::faults::{self, Attempt, Fault};

const OBJECT: u64 = 8192;

fn pattern(len: u64) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 + 1).collect()
}

fn file_with(data: &[u8]) -> File {
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(data, 0).unwrap();
    file
}

fn contents(file: &File) -> Vec<u8> {
    let mut data = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut data, 0).unwrap();
    data
}

/// Copies the whole source, or a range of it to an offset, as if both files had small objects.
fn copy(
    (run, flow): (&Run<'_>, &Flow),
    (source, destination): (&File, &File),
    part: Option<(Range<u64>, u64)>,
) -> Result<Bytes> {
    let (source, destination, mut route) = (source.as_fd(), destination.as_fd(), None);
    let source_metadata = &sys::stat(source).unwrap();
    let route = run.mounts.route((source, 0), (destination, 0), &mut route);
    let files = FilePair { source, source_metadata, destination, seekable: true, route };
    let mut transfer = Transfer::new(run, flow, files, DataOptions::default());
    transfer.is_only_writer = part.is_none();
    let (range, to) = part.unwrap_or((0..source_metadata.size, 0));
    transfer.shift = to.wrapping_sub(range.start);
    let reached = transfer.copy_objects(range.clone(), OBJECT, &mut Buffer::default())?;
    assert_eq!(transfer.stream(reached..range.end, &mut Buffer::default())?, range.end);
    transfer.extend_to(range.end)?;
    Ok(transfer.bytes.get())
}

fn copy_with(
    hook: impl Fn(Attempt<'_>) -> Fault + Send + Sync + 'static,
    files: (&File, &File),
    part: Option<(Range<u64>, u64)>,
) -> Result<Bytes> {
    let job = Settings::default();
    faults::inject(hook, || copy((&Run::new(&job), &Flow::new(&job)), files, part))
}

/// The destination's size as each offload begins.
fn sizes_at_calls(len: u64, part: Option<(Range<u64>, u64)>) -> Vec<u64> {
    let (source, destination) = (file_with(&pattern(len)), file_with(&[]));
    let (watched, sizes) = (destination.try_clone().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let seen = Arc::clone(&sizes);
    let hook = move |attempt: Attempt<'_>| {
        if attempt.call == Call::Offload {
            lock(&seen).push(watched.metadata().unwrap().len());
        }
        Fault::None
    };
    copy_with(hook, (&source, &destination), part).unwrap();
    lock(&sizes).clone()
}

#[test]
fn the_file_is_sized_to_the_start_of_its_last_object_until_that_is_copied() {
    assert_eq!(sizes_at_calls(40 * OBJECT, None), [39 * OBJECT; 40]);
}

#[test]
fn no_call_extends_a_file_that_others_may_be_writing() {
    assert_eq!(sizes_at_calls(9 * OBJECT, Some((0..4 * OBJECT, 0))), [4 * OBJECT; 4]);
    // Nor does the last part give it its final size early.
    assert_eq!(sizes_at_calls(9 * OBJECT, Some((0..9 * OBJECT, 0))), [8 * OBJECT; 8]);
}

#[test]
fn missing_objects_stay_holes() {
    let data = [pattern(OBJECT), vec![0; 3 * OBJECT as usize]].concat();
    let (source, destination) = (file_with(&data), file_with(&[]));
    let hook = |attempt: Attempt<'_>| match attempt.call {
        Call::Offload => Fault::Fail(Errno::NOENT),
        _ => Fault::None,
    };
    let bytes = copy_with(hook, (&source, &destination), None).unwrap();
    assert_eq!((bytes.streamed, bytes.skipped), (OBJECT, 3 * OBJECT));
    assert!(contents(&destination) == data);
}

#[test]
fn an_exceeded_quota_fails_and_leaves_the_file_short() {
    let (source, destination) = (file_with(&pattern(20 * OBJECT)), file_with(&[]));
    let calls = AtomicUsize::new(0);
    let hook = move |attempt: Attempt<'_>| match attempt.call {
        Call::Offload if calls.fetch_add(1, Relaxed) == 7 => Fault::Fail(Errno::DQUOT),
        _ => Fault::None,
    };
    let fault = copy_with(hook, (&source, &destination), None).unwrap_err();
    assert!(fault.cause.is(Errno::DQUOT));
    assert_eq!(destination.metadata().unwrap().len(), 19 * OBJECT);
}

#[test]
fn all_files_share_a_fixed_window() {
    let job = Settings { window: NonZeroUsize::new(3), ..Settings::default() };
    let (run, flow) = (Run::new(&job), Flow::new(&job));
    let (in_flight, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&most);
    let hook = move |attempt: Attempt<'_>| {
        if attempt.call == Call::Offload {
            seen.fetch_max(in_flight.fetch_add(1, Relaxed) + 1, Relaxed);
            std::thread::sleep(Duration::from_millis(5));
            in_flight.fetch_sub(1, Relaxed);
        }
        Fault::None
    };
    let data = pattern(10 * OBJECT);
    let copy_a_file = || {
        let (source, destination) = (file_with(&data), file_with(&[]));
        copy((&run, &flow), (&source, &destination), None).unwrap();
        assert!(contents(&destination) == data);
    };
    faults::inject(hook, || {
        std::thread::scope(|scope| (0..8).for_each(|_| sys::spawn(scope, copy_a_file).unwrap()));
    });
    assert!((2..=3).contains(&most.load(Relaxed)), "{most:?}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_range_arrives_whatever_the_calls_answer(
        // In quarters of an object, so that boundaries are often met.
        (start, len, to, after) in (0..12_u64, 1..40_u64, 0..12_u64, 0..2_u64),
        answers in prop::collection::vec(prop_oneof![
            5 => Just(Fault::None),
            1 => (0..OBJECT as usize).prop_map(Fault::Short),
            1 => Just(Fault::Fail(Errno::NOENT)),
            1 => Just(Fault::Fail(Errno::IO)),
        ], 10),
    ) {
        let [start, len, to, after] = [start, len, to, after].map(|n| n * OBJECT / 4);
        let data = pattern(start + len + after);
        let (source, destination) = (file_with(&data), file_with(&[]));
        let calls = AtomicUsize::new(0);
        let hook = move |attempt: Attempt<'_>| match attempt.call {
            Call::Offload => {
                assert_eq!((attempt.len as u64, start % OBJECT), (OBJECT, to % OBJECT));
                answers[calls.fetch_add(1, Relaxed)]
            }
            _ => Fault::None,
        };
        let bytes = copy_with(hook, (&source, &destination), Some((start..start + len, to)));
        prop_assert_eq!(bytes.unwrap().total(), len);
        let expected = [&vec![0; to as usize], &data[start as usize..][..len as usize]].concat();
        prop_assert!(contents(&destination) == expected);
    }
}
