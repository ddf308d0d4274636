//! Syncing and comparing as any user. The lab has owners, real mounts and rsync as an oracle.

mod support;

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use offcopy_core::{
    Aspect, Cause, Change, CompareOptions, Conflict, Entry, Event, Filter, Job, Kind, Policy,
    Resolution, Selection, SyncOptions, SyncReport, Verdict,
};
use proptest::prelude::*;
use support::{Attempt, Call, Errno, Fault, failing, inject};

struct Trees {
    _scratch: tempfile::TempDir,
    from: PathBuf,
    to: PathBuf,
}

/// Makes files whose contents are their paths, and directories for paths that end in a slash.
fn make(root: &Path, paths: &[&str]) {
    fs::create_dir_all(root).unwrap();
    for path in paths {
        fs::create_dir_all(root.join(path.rsplit_once('/').unwrap_or_default().0)).unwrap();
        if !path.ends_with('/') {
            write(&root.join(path), path.as_bytes(), 1000);
        }
    }
}

fn write(path: &Path, data: &[u8], seconds: u64) {
    fs::write(path, data).unwrap();
    File::open(path)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
        .unwrap();
}

fn inode(path: impl AsRef<Path>) -> u64 {
    path.as_ref().symlink_metadata().unwrap().ino()
}

/// Every path below `root`, with a file's contents.
fn contents(root: &Path) -> BTreeMap<String, Option<Vec<u8>>> {
    let (mut found, mut waiting) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = waiting.pop() {
        for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
            found.insert(name, fs::read(&path).ok());
            waiting.extend(path.symlink_metadata().unwrap().is_dir().then_some(path));
        }
    }
    found
}

impl Trees {
    fn new(from: &[&str], to: &[&str]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let trees = Self {
            from: scratch.path().join("from"),
            to: scratch.path().join("to"),
            _scratch: scratch,
        };
        make(&trees.from, from);
        make(&trees.to, to);
        trees
    }

    fn sync(&self, options: &SyncOptions) -> SyncReport {
        Job::new().sync(&self.from, &self.to, options)
    }

    /// Syncs, which must succeed, and returns what became of everything but directories.
    fn changes(&self, options: &SyncOptions) -> Vec<(String, Change)> {
        let changes = Mutex::new(Vec::new());
        let listener = |event: &Event<'_>| match *event {
            Event::Changed { path, kind, change, .. } if kind != Kind::Directory => {
                changes.lock().unwrap().push((path.to_str().unwrap().to_owned(), change));
            }
            _ => {}
        };
        let synced = Job::new().on_event(&listener).sync(&self.from, &self.to, options);
        assert!(synced.report.is_success(), "{synced:?}");
        let mut changes = changes.into_inner().unwrap();
        changes.sort_by(|a, b| a.0.cmp(&b.0));
        changes
    }

    fn copied(&self) -> Vec<String> {
        contents(&self.to).into_keys().collect()
    }

    fn differences(&self, options: &CompareOptions) -> Vec<(String, Aspect)> {
        let compared = Job::new().compare(&self.from, &self.to, options);
        assert_eq!(compared.report.errors, []);
        compared.differences.into_iter().map(|d| (d.path.display().to_string(), d.aspect)).collect()
    }

    fn assert_equal(&self) {
        assert_eq!(contents(&self.to), contents(&self.from));
        assert_eq!(self.differences(&CompareOptions::new().metadata(true)), []);
    }
}

fn deleting() -> SyncOptions {
    SyncOptions::new().delete(true)
}

#[test]
fn only_what_differs_is_touched_and_attributes_are_mended_in_place() {
    let trees =
        Trees::new(&["same", "mode", "d/new", "newer"], &["same", "mode", "newer", "d/old"]);
    fs::set_permissions(trees.from.join("mode"), Permissions::from_mode(0o400)).unwrap();
    write(&trees.from.join("newer"), b"NEWER", 1001);
    let before = ["same", "mode"].map(|name| inode(trees.to.join(name)));
    use Change::{Create, Delete, Mend, Replace};
    let expected = [("d/new", Create), ("d/old", Delete), ("mode", Mend), ("newer", Replace)];
    let expected = expected.map(|(path, change)| (path.to_owned(), change));
    assert_eq!(trees.changes(&deleting().dry_run(true)), expected);
    assert_eq!(trees.changes(&deleting()), expected);
    assert_eq!(["same", "mode"].map(|name| inode(trees.to.join(name))), before);
    trees.assert_equal();
    let again = trees.sync(&deleting());
    assert_eq!([again.created, again.replaced, again.mended, again.deleted], [0; 4]);
    assert_eq!((again.report.progress.files, again.report.progress.bytes.skipped), (4, 18));
}

