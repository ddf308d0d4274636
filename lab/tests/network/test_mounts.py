"""Extra, detached mounts of an NFS share, which take a job past the lock on one directory."""

import json

import pytest

from labkit.clients import FILES, WITHOUT_THE_RIGHT_TO_MOUNT
from labkit.gateway import until
from labkit.network import MOUNT_NFS

SOME = 60


@pytest.fixture(autouse=True)
def round_trips(delay):
    """Names wait for a directory only where a request takes a while."""
    delay(10)


@pytest.fixture(scope="module", autouse=True)
def some(booted):
    booted.run(f"mkdir /run/some; cp /run/flat/{{1..{SOME}}} /run/some")


@pytest.fixture
def here(nfs):
    return nfs("xfs")


def mounts_used(directory, command, before=""):
    done = directory.attempt(f"{before} /run/offcopy {command} --json")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["mounts"]


def superblocks(guest):
    """Detached mounts are in no table of mounts, but the client lists them."""
    return guest.run("cat /proc/fs/nfsfs/volumes").count("\n")


def names(directory, path):
    return len(directory.run(f"ls -A {path}").split())


@pytest.mark.parametrize("command", ["cp -r", "cp -a", "sync", "mv"])
def test_the_users_own_mount_shows_the_result_at_once(here, command):
    source = f"/run/source-{here.outside.name}"
    # The user's mount now remembers that the directory is empty, and that this name is missing.
    here.run(f"cp -a /run/some {source}; mkdir copy; ls copy; [[ ! -e copy/1 ]]")
    into = "" if command == "sync" else "-T"
    assert 1 <= mounts_used(here, f"{command} {into} --mounts=4 {source} copy") <= 4
    here.run("[[ -s copy/1 ]]")
    assert names(here, "copy") == SOME
    here.guest.run(f"diff -r /run/some {here / 'copy'}")


def test_the_users_own_mount_shows_a_removal_at_once(here):
    here.run(f"cp -a /run/some {here / 'tree'}; ls -l tree")
    assert 1 <= mounts_used(here, "rm -r --mounts=4 tree") <= 4
    here.run(f"[[ ! -e tree/1 && ! -e tree && ! -e {here / 'tree'} ]]")


def test_they_are_automatic_in_a_large_directory_that_the_job_made(here, delay):
    delay(40)
    assert mounts_used(here, "cp -r /run/flat copy") >= 1
    assert names(here, "copy") == FILES
    here.guest.run(f"diff -r /run/flat {here / 'copy'}")


@pytest.mark.parametrize(
    "command",
    [
        "cp -r --mounts=never /run/some new",
        "cp -rT /run/some empty",
        "sync --mounts=auto /run/some empty",
        "rm -r full",
        "cp /run/some/1 new",
    ],
)
def test_none_is_used_otherwise(here, command):
    here.guest.run(f"mkdir {here / 'empty'}; cp -a /run/some {here / 'full'}")
    assert mounts_used(here, command) == 0


def test_an_open_file_outlasts_its_removal_by_default(here):
    here.guest.run(f"cp -a /run/some {here / 'tree'}")
    # The client keeps it as .nfsXXXX, so the directory cannot go.
    here.run("exec 5<tree/1; /run/offcopy rm -r tree || true; cmp /run/some/1 - <&5")


def test_without_the_right_to_mount_the_result_is_the_same(here):
    command = "cp -r --mounts=4 /run/some copy"
    assert mounts_used(here, command, before=WITHOUT_THE_RIGHT_TO_MOUNT) == 0
    here.guest.run(f"diff -r /run/some {here / 'copy'}")
    assert mounts_used(here, "rm -r --mounts=4 copy", before=WITHOUT_THE_RIGHT_TO_MOUNT) == 0
    assert names(here, here.outside) == 0


@pytest.mark.parametrize("how", ["export", "mount", "bind"])
def test_what_is_read_only_stays_so(here, how):
    stored, point = here.outside, f"/mnt/view-{here.outside.name}"
    if how == "export":
        stored = f"/srv/read-only/{here.outside.name}"
        mount = f"mkdir {stored}; mount --bind /mnt/nfs-read-only/{here.outside.name} {point}"
    elif how == "mount":
        share = f"127.0.0.1:/xfs/{here.outside.name}"
        mount = f"{MOUNT_NFS} -o vers=4.2,ro,nosharecache {share} {point}"
    else:
        mount = f"mount --bind -o ro {here.inside} {point}"
    here.guest.run(f"mkdir {point}; {mount}; cp -a /run/some {stored}/full; mkdir {stored}/empty")
    try:
        for command in ("rm -r full", "cp -rT /run/some empty", "sync /run/some empty"):
            done = here.guest.attempt(f"cd {point}; /run/offcopy {command} --mounts=4")
            assert (done.returncode, "Read-only file system" in done.stderr) == (1, True), done
    finally:
        here.guest.run(f"umount {point}")
    assert (names(here, f"{stored}/full"), names(here, f"{stored}/empty")) == (SOME, 0)


