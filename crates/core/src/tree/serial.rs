//! The start of every walk: depth first and in order, on the caller's thread.

use std::time::Duration;

use super::Visitor;
use super::node::{Batch, Task};
use super::walker::Walker;
use crate::dir::Turn;
use crate::file::Scratch;

/// On quick local storage, fewer entries than this are done before threads could help.
const WORTH_THREADS: u64 = 64;
/// After this long, a job with few entries has shown that they are large or slow.
const SLOW_START: Duration = Duration::from_millis(50);

/// Walks until nothing is left or, with `may_spread`, until threads would help. Returns the rest.
pub(super) fn walk<V: Visitor>(
    walker: &Walker<'_, V>,
    operands: usize,
    may_spread: bool,
) -> Vec<Task<V::Directory>> {
    let run = walker.run;
    run.tally.entries_found.add(operands as u64);
    run.tally.leads_found.add(operands as u64);
    let visited_before = run.tally.entries_visited.get();
    let mut stack = vec![Task::Visit(Batch::operands(operands))];
    let mut found = Vec::new();
    let mut scratch = Scratch::default();
    while let Some(task) = stack.pop() {
        if run.is_stopped() {
            return Vec::new();
        }
        match task {
            Task::List(node) => walker.list(node, &mut found),
            Task::Visit(batch) => {
                let Some(index) = batch.claim() else { continue };
                walker.visit(&batch, index, &mut Turn::alone(), &mut scratch, &mut found);
                if batch.unclaimed() > 0 {
                    stack.push(Task::Visit(batch));
                }
            }
        }
        stack.append(&mut found);
        run.pulse();
        let known = run.tally.entries_found.get();
        if may_spread
            && known.saturating_sub(run.tally.entries_visited.get()) > 1
            && (known - visited_before >= WORTH_THREADS
                || run.mounts.any_remote()
                || run.elapsed() > SLOW_START)
        {
            break;
        }
    }
    stack
}
