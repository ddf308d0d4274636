//! PostgreSQL's backup API. The slot and the backup both end with the session, so whatever
//! happens to offcopy, the source keeps nothing.

use crate::client::{Session, escape_literal};
use crate::cluster::Cluster;
use crate::cluster::wal::Lsn;
use crate::error::{Error, Result, bail};
use crate::task::Task;

const NOT_PERMITTED: &str = "42501";
const ALL_TAKEN: &str = "53400";
const OTHER_BRANCHES: &str =
    "SELECT EXISTS (SELECT FROM pg_replication_slots WHERE temporary AND slot_name ~ '^offcopy_')";

pub(super) struct Backup<'s, 'a> {
    session: &'s mut Session<'a>,
    /// The functions were renamed in version 15.
    has_old_names: bool,
    pub from_standby: bool,
}

impl<'s, 'a> Backup<'s, 'a> {
    /// Keeps the server from recycling its log, which a backup alone does not.
    pub fn prepare(
        session: &'s mut Session<'a>,
        cluster: &Cluster,
        id: &str,
        task: &Task<'_>,
    ) -> Result<Self> {
        let [level, standby] =
            session.row("SELECT current_setting('wal_level'), pg_is_in_recovery()")?;
        if level == "minimal" {
            bail!(
                Unsupported,
                "the source runs with wal_level=minimal, which allows no copy while it runs\n\
                 stop it and branch it then, or restart it with wal_level=replica"
            );
        }
        let slot = format!("offcopy_{id}");
        let sql = format!(
            "SELECT pg_create_physical_replication_slot({}, true, true)",
            escape_literal(&slot)
        );
        let reserved = task.wait(|| {
            let [is_queued] = session.row(OTHER_BRANCHES)?;
            match session.execute(&sql) {
                // Other branches hold their slots only for a moment.
                Err(error) if error.sqlstate() == Some(ALL_TAKEN) => {
                    let is_queued = is_queued == "t" || session.row(OTHER_BRANCHES)? == ["t"];
                    if is_queued { Ok(None) } else { Err(error) }
                }
                result => result.map(Some),
            }
        });
        reserved.map_err(|error| explain(error, "cannot reserve the source's WAL"))?;
        // No other directory can have a slot with this random name.
        if !cluster.path.join("pg_replslot").join(slot).exists() {
            bail!(Connection, "the server that answered is not the one of {:?}", cluster.path);
        }
        Ok(Self { session, has_old_names: cluster.version < 15, from_standby: standby == "t" })
    }

    /// Makes a checkpoint at full speed. Replay from there repairs whatever changes afterwards.
    pub fn start(&mut self) -> Result<()> {
        let sql = match self.has_old_names {
            true => "SELECT pg_start_backup('offcopy pg branch', true, false)",
            false => "SELECT pg_backup_start('offcopy pg branch', true)",
        };
        self.session.execute(sql).map_err(|error| explain(error, "cannot start the backup"))
    }

    /// Returns the `backup_label`, and the position to replay to. It does not wait for the
    /// archiver, which may be stuck.
    pub fn stop(&mut self) -> Result<(String, Lsn)> {
        let function = match self.has_old_names {
            true => "pg_stop_backup(false, false)",
            false => "pg_backup_stop(false)",
        };
        // A standby's backup ends at what it has written out, but its users have seen all that it
        // has replayed.
        let end = if self.from_standby { "greatest(lsn, pg_last_wal_replay_lsn())" } else { "lsn" };
        let row = self.session.row(&format!("SELECT labelfile, {end} FROM {function}"));
        let [label, end] = row.map_err(|error| explain(error, "cannot finish the backup"))?;
        match Lsn::parse(&end) {
            Some(end) => Ok((label, end)),
            None => bail!(Server, "the backup ended at {end:?}, which is no WAL position"),
        }
    }

    /// Fails with the server's reason if it has ended the session.
    pub fn check_alive(&mut self) -> Result<()> {
        self.session.execute("SELECT").map_err(|error| explain(error, "the backup was ended"))
    }
}

fn explain(error: Error, context: &str) -> Error {
    let error = error.during(context);
    match error.sqlstate() {
        Some(NOT_PERMITTED) => error.and(
            "use a superuser, or a role with REPLICATION, pg_read_all_settings and EXECUTE on the \
             functions that start and stop a backup",
        ),
        Some("57P01") => error.and(
            "the source ends a backup when it shuts down, on an administrator's command, and when \
             the backup needs more WAL than max_slot_wal_keep_size",
        ),
        _ => error,
    }
}
