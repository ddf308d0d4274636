//! Trying each step. The engine's own transfer decides where it can, so that an answer is what a
//! copy would do and not merely what the kernel would accept.

use std::num::NonZeroU64;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use super::causes::{Sides, cannot_write};
use super::site::{Site, Specimen};
use super::{Answer, Finding};
use crate::engine::Engine;
use crate::error::{Cause, IntoCause};
use crate::feature::Feature;
use crate::range::{Buffer, DataOptions, FilePair, Transfer, wait_for_zfs};
use crate::report::Bytes;
use crate::storage::{Filesystem, ceph};
use crate::sys;

/// The data that is tried, unless CephFS needs more.
const SAMPLE: u64 = 4 << 20;
/// An OSD takes no larger object unless it is told to.
const LARGEST_SAMPLE: u64 = 128 << 20;
/// A hole that is larger than any filesystem's unit of allocation.
const HOLE: u64 = 16 << 20;

pub(super) struct Trials<'a> {
    engine: &'a Engine<'a>,
    sides: Sides<'a>,
    may_write_source: bool,
    /// Data in the source to copy.
    sample: Option<Specimen<'a>>,
}

/// A scratch file with `len` bytes, or a sample's, at `offset`, of data that does not compress.
fn scratch_with_data(site: &Site, offset: u64, len: Option<u64>) -> sys::Result<Specimen<'_>> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    // The first byte is not zero, because ZFS would turn a lone zero into a hole.
    let data = std::iter::successors(next(&1), next).map(|state| (state >> 56) as u8);
    let file = site.scratch()?;
    let len = len.unwrap_or_else(|| sample_len(site, file.fd()));
    sys::write_all_at(file.fd(), &data.take(len as usize).collect::<Vec<_>>(), offset)?;
    // Some filesystems share and count only blocks that have been written out.
    sys::sync(file.fd())?;
    Ok(file)
}

/// CephFS offloads only whole objects, and ZFS shares only whole records.
fn sample_len(site: &Site, file: BorrowedFd<'_>) -> u64 {
    let unit = match site.filesystem {
        Filesystem::Ceph => ceph::object_size(file),
        Filesystem::Zfs => sys::block_size(file).ok(),
        _ => None,
    };
    unit.unwrap_or(0).clamp(SAMPLE, LARGEST_SAMPLE)
}

impl<'a> Trials<'a> {
    pub fn new(engine: &'a Engine<'a>, from: &'a Site, to: &'a Site, read_only: bool) -> Self {
        let written = match read_only || from.is_file() {
            true => None,
            false => scratch_with_data(from, 0, None).ok(),
        };
        let may_write_source = written.is_some();
        let sample = written.or_else(|| from.existing_file(engine, SAMPLE));
        Self { engine, sides: Sides { from, to }, may_write_source, sample }
    }

    /// The sample, how much of it to copy and an empty file for that; or why there is no trial.
    fn ends(&self) -> Result<(BorrowedFd<'_>, NonZeroU64, Specimen<'_>), Finding> {
        let copy = self.sides.to.scratch().map_err(cannot_write)?;
        let sample = self.sample.as_ref().and_then(|sample| {
            let size = sys::stat(sample.fd()).ok()?.size;
            Some((
                sample.fd(),
                NonZeroU64::new(size.min(sample_len(self.sides.from, sample.fd())))?,
            ))
        });
        let (sample, len) = sample.ok_or_else(|| {
            Finding::unknown("nothing was written in the source, and no data was found to read")
                .cured_by("name a file in the source that is not empty")
        })?;
        Ok((sample, len, copy))
    }

    pub fn reflink(&self) -> Finding {
        match self.ends() {
            Err(untried) => self.sides.reflink_is_impossible().unwrap_or(untried),
            Ok((sample, len, copy)) => {
                if self.sides.from.filesystem == Filesystem::Zfs {
                    wait_for_zfs(sample);
                }
                let cloned = sys::clone_range((sample, 0), (copy.fd(), 0), len);
                cloned.map_or_else(|errno| self.sides.reflink_refused(errno), |()| Finding::yes())
            }
        }
    }

