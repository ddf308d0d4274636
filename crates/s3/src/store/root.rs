//! An open root, and all that its requests share.

use std::path::Path;
use std::sync::atomic::AtomicUsize;

use offcopy_core::{Cancel, Job};
use rustix::io::{self, Errno};

use super::claim::Claim;
use super::counters::Counters;
use super::cursors::Cursors;
use super::disk::{self, Dir, File, found};
use super::error::{Doing, Result};
use super::flush::Flusher;
use super::inherit::SET_GROUP;
use super::locks::Locks;
use super::settings::Settings;
use super::upload_state::{Indexes, Uploads};
use super::windows::Windows;

pub struct Store {
    pub(super) root: Dir,
    pub settings: Settings,
    pub(super) claim: Claim,
    pub(super) flusher: Flusher,
    pub(super) uploads: Uploads,
    pub(super) upload_indexes: Indexes,
    pub(super) windows: Windows,
    pub(super) cursors: Cursors,
    pub(super) bodies_arriving: AtomicUsize,
    pub(super) cores: usize,
    pub counters: Counters,
    /// Ends the copies that are running, and the waits for other gateways.
    pub cancel: Cancel,
}

impl Store {
    pub fn open(path: &Path, settings: Settings) -> Result<Self> {
        let (root, cancel) = (Dir::root(path).doing("open it")?, Cancel::new());
        let claim = match settings.read_only {
            true => Claim::for_reading(&root, &cancel)?,
            false => Claim::for_writing(&root, &cancel)?,
        };
        Ok(Self {
            root,
            settings,
            claim,
            flusher: Flusher::new(),
            uploads: Uploads::default(),
            upload_indexes: Indexes::default(),
            windows: Windows::default(),
            cursors: Cursors::default(),
            bodies_arriving: AtomicUsize::new(0),
            cores: std::thread::available_parallelism().map_or(1, Into::into),
            counters: Counters::default(),
            cancel,
        })
    }

    /// Fails if the root's filesystem no longer answers, or the root has been removed.
    pub fn check_health(&self) -> Result<()> {
        let stat = found(self.root.refresh()).doing("stat the root")?;
        stat.filter(|stat| stat.links > 0).map(drop).ok_or(Errno::NOENT).doing("find the root")
    }

    pub(super) fn locks(&self) -> &Locks {
        &self.claim.locks
    }

    pub(super) fn job(&self) -> Job<'static> {
        Job::new().cancel_on(&self.cancel)
    }

    pub(super) fn flush(&self, file: &File) -> io::Result<()> {
        if self.settings.durable { file.sync() } else { Ok(()) }
    }

    pub(super) fn flush_dir(&self, dir: &Dir) -> io::Result<()> {
        if self.settings.durable { dir.sync() } else { Ok(()) }
    }

    /// Makes a directory that clients see, with the mode that was asked for.
    pub(super) fn make_dir(&self, parent: &Dir, name: &str) -> io::Result<Dir> {
        parent.make_dir(name, self.settings.directory_mode.unwrap_or(0o777))?;
        let dir = parent.dir(name)?;
        if let Some(mode) = self.settings.directory_mode {
            disk::set_mode(&dir, mode | disk::stat(&dir)?.mode & SET_GROUP)?;
        }
        Ok(dir)
    }
}
