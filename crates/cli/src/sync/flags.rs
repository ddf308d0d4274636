//! The flags of a sync, and the options that they stand for. `offcopy rsync` fills the same, and
//! another host gets them under the names of these fields.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::ArgGroup;
use clap::builder::{PathBufValueParser, TypedValueParser};
use offcopy_core::{
    Error, ExtraMounts, Filter, Job, Lock, OnError, Operation, Policy, Reflink, Sparse, SyncOptions,
};
use serde::{Deserialize, Serialize};

use crate::bucket::{BucketFlags, StorageFlags};
use crate::choices::{AttributeFlags, LinkFlags, TransferFlags};
use crate::console::units::parse_rate;
use crate::lists::Rules;
use crate::owners::Origin;
use crate::remote::reach::Reach;
use crate::shared::{MOUNTS_HELP, Shared, parse_mounts};

const WHEN: [&str; 3] = ["auto", "always", "never"];

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Flags {
    /// Print what would change and whether it would fit, and change nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Print each change
    #[arg(short, long)]
    #[serde(skip)]
    pub verbose: bool,
    /// Compare the contents of files, instead of trusting size and time
    #[arg(short, long)]
    pub checksum: bool,
    /// Do not enter other filesystems
    #[arg(short = 'x', long)]
    pub one_file_system: bool,
    /// Make the directories above DST that are missing
    #[arg(long)]
    pub mkpath: bool,
    /// If another run is at work on DST: wait for it, or leave at once
    #[arg(long, value_name = "HOW", value_parser = ["wait", "leave"], hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "wait")]
    pub lock: Option<String>,
    /// Do not fail because files vanish from SRC meanwhile
    #[arg(long)]
    pub ignore_vanished: bool,
    /// Read each copy back from storage before it gets its name
    #[arg(long)]
    pub verify: bool,
    /// Make each copy durable before it gets its name
    #[arg(long)]
    pub fsync: bool,
    /// Move at most RATE a second, such as 50M; a bare number is KiB
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    pub bwlimit: Option<u64>,
    /// Share blocks with the source
    #[arg(long, value_name = "WHEN", value_parser = WHEN, default_value = "auto")]
    pub reflink: String,
    /// Make holes: auto (where the source has them), always (for zeros too) or never
    #[arg(long, value_name = "WHEN", value_parser = WHEN, default_value = "auto", hide_possible_values = true)]
    pub sparse: String,
    #[arg(long, value_name = "N", value_parser = parse_mounts, default_value = "auto", hide_default_value = true, help = MOUNTS_HELP)]
    #[serde(skip)]
    pub mounts: ExtraMounts,
    #[command(flatten)]
    #[serde(skip)]
    pub shared: Shared,
    #[command(flatten)]
    pub deleting: Deleting,
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub transfer: TransferFlags,
    #[command(flatten)]
    pub attributes: AttributeFlags,
    #[command(flatten)]
    pub links: LinkFlags,
    #[command(flatten)]
    pub keeping: Keeping,
    #[command(flatten)]
    #[serde(skip)]
    pub records: RecordFlags,
    #[command(flatten)]
    #[serde(skip)]
    pub reach: Reach,
    #[command(flatten)]
    #[serde(skip)]
    pub bucket: BucketFlags,
    #[command(flatten)]
    #[serde(skip)]
    pub storage: StorageFlags,
}

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Deleting", group(ArgGroup::new("deletes").multiple(true)))]
pub struct Deleting {
    /// Delete what SRC lacks, unless it is excluded
    #[arg(long, group = "deletes")]
    pub delete: bool,
    /// The same, and delete what is excluded too
    #[arg(long, group = "deletes")]
    pub delete_excluded: bool,
    /// The same, but only after all copying
    #[arg(long, group = "deletes")]
    pub delete_after: bool,
    /// Delete a directory and its contents where SRC has a file
    #[arg(long, group = "deletes")]
    pub force: bool,
    /// Delete at most N entries, and fail if there are more
    #[arg(long, value_name = "N", requires = "deletes")]
    pub max_delete: Option<u64>,
    /// Remove each file from SRC once its copy is complete and durable
    #[arg(long)]
    pub remove_source_files: bool,
}

