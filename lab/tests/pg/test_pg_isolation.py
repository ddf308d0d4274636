"""Nothing that a branch does reaches its source or the source's surroundings."""

import pytest

from labkit.postgres import OWNER, output, owned_directory, wait_until


def links(directory):
    return [path.resolve() for path in directory.rglob("*") if path.is_symlink()]


def make_tablespace(source, location):
    source.sql(
        f"CREATE TABLESPACE far LOCATION '{location}'",
        "CREATE TABLE far TABLESPACE far AS SELECT 5 AS n",
    )


def assert_tablespace_is_its_own(site, source, uri, within):
    assert [link.is_relative_to(within) for link in links(site.root / "branch")] == [True]
    assert site.sql(uri, "TABLE far", "DROP TABLE far", "CHECKPOINT", "DROP TABLESPACE far") == "5"
    source.stop()
    assert source.start().sql("TABLE far") == "5"


def test_trap_1_a_tablespace_that_is_made_during_the_copy(site, source):
    with site.held(source) as process:
        make_tablespace(source, site.directory("far"))
    uri = site.finish(process).out.strip()
    assert_tablespace_is_its_own(site, source, uri, site.root / "branch")


def test_trap_1_a_tablespace_that_is_made_and_dropped_during_the_copy(site, source):
    location = site.directory("far")
    with site.held(source) as process:
        make_tablespace(source, location)
        source.sql("DROP TABLE far", "DROP TABLESPACE far")
        untouched = location.stat().st_mtime_ns
    site.finish(process)
    assert location.stat().st_mtime_ns == untouched


def test_trap_1_a_tablespace_that_a_standby_or_a_crashed_source_would_replay(site, source):
    standby = site.standby(source)
    source.sql("CHECKPOINT")
    # Both servers are on this machine, so the standby has to replay it after the primary is gone.
    standby.sql("SELECT pg_wal_replay_pause()")
    location = site.directory("far")
    source.sql(f"CREATE TABLESPACE far LOCATION '{location}'")
    end = source.sql("SELECT pg_current_wal_flush_lsn()")
    wait_until(lambda: standby.sql(f"SELECT pg_last_wal_receive_lsn() >= '{end}'") == "t")
    source.stop(crash=True)
    assert "run CHECKPOINT" in site.refused("branch", source.data, site.root / "branch")
    standby.sql("SELECT pg_wal_replay_resume()")
    wait_until(lambda: standby.sql(f"SELECT pg_last_wal_replay_lsn() >= '{end}'") == "t")
    assert "CHECKPOINT on the primary" in site.refused("branch", standby.data, site.root / "branch")
    site.assert_no_trace(standby)


def test_trap_2_subscriptions_are_cut_off(site, source):
    publisher = site.server("publisher", wal_level="logical").start()
    publisher.sql("CREATE TABLE s (n int)", "CREATE PUBLICATION p FOR TABLE s")
    database, name = "odd db", '"odd ""sub"" \\\n é"'
    source.sql(f'CREATE DATABASE "{database}"')
    subscribe = f"CREATE SUBSCRIPTION {name} CONNECTION '{publisher.uri()}' PUBLICATION p"
    source.sql("CREATE TABLE s (n int)", subscribe + " WITH (slot_name = s)", database=database)
    is_synced = "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel"
    wait_until(lambda: source.sql(is_synced, database=database) == "t")

    # Even with workers allowed, and with the publisher's slot free for the taking.
    uri = site.branch(source, "-d", database, "--set", "max_logical_replication_workers=4")
    source.stop()
    publisher.sql("INSERT INTO s SELECT generate_series(1, 100)")
    state = "SELECT subenabled, subslotname IS NULL, subconninfo ~ 'publisher' FROM pg_subscription"
    assert site.sql(uri, state, "SELECT count(*) FROM s") == "f|t|f\n0"
    site.sql(uri, f"DROP SUBSCRIPTION {name}")
    assert publisher.sql("SELECT slot_name FROM pg_replication_slots") == "s"
    source.start()
    wait_until(lambda: source.sql("SELECT count(*) FROM s", database=database) == "100")


