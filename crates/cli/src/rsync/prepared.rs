//! From an rsync command line to its job, on this host or with another.

use std::path::{Path, PathBuf};

use offcopy_core::{Filter, Job, SyncOptions};
use offcopy_remote::{Operands, Synced};

use super::operands::{self, Sources};
use super::settings::Settings;
use super::status::{Early, Status};
use crate::far::Far;
use crate::lists;
use crate::owners::Origin;
use crate::remote::terms::Terms;
use crate::remote::transfer::{Transfer, Way};
use crate::sync::plan;
use crate::sync::records::protecting;

pub struct Prepared<'a> {
    settings: &'a Settings,
    destination: &'a Path,
    pub sources: Sources,
    terms: Terms,
    /// The rules that keep the command's own records.
    protection: Filter,
    /// Those of a sync on this host alone.
    options: Option<SyncOptions>,
    /// Whether the real rsync would find the same in the lists. A pipe is empty by now.
    can_be_repeated: bool,
}

impl<'a> Prepared<'a> {
    /// Reads the lists that the command names, and looks at its sources.
    pub fn new(settings: &'a Settings) -> Result<Self, Early> {
        let (flags, usage) = (&settings.sync, |message| (Status::Usage, message));
        let destination = Path::new(&settings.operands[settings.operands.len() - 1]);
        let is_file = |path: &Path| path != "-" && path.is_file() && !path.starts_with("/dev");
        let (mut status, mut can_be_repeated) =
            (Status::Usage, flags.rules.files_from.as_deref().is_none_or(is_file));
        let gathered = flags.rules.gather(&mut |path| {
            can_be_repeated &= is_file(path);
            lists::read(path).inspect_err(|_| status = Status::FileIo)
        });
        let mut terms = Terms::new(flags, gathered.map_err(|message| (status, message))?);
        let protection = protecting(flags.records.paths(), destination).map_err(usage)?;
        let filter = terms.filter(protection.clone()).map_err(usage)?;
        let sources = match &flags.rules.files_from {
            Some(path) => flags
                .rules
                .with_list(path, &mut lists::read, |list| {
                    Ok(operands::sources(settings, &filter, Some(list)))
                })
                .flatten(),
            None => operands::sources(settings, &filter, None),
        };
        let sources = sources.map_err(usage)?;
        if sources.is_incomplete {
            let it = &mut terms.flags.deleting;
            (it.delete, it.delete_excluded, it.delete_after) = (false, false, false);
        }
        (terms.no_dirs, terms.owners_if_root) =
            (!settings.takes_directories(), settings.acts_as_root.is_none());
        terms.ignore_missing_args = settings.ignore_missing_args;
        let is_local = settings.far.is_none() || sources.trees.is_empty();
        let options = is_local
            .then(|| terms.flags.options(filter, Origin::Here))
            .transpose()
            .map_err(usage)?;
        Ok(Self { settings, destination, sources, terms, protection, options, can_be_repeated })
    }

    /// A path as messages write it, with its host if the command goes that `way`.
    fn shown(&self, path: &Path, way: Way) -> PathBuf {
        let far = self.settings.far.as_ref().filter(|far| far.0 == way);
        far.map_or_else(
            || path.into(),
            |(_, host)| Far { host: host.clone(), path: path.into() }.shown(),
        )
    }

    pub fn shown_destination(&self) -> PathBuf {
        self.shown(self.destination, Way::Push)
    }

    /// The tops of the sources, and the destination last.
    pub fn shown_tops(&self) -> Vec<PathBuf> {
        let sources = self.sources.tops.iter().map(|top| self.shown(top, Way::Pull));
        sources.chain([self.shown_destination()]).collect()
    }

    /// `say` gets notices. The error is a message.
    pub fn run(&self, job: &Job<'_>, itemize: bool, say: impl Fn(&str)) -> Result<Synced, String> {
        let Self { settings, destination, sources, .. } = self;
        let (None, Some((way, host))) = (&self.options, &settings.far) else {
            let options = self.options.clone().unwrap_or_default().itemize(itemize);
            let report = job.sync_all(&sources.trees, destination, &options);
            return Ok(Synced {
                report,
                free: settings.sync.dry_run.then(|| plan::free_space(destination)).flatten(),
                trouble: None,
            });
        };
        let mut terms = self.terms.clone();
        terms.itemize = itemize;
        let (trees, implied_attributes) = (sources.described.clone(), settings.implied_dirs);
        let operands = (
            Operands::Trees { trees, recursive: settings.recurses(), implied_attributes },
            destination.into(),
        );
        let mut ssh = settings.sync.reach.ssh(host, say)?;
        ssh.needs_no_helper = self.can_be_repeated && ssh.remote_path.is_none();
        Ok(Transfer::new(*way, operands, &terms, self.protection.clone())?.run(job, &ssh))
    }
}
