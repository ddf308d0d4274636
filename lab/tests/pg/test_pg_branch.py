"""Sources in every state give a whole, independent and writable branch."""

import hashlib
import json
import os
import signal

import pytest

from labkit.postgres import BALANCED, OWNER, output, reserved_port, spawn, wait_until
from labkit.storage import used_bytes


def fingerprint(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: hashlib.md5(path.read_bytes()).digest() for path in files}


def test_a_running_cluster_and_its_branch_go_separate_ways(site, source, everywhere):
    done = site.pg("branch", source.data, site.root / "branch")
    uri = done.out.strip()
    assert done.out == f"postgresql:///postgres?host={site.root}/branch&port=5432&user=postgres\n"
    assert done.err == "" if site.shares else "has no reflinks" in done.err
    site.sql(uri, "INSERT INTO t VALUES (10)")
    source.sql("INSERT INTO t VALUES (100)")
    assert (site.sql(uri, "SELECT sum(n) FROM t"), source.sql("SELECT sum(n) FROM t")) == (
        "11",
        "101",
    )
    assert site.sql(uri, "SELECT timeline_id FROM pg_control_checkpoint()") == "2"
    assert site.sql(uri, "SHOW listen_addresses") == ""
    site.pg("drop", site.root / "branch")
    site.assert_no_trace(source)


@pytest.mark.parametrize("crashed", [False, True])
def test_a_stopped_cluster_is_only_read(site, source, crashed, everywhere):
    source.stop(crash=crashed)
    before = fingerprint(source.data)
    assert site.sql(site.branch(source), "UPDATE t SET n = n + 1 RETURNING n", "CHECKPOINT") == "2"
    assert fingerprint(source.data) == before


def test_blocks_are_shared_or_the_reason_is_given(site, source, everywhere):
    source.fill(2)
    source.sql("CHECKPOINT")
    arguments = ["branch", source.data, site.root / "branch", "--reflink=always", "--no-start"]
    if not site.shares:
        assert "has no reflinks" in site.refused(*arguments)
        site.assert_no_trace(source)
        return
    before = used_bytes(site.root)
    shared = site.json(*arguments)["bytes"]["shared"]
    assert shared > 50 << 20
    # The source and the branch each begin a new WAL segment.
    assert used_bytes(site.root) - before < (32 << 20) + shared / 10
    copied = site.json("branch", source.data, site.root / "copy", "--reflink=never", "--no-start")
    assert copied["bytes"]["shared"] == 0


def test_btrfs_shares_the_files_of_a_cluster_without_copy_on_write(site, mount, once):
    point = mount("btrfs")
    (point / "source").mkdir()
    output("chattr", "+C", point / "source")
    output("cp", "-aT", site.fresh, point / "source")
    flags = ["--reflink=always", "--no-start", "--bindir", site.build / "."]
    assert site.json("branch", point / "source", point / "branch", *flags)["bytes"]["shared"] > 0


def test_trap_14_a_standby_gives_all_that_it_has_replayed(site, source):
    standby = site.standby(source)
    source.sql("INSERT INTO t VALUES (2)")
    site.catch_up(standby, source)
    uri = site.branch(standby)
    assert site.sql(uri, "INSERT INTO t VALUES (4)", "SELECT sum(n) FROM t") == "7"
    assert source.sql("SELECT count(*) FROM pg_stat_replication") == "1"
    assert standby.sql("SELECT pg_is_in_recovery(), sum(n) FROM t") == "t|3"
    standby.stop()
    uri = site.branch(standby, name="of-stopped")
    assert site.sql(uri, "INSERT INTO t VALUES (8)", "SELECT sum(n) FROM t") == "11"


def test_trap_14_a_standby_that_is_promoted_meanwhile_is_an_error(site, source):
    standby = site.standby(source)
    with site.held(standby) as process:
        standby.sql("SELECT pg_promote()")
    assert "promoted" in site.finish(process, 1).err
    site.assert_no_trace(standby)


def test_a_standby_is_followed_across_its_upstreams_promotion(site, source):
    middle = site.standby(source, "middle")
    last = site.standby(source, "last")
    last.sql(f"ALTER SYSTEM SET primary_conninfo = '{middle.uri()}'", "SELECT pg_reload_conf()")
    wait_until(lambda: middle.sql("SELECT count(*) FROM pg_stat_replication") == "1")
    middle.sql("SELECT pg_promote()", "INSERT INTO t VALUES (2)")
    site.catch_up(last, middle)
    assert site.sql(site.branch(last), "SELECT sum(n) FROM t") == "3"


