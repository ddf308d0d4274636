//! Recovering a copy, and cutting its subscriptions off before anything can act on them.

use std::collections::BTreeMap;
use std::path::Path;

use super::catalog::Catalog;
use super::layout::Layout;
use super::maintenance::{Maintenance, statement};
use super::snapshot::Snapshot;
use crate::error::Result;
use crate::files;
use crate::task::{Outcome, Task};

/// Dropping a subscription connects to its publisher even without a slot, to drop the slots of
/// tables that are still being copied. Those are the source's, so the address has to go too.
const NOWHERE: &str = "CONNECTION 'host=/dev/null dbname=detached_by_offcopy password=none'";

/// Recovers the staging directory, and returns the way to run more SQL in it.
pub(super) fn recover<'a>(
    layout: Layout<'a>,
    bindir: &'a Path,
    snapshot: &Snapshot,
    task: &'a Task<'a>,
    outcome: &mut Outcome,
) -> Result<(Maintenance<'a>, Catalog)> {
    let data = layout.staging();
    // The caller flushes once afterwards, which is far quicker than the server's call for each file.
    let mut settings = vec!["fsync=off".into()];
    if let Some(timeline) = &snapshot.timeline {
        files::write(&data.join("recovery.signal"), "")?;
        settings.push("restore_command=exit 1".into());
        settings.push(format!("recovery_target_timeline={timeline}"));
    }
    let maintenance = Maintenance::begin(layout, data.clone(), bindir, settings, task)?;
    let catalog = Catalog::read(&maintenance)?;

    let mut by_database = BTreeMap::<&[u8], Vec<u8>>::new();
    for (database, name) in &catalog.subscriptions {
        let actions = ["DISABLE", "SET (slot_name = NONE)", NOWHERE];
        let detach = actions.map(|action| statement("ALTER SUBSCRIPTION", name, action));
        by_database.entry(database).or_default().extend(detach.concat());
    }
    for (database, statements) in by_database {
        maintenance.execute(database, &statements)?;
        outcome.note(
            "the branch's subscriptions are disabled, and cut off from their publishers".into(),
        );
    }
    if !files::list(&data.join("pg_twophase"))?.is_empty() {
        outcome.note("the branch has the source's prepared transactions, and their locks; see pg_prepared_xacts".into());
    }
    Ok((maintenance, catalog))
}
