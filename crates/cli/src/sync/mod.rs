//! `offcopy sync`.

mod far;
pub mod flags;
pub mod plan;
pub mod records;
mod trap;
pub mod warnings;
pub mod work;

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use flags::Flags;
use offcopy_core::{Event, Kind, SyncReport};
use records::{Records, verb};
use serde_json::json;
use warnings::Warnings;
use work::{Wanted, Work};

use crate::console::units::count;
use crate::console::{Console, Extra};
use crate::far::Ends;
use crate::quote::quoted_if_needed;
use crate::{FAILURE, Invocation, MISUSE};

/// Make DST equal to SRC, copying only what differs
///
/// Everything that cp -a keeps is kept, and each file is replaced atomically. After an
/// interruption, run it again. DST is always the copy itself, never a place to put it in; a
/// trailing slash changes nothing. For rsync's own command line, use offcopy rsync.
#[derive(Parser)]
#[command(args_override_self = true, mut_arg("prune_empty_dirs", |flag| flag.short('m')))]
struct Arguments {
    /// A directory or a file, here, on another host (user@host:path) or in a bucket (s3://bucket/prefix)
    src: PathBuf,
    /// Its copy, which is created if it does not exist
    dst: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

pub fn define() -> clap::Command {
    Arguments::command()
}

/// `is_rsync_option` says whether a flag that this command lacks is one of rsync's.
pub fn run(invocation: Invocation, is_rsync_option: fn(&str) -> bool) -> u8 {
    let advise = |flag: &str| {
        let advice = "that is one of rsync's options; `offcopy rsync` takes rsync's command line, in \
                      which a slash after SRC matters";
        is_rsync_option(flag).then(|| advice.into())
    };
    let Arguments { src, dst, flags } = match invocation.parse_advising(define(), &advise) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let (flags, has_ranks) = (&flags.settled(), invocation.rank.is_some());
    let wanted = Wanted { flags, operands: [&src, &dst], only: None };
    let Ok(ends) = invocation.ends(wanted.operands) else { return FAILURE };
    // Before the console, which would keep Ctrl-C from ending a wait for standard input.
    let work = invocation.with_lists(|read| wanted.prepare(&ends, read, has_ranks));
    let console = Console::new(&invocation, &flags.shared);
    let Ok(work) = work.map_err(|message| console.complain(&message)) else { return MISUSE };
    let protection = if let Work::Local(_, protection) = &work { Some(protection) } else { None };
    if flags.deleting.mirrors()
        && flags.rules.files_from.is_none()
        && !invocation.follows()
        && !trap::confirm(&console, wanted.operands, protection, !flags.dry_run && !has_ranks)
    {
        console.complain("nothing was changed");
        return FAILURE;
    }
    let mut tops = vec![src.clone(), dst.clone()];
    if let Ends::Host(index, far) = &ends {
        tops[*index] = far.shown();
    }
    let records = Records::open(&flags.records, tops, flags.rules.from0);
    let Ok(records) = records.map_err(|message| console.complain(&message)) else { return FAILURE };
    let lists_changes = flags.verbose || flags.dry_run && !flags.shared.json;
    // Standard output is for the JSON alone.
    let list = |line: &str| if flags.shared.json { console.say(line) } else { console.print(line) };
    let warnings = Warnings::default();
    let listener = |event: &Event<'_>| {
        records.take(event);
        match *event {
            Event::Changed { path, kind, change, .. } if lists_changes => {
                list(&format!("{:8}{}", verb(change), shown(path, kind)));
            }
            Event::Removed { entry, kind, .. } if lists_changes => {
                list(&format!("{:8}{}", "remove", shown(&entry.path(), kind)));
            }
            Event::Warning(warning) => warnings.add(&console, warning),
            _ => console.show(event),
        }
    };
    let job = console.enlist(flags.limit(console.job()).on_event(&listener));
    let (mut synced, free) = wanted.run(&work, &job, |notice| console.complain(notice));
    add_up(&console, &mut synced);
    let mut extra = summary(&synced, warnings.finish(&console, !invocation.follows()));
    if flags.dry_run && !invocation.follows() && synced.report.stopped.is_none() {
        let progress = synced.report.progress;
        extra.fields.insert("space_needed".into(), plan::growth(&synced).into());
        extra.fields.insert("space_free".into(), free.into());
        if !flags.shared.json
            && (synced.report.is_success() || progress.files + progress.directories > 0)
        {
            console.complain(&plan::describe(&synced, free));
        }
    }
    let unwritten = records.close(&synced.report);
    unwritten.iter().for_each(|message| console.complain(message));
    console.finish(&synced.report, extra).max(if unwritten.is_empty() { 0 } else { FAILURE })
}

/// Adds up the counts of all ranks.
fn add_up(console: &Console, synced: &mut SyncReport) {
    let counts = [
        &mut synced.created,
        &mut synced.replaced,
        &mut synced.mended,
        &mut synced.deleted,
        &mut synced.vanished,
        &mut synced.copied_files,
        &mut synced.copied_bytes,
        &mut synced.deleted_bytes,
        &mut synced.space_needed,
        &mut synced.space_freed,
    ];
    let sums = console.sum(counts.each_ref().map(|count| **count));
    counts.into_iter().zip(sums).for_each(|(count, sum)| *count = sum);
}

/// A path, with a slash after it if it is a directory's.
pub fn shown(path: &Path, kind: Kind) -> String {
    quoted_if_needed(if kind == Kind::Directory { path.join("") } else { path.into() })
}

fn summary(synced: &SyncReport, warnings: u64) -> Extra {
    let SyncReport { created, replaced, mended, deleted, vanished, removed, .. } = *synced;
    let changes =
        [("created", created), ("replaced", replaced), ("mended", mended), ("deleted", deleted)];
    let sources = [("vanished", vanished), ("removed", removed)];
    let said = changes.iter().chain(sources.iter().filter(|(_, number)| *number > 0));
    let mut extra = Extra::default();
    extra
        .lines
        .push(Vec::from_iter(said.map(|(word, number)| count(*number, word, word))).join(", "));
    let copied = [("copied_files", synced.copied_files), ("copied_bytes", synced.copied_bytes)];
    let fields =
        changes.into_iter().chain([("warning_count", warnings)]).chain(sources).chain(copied);
    extra.fields.extend(fields.map(|(word, number)| (word.into(), json!(number))));
    extra
}