impl Deleting {
    pub fn mirrors(&self) -> bool {
        self.delete || self.delete_excluded || self.delete_after
    }
}

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Keeping the old (a relative DIR starts from DST)")]
#[command(group(ArgGroup::new("backups").multiple(true)))]
pub struct Keeping {
    /// Keep what is replaced or deleted, with a suffix
    #[arg(short, long, group = "backups")]
    pub backup: bool,
    /// Keep what is replaced or deleted in the tree DIR
    #[arg(long, value_name = "DIR", value_parser = directory(), group = "backups")]
    pub backup_dir: Option<OsString>,
    /// The suffix of backups: ~ by default, and none with --backup-dir
    #[arg(long, requires = "backups", allow_hyphen_values = true)]
    pub suffix: Option<OsString>,
    /// Make hard links to the unchanged files of the earlier copy DIR
    #[arg(long, value_name = "DIR", value_parser = directory())]
    pub link_dest: Vec<OsString>,
    /// Share blocks with the files of the earlier copy DIR, also with those that changed a little
    #[arg(long, value_name = "DIR", value_parser = directory(), conflicts_with = "link_dest")]
    pub clone_dest: Vec<OsString>,
    /// Write the blocks that differ into the old file; an interruption then leaves a mixture
    #[arg(long)]
    pub inplace: bool,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Records")]
pub struct RecordFlags {
    /// Append a line of JSON for each change and error
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
    /// Write the paths that failed, for another run with -r --files-from
    #[arg(long, value_name = "FILE")]
    pub failed: Option<PathBuf>,
    /// Write the hash of every file, for sha256sum -c in DST
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
}

impl RecordFlags {
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.log_file, &self.failed, &self.manifest].into_iter().flatten()
    }
}

/// As a `PathBuf`, a name that is not UTF-8 could not be sent to another host.
fn directory() -> impl TypedValueParser<Value = OsString> {
    PathBufValueParser::new().map(OsString::from)
}

/// Passes over the paths of a list that do not exist.
pub struct IgnoreMissing(pub bool);

impl Policy for IgnoreMissing {
    fn error(&self, error: &Error) -> OnError {
        let is_missing = error.operation() == Operation::Stat && error.errno() == libc::ENOENT;
        if self.0 && is_missing { OnError::Ignore } else { OnError::Continue }
    }
}

fn choose<T: Copy>(when: &str, choices: [T; 3]) -> T {
    choices[WHEN.iter().position(|word| *word == when).unwrap_or_default()]
}

impl Flags {
    /// With what one flag of `offcopy sync` implies for another.
    pub fn settled(mut self) -> Self {
        // Otherwise every file would look changed to the next run.
        self.checksum |=
            self.attributes.no_times && !self.transfer.size_only && !self.transfer.ignore_times;
        self
    }

    /// The error is a message.
    pub fn options(&self, filter: Filter, origin: Origin) -> Result<SyncOptions, String> {
        let Self { deleting, keeping, .. } = self;
        let options = SyncOptions::new()
            .dry_run(self.dry_run)
            .checksum(self.checksum)
            .one_file_system(self.one_file_system)
            .create_path(self.mkpath)
            .lock(match self.lock.as_deref() {
                None => Lock::Share,
                Some("leave") => Lock::Leave,
                Some(_) => Lock::Wait,
            })
            .ignore_vanished(self.ignore_vanished)
            .verify(self.verify)
            .durable(self.fsync)
            .reflink(choose(&self.reflink, [Reflink::Auto, Reflink::Always, Reflink::Never]))
            .sparse(choose(&self.sparse, [Sparse::Auto, Sparse::Always, Sparse::Never]))
            .delete(deleting.mirrors())
            .delete_excluded(deleting.delete_excluded)
            .delete_after(deleting.delete_after)
            .force(deleting.force)
            .max_delete(deleting.max_delete)
            .remove_sources(deleting.remove_source_files)
            .filter(filter)
            .transfer(self.transfer.rules())
            .attributes(self.attributes.options(origin)?)
            .links(self.links.options())
            .backup(keeping.backup)
            .backup_dir(keeping.backup_dir.clone().map(PathBuf::from))
            .suffix(keeping.suffix.clone())
            .in_place(keeping.inplace)
            .itemize(self.records.manifest.is_some())
            .sha256(self.records.manifest.is_some());
        let options = keeping.link_dest.iter().fold(options, SyncOptions::link_dest);
        Ok(keeping.clone_dest.iter().fold(options, SyncOptions::clone_dest))
    }

    pub fn limit<'a>(&self, job: Job<'a>) -> Job<'a> {
        job.mounts(self.mounts).bandwidth(self.bwlimit.and_then(NonZeroU64::new))
    }

    /// The first flag that was given which several ranks cannot carry out together.
    pub fn for_one_process(&self, filter: &Filter) -> Option<&'static str> {
        let flags = [
            ("--link-dest", !self.keeping.link_dest.is_empty()),
            ("--clone-dest", !self.keeping.clone_dest.is_empty()),
            ("--remove-source-files", self.deleting.remove_source_files),
            ("--keep-dirlinks", self.links.keep_dirlinks),
            ("--log-file", self.records.log_file.is_some()),
            ("--failed", self.records.failed.is_some()),
            ("--manifest", self.records.manifest.is_some()),
            ("-F or a dir-merge rule", filter.reads_directories()),
        ];
        flags.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }
}
