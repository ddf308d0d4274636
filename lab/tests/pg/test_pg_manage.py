"""list, start, stop, reset and drop."""

import json
import os
import signal

import pytest

from labkit.postgres import output, reserved_port, wait_until


def states(site):
    listed = site.json("list", site.root)["branches"]
    return {os.path.basename(branch["path"]): branch["state"] for branch in listed}


def test_branches_are_listed_started_and_stopped(site, source, stack):
    assert "no branches" in site.pg("list", site.root).err
    running, stopped = site.branch(source, name="a"), site.branch(source, "--no-start", name="b")
    assert states(site) == {"a": "running", "b": "stopped"}
    assert site.processes(site.root / "b") == []
    rows = [line.split() for line in site.pg("list", site.root).out.splitlines()]
    assert rows[1][:3] == [str(site.root / "a"), "running", str(site.build.major)]
    assert [row[-1] for row in rows] == ["URI", running, stopped]

    for _ in range(2):
        site.pg("stop", site.root / "a")
        assert site.pg("start", site.root / "b").out.strip() == stopped
    assert states(site) == {"a": "stopped", "b": "running"}
    port = stack.enter_context(reserved_port())
    assert "stop it" in site.refused("start", site.root / "b", "--port", port)
    uri = site.pg("start", site.root / "a", "--port", port).out.strip()
    assert site.sql(uri, "SHOW port") == str(port)
    site.pg("drop", site.root / "a", site.root / "b")
    site.pg("drop", "--if-exists", site.root / "a")
    assert states(site) == {}


def test_a_reset_takes_the_source_as_it_is_now(site, source, everywhere):
    uri = site.branch(source, "--set", "work_mem=5MB")
    site.sql(uri, "DROP TABLE t")
    source.sql("INSERT INTO t VALUES (2)")
    assert site.pg("reset", site.root / "branch").out.strip() == uri
    assert site.sql(uri, "SELECT sum(n) FROM t", "SHOW work_mem") == "3\n5MB"
    site.pg("stop", site.root / "branch")
    site.pg("reset", site.root / "branch")
    assert states(site) == {"branch": "stopped"}


def test_a_reset_that_fails_or_is_interrupted_keeps_the_data(site, source, once):
    uri = site.branch(source)
    site.sql(uri, "INSERT INTO t VALUES (2)")
    assert "absent" in site.refused("reset", site.root / "branch", "-U", "absent")
    with site.held(source, "reset", site.root / "branch") as process:
        process.send_signal(signal.SIGINT)
    site.finish(process, -signal.SIGINT)
    assert site.sql(uri, "SELECT sum(n) FROM t") == "3"
    assert not (site.root / "branch/staging").exists()


def test_a_branch_survives_a_crash_and_a_move(site, source, once):
    source.sql(f"CREATE TABLESPACE far LOCATION '{site.directory('far')}'")
    site.sql(site.branch(source), "CREATE TABLE far TABLESPACE far AS SELECT 5")
    server = (site.root / "branch/data/postmaster.pid").read_text().split()[0]
    os.kill(int(server), signal.SIGQUIT)
    wait_until(lambda: not site.processes(site.root / "branch"))
    (site.root / "branch").rename(site.root / "moved")
    assert site.sql(site.pg("start", site.root / "moved").out.strip(), "TABLE far") == "5"


@pytest.mark.parametrize("action", ["start", "stop", "reset", "drop"])
def test_only_directories_that_offcopy_made_are_acted_on(site, source, action, once):
    site.branch(source, "--no-start")
    output("cp", "-a", site.root / "branch", site.root / "copy")
    assert "is a copy of a branch" in site.refused(action, site.root / "copy")
    for directory in [source.data, site.root, site.root / "branch/data"]:
        assert "not a branch that offcopy made" in site.refused(action, directory)
    (site.root / "branch/data").rename(site.root / "away")
    (site.root / "branch/data").symlink_to(source.data)
    assert "is a link" in site.refused(action, site.root / "branch")
    assert source.sql("TABLE t") == "1"


def test_a_stale_lock_file_gets_no_process_signalled(site, source, once):
    site.branch(source, "--no-start")
    output("cp", "-a", source.data / "postmaster.pid", site.root / "branch/data")
    assert states(site) == {"branch": "stopped"}
    site.pg("stop", site.root / "branch")
    site.pg("drop", site.root / "branch")
    assert source.sql("TABLE t") == "1"


def test_a_record_that_an_editor_saved_is_read_and_a_newer_one_is_refused(site, source, once):
    site.branch(source, "--no-start")
    record = site.root / "branch/offcopy-branch.json"
    text = record.read_text()
    record.write_text(json.dumps(json.loads(text) | {"format": 3}))
    assert "newer offcopy" in site.refused("drop", site.root / "branch")
    record.write_text(text[:40])
    assert "damaged" in site.refused("drop", site.root / "branch")
    record.write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert states(site) == {"branch": "stopped"}


def test_programs_of_another_version_are_refused(site, source, once):
    bindir = site.directory("bin")
    arguments = ["branch", source.data, site.root / "branch", "--bindir", bindir]
    assert "No such file" in site.refused(*arguments)
    (bindir / "postgres").write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 12.1'\n")
    (bindir / "postgres").chmod(0o755)
    assert "has PostgreSQL 12" in site.refused(*arguments)
    site.assert_no_trace(source)


def test_drop_leaves_what_offcopy_did_not_make(site, source, once):
    source.sql(f"CREATE TABLESPACE far LOCATION '{site.directory('far')}'")
    uri, branch = site.branch(source), site.root / "branch"
    # Even a tablespace of the source's may have been put there since.
    source.sql(
        f"CREATE TABLESPACE near LOCATION '{site.directory('branch/near')}'",
        "CREATE TABLE near TABLESPACE near AS SELECT 5",
    )
    for name in ["dump.sql", "tablespaces/notes"]:
        (branch / name).write_text("mine")
    assert site.pg("reset", branch).out.strip() == uri
    assert "dump.sql" in site.pg("drop", branch).err
    assert sorted(os.listdir(branch)) == ["dump.sql", "near", "tablespaces"]
    assert os.listdir(branch / "tablespaces") == ["notes"]
    source.stop()
    assert source.start().sql("TABLE near") == "5"


def test_a_reset_keeps_the_uri_whatever_it_logs_in_as(site, source, once):
    source.sql("CREATE DATABASE shop", "CREATE ROLE ann SUPERUSER LOGIN")
    uri = site.branch(source, PGDATABASE="shop", PGUSER="ann")
    assert uri.startswith("postgresql:///shop?") and uri.endswith("user=ann")
    assert site.pg("reset", site.root / "branch").out.strip() == uri


def test_json_and_misuse_are_those_of_the_other_commands(site, source, once):
    arguments = ["branch", source.data, site.root / "branch"]
    with site.held(source, *arguments, "--json") as process:
        process.send_signal(signal.SIGINT)
    report = json.loads(site.finish(process, -signal.SIGINT).out)
    assert (report["stopped"]["reason"], report["errors"]) == ("interrupted", [])
    listed = site.json("list", site.root / "absent", status=1)
    assert listed["error_count"] == 1
    assert {"operation", "path", "errno", "message"} <= listed["errors"][0].keys()
    # To psql, -p is the port of the server that -d and -U are for.
    for flags in [("-d", "port=x"), ("--set", "a b=c"), ("-p", source.port)]:
        site.refused(*arguments, *flags, status=2)
