//! The rules of `sync` and `cmp` against an end that is no filesystem.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use super::SyncOptions;
use super::walk::sync_ends;
use crate::coordinator::Coordinator;
use crate::dir::c_path;
use crate::end::{Destination, LocalEnd, MemoryEnd, Source};
use crate::engine::Engine;
use crate::error::Operation;
use crate::file::Writer;
use crate::ops::compare::{CompareOptions, compare_ends};
use crate::range::DataOptions;
use crate::run::Settings;
use crate::tree;

/// Runs one job, which must succeed, with `path` as its local end.
fn job<T>(path: &Path, work: impl FnOnce(&Coordinator<'_>, &LocalEnd<'_>) -> T) -> T {
    let settings = Settings::default();
    let engine = Engine::new(&settings);
    let (coordinator, writer) =
        (Coordinator::new(&engine, None), Writer::new(&engine, DataOptions::default()));
    let local = LocalEnd::new(&coordinator, c_path(path, Operation::Stat).unwrap());
    let result = work(&coordinator, &local.written_by(writer, false));
    assert_eq!(engine.finish().errors, []);
    result
}

/// Returns how many entries were created, replaced, mended and deleted.
fn mirror(coordinator: &Coordinator<'_>, ends: (&impl Source, &impl Destination)) -> [u64; 4] {
    let (Engine { run, dirs, .. }, options) = (coordinator.engine, SyncOptions::new().delete(true));
    let done = sync_ends(coordinator, ends, (&options, &|_, _| Ok(())), |it| {
        tree::walk(run, dirs, it, 1, false)
    });
    [done.created, done.replaced, done.mended, done.deleted]
}

fn push(path: &Path, far: &MemoryEnd) -> [u64; 4] {
    job(path, |coordinator, local| mirror(coordinator, (local, far)))
}

fn differences(path: &Path, far: &MemoryEnd) -> Vec<String> {
    let options = CompareOptions::new();
    let found = job(path, |it, local| compare_ends(it.engine, (local, far), &options));
    found.differences.iter().map(|difference| difference.path.display().to_string()).collect()
}

/// Three directories, a symbolic link and 102 files, of which one is large and ends in a hole.
fn sample() -> tempfile::TempDir {
    let top = tempfile::tempdir().unwrap();
    let at = |name: &str| top.path().join(name);
    fs::create_dir_all(at("a/b")).unwrap();
    (0..100).for_each(|number| fs::write(at(&format!("a/{number}")), number.to_string()).unwrap());
    fs::write(at("a/b/large"), (0..300_000_u32).flat_map(u32::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    fs::File::options().write(true).open(at("a/b/large")).unwrap().set_len(9 << 20).unwrap();
    fs::hard_link(at("a/0"), at("twin")).unwrap();
    symlink("a/1", at("link")).unwrap();
    top
}

#[test]
fn a_far_end_gets_one_request_for_each_entry_and_when_idle_one_for_each_directory() {
    let (top, far) = (sample(), MemoryEnd::new());
    assert_eq!((push(top.path(), &far), far.requests.get()), ([106, 0, 0, 0], 106));
    assert_eq!((push(top.path(), &far), far.requests.get()), ([0; 4], 106 + 3));
}

#[test]
fn a_far_end_is_brought_up_to_date_and_pruned() {
    let (top, far) = (sample(), MemoryEnd::new());
    let at = |name: &str| top.path().join(name);
    push(top.path(), &far);
    fs::remove_dir_all(at("a/b")).unwrap();
    fs::write(at("a/5"), "longer").unwrap();
    fs::set_permissions(at("a/6"), fs::Permissions::from_mode(0o604)).unwrap();
    assert_eq!(differences(top.path(), &far), ["a/5", "a/b"]);
    let [created, replaced, mended, deleted] = push(top.path(), &far);
    // The clock may not have moved on enough to give the directory a new time.
    assert!((created, replaced, deleted) == (0, 1, 2) && (1..=2).contains(&mended));
    assert_eq!(differences(top.path(), &far), [""; 0]);
}

#[test]
fn a_tree_comes_back_from_a_far_end_with_its_bytes_and_holes() {
    let (top, far, back) = (sample(), MemoryEnd::new(), tempfile::tempdir().unwrap());
    let (copy, large) = (back.path().join("copy"), Path::new("a/b/large"));
    push(top.path(), &far);
    let pull = || job(&copy, |coordinator, local| mirror(coordinator, (&far, local)));
    assert_eq!([pull(), pull()], [[106, 0, 0, 0], [0; 4]]);
    let mut bytes = fs::read(copy.join(large)).unwrap();
    assert!(bytes == fs::read(top.path().join(large)).unwrap());
    assert!(fs::metadata(copy.join(large)).unwrap().blocks() * 512 < 2 << 20);
    bytes[1_100_000] ^= 1;
    fs::write(copy.join(large), bytes).unwrap();
    assert_eq!(differences(&copy, &far), ["a/b/large"]);
}
