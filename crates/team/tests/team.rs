//! Teams whose ranks are threads, with messages that overtake each other as far as they may.

#[path = "../../core/tests/support/mod.rs"]
mod support;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use offcopy_core::{
    Cancel, CopyOptions, Event, Filter, Job, RemoveOptions, Report, Selection, Stop, SyncOptions,
};
use offcopy_team::{Settings, Split, Team, Transport};
use support::*;

const RANGE: u64 = 64 << 10;

/// The messages on their way to one rank, by sender.
type Inbox = Mutex<Vec<VecDeque<Vec<u8>>>>;

struct Channel<'a> {
    rank: usize,
    inboxes: &'a [Inbox],
    random: Random,
}

impl Transport for Channel<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.inboxes.len()
    }

    fn send(&mut self, to: usize, message: Vec<u8>) {
        self.inboxes[to].lock().unwrap()[self.rank].push_back(message);
    }

    /// Holds some senders' messages back each time.
    fn receive(&mut self) -> Option<(usize, Vec<u8>)> {
        let mut inbox = self.inboxes[self.rank].lock().unwrap();
        let senders = (0..inbox.len()).map(|_| self.random.below(self.inboxes.len() as u64));
        senders
            .into_iter()
            .find_map(|from| Some((from as usize, inbox[from as usize].pop_front()?)))
    }
}

