//! Joining files. `engine/every_step.rs` fails each system call of a join in turn.

use std::fs;
use std::io::{Seek, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use offcopy_core::unstable::sys::faults::{Attempt, Fault, inject};
use offcopy_core::unstable::sys::{Call, Errno};
use offcopy_core::{Cancel, Cause, ConcatOptions, Job, OpenFile, Report};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

struct Scene {
    dir: TempDir,
    parts: Vec<PathBuf>,
    out: PathBuf,
    whole: Vec<u8>,
}

impl Scene {
    fn new(sizes: &[usize]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (mut parts, mut whole) = (Vec::new(), Vec::new());
        for (index, &size) in sizes.iter().enumerate() {
            let data: Vec<u8> = (0..size).map(|at| (at % 251 + index) as u8).collect();
            parts.push(dir.path().join(format!("part{index}")));
            fs::write(&parts[index], &data).unwrap();
            whole.extend(data);
        }
        Self { out: dir.path().join("out"), dir, parts, whole }
    }

    fn join(&self, parts: &[impl AsRef<Path>], consume: bool) -> Report {
        Job::new().ordered(true).concat(parts, &self.out, &ConcatOptions::new().consume(consume))
    }

    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.dir).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    fn is_whole(&self) -> bool {
        fs::read(&self.out).is_ok_and(|data| data == self.whole)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_sizes_join_in_order(
        sizes in prop::collection::vec(prop_oneof![Just(0), Just(8192), 0..20_000usize], 0..9),
        consume: bool,
    ) {
        let scene = Scene::new(&sizes);
        let job = Job::new().workers(4.try_into().ok());
        let report = job.concat(&scene.parts, &scene.out, &ConcatOptions::new().consume(consume));
        let progress = report.into_result().unwrap().progress;
        prop_assert!(scene.is_whole());
        prop_assert_eq!(progress.bytes.total(), scene.whole.len() as u64);
        prop_assert_eq!(scene.names().len(), if consume { 1 } else { sizes.len() + 1 });
    }
}

#[test]
fn a_half_finished_removal_refuses_a_mix_of_old_and_new_parts() {
    let scene = Scene::new(&[10, 20]);
    let stuck = |attempt: Attempt<'_>| match attempt.name.to_bytes().ends_with(b"part1") {
        true if attempt.call == Call::Unlink => Fault::Fail(Errno::ACCESS),
        _ => Fault::None,
    };
    assert!(!inject(stuck, || scene.join(&scene.parts, true)).is_success());
    let new = scene.dir.path().join("new");
    fs::write(&new, "new").unwrap();
    let error = scene.join(&[&scene.parts[1], &new], true).into_result().unwrap_err();
    assert!(error.to_string().contains("unfinished"), "{error}");
    assert!(scene.is_whole() && new.exists() && scene.parts[1].exists());
}

#[test]
fn a_part_that_changes_is_never_removed() {
    for (call, has_result) in [(Call::Close, true), (Call::Resize, false)] {
        let scene = Scene::new(&[10, 20]);
        let edited = scene.parts[1].clone();
        let edit = move |attempt: Attempt<'_>| {
            if attempt.call == call {
                fs::write(&edited, [7; 21]).unwrap();
            }
            Fault::None
        };
        let error = inject(edit, || scene.join(&scene.parts, true)).into_result().unwrap_err();
        assert_eq!((error.cause(), scene.is_whole()), (&Cause::Changed, has_result));
        assert_eq!(scene.names(), [if has_result { "out" } else { "part0" }, "part1"]);
    }
}

#[test]
fn the_result_may_be_a_part_unless_parts_are_consumed() {
    let scene = Scene::new(&[10, 20]);
    for link in [fs::hard_link::<&Path, &Path>, symlink] {
        link(&scene.parts[0], &scene.out).unwrap();
        let error = scene.join(&scene.parts, true).into_result().unwrap_err();
        assert_eq!((error.cause(), scene.names().len()), (&Cause::SameFile, 3));
        fs::remove_file(&scene.out).unwrap();
    }
    fs::rename(&scene.parts[0], &scene.out).unwrap();
    fs::set_permissions(&scene.out, PermissionsExt::from_mode(0o640)).unwrap();
    assert_eq!(scene.join(&[&scene.out, &scene.parts[1]], false).errors, []);
    assert!(scene.is_whole());
    assert_eq!(scene.out.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn an_open_file_is_written_at_its_position_which_moves_on() {
    let scene = Scene::new(&[5000, 3]);
    for (old_len, position) in [(0, 0), (2, 2), (9000, 1)] {
        let mut file = fs::File::create(&scene.out).unwrap();
        file.write_all(&vec![b'-'; old_len]).unwrap();
        file.seek(std::io::SeekFrom::Start(position as u64)).unwrap();
        let open = OpenFile::new(&file, "out");
        assert_eq!(Job::new().concat_into(&scene.parts, open, &ConcatOptions::new()).errors, []);
        file.write_all(b"!").unwrap();
        let mut expected = [&vec![b'-'; position][..], &scene.whole, b"!"].concat();
        expected.resize(expected.len().max(old_len), b'-');
        assert!(fs::read(&scene.out).unwrap() == expected, "at {position}");
    }
}

#[test]
fn a_cancelled_join_leaves_only_the_parts() {
    for consume in [false, true] {
        let (scene, cancel) = (Scene::new(&[10, 20]), Cancel::new());
        let job = Job::new().cancel_on(&cancel);
        let on_sizing = move |attempt: Attempt<'_>| {
            if attempt.call == Call::Resize {
                cancel.cancel();
            }
            Fault::None
        };
        let options = ConcatOptions::new().consume(consume);
        assert!(
            inject(on_sizing, || job.concat(&scene.parts, &scene.out, &options)).stopped.is_some()
        );
        assert_eq!(scene.names(), ["part0", "part1"]);
    }
}