#[test]
fn a_nanosecond_is_a_change_and_only_checksum_sees_past_size_and_time() {
    let trees = Trees::new(&["f", "g"], &["f", "g"]);
    write(&trees.from.join("f"), b"F", 1000);
    assert_eq!(trees.changes(&SyncOptions::new()), []);
    write(&trees.from.join("g"), b"g", 2000);
    let changes = trees.changes(&SyncOptions::new().checksum(true));
    assert_eq!(changes, [("f".into(), Change::Replace), ("g".into(), Change::Mend)]);
    let later = SystemTime::UNIX_EPOCH + Duration::new(1000, 1);
    File::open(trees.from.join("f")).unwrap().set_modified(later).unwrap();
    let is_exact = trees.from.join("f").metadata().unwrap().mtime_nsec() == 1;
    assert_eq!(trees.changes(&SyncOptions::new()).len(), usize::from(is_exact));
    trees.assert_equal();
}

#[test]
fn a_full_directory_gives_way_to_a_file_only_when_deleting() {
    let trees = Trees::new(&["full", "empty", "dir/f"], &["full/precious", "empty/", "dir"]);
    let synced = trees.sync(&SyncOptions::new());
    let [error] = &synced.report.errors[..] else { panic!("{synced:?}") };
    assert_eq!(*error.cause(), Cause::FileOverDirectory);
    assert_eq!(trees.copied(), ["dir", "dir/f", "empty", "full", "full/precious"]);
    trees.changes(&deleting());
    trees.assert_equal();
}

#[test]
fn links_in_the_destination_are_replaced_and_never_followed() {
    let trees = Trees::new(&["d/f", "g"], &[]);
    let outside = trees.to.with_file_name("outside");
    make(&outside, &["f", "other"]);
    let before = contents(&outside);
    for (target, link) in [("../outside", "d"), ("../outside/f", "g"), ("../outside", "extra")] {
        symlink(target, trees.to.join(link)).unwrap();
    }
    trees.changes(&deleting());
    trees.assert_equal();
    assert_eq!(contents(&outside), before);
}

#[test]
fn slashes_and_links_in_the_operands_change_nothing() {
    let trees = Trees::new(&["d/f"], &[]);
    let [from, to] = ["from", "to"].map(|name| trees.to.with_file_name(format!("link-{name}")));
    symlink("from", &from).and_then(|()| symlink("to", &to)).unwrap();
    for (from, to) in
        [(trees.from.join(""), &trees.to), (from, &to), (trees.from.clone(), &to.join(""))]
    {
        assert!(Job::new().sync(from, to, &deleting()).report.is_success());
        trees.assert_equal();
    }
}

#[test]
fn one_file_goes_through_a_link_and_never_replaces_a_special_file() {
    let trees = Trees::new(&["new"], &["old"]);
    symlink("old", trees.to.join("link")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, trees.from.join("pipe"), 0o600.into()).unwrap();
    write(&trees.from.join("new"), b"new", 2000);
    let sync = |to: PathBuf| Job::new().sync(trees.from.join("new"), to, &deleting()).replaced;
    assert_eq!(
        [trees.to.join("link"), trees.to.join("old"), trees.from.join("pipe")].map(sync),
        [1, 0, 0]
    );
    assert_eq!(fs::read(trees.to.join("old")).unwrap(), b"new");
    assert!(trees.to.join("link").is_symlink());
}