def test_a_base_backup_that_was_never_started_can_be_a_source(site, source):
    data = site.directory("backup")
    flags = ["--checkpoint=fast", "--no-sync", "-D", data, "-d", source.uri()]
    output(site.build / "pg_basebackup", *flags, user=OWNER)
    assert site.sql(site.branch(data, "--bindir", site.build / "."), "TABLE t") == "1"


def test_a_branch_can_be_branched(site, source):
    site.sql(site.branch(source), "INSERT INTO t VALUES (2)")
    running = site.branch(site.root / "branch", name="second")
    site.pg("stop", site.root / "branch")
    stopped = site.branch(site.root / "branch", name="third")
    site.pg("drop", site.root / "branch")
    assert [site.sql(uri, "SELECT sum(n) FROM t") for uri in (running, stopped)] == ["3", "3"]


def test_trap_9_wal_outlives_checkpoints(site):
    source = site.server(min_wal_size="32MB", max_wal_size="32MB").start()
    with site.held(source) as process:
        for number in range(5):
            source.sql(f"CREATE TABLE t{number} ()", "SELECT pg_switch_wal()", "CHECKPOINT")
    assert site.sql(site.finish(process).out.strip(), "SELECT count(*) FROM t4") == "0"


def test_trap_9_wal_that_the_source_would_not_keep_is_an_error(site):
    source = site.server(min_wal_size="32MB", max_slot_wal_keep_size="16MB").start()
    with site.held(source) as process:
        for number in range(5):
            source.sql(f"CREATE TABLE t{number} ()", "SELECT pg_switch_wal()", "CHECKPOINT")
    assert "max_slot_wal_keep_size" in site.finish(process, 1).err
    site.assert_no_trace(source)


def test_trap_10_a_stuck_archiver_is_not_waited_for(site):
    source = site.server(archive_mode="on", archive_command="false").start()
    assert site.sql(site.branch(source), "SHOW archive_mode") == "off"
    assert source.sql("SELECT archived_count FROM pg_stat_archiver") == "0"


def test_trap_11_the_sources_timeouts_do_not_end_the_backup(site, source):
    timeouts = "'statement_timeout', 'idle_session_timeout', 'transaction_timeout'"
    names = source.sql(f"SELECT name FROM pg_settings WHERE name IN ({timeouts})").split()
    source.sql("CREATE ROLE hasty SUPERUSER LOGIN")
    source.sql(*(f"ALTER ROLE hasty SET {name} = '2s'" for name in names))
    with site.held(source, "branch", source.data, site.root / "branch", "-Uhasty") as process:
        source.sql("SELECT pg_sleep(2.2)")
    assert site.finish(process).out.endswith("&user=hasty\n")


