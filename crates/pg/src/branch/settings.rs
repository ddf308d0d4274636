//! A branch's configuration. It is written afresh, and takes from the source only the settings on
//! a list, so that no setting, known or not, can point it at the source's surroundings.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::cluster::config::{self, Settings, is_name_character, line};
use crate::error::{Result, bail};
use crate::files;
use crate::task::Outcome;

/// Settings that change how queries behave or are planned, and limits that the data may rely on.
/// `shared_buffers` is left out so that branches do not take the source's memory. A `*` at the end
/// stands for anything.
const INHERITED: &str = "array_nulls autovacuum autovacuum_analyze_* autovacuum_freeze_max_age \
    autovacuum_multixact_freeze_max_age autovacuum_naptime autovacuum_vacuum_* backslash_quote \
    bytea_output check_function_bodies checkpoint_completion_target checkpoint_timeout \
    client_min_messages compute_query_id constraint_exclusion cpu_* cursor_tuple_fraction \
    datestyle deadlock_timeout default_statistics_target default_table_access_method \
    default_tablespace default_text_search_config default_toast_compression \
    default_transaction_deferrable default_transaction_isolation dynamic_library_path \
    effective_cache_size effective_io_concurrency enable_* escape_string_warning \
    extension_control_path extra_float_digits file_copy_method from_collapse_limit fsync \
    full_page_writes geqo* gin_* hash_mem_multiplier idle_in_transaction_session_timeout \
    intervalstyle jit jit_above_cost jit_inline_above_cost jit_optimize_above_cost \
    join_collapse_limit lc_* lo_compat_privileges lock_timeout log_timezone maintenance_work_mem \
    max_active_replication_origins max_connections max_locks_per_transaction max_parallel_* \
    max_pred_locks_* max_prepared_transactions max_replication_slots max_stack_depth \
    max_wal_senders max_wal_size max_worker_processes min_parallel_* parallel_* \
    password_encryption plan_cache_mode quote_all_identifiers random_page_cost \
    recursive_worktable_factor row_security search_path seq_page_cost \
    standard_conforming_strings statement_timeout synchronous_commit temp_buffers \
    temp_file_limit temp_tablespaces timezone timezone_abbreviations track_* \
    transaction_timeout transform_null_equals vacuum_* wal_compression wal_level wal_log_hints \
    work_mem xmlbinary xmloption";

const PRELOADS: &str = "shared_preload_libraries session_preload_libraries local_preload_libraries";

/// What not even the user may set, because the branch's isolation or its management rests on it.
const RESERVED: &str = "archive_* config_file data_directory external_pid_file hba_file \
    ident_file include* listen_addresses port primary_* promote_trigger_file recovery_end_command \
    recovery_target* restore_command unix_socket_*";

const ADDRESS_FILE: &str = "offcopy.conf";

const ACCESS_RULES: &str = "\
# Only the owner can reach the socket. Others can reach a port, so that takes a password; md5 also
# stands for SCRAM.
local all         all     trust
local replication all     trust
host  all         all all md5
";

fn is_among(patterns: &str, name: &str) -> bool {
    patterns.split_whitespace().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == pattern,
    })
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

/// Refuses a setting that the user may not change.
pub(super) fn check(name: &str) -> Result<()> {
    if !is_name(name) {
        bail!(Invalid, "{name:?} is not the name of a setting");
    } else if is_among(RESERVED, &name.to_ascii_lowercase()) {
        bail!(Invalid, "{name} cannot be set: it keeps the branch apart from its source");
    }
    Ok(())
}

/// A branch's settings: those that it inherits from `source`, and the user's `overrides`.
pub(super) fn choose(
    source: &Settings,
    overrides: &Settings,
    preload: bool,
    outcome: &mut Outcome,
) -> Settings {
    // A name with a dot is an application's, or does nothing unless its extension is loaded.
    let is_inherited = |name: &str| {
        is_among(INHERITED, name) || name.contains('.') || preload && is_among(PRELOADS, name)
    };
    let mut chosen = source.clone();
    chosen.retain(|name, _| is_name(name) && is_inherited(name));
    chosen.insert("max_logical_replication_workers".into(), "0".into());
    chosen.extend(overrides.clone());
    for (name, value) in source {
        if is_among(PRELOADS, name) && !value.is_empty() && !chosen.contains_key(name) {
            outcome.note(format!(
                "the branch does not load the source's {name} ({value}) without --preload"
            ));
        }
    }
    chosen
}

pub(super) fn write(data: &Path, settings: &Settings) -> Result<()> {
    let mut text = String::from("# Written by offcopy. A reset writes it again.\n");
    text.extend(settings.iter().map(|(name, value)| line(name, value)));
    text += &line("include", ADDRESS_FILE);
    write_access_rules(data)?;
    files::write(&data.join("pg_ident.conf"), "")?;
    files::write(&data.join("postgresql.auto.conf"), "")?;
    files::write(&data.join("postgresql.conf"), &text)
}

pub(super) fn write_access_rules(data: &Path) -> Result<()> {
    files::write(&data.join("pg_hba.conf"), ACCESS_RULES)
}

/// Writes where the server listens, which changes when the branch is moved.
pub(super) fn write_address(
    data: &Path,
    socket: &Path,
    listen: Option<IpAddr>,
    port: u16,
) -> Result<()> {
    let socket = format!("\"{}\"", files::as_text(socket)?.replace('"', "\"\""));
    let lines = [
        "# Written by offcopy at every start.\n".into(),
        line("listen_addresses", &listen.map(|address| address.to_string()).unwrap_or_default()),
        line("port", &port.to_string()),
        line("unix_socket_directories", &socket),
        line("unix_socket_permissions", "0700"),
    ];
    files::write(&data.join(ADDRESS_FILE), &lines.concat())
}

/// The socket directory that [`write_address`] last wrote.
pub(super) fn last_socket_directory(data: &Path) -> Option<PathBuf> {
    let quoted = config::value_in(&data.join(ADDRESS_FILE), "unix_socket_directories")?;
    Some(quoted.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\"").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_reserved_is_inherited() {
        for pattern in RESERVED.split_whitespace() {
            assert!(!is_among(INHERITED, pattern.trim_end_matches('*')), "{pattern}");
            assert!(check(&pattern.replace('*', "x").to_uppercase()).is_err(), "{pattern}");
        }
        assert!(check("a = 1\narchive_mode").is_err());
    }

    #[test]
    fn libraries_are_loaded_only_on_request() {
        let names = ["shared_preload_libraries", "work_mem", "app.key", "a_future_command"];
        let source = names.map(|name| (name.into(), "x".into())).into();
        let chosen = |preload| {
            let mut outcome = Outcome::default();
            let chosen = choose(&source, &Settings::new(), preload, &mut outcome);
            (names.map(|name| chosen.contains_key(name)), outcome.notes.len())
        };
        assert_eq!(chosen(false), ([false, true, true, false], 1));
        assert_eq!(chosen(true), ([true, true, true, false], 0));
    }
}