#[test]
fn overlapping_missing_and_mismatched_operands_are_refused_before_any_change() {
    let trees = Trees::new(&["a/b/f", "a/g"], &[]);
    symlink("a/b", trees.from.join("link")).unwrap();
    let before = contents(&trees.from);
    for (from, to, cause) in [
        ("a/b", "a", Cause::InsideDestination),
        ("link", "a", Cause::InsideDestination),
        ("a", "a/b", Cause::IntoItself),
        ("a", "link/new", Cause::IntoItself),
        ("a", "a/b/..", Cause::SameFile),
        ("a/g", "a/./g", Cause::SameFile),
        ("a/g", "a/b", Cause::FileOverDirectory),
        ("a/b", "a/g", Cause::DirectoryOverFile),
        ("missing", "a", Cause::Os(libc::ENOENT)),
    ] {
        let synced = Job::new().sync(trees.from.join(from), trees.from.join(to), &deleting());
        assert_eq!(*synced.report.into_result().unwrap_err().cause(), cause, "{from} to {to}");
        assert_eq!(contents(&trees.from), before);
    }
}

#[test]
fn a_listing_that_fails_midway_deletes_nothing() {
    let trees = Trees::new(&["f"], &["f", "old"]);
    let calls = AtomicU32::new(0);
    let hook = move |attempt: Attempt<'_>| match attempt.call {
        Call::List if calls.fetch_add(1, Relaxed) == 1 => Fault::Fail(Errno::IO),
        _ => Fault::None,
    };
    assert_eq!(inject(hook, || trees.sync(&deleting())).report.error_count, 1);
    assert_eq!(trees.copied(), ["f", "old"]);
}

#[test]
fn a_name_that_the_sources_listing_skips_is_not_deleted() {
    let trees = Trees::new(&["f"], &["f", "old"]);
    let calls = AtomicU32::new(0);
    let hook = move |attempt: Attempt<'_>| match attempt.call {
        Call::List if calls.fetch_add(1, Relaxed) == 0 => Fault::Short(0),
        _ => Fault::None,
    };
    assert_eq!(inject(hook, || trees.sync(&deleting())).deleted, 1);
    assert_eq!(trees.copied(), ["f"]);
}

#[test]
fn excluded_entries_stay_and_deletions_stop_at_their_limit() {
    let trees = Trees::new(&["new.o"], &["gone/keep.o", "gone/a", "b", "c", "d"]);
    let options = deleting().filter(Filter::new().exclude("*.o").unwrap());
    let limited = trees.sync(&options.clone().max_delete(Some(1)));
    assert_eq!((limited.deleted, trees.copied().len()), (1, 5));
    assert!(limited.report.errors[0].to_string().contains("left 3 of 4"));
    trees.changes(&options.max_delete(Some(3)));
    assert_eq!(trees.copied(), ["gone", "gone/keep.o"]);
}

#[test]
fn a_selection_deletes_only_where_it_takes_a_whole_directory() {
    let trees =
        Trees::new(&["a/f", "a/g", "b/f", "b/deep/f"], &["a/old", "b/old", "b/deep/old", "old"]);
    let selection = Selection::new(["a/f", "./b/", "a/missing"]).unwrap();
    let synced = trees.sync(&deleting().only(Some(selection)));
    assert_eq!(trees.copied(), ["a", "a/f", "a/old", "b", "b/deep", "b/deep/old", "b/f", "old"]);
    assert_eq!(synced.report.into_result().unwrap_err().path(), trees.from.join("a/missing"));
    assert!(Selection::new(["a/../../b"]).is_err());
}

#[test]
fn a_new_hard_link_costs_no_data_whichever_name_comes_first() {
    let trees = Trees::new(&["m/file"], &[]);
    trees.changes(&deleting());
    let copy = inode(trees.to.join("m/file"));
    for dir in ["a", "b", "y", "z"].map(|name| trees.from.join(name)) {
        fs::create_dir(&dir).unwrap();
        fs::hard_link(trees.from.join("m/file"), dir.join("link")).unwrap();
    }
    fs::rename(trees.from.join("m"), trees.from.join("a/m")).unwrap();
    fs::create_dir(trees.to.join("a")).unwrap();
    fs::rename(trees.to.join("m"), trees.to.join("a/m")).unwrap();
    let bytes = trees.sync(&deleting()).report.progress.bytes;
    assert_eq!((bytes.total(), inode(trees.to.join("z/link"))), (bytes.skipped, copy));
    trees.assert_equal();
}