def test_root_stays_squashed(here):
    stored, seen = (f"{top}/{here.outside.name}" for top in ("/srv/squashed", "/mnt/nfs-squashed"))
    here.guest.run(f"mkdir -m 777 {stored}; cp -a /run/some {stored}/roots")
    assert mounts_used(here, f"cp -r --mounts=4 /run/some {seen}/copy") >= 1
    here.guest.run(f"diff -r /run/some {stored}/copy")
    assert set(here.guest.run(f"stat -c %u {stored}/copy/*").split()) == {"65534"}
    assert here.attempt(f"/run/offcopy rm -rf --mounts=4 {seen}/roots").returncode == 1
    assert names(here, f"{stored}/roots") == SOME


@pytest.mark.parametrize("how", ["bind", "bind, renamed since", "mount"])
def test_a_mount_of_a_subdirectory_leads_to_that_subdirectory(here, how):
    name, point = here.outside.name, f"/mnt/view-{here.outside.name}"
    here.run(f"mkdir -p {point} sub/{name}")
    if how == "mount":
        here.guest.run(f"{MOUNT_NFS} -o vers=4.2 127.0.0.1:/xfs/{name}/sub {point}")
    else:
        here.run(f"mount --bind sub {point}")
    right = "sub"
    if "renamed" in how:
        # Another client puts a directory of the same shape at the path that the mount table shows.
        right = "moved"
        here.guest.run(f"cd {here.outside}; mv sub moved; mkdir -p sub/{name}")
    try:
        # From the top of the export, the same relative path leads to `here`.
        used = mounts_used(here, f"cp -rT --mounts=4 /run/some {point}/{name}")
    finally:
        here.guest.run(f"umount {point}")
    assert used >= 1 or "renamed" in how
    here.guest.run(f"diff -r /run/some {here / right / name}")
    assert here.guest.run(f"find {here.outside} -type f").count("\n") == SOME


def test_kill_leaves_no_mount(here, delay):
    guest = here.guest
    table, before = guest.run("cat /proc/mounts"), superblocks(guest)
    delay(200)
    job = here.run("/run/offcopy cp -r --mounts=4 /run/flat copy &>/run/said & echo $!").strip()
    try:
        until(lambda: superblocks(guest) > before or guest.attempt(f"kill -0 {job}").returncode)
        assert superblocks(guest) > before, guest.run("cat /run/said")
        assert guest.run("cat /proc/mounts") == table
    finally:
        guest.attempt(f"kill -KILL {job}")
    delay(0)
    until(lambda: superblocks(guest) <= before)
    assert guest.run("cat /proc/mounts") == table


@pytest.mark.parametrize("name", ["nfs3", "cephfs", "smb"])
def test_asking_for_them_on_another_client_gives_the_same_result(on, name):
    client, here = on(name)
    assert mounts_used(here, "cp -r --mounts=4 /run/some copy") <= 4
    assert names(here, "copy") == SOME
    here.run(f"diff -r /run/some {here / 'copy'}")
    assert mounts_used(here, "rm -r --mounts=4 copy") <= 4
    assert names(here, ".") == names(here, here.outside) == 0


@pytest.mark.parametrize("call", ["fsopen", "fsconfig", "fsmount", "name_to_handle_at"])
def test_a_failure_at_any_step_of_mounting_changes_only_the_speed(here, call):
    for number, when in enumerate(["1", "2+"]):
        fault = f"inject={call}:error=EIO:when={when}"
        strace = f"strace -f --seccomp-bpf -o /run/trace -e {call} -e {fault}"
        here.run(f"{strace} /run/offcopy sync --mounts=4 /run/some copy{number}")
        here.guest.run(f"diff -r /run/some {here / f'copy{number}'}")
        assert when != "1" or "INJECTED" in here.run("cat /run/trace")