def test_trap_3_a_database_that_is_copied_during_the_copy(site, source):
    source.sql("CREATE DATABASE first")
    source.sql("CREATE TABLE t AS SELECT 1 AS n", database="first")
    strategy = " STRATEGY FILE_COPY" if site.build.major >= 15 else ""
    with site.held(source) as process:
        source.sql("CREATE DATABASE second TEMPLATE first" + strategy)
        source.sql("INSERT INTO t VALUES (2)", "CHECKPOINT", database="first")
        created = source.sql("SELECT pg_current_wal_lsn()")
    uri = site.finish(process).out.strip().replace("///postgres", "///second")
    assert site.sql(uri, "SELECT count(*) FROM t") == "1"
    # Whether replay would have gone wrong depends on the order of the copy, so it must not happen.
    replayed_from = (site.root / "branch/data/backup_label.old").read_text().split()[3]
    assert source.sql(f"SELECT '{replayed_from}'::pg_lsn >= '{created}'") == "t"


def test_trap_3_a_database_copy_that_a_stopped_standby_would_replay_is_pointed_out(site, source):
    standby = site.standby(source)
    source.sql("CREATE DATABASE second" + (" STRATEGY FILE_COPY" if site.build.major >= 15 else ""))
    site.catch_up(standby, source)
    standby.stop(crash=True)
    assert "later changes" in site.pg("branch", standby.data, site.root / "branch").err


@pytest.mark.parametrize("running", [True, False])
def test_trap_4_tablespaces_are_the_branchs_own(site, source, running, everywhere):
    make_tablespace(source, site.directory("far"))
    if not running:
        source.stop()
    assert_tablespace_is_its_own(site, source, site.branch(source), site.root / "branch")


def test_trap_4_a_tablespace_on_another_filesystem(site, mount, source):
    other = owned_directory(mount("xfs") / "postgres")
    make_tablespace(source, owned_directory(other / "far"))
    arguments = ["branch", source.data, site.root / "branch"]
    assert "--tablespace-dir" in site.pg(*arguments, "--no-start").err
    site.pg("drop", site.root / "branch")
    if site.shares:
        assert "--tablespace-dir" in site.refused(*arguments, "--reflink=always")
    uri = site.branch(source, "--tablespace-dir", other)
    site.pg("reset", site.root / "branch")
    (own,) = set(other.iterdir()) - {other / "far"}
    assert_tablespace_is_its_own(site, source, uri, own)
    site.pg("drop", site.root / "branch")
    assert list(other.iterdir()) == [other / "far"]


def test_trap_4_a_tablespace_inside_the_data_directory(site, source):
    make_tablespace(source, owned_directory(source.data / "inner"))
    uri = site.branch(source)
    assert list((site.root / "branch/data/inner").iterdir()) == []
    assert_tablespace_is_its_own(site, source, uri, site.root / "branch")


def test_trap_5_a_linked_pg_wal_becomes_a_directory(site, everywhere):
    source = site.server()
    (source.data / "pg_wal").rename(site.root / "wal")
    (source.data / "pg_wal").symlink_to(site.root / "wal")
    source.start().sql("CREATE TABLE t AS SELECT 1")
    assert site.sql(site.branch(source), "TABLE t", "CHECKPOINT") == "1"
    assert links(site.root / "branch") == []
    assert list((site.root / "wal").glob("00000002*")) == []
    assert "inside the source" in site.refused("branch", source.data, site.root / "wal/branch")


@pytest.mark.parametrize("running", [True, False])
def test_trap_6_configuration_outside_the_data_directory(site, running):
    source, etc = site.server(), site.directory("etc")
    for name in ["postgresql.conf", "pg_hba.conf", "pg_ident.conf"]:
        (source.data / name).rename(etc / name)
    (owned_directory(etc / "conf.d") / "more.conf").write_text("work_mem = 9MB\r\n")
    with (etc / "postgresql.conf").open("a") as file:
        file.write(f"""data_directory = '{source.data}'
            hba_file = '{etc}/pg_hba.conf'
            ident_file = '{etc}/pg_ident.conf'
            external_pid_file = '{etc}/pid'
            include_dir = 'conf.d'
        """)
    source.start(f"--config_file={etc}/postgresql.conf", "--temp_buffers=11MB")
    if not running:
        source.stop()
    before = {path: path.stat().st_mtime_ns for path in etc.rglob("*")}
    for name, path in [("by-data", source.data), ("by-configuration", etc)]:
        uri = site.branch(path, name=name)
        shown = site.sql(uri, "SHOW data_directory", "SHOW work_mem", "SHOW temp_buffers")
        assert shown.split() == [f"{site.root}/{name}/data", "9MB", "11MB"]
        assert site.sql(uri, f"SELECT name FROM pg_settings WHERE setting ~ '{etc}'") == ""
    assert {path: path.stat().st_mtime_ns for path in etc.rglob("*")} == before


