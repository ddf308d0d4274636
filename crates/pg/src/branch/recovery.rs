//! Recovering a copy and cutting its ties, in single-user mode.
//!
//! There the server has no socket, no background worker and no archiver, and needs no role's name
//! or password. So nothing can act on the copy's subscriptions before they are detached.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

use super::server::Log;
use super::snapshot::Snapshot;
use crate::cluster::programs;
use crate::error::{At, Result, bail};
use crate::task::{Outcome, Task};
use crate::{files, sys};

/// The caller flushes once afterwards, which is far quicker than the server's call for each file.
const SETTINGS: &[&str] = &[
    "default_transaction_isolation=read committed",
    "default_transaction_read_only=off",
    "dynamic_shared_memory_type=mmap",
    "exit_on_error=on",
    "fsync=off",
    "hot_standby=off",
    "jit=off",
    "lc_messages=C",
    "lock_timeout=10s",
    "log_destination=stderr",
    "search_path=pg_catalog",
    "statement_timeout=0",
    "wal_init_zero=off",
];

/// Dropping a subscription connects to its publisher even without a slot, to drop the slots of
/// tables that are still being copied. Those are the source's, so the address has to go too.
const NOWHERE: &str = "CONNECTION 'host=/dev/null dbname=detached_by_offcopy password=none'";

pub(super) struct Recovery<'a> {
    pub bindir: &'a Path,
    pub data: &'a Path,
    pub log: &'a Path,
    pub task: &'a Task<'a>,
}

/// A role and a database that a client can use.
pub(super) struct Login {
    pub user: String,
    pub database: String,
}

impl Recovery<'_> {
    /// Leaves the copy cleanly shut down, and returns the login that is nearest to `wanted`.
    pub fn run(&self, snapshot: &Snapshot, wanted: &Login, outcome: &mut Outcome) -> Result<Login> {
        let mut settings = Vec::new();
        if let Some(timeline) = &snapshot.timeline {
            files::write(&self.data.join("recovery.signal"), "")?;
            settings.push("restore_command=exit 1".into());
            settings.push(format!("recovery_target_timeline={timeline}"));
        }
        if files::list(&self.data.join("pg_tblspc"))?.iter().any(|path| !path.is_symlink()) {
            settings.push("allow_in_place_tablespaces=on".into());
        }
        let (user, database) = (to_hex(&wanted.user), to_hex(&wanted.database));
        let hex = |column: &str| format!("encode(namesend({column}), 'hex')");
        let (role, name, subscription) = (hex("rolname"), hex("datname"), hex("subname"));
        let survey = format!(
            "SELECT 'offcopy:user:' || {role} FROM pg_authid \
             ORDER BY rolcanlogin DESC, {role} = '{user}' DESC, rolsuper DESC, oid LIMIT 1\n\
             SELECT 'offcopy:database:' || {name} FROM pg_database ORDER BY datallowconn DESC, \
             {name} = '{database}' DESC, datname = 'postgres' DESC, datistemplate, oid LIMIT 1\n\
             SELECT 'offcopy:subscription:' || {name} || ':' || {subscription} \
             FROM pg_subscription JOIN pg_database d ON d.oid = subdbid\n"
        );
        // Nobody changes template0, but it can be dropped.
        let mut output = self.single("template0".as_ref(), &settings, survey.as_bytes());
        for database in ["template1", "postgres"] {
            if output.as_ref().is_err_and(|error| error.to_string().contains("FATAL:  database \""))
            {
                output = self.single(database.as_ref(), &settings, survey.as_bytes());
            }
        }

        let (mut user, mut database) = (None, None);
        let mut scripts = BTreeMap::<Vec<u8>, Vec<u8>>::new();
        let text = |hex| Some(String::from_utf8_lossy(&from_hex(hex)).into_owned());
        for value in output?.split("\"offcopy:").skip(1) {
            match value.split('"').next().unwrap_or_default().split(':').collect::<Vec<_>>()[..] {
                ["user", name] => user = text(name),
                ["database", name] => database = text(name),
                ["subscription", database, name] => {
                    scripts.entry(from_hex(database)).or_default().extend(detach(&from_hex(name)));
                }
                _ => bail!(Server, "the branch's catalogs gave an answer that makes no sense"),
            }
        }
        let Some((user, database)) = user.zip(database) else {
            bail!(Server, "the branch's catalogs could not be read");
        };
        for (database, script) in scripts {
            self.single(OsStr::from_bytes(&database), &settings, &script)?;
            outcome.note(
                "the branch's subscriptions are disabled, and cut off from their publishers".into(),
            );
        }
        if !files::list(&self.data.join("pg_twophase"))?.is_empty() {
            outcome.note("the branch has the source's prepared transactions, and their locks; see pg_prepared_xacts".into());
        }
        Ok(Login { user, database })
    }

    /// Runs a script of one statement a line, and returns what the server printed.
    fn single(&self, database: &OsStr, settings: &[String], script: &[u8]) -> Result<String> {
        let program = &self.bindir.join("postgres");
        let memory = || memfd_create("offcopy", MemfdFlags::CLOEXEC).map(File::from);
        let (mut input, mut output) = (memory().at("run", program)?, memory().at("run", program)?);
        input.write_all(script).and_then(|()| input.rewind()).at("run", program)?;
        let log = Log::open(self.log)?;
        let mut command = programs::postgres(self.bindir);
        command.arg("--single").arg("-D").arg(self.data);
        for setting in SETTINGS.iter().copied().chain(settings.iter().map(String::as_str)) {
            command.args(["-c", setting]);
        }
        command.arg("--").arg(database).stdin(input).stderr(log.writer()?);
        command.stdout(output.try_clone().at("run", program)?);
        let mut child = sys::detach(&mut command).spawn().at("run", program)?;
        let status = self.task.wait(|| child.try_wait().at("wait for", program));
        // In this mode it heeds no other signal while it replays.
        let status = status.inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))?;
        if !status.success() {
            return Err(log.failure("the branch did not recover", status));
        }
        let mut printed = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut printed)).at("run", program)?;
        Ok(String::from_utf8_lossy(&printed).into())
    }
}

/// The statements that detach a subscription. Its name keeps its bytes, in whatever encoding the
/// database has, and stays on one line.
fn detach(name: &[u8]) -> Vec<u8> {
    let mut quoted = b"U&\"".to_vec();
    for &byte in name {
        match byte {
            b'"' | b'\\' | ..0x20 => quoted.extend(format!("\\{byte:04X}").bytes()),
            _ => quoted.push(byte),
        }
    }
    let statement = |action: &str| {
        [b"ALTER SUBSCRIPTION ", &quoted[..], b"\" ", action.as_bytes(), b"\n"].concat()
    };
    ["DISABLE", "SET (slot_name = NONE)", NOWHERE].map(statement).concat()
}

fn to_hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn from_hex(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    (0..hex.len()).step_by(2).filter_map(byte).collect()
}
