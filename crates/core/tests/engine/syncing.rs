//! What a sync does with sources that change or vanish, and with what it removes or replaces.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once};

use offcopy_core::{
    Cause, Event, Filter, Job, LinkOptions, Lock, Selection, SourceTree, SyncOptions, SyncReport,
};

use crate::support::steps::*;
use crate::support::*;

fn job() -> Job<'static> {
    Job::new().ordered(true)
}

/// Syncs `from` to `to`, and runs `meddle` just before the first call of this kind. Returns the
/// kinds of the notices too.
fn sync_while(
    scratch: &Scratch,
    options: &SyncOptions,
    call: Call,
    meddle: impl Fn(&Path) + Send + Sync + 'static,
) -> (SyncReport, Vec<&'static str>) {
    let (from, once, notices) = (scratch.path("from"), Once::new(), Mutex::new(Vec::new()));
    let hook = move |attempt: Attempt<'_>| {
        (attempt.call == call).then(|| once.call_once(|| meddle(&from)));
        Fault::None
    };
    let listener = |event: &Event<'_>| {
        if let Event::Notice(notice) = event {
            notices.lock().unwrap().push(notice.kind());
        }
    };
    let sync = || job().on_event(&listener).sync(scratch.path("from"), scratch.path("to"), options);
    (without_sharing(hook, sync), notices.into_inner().unwrap())
}

fn append(from: &Path) {
    File::options().append(true).open(from.join("log")).unwrap().write_all(b" two").unwrap();
}

fn causes(synced: &SyncReport) -> Vec<Cause> {
    synced.report.errors.iter().map(|error| error.cause().clone()).collect()
}

#[test]
fn of_a_file_that_only_grew_the_start_is_copied_and_the_next_run_brings_the_rest() {
    for options in [SyncOptions::new(), SyncOptions::new().verify(true)] {
        let scratch = Scratch::new();
        let before = scratch.file("from/log", "one").metadata().unwrap().modified().unwrap();
        let (synced, notices) = sync_while(&scratch, &options, Call::Offload, append);
        let copy = scratch.path("to/log");
        assert_eq!((causes(&synced), notices), (vec![], vec!["grew"]));
        assert_eq!(fs::read(&copy).unwrap(), b"one");
        assert_eq!(copy.metadata().unwrap().modified().unwrap(), before);
        assert_eq!(job().sync(scratch.path("from"), scratch.path("to"), &options).replaced, 1);
        assert_eq!(fs::read(&copy).unwrap(), b"one two");
    }
}

#[test]
fn an_append_that_has_set_the_time_and_not_yet_the_size_counts_as_growth() {
    let scratch = Scratch::new();
    scratch.file("from/log", "one");
    let (from, looks) = (scratch.path("from"), Mutex::new(None));
    let hook = move |attempt: Attempt<'_>| {
        let looks = &mut *looks.lock().unwrap();
        match (attempt.call, *looks) {
            (Call::Offload, None) => {
                File::open(from.join("log")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
                *looks = Some(0);
            }
            (Call::Stat, Some(before)) => {
                (before == 2).then(|| append(&from));
                *looks = Some(before + 1);
            }
            _ => {}
        }
        Fault::None
    };
    let sync = || job().sync(scratch.path("from"), scratch.path("to"), &SyncOptions::new());
    assert_eq!(causes(&without_sharing(hook, sync)), []);
    assert_eq!(fs::read(scratch.path("to/log")).unwrap(), b"one");
}

#[test]
fn a_file_that_grew_and_also_changed_keeps_its_old_copy() {
    let scratch = Scratch::new();
    scratch.file("from/log", "one");
    scratch.file("to/log", "older");
    // The copy has its data by the time that the source is looked at again.
    let (from, copied) = (scratch.path("from"), Mutex::new(false));
    let hook = move |attempt: Attempt<'_>| {
        let mut copied = copied.lock().unwrap();
        if attempt.call == Call::Stat && std::mem::take(&mut *copied) {
            File::options()
                .write(true)
                .open(from.join("log"))
                .unwrap()
                .write_all_at(b"0", 0)
                .unwrap();
            append(&from);
        }
        *copied |= attempt.call == Call::Offload;
        Fault::None
    };
    let sync = || job().sync(scratch.path("from"), scratch.path("to"), &SyncOptions::new());
    assert_eq!(causes(&without_sharing(hook, sync)), [Cause::Changed]);
    assert_eq!(
        (fs::read(scratch.path("to/log")).unwrap(), scratch.names("to").len()),
        (b"older".into(), 1)
    );
}