#[test]
fn links_that_the_source_lacks_are_broken_and_a_snapshot_is_not_mended() {
    let trees = Trees::new(&["a", "b", "c"], &["a", "c"]);
    write(&trees.from.join("b"), b"a", 1000);
    fs::hard_link(trees.to.join("a"), trees.to.join("b")).unwrap();
    let snapshot = trees.to.with_file_name("snapshot");
    fs::hard_link(trees.to.join("c"), &snapshot).unwrap();
    let mode = snapshot.metadata().unwrap().mode();
    fs::set_permissions(trees.from.join("c"), Permissions::from_mode(0o500)).unwrap();
    let links = trees.differences(&CompareOptions::new().metadata(true));
    assert_eq!(links.iter().filter(|(_, aspect)| *aspect == Aspect::Links).count(), 1);
    trees.changes(&deleting());
    assert_ne!(inode(trees.to.join("a")), inode(trees.to.join("b")));
    assert_eq!(snapshot.metadata().unwrap().mode(), mode);
    trees.assert_equal();
}

#[test]
fn a_failed_copy_leaves_the_old_file_and_nothing_else() {
    for (call, errno) in
        [(&[Call::Close], Errno::DQUOT), (&[Call::Rename], Errno::IO), (&[Call::Sync], Errno::IO)]
    {
        let trees = Trees::new(&[], &["f"]);
        write(&trees.from.join("f"), b"new", 2000);
        let before = contents(&trees.to);
        let synced = inject(failing(call, errno), || trees.sync(&deleting().verify(true)));
        assert_eq!((synced.report.errors[0].path(), synced.replaced), (&*trees.to.join("f"), 0));
        assert_eq!(contents(&trees.to), before, "{call:?}");
    }
}

#[test]
fn a_source_that_changes_while_it_is_read_does_not_replace_the_old_copy() {
    let trees = Trees::new(&[], &["f"]);
    let source = trees.from.join("f");
    write(&source, b"first", 2000);
    let hook = move |attempt: Attempt<'_>| {
        if attempt.call == Call::Create {
            write(&source, b"other", 2001);
        }
        Fault::None
    };
    let synced = inject(hook, || trees.sync(&deleting()));
    assert_eq!(*synced.report.errors[0].cause(), Cause::Changed);
    assert_eq!(contents(&trees.to), [("f".into(), Some(b"f".into()))].into());
}

#[test]
fn verify_catches_a_copy_that_storage_has_garbled() {
    let trees = Trees::new(&["file"], &[]);
    let to = trees.to.clone();
    let hook = move |attempt: Attempt<'_>| {
        if attempt.call == Call::Sync {
            fs::write(fs::read_dir(&to).unwrap().next().unwrap().unwrap().path(), "fi?e").unwrap();
        }
        Fault::None
    };
    let error = inject(hook, || trees.sync(&deleting().verify(true))).report.errors.remove(0);
    assert_eq!((error.cause(), error.detail()), (&Cause::Mismatch, Some("at offset 2")));
    assert_eq!(trees.copied(), [""; 0]);
}

#[test]
fn leftovers_go_without_delete_and_nothing_else_does() {
    let staged = ["0123456789abcdef", "part", "record"]
        .map(|suffix| format!("d/.offcopy-sync1-00000000000000ff.{suffix}"));
    let others = [".offcopy-sync1-notes", ".offcopy1-0123456789abcdef"];
    let trees =
        Trees::new(&["d/"], &[&staged.each_ref().map(String::as_str)[..], &others].concat());
    assert_eq!(trees.sync(&SyncOptions::new()).deleted, 0);
    assert_eq!(trees.copied(), [others[0], others[1], "d"]);
}

#[test]
fn a_trials_directory_goes_too_unless_it_holds_more_than_a_trial_makes() {
    let [empty, used, full] = [1, 2, 3].map(|n| format!(".offcopy-sync1-cbf29ce484222325.{n:016}"));
    let left = [format!("{empty}/"), format!("{used}/a"), format!("{full}/a"), format!("{full}/b")];
    let trees = Trees::new(&[], &left.each_ref().map(String::as_str));
    assert_eq!(trees.sync(&SyncOptions::new()).deleted, 0);
    assert_eq!(trees.copied(), [&*full, &left[2], &left[3]]);
}

