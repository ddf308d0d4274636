"""Storage that makes inode numbers up, shows one directory twice, or loses a rename's reply."""

import json
import os
import shutil
from pathlib import Path

import pytest

from labkit import storage
from labkit.postgres import OWNER, output, owned_directory


@pytest.fixture(scope="session")
def oddfs(depot):
    flags = output("pkg-config", "--cflags", "--libs", "fuse3").split()
    output("cc", "-O1", Path(__file__).with_name("oddfs.c"), "-o", depot / "oddfs", *flags)
    return depot / "oddfs"


@pytest.fixture
def odd(site, oddfs, once):
    """A view of `site.root/back`. Writing to `site.root/quirk` changes how it behaves."""
    point, back, quirk = site.root / "odd", site.directory("back"), site.root / "quirk"
    quirk.write_text("")
    command = ["env", f"BACK={back}", f"QUIRK_FILE={quirk}", oddfs, "-oallow_other", point]
    site.stack.enter_context(storage.mounted(point, *command))
    site.stack.callback(site.drop_all, point)
    return point


def second_mount(site, directory, kind="bindfs"):
    point = site.root / f"view-of-{directory.name}"
    program = ["bindfs"] if kind == "bindfs" else ["mount", "--bind"]
    return site.stack.enter_context(storage.mounted(point, *program, directory, point))


def tree(directory):
    return sorted(directory.rglob("*"))


@pytest.mark.parametrize("kind", ["bindfs", "bind"])
def test_no_branch_is_made_in_a_second_mount_of_part_of_the_source(site, source, kind, once):
    source.sql(f"CREATE TABLESPACE far LOCATION '{site.directory('far')}'")
    source.stop()
    (tablespace,) = (site.root / "far").iterdir()
    for part in [source.data / "base", source.data / "pg_wal/archive_status", tablespace]:
        view, before = second_mount(site, part, kind), tree(part)
        assert "inside the source" in site.refused("branch", source.data, view / "branch")
        flags = ["--tablespace-dir", view]
        assert "inside the source" in site.refused("branch", source.data, site.root / "b", *flags)
        assert tree(part) == before


def test_a_reset_does_not_remove_a_source_that_is_its_own_staging_directory(site, source, once):
    site.branch(source, "--no-start")
    source.stop()
    staging = source.data.rename(site.root / "branch/staging")
    source.data.symlink_to(second_mount(site, staging))
    assert "its own source" in site.refused("reset", site.root / "branch")
    assert (staging / "PG_VERSION").exists()


@pytest.mark.parametrize("released", [False, True])
def test_a_snapshot_with_the_same_numbers_is_not_taken_for_the_branch(
    site, source, mount, released, once
):
    """Dropping it would remove the original's tablespaces."""
    far, point = owned_directory(mount("xfs") / "own"), mount("btrfs")
    source.sql(f"CREATE TABLESPACE far LOCATION '{owned_directory(far / 'far')}'")
    source.sql("CREATE TABLE far TABLESPACE far AS SELECT 5")
    output("btrfs", "subvolume", "create", point / "live")
    branch, copy = point / "live/branch", point / "snapshot/branch"
    site.stack.callback(site.drop_all, point / "live")
    site.pg("branch", source.data, branch, "--tablespace-dir", far, "--no-start", "--expire=0s")
    if released:
        record = json.loads((branch / "offcopy-branch.json").read_text())
        del record["path"]
        (branch / "offcopy-branch.json").write_text(json.dumps(record))
    output("btrfs", "subvolume", "snapshot", point / "live", point / "snapshot")
    assert copy.stat().st_ino == branch.stat().st_ino
    for action in ["drop", "prune", "reset", "start"]:
        assert "copy of a branch" in site.refused(action, copy)
    branch.rename(point / "live/away")
    assert "move it back" in site.refused("drop", copy)
    (point / "live/away").rename(branch)
    assert site.sql(site.pg("start", branch).out.strip(), "TABLE far") == "5"


def test_a_server_is_not_stopped_for_having_the_same_inode_number(site, source, odd):
    (site.root / "quirk").write_text("sameinode")
    first = site.pg("branch", source.data, odd / "a").out.strip()
    site.pg("branch", source.data, odd / "b", "--no-start")
    assert (odd / "a/data").stat().st_ino == (odd / "b/data").stat().st_ino
    site.pg("drop", odd / "b")
    assert site.sql(first, "TABLE t") == "1"