#[test]
fn a_source_that_grew_or_changed_after_its_copy_is_not_removed() {
    for call in [Call::Offload, Call::Sync] {
        let scratch = Scratch::new();
        scratch.file("from/log", "one");
        let (synced, _) =
            sync_while(&scratch, &SyncOptions::new().remove_sources(true), call, append);
        assert_eq!((causes(&synced), synced.removed), (vec![Cause::Changed], 0));
        assert_eq!(fs::read(scratch.path("from/log")).unwrap(), b"one two");
    }
}

#[test]
fn a_source_is_not_removed_on_the_word_of_size_and_time() {
    let scratch = Scratch::new();
    let time = scratch.file("from/a", "right").metadata().unwrap().modified().unwrap();
    File::open(scratch.file("to/a", "wrong")).unwrap().set_modified(time).unwrap();
    let options = SyncOptions::new().remove_sources(true);
    let synced = job().sync(scratch.path("from"), scratch.path("to"), &options);
    assert_eq!((synced.removed, fs::read(scratch.path("to/a")).unwrap()), (1, b"right".into()));
}

#[test]
fn no_source_is_removed_if_flushing_fails_or_through_a_link() {
    let scratch = Scratch::new();
    scratch.file("from/a", "a");
    scratch.file("outside/b", "b");
    symlink("../outside", scratch.path("from/link")).unwrap();
    let options =
        SyncOptions::new().remove_sources(true).links(LinkOptions::new().follow_all(true));
    let sync = || job().sync(scratch.path("from"), scratch.path("to"), &options);
    assert_eq!(inject(failing(&[Call::Sync], Errno::IO), sync).removed, 0);
    assert_eq!((sync().removed, scratch.names("from")), (1, vec!["link".into()]));
    assert_eq!(scratch.names("outside"), ["b"]);
}

#[test]
fn entries_that_vanish_are_counted_apart_unless_they_were_named() {
    for (errno, ignores) in [(Errno::NOENT, false), (Errno::STALE, false), (Errno::STALE, true)] {
        let scratch = Scratch::new();
        ["from/gone", "from/stays"].iter().for_each(|name| _ = scratch.file(name, "data"));
        let hook = move |at: Attempt<'_>| match (at.call, at.name == c"gone") {
            (Call::Open, true) => Fault::Fail(errno),
            _ => Fault::None,
        };
        let sync = |options| {
            inject(hook, || job().sync(scratch.path("from"), scratch.path("to"), &options))
        };
        let options = SyncOptions::new().ignore_vanished(ignores);
        let synced = sync(options.clone());
        assert_eq!((synced.vanished, scratch.names("to")), (1, vec!["stays".into()]));
        assert_eq!(causes(&synced), [Cause::Vanished][..usize::from(!ignores)]);
        let named = sync(options.only(Some(Selection::new(["gone"]).unwrap())));
        assert_eq!((named.vanished, causes(&named)), (0, vec![Cause::Os(errno.raw_os_error())]));
    }
}

#[test]
fn after_a_fault_at_any_step_every_source_is_whole_in_one_of_the_trees() {
    for_each_case(|case| {
        let scratch = Scratch::new();
        let wanted = small_tree(&scratch);
        let (from, to) = (scratch.path("from"), scratch.path("to"));
        let options = SyncOptions::new().remove_sources(true);
        let synced = case.run(|_| None, || job().sync(&from, &to, &options));
        let places = [snapshot(&from), snapshot(&to)];
        for (name, state) in &wanted {
            let is_whole =
                |it: &Snapshot| it.get(name).is_some_and(|it| it.contents == state.contents);
            assert!(places.iter().any(is_whole), "{name:?} {case:?}");
        }
        if synced.report.is_success() || case.is_harmless() {
            assert_eq!((places[0].len(), synced.removed), (2, 5), "{case:?}");
        }
    });
}

