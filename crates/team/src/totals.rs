//! Adding up what the ranks have done, so that the leader can speak for all.

use std::time::Duration;

use offcopy_core::unstable::lock;
use offcopy_core::{Progress, Report};

use crate::codec::{Payload, decode, encode};
use crate::message::Message;
use crate::mirrors::SentReport;
use crate::neighbours::LEADER;
use crate::team::Team;

/// The leader hears from every rank, so the more there are, the less often.
const PAUSE_PER_RANK: Duration = Duration::from_millis(2);

fn add(mut sum: Progress, part: &Progress) -> Progress {
    sum.files += part.files;
    sum.directories += part.directories;
    sum.bytes += part.bytes;
    sum.entries_left += part.entries_left;
    sum.bytes_left += part.bytes_left;
    sum.total_known &= part.total_known;
    sum
}

impl Team {
    /// Takes this rank's progress. The leader gets the whole team's in return.
    pub fn progress(&self, own: &Progress) -> Option<Progress> {
        let mut known = lock(&self.progress);
        if self.is_leader() {
            // A rank that has not reported yet may hold any amount of work.
            let parts = known.iter().skip(1).map(|part| part.unwrap_or_default());
            return Some(parts.fold(*own, |sum, part| add(sum, &part)));
        }
        let is_news = |mut last: Progress| {
            let then = std::mem::replace(&mut last.elapsed, own.elapsed);
            last != *own && own.elapsed >= then + PAUSE_PER_RANK * self.size() as u32
        };
        if known[self.rank()].is_none_or(is_news) {
            known[self.rank()] = Some(*own);
            self.send(LEADER, Message::Progress((*own).into()));
        }
        None
    }

    /// Sends the leader something to show.
    pub fn send_output(&self, output: &impl Payload) {
        self.send(LEADER, Message::Output(encode(output)));
    }

    /// The output that has reached the leader. After a gather, that includes all that was sent
    /// before it.
    pub fn take_output<T: Payload>(&self) -> Vec<T> {
        std::mem::take(&mut *lock(&self.output)).iter().map(|bytes| decode(bytes)).collect()
    }

    /// Gives the leader the sums of every rank's `counts`. The others get their own back.
    pub fn sum<const N: usize>(&self, counts: [u64; N]) -> [u64; N] {
        let Some(all) = self.gather(counts.to_vec()) else { return counts };
        std::array::from_fn(|index| all.iter().map(|counts| counts[index]).sum())
    }

    /// Gives the leader the report of the whole team.
    pub fn report(&self, own: &Report) -> Option<Report> {
        self.gather(SentReport::from(own))?.into_iter().map(Report::from).reduce(|mut sum, part| {
            sum.progress = add(sum.progress, &part.progress);
            let room = Report::MAX_ERRORS.saturating_sub(sum.errors.len());
            sum.errors.extend(part.errors.into_iter().take(room));
            sum.error_count += part.error_count;
            sum.stopped = sum.stopped.or(part.stopped);
            sum.workers += part.workers;
            sum.mounts += part.mounts;
            sum
        })
    }
}