def test_trap_7_archive_logs_slots_and_commands_are_not_inherited(site):
    outside = site.directory("outside")
    source = site.server(
        archive_mode="on",
        archive_command=f"cp %p {outside}/%f",
        restore_command=f"touch {outside}/restored; false",
        recovery_end_command=f"touch {outside}/ended",
        logging_collector="on",
        log_directory=outside,
    ).start()
    source.sql(
        f"ALTER SYSTEM SET primary_conninfo = 'host={outside}'",
        f"ALTER SYSTEM SET archive_cleanup_command = 'touch {outside}/cleaned'",
        "SELECT pg_reload_conf()",
        "SELECT pg_create_physical_replication_slot('kept', true)",
    )
    uri = site.branch(source)
    site.sql(uri, "CREATE TABLE t ()", "SELECT pg_switch_wal()", "CHECKPOINT")
    assert site.sql(uri, f"SELECT name FROM pg_settings WHERE setting ~ '{outside}'") == ""
    assert site.sql(uri, "SELECT count(*) FROM pg_replication_slots") == "0"
    site.pg("stop", site.root / "branch")
    names = [path.name for path in outside.iterdir()]
    assert [name for name in names if not name.startswith(("00000001", "postgresql-"))] == []
    for setting in ["archive_mode=on", "Primary_Conninfo=x", "data_directory=/", "include=x"]:
        arguments = ["branch", source.data, outside / "b", "-c", setting]
        assert "cannot be set" in site.refused(*arguments, status=2)


def test_trap_8_preloaded_libraries_are_a_choice(site):
    source = site.server(shared_preload_libraries="pg_stat_statements").start()
    done = site.pg("branch", source.data, site.root / "branch")
    assert "pg_stat_statements" in done.err and "--preload" in done.err
    assert site.sql(done.out.strip(), "SHOW shared_preload_libraries") == ""
    uri = site.branch(source, "--preload", name="loaded")
    assert site.sql(uri, "SHOW shared_preload_libraries") == "pg_stat_statements"


def test_no_branch_is_made_inside_a_cluster_or_over_files(site, source, once):
    site.branch(source, "--no-start", name="first")
    (site.directory("full") / "file").touch()
    (site.root / "link").symlink_to(source.data)
    for place, why in [
        (source.data, "inside the source"),
        (source.data / "base/new", "inside the source"),
        (site.root / "link/new", "inside the source"),
        (site.root / "first/new", "inside the branch"),
        (site.root / "first", "a branch already"),
        (site.root / "full", "not empty"),
        (site.root, "another user"),
        (site.root / "absent/new", "No such file"),
    ]:
        assert why in site.refused("branch", source.data, place)
    assert site.root.owner() == "root" and (site.root / "full/file").exists()
    assert "not a PostgreSQL data" in site.refused("branch", site.root / "full", site.root / "new")


def test_a_server_that_is_not_the_sources_is_refused(site, source, once):
    twin = site.branch(source, name="twin")
    complaint = site.refused("branch", source.data, site.root / "branch", "-d", twin)
    assert "is not the one of" in complaint
    # A test run's variables name its branch, and the source's own files come first.
    site.sql(twin, "DROP TABLE t")
    assert site.sql(site.branch(source, PGHOST=site.root / "twin", PGPORT=5432), "TABLE t") == "1"


def test_a_plain_copy_of_a_running_cluster_is_not_taken_for_a_stopped_one(site, source, once):
    output("cp", "-a", source.data, site.root / "copy")
    assert "postmaster.pid" in site.refused("branch", site.root / "copy", site.root / "branch")
    assert (site.root / "copy").owner() == OWNER


def test_no_branch_is_made_where_a_link_of_the_sources_leads(site, once):
    source = site.server()
    (source.data / "base").rename(site.root / "big")
    (source.data / "base").symlink_to(site.root / "big")
    untouched = (site.root / "big").stat().st_mtime_ns
    assert "inside the source" in site.refused("branch", source.data, site.root / "big/branch")
    assert (site.root / "big").stat().st_mtime_ns == untouched


def test_files_that_the_server_has_moved_away_from_are_pointed_out(site, once):
    moved = site.server("moved")
    left = site.server(data_directory=moved.data)
    done = site.pg("branch", left.data, site.root / "branch", "--bindir", site.build / ".")
    assert f'data_directory "{moved.data}"' in done.err