/// Runs `body` on each of `size` ranks, with a job of that rank's.
fn on_ranks<T: Send>(size: usize, seed: u64, body: impl Fn(Job<'_>, usize) -> T + Sync) -> Vec<T> {
    let inboxes: Vec<_> = (0..size).map(|_| Mutex::new(vec![VecDeque::new(); size])).collect();
    let settings = Settings { split: Split::Always, range: NonZeroU64::new(RANGE).unwrap() };
    let run = |rank: usize| {
        let mut channel =
            Channel { rank, inboxes: &inboxes, random: Random(seed * 100 + rank as u64) };
        // No workers means as many as suit the storage.
        let job = workers(seed as usize % 4);
        Team::run(&mut channel, settings, |team| body(team.join(job), rank)).unwrap()
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = (0..size).map(|rank| scope.spawn(move || run(rank))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

/// Seeds, each with a size of team. `OFFCOPY_SEEDS` asks for more.
fn cases() -> impl Iterator<Item = (u64, usize)> {
    let count = std::env::var("OFFCOPY_SEEDS").map_or(5, |count| count.parse().unwrap());
    (0..count).zip([5, 2, 1, 3, 11].into_iter().cycle())
}

fn succeeded(reports: Vec<Report>) -> Vec<Report> {
    reports.into_iter().map(|report| report.into_result().unwrap()).collect()
}

fn total(reports: &[Report], count: impl Fn(&Report) -> u64) -> u64 {
    reports.iter().map(count).sum()
}

fn make_writable(root: &Path) {
    for (name, state) in snapshot(root) {
        if state.mode & 0o170000 == 0o040000 {
            chmod(root.join(name), 0o755);
        }
    }
}

fn flat_directory(scratch: &Scratch, directory: &str, files: usize) -> PathBuf {
    (0..files).for_each(|number| _ = scratch.file(format!("{directory}/{number}"), "data"));
    scratch.path(directory)
}

/// Data, a hole of several ranges, data, and a hole at the end.
fn large_file(path: &Path) {
    let file = File::create(path).unwrap();
    file.write_all_at(&pattern(9 * RANGE as usize + 5), 0).unwrap();
    file.write_all_at(&pattern(8 * RANGE as usize), 14 * RANGE + 7).unwrap();
    file.set_len(30 * RANGE + 1).unwrap();
}

#[test]
fn random_trees_are_copied_and_removed_as_by_one_process() {
    for (seed, size) in cases() {
        let scratch = Scratch::new();
        let (source, copy) = (scratch.path("source"), scratch.path("copy"));
        random_tree(&source, seed, 300);
        let alone = Job::new().copy(&source, scratch.path("alone"), &CopyOptions::archive());
        let copied = succeeded(on_ranks(size, seed, |job, _| {
            job.copy(&source, &copy, &CopyOptions::archive())
        }));
        assert_eq!(snapshot(&copy), snapshot(&source), "seed {seed}");
        assert_eq!(total(&copied, |it| it.progress.files), alone.progress.files);
        assert_eq!(total(&copied, |it| it.progress.directories), alone.progress.directories);
        assert_eq!(total(&copied, |it| it.progress.bytes.total()), alone.progress.bytes.total());
        assert_eq!(total(&copied, |it| it.progress.entries_left + it.progress.bytes_left), 0);
        assert!(copied.iter().all(|it| it.progress.total_known));
        assert!(size == 1 || copied[0].progress.files < alone.progress.files, "nothing was stolen");

        make_writable(&copy);
        let options = RemoveOptions::new().recursive(true);
        let removed = succeeded(on_ranks(size, seed, |job, _| job.remove(&copy, &options)));
        assert_eq!(scratch.names(""), ["alone", "source"]);
        assert_eq!(total(&removed, |it| it.progress.files), alone.progress.files);
    }
}

#[test]
fn one_random_tree_is_synced_over_another_with_the_changes_that_a_dry_run_foresaw() {
    for (seed, size) in cases() {
        let scratch = Scratch::new();
        let (source, copy) = (scratch.path("source"), scratch.path("copy"));
        random_tree(&source, seed, 300);
        // The same seed gives the same first entries, with other times and modes.
        random_tree(&copy, seed + seed % 2, 200);
        let sync = |dry_run| {
            let options = SyncOptions::new().delete(true).dry_run(dry_run);
            let ranks = on_ranks(size, seed, |job, _| job.sync(&source, &copy, &options));
            ranks.iter().for_each(|rank| assert_eq!(rank.report.errors, [], "seed {seed}"));
            let changed = ranks.iter().map(|it| it.created + it.replaced + it.mended).sum::<u64>();
            (changed, ranks.iter().map(|it| it.deleted).sum::<u64>())
        };
        let before = snapshot(&copy);
        let foreseen = sync(true);
        assert_eq!(snapshot(&copy), before);
        assert_eq!(sync(false), foreseen, "seed {seed}");
        assert_eq!(snapshot(&copy), snapshot(&source), "seed {seed}");
        assert_eq!(sync(false), (0, 0), "seed {seed}");
    }
}

#[test]
fn a_sync_links_new_names_to_a_copy_that_another_rank_keeps() {
    let scratch = Scratch::new();
    let (source, copy) = (flat_directory(&scratch, "source", 60), scratch.path("copy"));
    assert!(Job::new().copy(&source, &copy, &CopyOptions::archive()).is_success());
    for number in 0..60 {
        fs::hard_link(source.join(format!("{number}")), source.join(format!("n{number}"))).unwrap();
    }
    let ranks = on_ranks(4, 1, |job, _| job.sync(&source, &copy, &SyncOptions::new()).report);
    let moved = |it: &Report| it.progress.bytes.total() - it.progress.bytes.skipped;
    assert_eq!(total(&succeeded(ranks), moved), 0);
    assert_eq!(snapshot(&copy), snapshot(&source));
}

#[test]
fn filters_lists_and_the_limit_on_deletions_hold_for_the_whole_team() {
    let scratch = Scratch::new();
    let source = scratch.path("source");
    for name in ["source/a", "source/b", "copy/a", "copy/old"] {
        flat_directory(&scratch, name, 40);
    }
    let sync = |to, options: SyncOptions| {
        on_ranks(4, 2, |job, _| job.sync(&source, scratch.path(to), &options))
    };
    let filter = Filter::new().exclude("/a/1*").unwrap();
    let list = Selection::new(["a/", "b/3", "b/4"]).unwrap();
    sync("some", SyncOptions::new().filter(filter).only(Some(list)));
    assert_eq!(
        (scratch.names("some/a").len(), scratch.names("some/b")),
        (29, vec!["3".into(), "4".into()])
    );

    let ranks = sync("copy", SyncOptions::new().delete(true).max_delete(Some(25)));
    assert_eq!(scratch.names("copy/old").len(), 15);
    assert!(ranks[0].report.errors.iter().any(|error| error.to_string().contains("left 16 of 41")));
}

#[test]
fn operands_are_shared_and_keep_their_hard_links() {
    let scratch = Scratch::new();
    let (source, copy) = (flat_directory(&scratch, "source", 100), scratch.path("copy"));
    fs::create_dir(&copy).unwrap();
    (100..200).for_each(|number| {
        fs::hard_link(source.join("0"), source.join(format!("{number}"))).unwrap()
    });
    let pairs =
        || (0..200).map(|number| number.to_string()).map(|it| (source.join(&it), copy.join(it)));
    let ranks = succeeded(on_ranks(3, 1, |job, _| job.copy_all(pairs(), &CopyOptions::archive())));
    assert!(ranks[0].progress.files < 200);
    assert!(snapshot(&copy).into_iter().skip(1).eq(snapshot(&source).into_iter().skip(1)));
}

#[test]
fn a_large_file_is_shared_and_has_its_size_only_when_all_ranks_are_done() {
    for (seed, size) in cases().filter(|(_, size)| *size > 1) {
        let scratch = Scratch::new();
        let (source, copy) = (scratch.path("source"), scratch.path("copy"));
        large_file(&source);
        chmod(&source, 0o444);
        let final_size = source.metadata().unwrap().len();
        let ranks = succeeded(on_ranks(size, seed, |job, rank| {
            let watched = copy.clone();
            let hook = move |attempt: Attempt<'_>| {
                if rank > 0 && matches!(attempt.call, Call::Write | Call::Offload | Call::Close) {
                    assert!(watched.metadata().unwrap().len() < final_size);
                }
                Fault::None
            };
            without_sharing(hook, || job.copy(&source, &copy, &CopyOptions::archive()))
        }));
        assert_eq!(snapshot(&copy), snapshot(&source));
        assert_eq!(total(&ranks, |it| it.progress.bytes.total()), final_size);
        assert!(ranks[0].progress.bytes.total() < final_size);
        assert!(copy.metadata().unwrap().blocks() <= source.metadata().unwrap().blocks() + 64);
    }
}

#[test]
fn what_a_thief_cannot_reach_write_or_close_is_done_by_the_owner() {
    let unable: [&[Call]; 2] = [&[Call::Write, Call::Offload], &[Call::Close]];
    for calls in unable {
        let scratch = Scratch::new();
        let (source, copy) = (scratch.path("source"), scratch.path("copy"));
        large_file(&source);
        succeeded(on_ranks(4, 1, |job, rank| {
            let hook = failing(if rank % 2 == 1 { calls } else { &[] }, Errno::IO);
            without_sharing(hook, || job.sync(&source, &copy, &SyncOptions::new()).report)
        }));
        assert_eq!(snapshot(&copy), snapshot(&source));
    }

    let scratch = Scratch::new();
    flat_directory(&scratch, "source/hidden", 100);
    let (source, copy) = (scratch.path("source"), scratch.path("copy"));
    let ranks = succeeded(on_ranks(3, 1, |job, rank| {
        let hook = move |attempt: Attempt<'_>| match rank > 0 && attempt.name == c"hidden" {
            true => Fault::Fail(Errno::NOENT),
            false => Fault::None,
        };
        inject(hook, || job.copy(&source, &copy, &CopyOptions::archive()))
    }));
    assert_eq!((ranks[0].progress.files, snapshot(&copy)), (100, snapshot(&source)));
}

#[test]
fn a_failure_on_one_rank_spares_the_directory_on_another() {
    let scratch = Scratch::new();
    flat_directory(&scratch, "top/directory", 100);
    let options = RemoveOptions::new().recursive(true);
    let ranks = on_ranks(3, 1, |job, rank| {
        let hook = failing(if rank == 2 { &[Call::Unlink] } else { &[] }, Errno::ACCESS);
        inject(hook, || job.remove(scratch.path("top"), &options))
    });
    assert!(ranks[2].error_count > 0);
    assert_eq!(ranks[2].error_count, scratch.names("top/directory").len() as u64);
    assert_eq!(ranks[0].errors, [], "the directory was not tried");
}

#[test]
fn a_stop_on_any_rank_ends_all_and_a_sync_finishes_the_job() {
    for (seed, size) in cases() {
        let scratch = Scratch::new();
        let (source, copy) = (scratch.path("source"), scratch.path("copy"));
        random_tree(&source, seed, 300);
        let (seen, last) = (AtomicUsize::new(0), Random(seed).below(200) as usize);
        let ranks = on_ranks(size, seed, |job, _| {
            let cancel = Cancel::new();
            let listener = |event: &Event<'_>| {
                if matches!(event, Event::Copying { .. }) && seen.fetch_add(1, Relaxed) == last {
                    cancel.cancel();
                }
            };
            job.cancel_on(&cancel).on_event(&listener).copy(&source, &copy, &CopyOptions::archive())
        });
        assert!(ranks.iter().all(|it| it.stopped == Some(Stop::Cancelled) && it.errors.is_empty()));
        succeeded(on_ranks(size, seed, |job, _| {
            job.sync(&source, &copy, &SyncOptions::new()).report
        }));
        assert_eq!(snapshot(&copy), snapshot(&source), "seed {seed}");
    }
}

#[test]
fn ranks_that_see_different_storage_change_nothing() {
    let scratch = Scratch::new();
    let [source, copy] =
        [("source", 3), ("copy", 5)].map(|(it, n)| flat_directory(&scratch, it, n));
    let before = snapshot(&scratch.path(""));
    // One rank lacks the source, or has a twin of the destination in which no new name appears.
    for unseen in ["/source", ".offcopy1-"] {
        let ranks = on_ranks(3, 1, |job, rank| {
            let hook = move |attempt: Attempt<'_>| {
                let is_hidden = rank == 2 && attempt.name.to_string_lossy().contains(unseen);
                if is_hidden { Fault::Fail(Errno::NOENT) } else { Fault::None }
            };
            inject(hook, || job.sync(&source, &copy, &SyncOptions::new().delete(true)).report)
        });
        assert!(ranks[0].errors[0].to_string().contains("rank 2 differs"));
        assert_eq!(snapshot(&scratch.path("")), before);
    }
}