    pub fn offload(&self) -> Finding {
        let (sample, len, copy) = match self.ends() {
            Ok(ends) => ends,
            Err(untried) => return self.sides.offload_is_impossible().unwrap_or(untried),
        };
        match self.copy_without_sharing(sample, len.get(), copy.fd()) {
            Ok(bytes) if bytes.offloaded > 0 => self.sides.offload_accepted(bytes),
            Ok(bytes) if bytes.streamed == 0 => Finding::unknown("the sample is one hole"),
            Ok(_) if self.sides.to.filesystem == Filesystem::Ceph => {
                self.sides.objects_refused(sample, copy.fd())
            }
            Ok(_) => {
                let asked = sys::offload((sample, 0), (copy.fd(), 0), len.get() as usize);
                self.sides.offload_refused(asked)
            }
            Err(cause) => Finding::unknown(format!("the sample could not be copied: {cause}")),
        }
    }

    fn copy_without_sharing(
        &self,
        source: BorrowedFd<'_>,
        len: u64,
        destination: BorrowedFd<'_>,
    ) -> Result<Bytes, Cause> {
        let Engine { run, flow, .. } = self.engine;
        let source_metadata = &sys::stat(source).map_err(IntoCause::into_cause)?;
        let (to, mut route) = ((destination, self.sides.to.identity.device), None);
        let ends = FilePair::new(run, (source, source_metadata), to, &mut route);
        ends.route.share_refused.store(true, Relaxed);
        let transfer = Transfer::new(run, flow, ends, DataOptions::default());
        let copied = match len == source_metadata.size {
            true => transfer.whole(&mut Buffer::default()),
            false => transfer.part(0..len, 0, &mut Buffer::default()),
        };
        copied.map_err(|fault| fault.cause)
    }

    pub fn holes(&self) -> Finding {
        let findings = [self.destination_keeps_holes(), self.source_shows_holes()];
        let with = |answer| findings.iter().find(|finding| finding.answer == answer);
        with(Answer::No).or(with(Answer::Unknown)).unwrap_or(&findings[1]).clone()
    }

    fn destination_keeps_holes(&self) -> Finding {
        let to = self.sides.to;
        match scratch_with_data(to, HOLE, Some(1)).and_then(|file| sys::stat(file.fd())) {
            Ok(metadata) if metadata.allocated < HOLE => Finding::yes(),
            // CephFS has holes, and reports a file's size as its allocation.
            Ok(_) if to.filesystem == Filesystem::Ceph => Finding::yes(),
            Ok(_) => Finding::no(format!("{} counts a hole as space in use", to.kind())),
            Err(_) if to.account.try_feature(Feature::RandomWrites, to.dir.fd()) == Ok(false) => {
                Finding::no(format!("{} takes a file only from start to end", to.kind()))
            }
            Err(errno) => cannot_write(errno),
        }
    }

    fn source_shows_holes(&self) -> Finding {
        let from = self.sides.from;
        let file =
            self.may_write_source.then(|| scratch_with_data(from, HOLE, Some(1)).ok()).flatten();
        let Some(file) = file else {
            let has_hole = |sample: &Specimen<'_>| {
                let size = sys::stat(sample.fd()).map_or(0, |metadata| metadata.size);
                sys::next_hole(sample.fd(), 0).is_ok_and(|hole| hole < size)
            };
            use Filesystem::{Btrfs, Ext, Tmpfs, Xfs, Zfs};
            return match matches!(from.filesystem, Ext | Xfs | Btrfs | Zfs | Tmpfs)
                || self.sample.as_ref().is_some_and(has_hole)
            {
                true => Finding::yes(),
                false => Finding::unknown("nothing was written in the source")
                    .cured_by("name a sparse file in the source"),
            };
        };
        let looks_sparse = sys::stat(file.fd()).is_ok_and(|own| own.allocated < own.size);
        match looks_sparse && sys::next_data(file.fd(), 0).is_ok_and(|data| data > 0) {
            true => Finding::yes(),
            false => self.sides.holes_hidden(),
        }
    }
}