#[test]
fn after_a_fault_at_any_step_no_old_file_is_lost_that_was_to_be_kept() {
    let beside = SyncOptions::new().delete(true).backup(true);
    let elsewhere = SyncOptions::new().delete(true).backup_dir(Some("../kept/today".into()));
    let in_place = elsewhere.clone().in_place(true).delete_after(true);
    for (options, place, suffix) in
        [(beside, "to", "~"), (elsewhere, "kept/today", ""), (in_place, "kept/today", "")]
    {
        for_each_case(|case| {
            let scratch = Scratch::new();
            scratch.file("from/sub/changed", "new");
            let old = ["sub/changed", "extra/file"]
                .map(|name| (name, scratch.file(format!("to/{name}"), name)));
            let synced = case
                .run(|_| None, || job().sync(scratch.path("from"), scratch.path("to"), &options));
            for (name, path) in old {
                let has_it =
                    |path: PathBuf| fs::read(path).is_ok_and(|data| data == name.as_bytes());
                let is_kept = has_it(scratch.path(format!("{place}/{name}{suffix}")));
                assert!(is_kept || has_it(path) && !synced.report.is_success(), "{name} {case:?}");
            }
        });
    }
}

#[test]
fn after_a_fault_at_any_step_an_earlier_copy_is_as_it_was_and_a_success_is_whole() {
    for options in
        [SyncOptions::new().link_dest("../earlier"), SyncOptions::new().clone_dest("../earlier")]
    {
        for_each_case(|case| {
            let scratch = Scratch::new();
            small_tree(&scratch);
            let (from, to, earlier) =
                (scratch.path("from"), scratch.path("to"), scratch.path("earlier"));
            assert!(job().sync(&from, &earlier, &SyncOptions::new()).report.is_success());
            scratch.file("from/empty", "no longer");
            chmod(from.join("sparse"), 0o604);
            let before = snapshot(&earlier);
            let synced = case.run(|_| None, || job().sync(&from, &to, &options));
            assert_eq!(snapshot(&earlier), before, "{case:?}");
            if synced.report.is_success() || case.is_harmless() {
                assert_eq!(snapshot(&to), snapshot(&from), "{case:?}");
            }
        });
    }
}

#[test]
fn a_backup_never_takes_a_name_that_the_source_has() {
    let scratch = Scratch::new();
    for (name, data) in [("from/a", "new"), ("from/a~", "its own"), ("to/a", "older")] {
        scratch.file(name, data);
    }
    let options = SyncOptions::new().backup(true);
    assert!(job().sync(scratch.path("from"), scratch.path("to"), &options).report.is_success());
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    assert_eq!(["to/a", "to/a~", "to/a~~"].map(read), ["new", "its own", "older"]);
}

#[test]
fn backups_and_earlier_copies_inside_the_destination_are_not_deleted() {
    let scratch = Scratch::new();
    ["from/a", "to/extra", "to/kept/old", "to/[1]/a"]
        .iter()
        .for_each(|name| _ = scratch.file(name, name));
    let options = SyncOptions::new().delete(true).backup_dir(Some("kept".into())).link_dest("[1]");
    assert!(job().sync(scratch.path("from"), scratch.path("to"), &options).report.is_success());
    assert_eq!(scratch.names("to"), ["[1]", "a", "kept"]);
    assert_eq!(scratch.names("to/kept"), ["extra", "old"]);
    let onto_itself = SyncOptions::new().delete(true).backup_dir(Some(".".into()));
    assert!(
        !job().sync(scratch.path("from"), scratch.path("to"), &onto_itself).report.is_success()
    );
    assert_eq!(scratch.names("to").len(), 3);
}

