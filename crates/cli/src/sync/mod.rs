//! `offcopy sync`.

pub mod far;
pub mod flags;
pub mod plan;
pub mod records;
mod trap;
pub mod warnings;

use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use flags::Flags;
use offcopy_core::{Event, Filter, Kind, SyncOptions, SyncReport};
use records::{Records, protecting, verb};
use serde_json::json;
use warnings::Warnings;

use crate::console::units::count;
use crate::console::{Console, Extra};
use crate::lists::ReadList;
use crate::owners::Origin;
use crate::quote::quoted_if_needed;
use crate::remote::transfer::Transfer;
use crate::{FAILURE, Invocation, MISUSE};

/// Make DST equal to SRC, copying only what differs
///
/// Everything that cp -a keeps is kept, and each file is replaced atomically. After an
/// interruption, run it again. DST is always the copy itself, never a place to put it in; a
/// trailing slash changes nothing. For rsync's own command line, use offcopy rsync.
#[derive(Parser)]
#[command(args_override_self = true, mut_arg("prune_empty_dirs", |flag| flag.short('m')))]
struct Arguments {
    /// A directory or a file; one operand may be on another host, as host:/path or user@host:path
    src: PathBuf,
    /// Its copy, which is created if it does not exist
    dst: PathBuf,
    #[command(flatten)]
    flags: Flags,
}

enum Work {
    /// With the filter that protects entries from deletion.
    Local(SyncOptions, Filter),
    Far(Transfer),
}

impl Arguments {
    fn locally(&self, read: ReadList<'_>, has_ranks: bool) -> Result<Work, String> {
        let Flags { rules, records, deleting, .. } = &self.flags;
        let filter = rules.filter(protecting(records.paths(), &self.dst)?, read)?;
        if let Some(flag) = self.flags.for_one_process(&filter).filter(|_| has_ranks) {
            return Err(format!("{flag} cannot be used across ranks"));
        }
        let options =
            self.flags.options(filter.clone(), Origin::Here)?.only(rules.selection(read)?);
        Ok(Work::Local(options, if deleting.delete_excluded { Filter::new() } else { filter }))
    }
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
    let mut arguments: Arguments = match invocation.parse_advising(define(), &advise) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let Flags { checksum, transfer, attributes, .. } = &mut arguments.flags;
    // Otherwise every file would look changed to the next run.
    *checksum |= attributes.no_times && !transfer.size_only && !transfer.ignore_times;
    let (Arguments { src, dst, flags }, has_ranks) = (&arguments, invocation.rank.is_some());
    let Ok(far) = invocation.far_operand(&[src, dst]) else { return FAILURE };
    // Before the console, which would keep Ctrl-C from ending a wait for standard input.
    let work = match &far {
        None => invocation.with_lists(|read| arguments.locally(read, has_ranks)),
        Some((index, far)) => {
            far::prepare(flags, (*index, far), [dst, src][*index], None).map(Work::Far)
        }
    };
    let console = Console::new(&invocation, &flags.shared);
    let ssh =
        far.as_ref().map(|(_, far)| flags.reach.ssh(&far.host, |notice| console.complain(notice)));
    let Ok((work, ssh)) = work
        .and_then(|work| Ok((work, ssh.transpose()?)))
        .map_err(|message| console.complain(&message))
    else {
        return MISUSE;
    };
    let protection = if let Work::Local(_, protection) = &work { Some(protection) } else { None };
    if flags.deleting.mirrors()
        && flags.rules.files_from.is_none()
        && !invocation.follows()
        && !trap::confirm(&console, [src, dst], protection, !flags.dry_run && !has_ranks)
    {
        console.complain("nothing was changed");
        return FAILURE;
    }
    let mut tops = vec![src.clone(), dst.clone()];
    far.iter().for_each(|(index, far)| tops[*index] = far.shown());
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
    let (mut synced, free) = match (&work, &ssh) {
        (Work::Local(options, _), _) => {
            (job.sync(src, dst, options), flags.dry_run.then(|| plan::free_space(dst)).flatten())
        }
        (Work::Far(transfer), ssh) => {
            let synced = transfer.run(&job, ssh.as_ref().expect("a far operand has a host"));
            (synced.report, synced.free)
        }
    };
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
