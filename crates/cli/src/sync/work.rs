//! A sync that is ready to run, wherever its operands are.

use std::ffi::OsString;
use std::path::Path;

use clap::Parser;
use offcopy_core::{Filter, Job, Selection, SyncOptions, SyncReport};
use offcopy_remote::Host;

use super::flags::Flags;
use super::plan::free_space;
use super::records::protecting;
#[cfg(feature = "bucket")]
use crate::bucket::{self, Operands};
use crate::describe::describe;
use crate::far::{Ends, locate};
use crate::lists::{self, ReadList};
use crate::owners::Origin;
use crate::remote::transfer::Transfer;

pub enum Work {
    /// With the filter that protects entries from deletion.
    Local(SyncOptions, Filter),
    Far(Transfer, Host),
    #[cfg(feature = "bucket")]
    Bucket(Operands, SyncOptions),
}

/// What a sync is made of. `only` stands in for `--files-from`.
pub struct Wanted<'a> {
    pub flags: &'a Flags,
    pub operands: [&'a Path; 2],
    pub only: Option<Vec<OsString>>,
}

impl Wanted<'_> {
    /// The error is a message.
    pub fn prepare(
        &self,
        ends: &Ends,
        read: ReadList<'_>,
        has_ranks: bool,
    ) -> Result<Work, String> {
        let (flags, [source, destination]) = (self.flags, self.operands);
        match ends {
            Ends::Local => {
                let filter =
                    flags.rules.filter(protecting(flags.records.paths(), destination)?, read)?;
                if let Some(flag) = flags.for_one_process(&filter).filter(|_| has_ranks) {
                    return Err(format!("{flag} cannot be used across ranks"));
                }
                let options =
                    flags.options(filter.clone(), Origin::Here)?.only(self.selection(read)?);
                Ok(Work::Local(
                    options,
                    if flags.deleting.delete_excluded { Filter::new() } else { filter },
                ))
            }
            Ends::Host(index, far) => {
                let transfer = super::far::prepare(
                    flags,
                    (*index, far),
                    [destination, source][*index],
                    self.only.clone(),
                )?;
                flags.reach.ssh(&far.host, |_| ()).map(|_| Work::Far(transfer, far.host.clone()))
            }
            #[cfg(feature = "bucket")]
            Ends::Bucket(operands) => {
                bucket::check_links(operands, &flags.links)?;
                bucket::refuse([("--reflink=always", flags.reflink == "always")], "with a bucket")?;
                let keeping = &flags.keeping;
                let needing_files = [
                    ("--link-dest", !keeping.link_dest.is_empty()),
                    ("--clone-dest", !keeping.clone_dest.is_empty()),
                    ("--inplace", keeping.inplace),
                    ("--lock", flags.lock.is_some()),
                    (
                        "an absolute --backup-dir",
                        keeping.backup_dir.as_ref().is_some_and(|it| Path::new(it).has_root()),
                    ),
                ];
                let protection = match operands {
                    Operands::Download(..) => protecting(flags.records.paths(), destination)?,
                    _ => bucket::refuse(needing_files, "into a bucket").map(|()| Filter::new())?,
                };
                let origin = if matches!(operands, Operands::Upload(..)) {
                    Origin::Here
                } else {
                    Origin::Nameless
                };
                let options = flags.options(flags.rules.filter(protection, read)?, origin)?;
                Ok(Work::Bucket(operands.clone(), options.only(self.selection(read)?)))
            }
        }
    }

    fn selection(&self, read: ReadList<'_>) -> Result<Option<Selection>, String> {
        match &self.only {
            Some(paths) => {
                Ok(Some(Selection::new(paths).map_err(|error| describe(&error))?.recursive(true)))
            }
            None => self.flags.rules.selection(read),
        }
    }

    /// Returns the report, and in a dry run the free space of the destination, if that is known.
    /// `say` gets a notice about the other host.
    pub fn run(&self, work: &Work, job: &Job<'_>, say: impl Fn(&str)) -> (SyncReport, Option<u64>) {
        let (flags, [source, destination]) = (self.flags, self.operands);
        let free = || flags.dry_run.then(|| free_space(destination)).flatten();
        match work {
            Work::Local(options, _) => (job.sync(source, destination, options), free()),
            Work::Far(transfer, host) => {
                let synced = transfer
                    .run(job, &flags.reach.ssh(host, say).expect("preparing has checked it"));
                (synced.report, synced.free)
            }
            #[cfg(feature = "bucket")]
            Work::Bucket(operands, options) => {
                let settings = flags.bucket.settings(&flags.storage, flags.reach.timeout());
                let synced = offcopy_bucket::sync(job, operands, &settings, options);
                (synced, matches!(operands, Operands::Download(..)).then(free).flatten())
            }
        }
    }
}

/// A sync for the Python module, with `words` as its flags. The error is a message.
pub fn sync(
    job: &Job<'_>,
    words: &[OsString],
    operands: [&Path; 2],
    only: Option<Vec<OsString>>,
) -> Result<SyncReport, String> {
    #[derive(Parser)]
    #[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
    struct Words {
        #[command(flatten)]
        flags: Flags,
    }
    let first_line =
        |error: clap::Error| error.to_string().split("\n\n").next().unwrap_or_default().to_owned();
    let mut flags = Words::try_parse_from(words).map_err(first_line)?.flags.settled();
    // Another host has to be told the limit.
    flags.bwlimit = flags.bwlimit.or(offcopy_core::unstable::remote::bandwidth(job));
    if flags.verbose
        || flags.records.paths().next().is_some()
        || flags.shared.json
        || flags.shared.stats
    {
        return Err("options that print or write records are for the command line alone".into());
    }
    let ends = Ends::of([locate(operands[0])?, locate(operands[1])?], operands)?;
    let wanted = Wanted { flags: &flags, operands, only };
    let work = wanted.prepare(&ends, &mut lists::read, false)?;
    Ok(wanted.run(&work, &flags.limit(job.clone()), |_| ()).0)
}
