//! The console of a command that several ranks run: the leader prints for all.

use offcopy_core::{Job, Report};
use offcopy_team::Team;
use serde_json::json;

use super::units::count;
use super::{Console, Extra};

impl Console {
    /// Makes `job` this rank's part of the command, if there are ranks.
    pub fn enlist<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        match &self.team {
            Some(team) => team.join(job),
            None => job,
        }
    }

    /// Adds up every rank's counts for the summary.
    pub fn sum<const N: usize>(&self, counts: [u64; N]) -> [u64; N] {
        self.team.as_ref().map_or(counts, |team| team.sum(counts))
    }

    /// Only the leader's status tells of a failure. A launcher ends a job as soon as any rank
    /// fails, which must not happen before the summary is out.
    pub(super) fn finish_together(&self, team: &Team, own: &Report, mut extra: Extra) -> u8 {
        self.screen().flush();
        let done = own.progress;
        let shares = team.gather(vec![done.files, done.bytes.total(), team.messages_sent()]);
        let (Some(report), Some(shares)) = (team.report(own), shares) else { return 0 };
        self.screen().show_relayed(team);
        let working = shares.iter().filter(|share| share[0] + share[1] > 0).count();
        extra.lines.push(format!(
            "{working} of {} had files, and they exchanged {}",
            count(shares.len() as u64, "rank", "ranks"),
            count(shares.iter().map(|share| share[2]).sum(), "message", "messages"),
        ));
        let describe = |it: &Vec<u64>| json!({ "files": it[0], "bytes": it[1], "messages": it[2] });
        extra.fields.insert("ranks".into(), shares.iter().map(describe).collect());
        self.summarize(&report, extra)
    }
}
