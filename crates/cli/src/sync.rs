//! `offcopy sync`.

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::{CommandFactory, Parser};
use offcopy_core::{Change, Event, ExtraMounts, Kind, Reflink, Sparse, SyncOptions, SyncReport};
use serde_json::json;

use crate::console::units::{count, parse_rate};
use crate::console::{Console, Extra, describe};
use crate::lists::{ReadList, Rules};
use crate::quote::quoted_if_needed;
use crate::shared::{MOUNTS_HELP, Shared, parse_mounts};
use crate::{FAILURE, Invocation, MISUSE};

/// An attribute that is no part of the copy may be refused for every file.
const MOST_WARNINGS: u64 = 10;

/// Make DST equal to SRC, copying only what differs
///
/// Everything that cp -a keeps is kept, and each file is replaced atomically. After an
/// interruption, run it again. DST is always the copy itself, never a place to put it in; a
/// trailing slash changes nothing. Patterns are those of rsync, and the first that matches decides.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Arguments {
    /// Print what would change, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Print each change
    #[arg(short, long)]
    verbose: bool,
    /// Compare the contents of files, instead of trusting size and time
    #[arg(short, long)]
    checksum: bool,
    /// Delete what SRC lacks, unless it is excluded
    #[arg(long)]
    delete: bool,
    /// Delete at most N entries, and fail if there are more
    #[arg(long, value_name = "N", requires = "delete")]
    max_delete: Option<u64>,
    #[command(flatten)]
    rules: Rules,
    /// Sync only the paths in FILE, or in standard input if -
    #[arg(long, value_name = "FILE")]
    files_from: Option<PathBuf>,
    /// Let a directory in --files-from stand for everything below it
    #[arg(short, long)]
    recursive: bool,
    /// Do not enter other filesystems
    #[arg(short = 'x', long)]
    one_file_system: bool,
    /// Read each copy back from storage before it gets its name
    #[arg(long)]
    verify: bool,
    /// Make each copy durable before it gets its name
    #[arg(long)]
    fsync: bool,
    /// Move at most RATE a second, such as 50M; a bare number is KiB
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    bwlimit: Option<u64>,
    /// Share blocks with the source
    #[arg(long, value_name = "WHEN", value_parser = WHEN, default_value = "auto")]
    reflink: String,
    /// Make holes: auto (where the source has them), always (for zeros too) or never
    #[arg(long, value_name = "WHEN", value_parser = WHEN, default_value = "auto", hide_possible_values = true)]
    sparse: String,
    #[arg(long, value_name = "N", value_parser = parse_mounts, default_value = "auto", hide_default_value = true, help = MOUNTS_HELP)]
    mounts: ExtraMounts,
    #[command(flatten)]
    shared: Shared,
    /// A directory or a file
    src: PathBuf,
    /// Its copy, which is created if it does not exist
    dst: PathBuf,
}

const WHEN: [&str; 3] = ["auto", "always", "never"];

fn choose<T: Copy>(when: &str, choices: [T; 3]) -> T {
    choices[WHEN.iter().position(|word| *word == when).unwrap_or_default()]
}

impl Arguments {
    fn options(&self, read: ReadList<'_>) -> Result<SyncOptions, String> {
        let (filter, selection) = self.rules.resolve_with(self.files_from.as_deref(), read)?;
        Ok(SyncOptions::new()
            .dry_run(self.dry_run)
            .checksum(self.checksum)
            .delete(self.delete)
            .max_delete(self.max_delete)
            .filter(filter)
            .only(selection.map(|selection| selection.recursive(self.recursive)))
            .one_file_system(self.one_file_system)
            .verify(self.verify)
            .durable(self.fsync)
            .reflink(choose(&self.reflink, [Reflink::Auto, Reflink::Always, Reflink::Never]))
            .sparse(choose(&self.sparse, [Sparse::Auto, Sparse::Always, Sparse::Never])))
    }
}

pub fn define() -> clap::Command {
    Arguments::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    if !invocation.has_local_operands(&[&arguments.src, &arguments.dst]) {
        return FAILURE;
    }
    // Before the console, which would keep Ctrl-C from ending a wait for standard input.
    let options = invocation.with_lists(|read| arguments.options(read));
    let console = Console::new(&invocation, &arguments.shared);
    let Ok(options) = options.map_err(|message| console.complain(&message)) else { return MISUSE };
    let lists_changes = arguments.verbose || arguments.dry_run && !arguments.shared.json;
    let warnings = AtomicU64::new(0);
    let listener = |event: &Event<'_>| match *event {
        Event::Changed { path, kind, change, .. } if lists_changes => {
            console.print(&format!("{:8}{}", verb(change), shown(path, kind)));
        }
        Event::Warning(error) => {
            if warnings.fetch_add(1, Relaxed) < MOST_WARNINGS {
                console.complain(&format!("warning: {}", describe(error)));
            }
        }
        _ => console.show(event),
    };
    let job = console
        .job()
        .mounts(arguments.mounts)
        .bandwidth(arguments.bwlimit.and_then(NonZeroU64::new));
    let job = console.enlist(job.on_event(&listener));
    let mut synced = job.sync(&arguments.src, &arguments.dst, &options);
    let SyncReport { created, replaced, mended, deleted, .. } = &mut synced;
    [*created, *replaced, *mended, *deleted] =
        console.sum([*created, *replaced, *mended, *deleted]);
    let warnings = warnings.into_inner();
    let [warnings, unsaid] = console.sum([warnings, warnings.saturating_sub(MOST_WARNINGS)]);
    if unsaid > 0 && !invocation.follows() {
        let more = count(unsaid, "more attribute was", "more attributes were");
        console.complain(&format!("warning: {more} not kept"));
    }
    console.finish(&synced.report, summary(&synced, warnings))
}

fn verb(change: Change) -> &'static str {
    match change {
        Change::Create => "create",
        Change::Replace => "replace",
        Change::Mend => "mend",
        Change::Delete => "delete",
        _ => "change",
    }
}

/// A path, with a slash after it if it is a directory's.
pub fn shown(path: &Path, kind: Kind) -> String {
    quoted_if_needed(if kind == Kind::Directory { path.join("") } else { path.into() })
}

fn summary(synced: &SyncReport, warnings: u64) -> Extra {
    let SyncReport { created, replaced, mended, deleted, .. } = *synced;
    let counts =
        [("created", created), ("replaced", replaced), ("mended", mended), ("deleted", deleted)];
    let mut extra = Extra::default();
    extra.lines.push(counts.map(|(word, number)| count(number, word, word)).join(", "));
    extra.fields.extend(counts.map(|(word, number)| (word.into(), json!(number))));
    extra.fields.insert("warning_count".into(), warnings.into());
    extra
}