def test_a_branch_whose_inode_number_has_changed_is_still_dropped(site, source, odd):
    site.pg("branch", source.data, odd / "branch", "--no-start")
    before = (odd / "branch").stat().st_ino
    (site.root / "quirk").write_text("renumber")
    assert (odd / "branch").stat().st_ino != before
    site.pg("drop", odd / "branch")
    assert os.listdir(odd) == []


def test_a_run_is_not_pruned_through_a_mount_that_does_not_see_its_lock(site, source, odd):
    other = second_mount(site, site.root / "back")
    script = f"{site.program} pg prune {other}; test -d $PGDATA && {site.build / 'pg_isready'} -q"
    assert "second mount" in site.pg("run", source.data, "--in", odd, "--", "sh", "-c", script).err


def test_another_machines_run_on_shared_storage_is_not_pruned(site, source, odd):
    rename = 'sed -i \'s/"run_host": "/&other-/\' $OFFCOPY_BRANCH/offcopy-branch.json'
    script = f"{rename}; chown {OWNER} $OFFCOPY_BRANCH/*.json; kill -9 $PPID"
    for parent, stays in [(odd, True), (site.directory("local"), False)]:
        site.pg("run", source.data, "--in", parent, "--", "sh", "-c", script, status=-9)
        site.pg("prune", parent)
        assert bool(os.listdir(parent)) == stays


def test_a_reset_keeps_the_right_data_whatever_becomes_of_its_renames(site, source, odd):
    source.sql(f"CREATE TABLESPACE far LOCATION '{site.directory('far')}'")
    source.sql("ALTER TABLE t SET TABLESPACE far")
    branch, quirk = odd / "branch", site.root / "quirk"
    quirk.write_text("lostreply")
    uri = site.pg("branch", source.data, branch, "-cfsync=off").out.strip()
    for n, (behaviour, works) in enumerate(
        [
            ("lostreply", True),
            ("noexchange lostreply", True),
            ("fail:staging", False),
            ("noexchange fail:staging", False),
            ("noexchange fail:staging fail:data.offcopy-old", False),
        ],
        2,
    ):
        site.sql(uri, f"UPDATE t SET n = -{n}")
        source.sql(f"UPDATE t SET n = {n}")
        quirk.write_text(behaviour)
        done = site.pg("reset", branch, status=0 if works else 1)
        quirk.write_text("")
        if "data.offcopy-old" in behaviour:
            assert "both the old and the new data stay" in done.err
            site.pg("start", branch)
        assert site.sql(uri, "TABLE t") == str(n if works else -n), behaviour
    site.pg("drop", branch)
    assert os.listdir(odd) == []


@pytest.mark.parametrize("user", [OWNER, "root"])
def test_a_directory_behind_a_link_outlasts_its_branch(site, source, user, once):
    link, target = site.root / "link", site.directory("target")
    shutil.chown(target, user)
    link.symlink_to("target")
    for action in [("drop", link), ("drop", f"{link}/"), ("drop", target), ("prune", site.root)]:
        site.pg("branch", source.data, link, "--no-start", "--expire=0s")
        site.pg(*action)
        assert os.listdir(link) == []
    site.pg("drop", "--if-exists", link)
    target.rmdir()
    assert "leads nowhere" in site.refused("branch", source.data, link)


def test_the_owners_link_gets_no_directory_of_roots_handed_over(site, source, once):
    (site.root / "roots").mkdir()
    (link := site.root / "link").symlink_to("roots")
    output("chown", "-h", OWNER, link)
    assert "another user" in site.refused("branch", source.data, link)
    assert (site.root / "roots").owner() == "root"


def test_a_branch_of_the_first_format_starts_resets_and_drops(site, source, once):
    """The record is that of release 0.1.0, which let a mistyped database through."""
    uri, branch = site.branch(source, "--no-start"), site.root / "branch"
    path = branch / "offcopy-branch.json"
    new = json.loads(path.read_text())
    options = {"connection": "postgresql:///?dbname=shpo", "port": None, "start": False}
    options |= {"bindir": None, "reflink": "auto", "preload": False}
    options |= {"settings": {}, "tablespace_dirs": []}
    kept = [
        "id",
        "inode",
        "born",
        "source",
        "taken_at",
        "version",
        "lsn",
        "bindir",
        "user",
        "database",
    ]
    assert new["format"] == 1
    path.write_text(json.dumps({"format": 1, "options": options} | {key: new[key] for key in kept}))
    assert site.pg("start", branch).out.strip() == uri
    source.sql("UPDATE t SET n = 2")
    source.stop()
    assert site.pg("reset", branch).out.strip() == uri and site.sql(uri, "TABLE t") == "2"
    site.pg("drop", branch)
    assert not branch.exists()