#[test]
fn a_policy_can_spare_entries_from_replacement_and_deletion() {
    struct Careful;
    impl Policy for Careful {
        fn conflict(&self, _: &Conflict<'_>) -> Resolution {
            Resolution::Skip
        }
        fn filter(&self, entry: &Entry<'_>, _: Kind) -> Verdict {
            if entry.file_name() == "secret" { Verdict::Skip } else { Verdict::Proceed }
        }
    }
    let trees = Trees::new(&["new", "secret"], &["f", "d/secret", "d/old"]);
    write(&trees.from.join("f"), b"other", 2000);
    let synced = Job::new().policy(&Careful).sync(&trees.from, &trees.to, &deleting());
    assert!(synced.report.is_success());
    assert_eq!(trees.copied(), ["d", "d/secret", "f", "new"]);
    assert_eq!(fs::read(trees.to.join("f")).unwrap(), b"f");
}

#[test]
fn compare_lists_each_difference_and_finds_the_first_byte_of_a_large_one() {
    let trees = Trees::new(&["only/deep", "kind/", "same"], &["extra", "kind", "same"]);
    let mut data = vec![7; 9 << 20];
    for (root, size, target) in [(&trees.from, "1", "x"), (&trees.to, "22", "y")] {
        write(&root.join("large"), &data, 1);
        write(&root.join("size"), size.as_bytes(), 1);
        symlink(target, root.join("link")).unwrap();
        (data[5_000_001], data[7_000_000]) = (8, 8);
    }
    let mut found = trees.differences(&CompareOptions::new());
    assert!(matches!(found.remove(2).1, Aspect::Content { offset: 5_000_001, .. }));
    use Aspect::{Extra, Missing, Size, Target};
    let expected = [
        ("extra", Extra),
        ("kind", Aspect::Kind),
        ("link", Target),
        ("only", Missing),
        ("size", Size),
    ];
    assert_eq!(found, expected.map(|(path, aspect)| (path.to_owned(), aspect)));
}

#[test]
fn compare_is_not_fooled_by_short_reads_and_never_calls_the_unreadable_equal() {
    let trees = Trees::new(&["long name"], &["long name"]);
    let compare = || Job::new().compare(&trees.from, &trees.to, &CompareOptions::new());
    let short = |attempt: Attempt<'_>| {
        if attempt.call == Call::Read { Fault::Short(2) } else { Fault::None }
    };
    assert!(inject(short, compare).is_equal());
    assert!(!inject(failing(&[Call::Read], Errno::IO), compare).is_equal());
    write(&trees.to.join("long name"), b"long namE", 1000);
    assert_eq!(inject(short, compare).difference_count, 1);
}

#[test]
fn patterns_that_cannot_match_are_refused_and_none_takes_long() {
    for pattern in ["[a", "a*\\", "[[:nope:]]", "- ", &"a".repeat(5000)] {
        assert!(matches!(Filter::new().exclude(pattern).unwrap_err().cause(), Cause::Invalid(_)));
    }
    let filter = Filter::new().exclude("**a".repeat(200) + "?b*").unwrap();
    assert!(filter.includes("a".repeat(2000), false));
}

fn tree() -> impl Strategy<Value = Vec<(String, u8)>> {
    prop::collection::vec(("[abc](/[abc]){0,3}", 0..6_u8), 0..20)
}

fn grow(root: &Path, entries: &[(String, u8)]) {
    for (index, (path, kind)) in entries.iter().enumerate() {
        let path = root.join(path);
        // What clashes with an earlier entry is left out.
        if fs::create_dir_all(path.parent().unwrap()).is_ok() && path.symlink_metadata().is_err() {
            match kind {
                0 => fs::create_dir(path).unwrap(),
                1 => symlink("nowhere", path).unwrap(),
                2 => _ = fs::hard_link(root.join(&entries[index / 2].0), path),
                _ => write(&path, &[*kind], u64::from(*kind)),
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: proptest::test_runner::RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_tree_becomes_any_other_despite_one_failed_call(from in tree(), to in tree(), nth in 0..200_u32) {
        let trees = Trees::new(&[], &[]);
        grow(&trees.from, &from);
        grow(&trees.to, &to);
        let calls = AtomicU32::new(0);
        let hook = move |_: Attempt<'_>| match calls.fetch_add(1, Relaxed) == nth {
            true => Fault::Fail(Errno::IO),
            false => Fault::None,
        };
        if inject(hook, || trees.sync(&deleting())).report.is_success() {
            trees.assert_equal();
        }
        trees.changes(&deleting());
        trees.assert_equal();
    }
}