#[test]
fn in_place_only_the_blocks_that_differ_are_written() {
    let scratch = Scratch::new();
    let mut data = pattern(3 << 20);
    let inode = scratch.file("to/image", &data).metadata().unwrap().ino();
    data[(1 << 20) + 5] ^= 1;
    data.truncate((3 << 20) - 1);
    scratch.file("from/image", &data);
    let options = SyncOptions::new().in_place(true);
    let synced = job().sync(scratch.path("from"), scratch.path("to"), &options);
    let copy = scratch.path("to/image");
    assert_eq!(
        (synced.report.progress.bytes.streamed, copy.metadata().unwrap().ino()),
        (4096, inode)
    );
    assert!(fs::read(copy).unwrap() == data);
}

#[test]
fn a_destination_inside_its_source_is_allowed_only_if_a_rule_excludes_it() {
    let scratch = Scratch::new();
    scratch.file("from/a/file", "data");
    let (from, to) = (scratch.path("from"), scratch.path("from/a/backup"));
    let excluding = |pattern| SyncOptions::new().filter(Filter::new().exclude(pattern).unwrap());
    assert_eq!(causes(&job().sync(&from, &to, &excluding("/backup"))), [Cause::IntoItself]);
    assert!(!to.exists());
    assert_eq!(causes(&job().sync(&from, &to, &excluding("/a/backup"))), []);
    assert_eq!(scratch.names("from/a/backup/a"), ["file"]);
}

#[test]
fn a_followed_link_cannot_lead_one_tree_into_the_other() {
    let scratch = Scratch::new();
    ["from/a/precious", "to/b/copy"].iter().for_each(|name| _ = scratch.file(name, "data"));
    fs::create_dir_all(scratch.path("from/b/inner")).unwrap();
    symlink("../from/b", scratch.path("to/a")).unwrap();
    fs::create_dir(scratch.path("from/c")).unwrap();
    symlink("../../to/c", scratch.path("from/c/into")).unwrap();
    symlink(".", scratch.path("from/cycle")).unwrap();
    let links = LinkOptions::new().follow_all(true).keep_directories(true);
    let before = snapshot(&scratch.path("from"));
    let synced = job().sync(
        scratch.path("from"),
        scratch.path("to"),
        &SyncOptions::new().delete(true).links(links),
    );
    assert_eq!(snapshot(&scratch.path("from")), before);
    let found = causes(&synced);
    assert!(found.contains(&Cause::Cycle) && found.contains(&Cause::IntoItself), "{found:?}");
    assert_eq!(found.len(), 3);
}

#[test]
fn a_source_inside_the_destination_may_be_copied_up_but_never_with_deletion() {
    let scratch = Scratch::new();
    scratch.file("top/build/out", "data");
    let contents =
        SourceTree::new(scratch.path("top/build"), Selection::new(["."]).unwrap().recursive(true));
    let sync =
        |options| job().sync_all(std::slice::from_ref(&contents), scratch.path("top"), &options);
    assert_eq!(causes(&sync(SyncOptions::new().delete(true))), [Cause::InsideDestination]);
    assert_eq!(scratch.names("top"), ["build"]);
    assert_eq!((causes(&sync(SyncOptions::new())), scratch.names("top").len()), (vec![], 2));
}

#[test]
fn a_second_run_leaves_the_first_its_staged_files_and_can_be_told_to_stay_out() {
    let scratch = Scratch::new();
    ["from/a", "from/b"].iter().for_each(|name| _ = scratch.file(name, "data"));
    let (first, _) = sync_while(&scratch, &SyncOptions::new(), Call::Offload, |from| {
        let (from, to) = (from.to_owned(), from.with_file_name("to"));
        let others = move || {
            let leaves = SyncOptions::new().lock(Lock::Leave);
            assert_eq!(job().sync(&from, &to, &leaves).report.errors[0].operation().name(), "lock");
            let idle =
                SyncOptions::new().delete(true).filter(Filter::new().exclude("[ab]").unwrap());
            assert!(job().sync(&from, &to, &idle).report.is_success());
            let empty = from.with_file_name("empty");
            fs::create_dir(&empty).unwrap();
            assert!(job().sync(&empty, &to, &SyncOptions::new()).report.is_success());
        };
        std::thread::spawn(others).join().unwrap();
    });
    assert_eq!((causes(&first), scratch.names("to")), (vec![], vec!["a".into(), "b".into()]));
}
