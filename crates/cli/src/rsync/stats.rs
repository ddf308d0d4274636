//! The counts behind `--stats` and `--progress`, and their lines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use offcopy_core::{Action, Itemized, Kind, Progress, SyncReport};

use super::format::number;
use crate::console::units::separated;

/// Entries, by the types that rsync tells apart.
#[derive(Default)]
pub struct ByType([AtomicU64; 5]);

impl ByType {
    pub fn add(&self, kind: Kind) {
        let index = match kind {
            Kind::File => 0,
            Kind::Directory => 1,
            Kind::Symlink => 2,
            Kind::CharDevice | Kind::BlockDevice => 3,
            _ => 4,
        };
        self.0[index].fetch_add(1, Relaxed);
    }

    fn total(&self) -> u64 {
        self.0.iter().map(|count| count.load(Relaxed)).sum()
    }

    fn describe(&self) -> String {
        let counts = ["reg", "dir", "link", "dev", "special"].iter().zip(&self.0);
        let counts = counts.map(|(name, count)| (name, count.load(Relaxed))).filter(|it| it.1 > 0);
        let counts: Vec<_> =
            counts.map(|(name, count)| format!("{name}: {}", separated(count))).collect();
        match self.total() {
            0 => "0".into(),
            total => format!("{} ({})", separated(total), counts.join(", ")),
        }
    }
}

#[derive(Default)]
pub struct Stats {
    found: ByType,
    created: ByType,
    pub deleted: ByType,
    size: AtomicU64,
    transfers: AtomicU64,
}

impl Stats {
    /// Counts an entry, and says whether it was a file whose data was copied.
    pub fn add(&self, item: &Itemized<'_>) -> bool {
        let kind = item.metadata.kind;
        self.found.add(kind);
        if matches!(kind, Kind::File | Kind::Symlink) {
            self.size.fetch_add(item.metadata.size, Relaxed);
        }
        if item.differences.is_none() && !matches!(item.action, Action::Skipped(_)) {
            self.created.add(kind);
        }
        let is_transfer = kind == Kind::File && item.action == Action::Copied;
        self.transfers.fetch_add(is_transfer.into(), Relaxed);
        is_transfer
    }

    /// A line of progress for `done` of `all` bytes, at the pace that the job has had until `now`.
    pub fn progress(&self, (done, all): (u64, u64), now: &Progress, level: u8) -> String {
        let seconds = now.elapsed.as_secs();
        let rate = now.bytes.total().saturating_sub(now.bytes.skipped) as f64
            / now.elapsed.as_secs_f64().max(0.001);
        let (rate, unit) = match rate / 1024.0 {
            kilo if kilo > 1024.0 * 1024.0 => (kilo / 1024.0 / 1024.0, "GB/s"),
            kilo if kilo > 1024.0 => (kilo / 1024.0, "MB/s"),
            kilo => (kilo, "kB/s"),
        };
        format!(
            "\r{:>15} {:3}% {rate:7.2}{unit} {:4}:{:02}:{:02} (xfr#{}, {}-chk={}/{})",
            number(done, level),
            (u128::from(done) * 100).checked_div(all.into()).unwrap_or(100),
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60,
            self.transfers.load(Relaxed),
            if now.total_known { "to" } else { "ir" },
            now.entries_left,
            self.found.total() + now.entries_left,
        )
    }

    /// The lines of `--stats`. There is no file list here and no protocol, so those are zero.
    pub fn lines(&self, synced: &SyncReport, level: u8) -> Vec<String> {
        let (size, copied) =
            (number(self.size.load(Relaxed), level), number(synced.copied_bytes, level));
        let sent = number(sent(synced), level);
        vec![
            String::new(),
            format!("Number of files: {}", self.found.describe()),
            format!("Number of created files: {}", self.created.describe()),
            format!("Number of deleted files: {}", self.deleted.describe()),
            format!("Number of regular files transferred: {}", separated(synced.copied_files)),
            format!("Total file size: {size} bytes"),
            format!("Total transferred file size: {copied} bytes"),
            format!("Literal data: {sent} bytes"),
            "Matched data: 0 bytes".into(),
            "File list size: 0".into(),
            format!("Total bytes sent: {sent}"),
            "Total bytes received: 0".into(),
        ]
    }

    /// The two lines that end `-v`.
    pub fn summary(&self, synced: &SyncReport, level: u8, is_dry: bool) -> [String; 2] {
        let (size, sent) = (self.size.load(Relaxed), sent(synced));
        let rate = sent as f64 / synced.report.progress.elapsed.as_secs_f64().max(0.001);
        let with_cents = |value: f64| {
            let cents = (value * 100.0).round() as u64;
            format!("{}.{:02}", number(cents / 100, level.min(1)), cents % 100)
        };
        let rate =
            if level > 1 && rate >= 1024.0 { number(rate as u64, level) } else { with_cents(rate) };
        let (speedup, dry) =
            (with_cents(size as f64 / sent.max(1) as f64), if is_dry { " (DRY RUN)" } else { "" });
        [
            format!("sent {} bytes  received 0 bytes  {rate} bytes/sec", number(sent, level)),
            format!("total size is {}  speedup is {speedup}{dry}", number(size, level)),
        ]
    }
}

/// The bytes that were moved; holes and shared blocks were not.
fn sent(synced: &SyncReport) -> u64 {
    let bytes = synced.report.progress.bytes;
    bytes.streamed + bytes.offloaded
}