def test_trap_11_a_lost_connection_is_an_error(site, source):
    with site.held(source) as process:
        source.sql("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
        wait_until(lambda: source.sql("SELECT count(*) FROM pg_replication_slots") == "0")
    assert "terminating connection" in site.finish(process, 1).err
    site.assert_no_trace(source)


def test_trap_12_a_checkpoint_in_the_midst_of_the_copy_loses_nothing(site, source):
    source.fill(1)
    accounts = source.sql("SELECT pg_relation_filepath('pgbench_accounts')")
    with site.held(source, "branch", source.data, site.root / "branch", "-j2") as process:
        wait_until((site.root / "branch/staging" / accounts).exists)
        source.transact(200)
        source.sql("CHECKPOINT")
    uri = site.finish(process).out.strip()
    assert site.sql(uri, BALANCED, "SELECT count(*) FROM pgbench_history") == "t\n200"


def test_trap_13_files_and_databases_vanish_during_the_copy(site, source):
    source.sql("CREATE DATABASE doomed")
    oid = source.sql("SELECT oid FROM pg_database WHERE datname = 'doomed'")
    gate = f"base/{oid}/gate"
    (source.data / gate).touch()
    source.sql(*(f"CREATE TABLE t{n} (a text PRIMARY KEY)" for n in range(30)), database="doomed")
    arguments = ["branch", source.data, site.root / "branch", "-j1"]
    with site.held(source, *arguments, gate=gate) as process:
        source.sql("DROP DATABASE doomed", "TRUNCATE t", "CHECKPOINT")
    uri = site.finish(process).out.strip()
    left = "SELECT count(*) FROM pg_database WHERE datname = 'doomed'"
    assert site.sql(uri, left, "SELECT count(*) FROM t") == "0\n0"


def test_trap_15_unlogged_tables_are_empty_and_prepared_transactions_come_along(site):
    source = site.server(max_prepared_transactions=2).start()
    source.sql("CREATE UNLOGGED TABLE u AS SELECT 1", "CREATE TABLE t (n int)")
    source.sql("BEGIN", "INSERT INTO t VALUES (7)", "PREPARE TRANSACTION 'p'")
    done = site.pg("branch", source.data, site.root / "branch")
    assert "prepared transactions" in done.err
    statements = ["SELECT count(*) FROM u", "COMMIT PREPARED 'p'", "TABLE t"]
    assert site.sql(done.out.strip(), *statements) == "0\n7"
    assert source.sql("SELECT gid FROM pg_prepared_xacts") == "p"
    source.stop()
    assert site.sql(site.branch(source, name="of-stopped"), "TABLE u") == "1"


def test_trap_16_commits_wait_for_no_standby(site):
    uri = site.branch(site.server(synchronous_standby_names="absent").start())
    assert site.sql(uri, "SHOW synchronous_standby_names") == ""
    assert site.sql(uri, "CREATE TABLE t AS SELECT 1", "TABLE t") == "1"


def test_trap_17_limits_may_be_lower_than_the_sources(site):
    source = site.server(max_connections=150, work_mem="7MB").start()
    uri = site.branch(source, "--set", "max_connections=20", "-c", "app.motto=it's\\\n#")
    shown = site.sql(uri, "SHOW max_connections", "SHOW work_mem", "SHOW app.motto")
    assert shown == "20\n7MB\nit's\\\n#"


def test_trap_18_wal_level_minimal_needs_a_stopped_source(site):
    source = site.server(wal_level="minimal", max_wal_senders=0).start()
    source.sql("CREATE TABLE t AS SELECT 1")
    assert "stop it and branch it" in site.refused("branch", source.data, site.root / "branch")
    site.assert_no_trace(source)
    source.stop()
    assert site.sql(site.branch(source), "TABLE t") == "1"


def test_branches_queue_for_the_sources_last_slot(site, once):
    source = site.server(max_replication_slots=1).start()
    with site.held(source) as first:
        second = site.spawn("branch", source.data, site.root / "second")
        wait_until(lambda: "slots are in use" in (source.run / "log").read_text())
    assert [site.sql(site.finish(it).out.strip(), "SELECT 1") for it in (first, second)] == [
        "1"
    ] * 2
    source.sql("SELECT pg_create_physical_replication_slot('kept')")
    assert "max_replication_slots" in site.refused("branch", source.data, site.root / "third")


def test_a_port_takes_a_password(site, source, stack, once):
    source.sql("CREATE ROLE ann LOGIN PASSWORD 'sesame'")
    port = stack.enter_context(reserved_port())
    assert site.sql(site.branch(source, "--port", port), "SHOW listen_addresses") == "127.0.0.1"
    assert site.sql(f"postgresql://ann:sesame@127.0.0.1:{port}/postgres", "SELECT 1") == "1"
    with pytest.raises(RuntimeError, match="password"):
        site.sql(f"postgresql://postgres@127.0.0.1:{port}/postgres", "SELECT 1")


@pytest.mark.parametrize("name", ['it\'s "a" \\ é&b=%20#', "a,b", "long" * 30])
def test_any_directory_gives_a_uri_that_works(site, source, name, once):
    uri = site.branch(source, name=name)
    socket = site.sql(uri, "SHOW unix_socket_directories")
    site.pg("drop", site.root / name)
    assert not os.path.exists(socket.strip('"'))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_copy_leaves_nothing(site, source, number):
    with site.held(source) as process:
        process.send_signal(number)
    assert site.finish(process, -number).out == ""
    site.assert_no_trace(source)


@pytest.mark.parametrize("step", ["--single", "-D"])
def test_ctrl_c_ends_a_server_that_is_recovering_or_starting(site, source, step, once):
    bindir, arrived = site.directory("bin"), site.root / "bin/arrived"
    # The real server, which never gets done: it waits for a pipe, or for WAL.
    (bindir / "postgres").write_text(f"""#!/bin/sh
        if [ "$1" = {step} ]; then
            for word; do [ "$before" != -D ] || cd "$word"; before=$word; done
            case $1 in
            --single) rm global/pg_filenode.map; mkfifo global/pg_filenode.map ;;
            -D) touch standby.signal; echo hot_standby=off >>postgresql.conf ;;
            esac
            echo "$PWD/postmaster.pid" >{arrived}.new; mv {arrived}.new {arrived}
        fi
        exec {site.build / "postgres"} "$@"
    """)
    (bindir / "postgres").chmod(0o755)
    process = site.spawn("branch", source.data, site.root / "branch", "--bindir", bindir)
    wait_until(arrived.exists)
    lock = site.root / arrived.read_text().strip()
    wait_until(lambda: lock.exists() and len(lock.read_text().splitlines()) >= 7)
    memory = lock.read_text().splitlines()[6].split()
    process.send_signal(signal.SIGINT)
    site.finish(process, -signal.SIGINT)
    site.assert_no_trace(source)
    with open("/proc/sysvipc/shm") as segments:
        assert memory[1] not in [line.split()[1] for line in segments]


def test_what_kill_9_leaves_can_be_dropped_and_the_source_keeps_nothing(site, source, once):
    with site.held(source) as process:
        assert "another command" in site.refused("drop", site.root / "branch")
        process.kill()
        process.wait()
    wait_until(lambda: source.sql("SELECT count(*) FROM pg_replication_slots") == "0")
    assert site.json("list", site.root)["branches"][0]["state"] == "incomplete"
    assert "reset it or drop it" in site.refused("start", site.root / "branch")
    site.pg("drop", site.root / "branch")
    assert not (site.root / "branch").exists()


def test_a_failure_to_start_shows_the_log(site, source, stack):
    arguments = ["branch", source.data, site.root / "branch"]
    complaint = site.refused(*arguments, "--set", "shared_preload_libraries=absent")
    assert 'could not access file "absent"' in complaint
    site.assert_no_trace(source)
    port = stack.enter_context(reserved_port())
    site.branch(source, "--port", port, name="first")
    report = json.loads(site.pg(*arguments, "--port", port, "--json", status=1).out)
    assert [error["kind"] for error in report["errors"]] == ["server"]
    assert "could not bind" in report["errors"][0]["message"]
    site.assert_no_trace(source)


def test_a_full_disk_leaves_nothing(site, source, mount, once):
    small = mount("tmpfs", "8M")
    assert "No space left" in site.refused("branch", source.data, small / "branch")
    assert list(small.iterdir()) == []
    site.assert_no_trace(source)


def test_a_source_that_is_started_meanwhile_is_an_error(site, source, once):
    source.stop()
    with site.held(source) as process:
        source.start()
    assert "while it was being copied" in site.finish(process, 1).err
    site.assert_no_trace(source)


def test_branches_under_writes_ddl_and_vacuum_are_sound(site, source, stack, everywhere):
    """PG_BRANCHES and PG_SCALE make a campaign of it."""
    source.fill(int(os.environ.get("PG_SCALE", 1)))
    source.sql("CREATE EXTENSION amcheck")
    churn = site.root / "churn.sql"
    churn.write_text("""
        CREATE TABLE c AS SELECT n, repeat('x', 100) AS pad FROM generate_series(1, 3000) AS n;
        CREATE INDEX ON c (n);
        DELETE FROM c WHERE n > 100;
        VACUUM c;
        VACUUM FULL c;
        TRUNCATE c;
        DROP TABLE c;
        VACUUM pgbench_tellers, pgbench_branches, pg_class;
        VACUUM FULL pg_type;
    """)
    pgbench = [site.build / "pgbench", "--no-vacuum", "--time=3600", source.uri()]
    loads = [spawn(*pgbench, "--client=2"), spawn(*pgbench, "--file", churn)]
    for load in loads:
        stack.callback(load.kill)
    seen = 0
    for _ in range(int(os.environ.get("PG_BRANCHES", 2))):
        history = "SELECT count(*) FROM pgbench_history"
        wait_until(lambda: int(source.sql(history)) > seen + 20)  # noqa: B023
        committed = int(source.sql(history))
        uri = site.branch(source)
        seen = int(site.sql(uri, history))
        assert seen >= committed and site.sql(uri, BALANCED) == "t"
        if site.build.major > 13:
            output(site.build / "pg_amcheck", "--heapallindexed", uri)
        else:
            btrees = "pg_class c JOIN pg_am a ON a.oid = relam WHERE amname = 'btree'"
            site.sql(uri, f"SELECT bt_index_check(c.oid, true) FROM {btrees}")
        site.pg("stop", site.root / "branch")
        output(site.build / "pg_checksums", "--check", site.root / "branch/data", user=OWNER)
        site.pg("drop", site.root / "branch")
    assert [load.poll() for load in loads] == [None, None]
    log = (source.run / "log").read_text()
    assert "ERROR" not in log and "FATAL" not in log
