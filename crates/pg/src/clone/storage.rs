//! A server's files as this process sees them, and giving back the space of a copied database.
//!
//! The kernel shares only ranges that it has locked and found equal, so deduplication cannot
//! change what either database holds, whatever the server does meanwhile.

use std::fs::{File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use offcopy_core::Report;
use offcopy_core::unstable::sys::{read_ahead, spawn};

use crate::branch::locate;
use crate::client::Session;
use crate::cluster::Cluster;
use crate::cluster::control::Control;
use crate::cluster::postmaster::LockFile;
use crate::error::{At, Error, ErrorKind, Result, bail};
use crate::task::Task;
use crate::{files, sharing, sys};

/// Both files are locked for one call, and Btrfs takes no more than this.
const RANGE: u64 = 16 << 20;

pub(super) struct Storage {
    /// `base` and the tablespaces, each of which may have a directory for a database.
    roots: Vec<PathBuf>,
}

impl Storage {
    /// The inner error says why the files are out of reach, which is a failure only if they were
    /// named.
    pub fn find(session: &mut Session<'_>, named: Option<&Path>) -> Result<Result<Self>> {
        let [data, port] = session.row(
            "SELECT (SELECT setting FROM pg_settings WHERE name = 'data_directory'), \
             current_setting('port')",
        )?;
        let found = match named {
            None if data.is_empty() => {
                Err(Error::new(ErrorKind::Server, "the role may not see the data directory's path"))
            }
            _ => Self::open(session, named.unwrap_or(Path::new(&data)), &data, &port),
        };
        match found {
            Err(error) if named.is_some() => Err(error),
            Err(error) if error.kind() == ErrorKind::Access => {
                Ok(Err(error.and("run this with sudo, or as the cluster's owner")))
            }
            Err(error) => {
                Ok(Err(error.and("if its files are on this machine, name them with --data-dir")))
            }
            found => Ok(found),
        }
    }

    fn open(session: &mut Session<'_>, path: &Path, seen_as: &str, port: &str) -> Result<Self> {
        let path = locate(path)?;
        let (control, lock) = (Control::read(&path)?, LockFile::read(&path)?.unwrap_or_default());
        let [identifier, version] = session.row(
            "SELECT system_identifier, current_setting('server_version_num')::int / 10000 \
             FROM pg_control_system()",
        )?;
        if identifier.parse() != Ok(control.system_identifier as i64)
            || port.parse().ok() != lock.port
            || !seen_as.is_empty() && lock.data != Path::new(seen_as)
        {
            bail!(Invalid, "{path:?} is not this server's data directory");
        }
        let cluster = Cluster { path, version: version.parse().unwrap_or(0) };
        let directory = cluster.tablespace_subdirectory(control.catalog_version);
        let mut roots = vec![cluster.path.join("base")];
        roots.extend(
            files::list(&cluster.path.join("pg_tblspc"))?.iter().map(|it| it.join(&directory)),
        );
        Ok(Self { roots })
    }

    /// Why a copy of this database cannot share all its blocks with it, if it cannot.
    pub fn obstacle(&self, database: &str) -> Result<Option<String>> {
        for root in self.roots.iter().filter(|root| root.join(database).is_dir()) {
            if let Some(why) = sharing::obstacle(&root.join(database), root)? {
                return Ok(Some(why));
            }
        }
        Ok(None)
    }

    /// Shares what is equal in the files of two databases, and counts it in `report`.
    pub fn deduplicate(
        &self,
        from: &str,
        to: &str,
        task: &Task<'_>,
        report: &mut Report,
    ) -> Result<()> {
        let mut pairs = Vec::new();
        for root in self.roots.iter().filter(|root| root.join(to).is_dir()) {
            let pair = |copy: PathBuf| (root.join(from).join(files::name(&copy)), copy);
            pairs.extend(files::list(&root.join(to))?.into_iter().map(pair));
        }
        let processors = || std::thread::available_parallelism().ok();
        report.workers = task.workers.or_else(processors).map_or(1, usize::from).min(pairs.len());
        (report.progress.entries_left, report.progress.total_known) = (pairs.len() as u64, true);
        let (began, shared) = (Instant::now(), Mutex::new((pairs, &mut report.progress, Ok(()))));
        let state = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let count = |bytes| {
            let progress = &mut state().1;
            progress.bytes.shared += bytes;
            progress.elapsed = began.elapsed();
            task.show(progress);
        };
        let work = || loop {
            let Some((original, copy)) = state().0.pop() else { break };
            let result = share(&original, &copy, task, count);
            let (pairs, progress, outcome) = &mut *state();
            progress.files += 1;
            progress.entries_left -= 1;
            if result.as_ref().is_err_and(|error| !error.is_missing()) {
                pairs.clear();
                *outcome = result;
            }
        };
        std::thread::scope(|scope| {
            // If a thread is refused, the others do its share.
            let _ = (1..report.workers).try_for_each(|_| spawn(scope, work));
            work();
        });
        shared.into_inner().unwrap_or_else(PoisonError::into_inner).2
    }
}

fn share(original: &Path, copy: &Path, task: &Task<'_>, count: impl Fn(u64)) -> Result<()> {
    let open = |path: &Path| {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        OpenOptions::new().read(true).custom_flags(flags).open(path).at("open", path)
    };
    let (from, to) = (open(original)?, open(copy)?);
    let size = |file: &File| file.metadata().map_or(0, |metadata| metadata.len());
    let length = size(&from).min(size(&to));
    for offset in (0..length).step_by(RANGE as usize) {
        task.check()?;
        let part = RANGE.min(length - offset);
        // The kernel's comparison reads one page at a time.
        [&from, &to].iter().for_each(|file| read_ahead(file.as_fd(), offset, part));
        match sys::deduplicate(&from, &to, offset, part) {
            // A file has changed its size meanwhile.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => break,
            result => count(result.at("deduplicate", copy)?),
        }
    }
    Ok(())
}
