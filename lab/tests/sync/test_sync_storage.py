"""`sync` and `cmp` on awkward filesystems, mounts and trees, and for users other than root."""

import json
import os
import random
import re
import resource
import shutil
import subprocess

import pytest

from labkit import pairs, trees
from labkit.storage import mounted, run, used_bytes

USER = 1234
CHANGES = ["created", "replaced", "mended", "deleted"]
FILES = int(os.environ.get("SYNC_FILES", 20_000))


def offcopy(*arguments, **how):
    return subprocess.run(["offcopy", *arguments], capture_output=True, text=True, **how)


def changes(*arguments):
    report = json.loads(run("offcopy", "sync", "--json", *arguments))
    return [report[change] for change in CHANGES]


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs", "lagfs"])
def test_every_kind_of_change_arrives(mount, kind):
    room = mount("tmpfs")
    store = mount("tmpfs") if kind == "lagfs" else mount(kind, "320M")
    for seed in range(5):
        pairs.random_pair(room / str(seed), store / str(seed), random.Random(seed))
    seen = mount("lagfs", store, rtt_us=100, fault="no-dtype") if kind == "lagfs" else store
    changes("--delete", "--fsync", "--verify", room, seen)
    assert pairs.state(store) == pairs.state(room)
    assert changes("--delete", room, store) == [0, 0, 0, 0]


def test_blocks_are_shared_and_holes_kept(mount):
    root, elsewhere = mount("xfs", "512M"), mount("tmpfs")
    (root / "source").mkdir()
    trees.numbered_blocks(root / "source/big", random.Random(1), 70)
    with open(root / "source/sparse", "wb") as out:
        out.seek(100 << 20)
        out.write(b"middle")
        out.truncate(300 << 20)
    before = used_bytes(root)
    for copy in (root / "copy", elsewhere / "copy"):
        changes(root / "source", copy)
        run("diff", "-r", root / "source", copy)
        assert (copy / "sparse").stat().st_blocks < 1000
    assert used_bytes(root) - before < 1 << 20


def test_times_are_compared_as_finely_as_the_destination_keeps_them(mount):
    source, copy = make(mount("tmpfs"), "d/f"), mount("ext4", "16M", "-I", "128") / "copy"
    for path in pairs.entries(source):
        os.utime(path, ns=(0, 1001_500_000_000))
    changes(source, copy)
    assert (copy / "d/f").stat().st_mtime_ns == 1001 * 10**9
    assert changes("-n", source, copy) == changes(source, copy) == [0, 0, 0, 0]
    assert offcopy("cmp", "--metadata", source, copy).returncode == 0
    assert changes("-n", copy, source) == [0, 1, 2, 0]
    os.utime(source / "d/f", (0, 1002))
    assert changes(source, copy) == [0, 1, 0, 0]


def test_bind_mounts_do_not_hide_an_overlap(mount, scratch):
    root = make(mount("tmpfs"), "a/b/f", "a/g")
    before = pairs.state(root)
    with mounted(scratch / "b", "mount", "--bind", root / "a/b", scratch / "b") as inner:
        assert "source is inside" in offcopy("sync", "--delete", inner, root / "a").stderr
        assert "destination is inside" in offcopy("sync", root / "a", inner / "new").stderr
    assert pairs.state(root) == before


def test_two_mounts_of_one_share_are_an_overlap(mount):
    backing = make(mount("tmpfs"), "a/b/f", "a/g")
    one, other = (mount("lagfs", backing, rtt_us=0) for _ in range(2))
    for source, copy in [("a/b", "a"), ("a", "a/b"), ("a", "a")]:
        assert offcopy("sync", "--delete", one / source, other / copy).returncode == 1
    assert [path.name for path in pairs.entries(backing / "a")] == ["a", "b", "g", "f"]


def test_deletion_stops_at_a_mount_and_x_stays_out_of_one(mount):
    root = make(mount("tmpfs"), "source/f", "copy/inner/old", "copy/old/file")
    points = [root / name for name in ("source/inner", "copy/extra")]
    with (
        mounted(points[0], "mount", "-t", "tmpfs", "tmpfs", points[0]),
        mounted(points[1], "mount", "-t", "tmpfs", "tmpfs", points[1]),
    ):
        for point in points:
            make(point, "precious")
        done = offcopy("sync", "-x", "--delete", root / "source", root / "copy")
        assert (done.returncode, "another filesystem" in done.stderr) == (1, True)
        found = {str(path.relative_to(root / "copy")) for path in pairs.entries(root / "copy")}
        assert found == {".", "f", "inner", "inner/old", "extra", "extra/precious"}


@pytest.fixture
def as_user(scratch):
    """Runs offcopy as an ordinary user, who owns everything in the scratch folder."""
    binary = shutil.copy(shutil.which("offcopy"), scratch)

    def as_user(*arguments, own=True):
        if own:
            run("chown", "-hR", f"{USER}:{USER}", scratch)
        how = {"user": USER, "group": USER, "extra_groups": [], "umask": 0o277}
        return subprocess.run([binary, *arguments], capture_output=True, text=True, **how)

    return as_user


def test_a_user_can_change_and_delete_in_read_only_folders(scratch, as_user):
    source = make(scratch / "source", "d/new", "d/labelled", "d/deep/f")
    copy = make(scratch / "copy", "d/old/deep/f", "d/labelled", "d/deep/f")
    shutil.copystat(source / "d/labelled", copy / "d/labelled")
    os.setxattr(source / "d/labelled", "user.new", b"1")
    os.setxattr(copy / "d/labelled", "user.old", b"1")
    run("chmod", "-R", "a-w", source, copy)
    (copy / "d/deep").chmod(0)
    done = as_user("sync", "--delete", source, copy)
    assert (done.returncode, done.stderr) == (0, "")
    assert pairs.state(copy) == pairs.state(source)


def test_an_owner_that_a_user_cannot_give_is_no_endless_change(scratch, as_user):
    source = make(scratch / "source", "tool")
    assert as_user("--version").returncode == 0
    os.chown(source / "tool", 0, 0)
    (source / "tool").chmod(0o4755)
    outputs = [as_user("sync", "-v", source, scratch / "copy", own=False) for _ in range(2)]
    assert [(done.returncode, bool(done.stdout)) for done in outputs] == [(0, True), (0, False)]
    assert (scratch / "copy/tool").stat().st_mode & 0o7777 == 0o755


@pytest.mark.parametrize("mode", [0o000, 0o100, 0o400])
def test_a_folder_that_cannot_be_read_whole_causes_no_deletion(scratch, as_user, mode):
    source = make(scratch / "source", "closed/f", "open/f")
    copy = make(scratch / "copy", "closed/f", "closed/old", "open/old")
    (source / "closed").chmod(mode)
    done = as_user("sync", "--delete", source, copy)
    assert (done.returncode, "Permission denied" in done.stderr) == (1, True)
    assert sorted(os.listdir(copy / "closed")) == ["f", "old"]
    assert os.listdir(copy / "open") == ["f"]
    assert as_user("cmp", source, copy).returncode == 2


def test_depth_and_few_descriptors_change_nothing(mount):
    root = mount("tmpfs")
    for top in ("source", "old"):
        folder = os.open(make(root / top, "f"), os.O_DIRECTORY)
        for _ in range(1500):
            os.mkdir(top * 8, dir_fd=folder)
            folder, above = os.open(top * 8, os.O_DIRECTORY, dir_fd=folder), folder
            os.close(above)
            os.link(root / top / "f", "link", dst_dir_fd=folder)
        os.close(folder)
    few = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))}
    for command in (["sync", "--delete"], ["cmp", "--metadata"]):
        done = offcopy(*command, root / "source", root / "old", **few)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (root / "old/f").stat().st_nlink == 1501


@pytest.mark.parametrize("command", ["sync", "mv"])
def test_the_calls_for_a_level_do_not_grow_with_the_depth(mount, scratch, command):
    source, copy, depth = mount("tmpfs") / "source", mount("tmpfs") / "copy", 2000
    trees.chain(source, depth)
    trace = ["strace", "-fc", "-U", "name,calls", "-o", scratch / "calls"]
    run("prlimit", "--nofile=64", *trace, "offcopy", command, source, copy)
    # strace adds a line of another shape for a thread that ends inside a call.
    calls = dict(re.findall(r"^(\w+) +(\d+)$", (scratch / "calls").read_text(), re.MULTILINE))
    assert run("find", copy, "-name", "f", "-printf", "f").count("f") == depth
    assert int(calls["openat"]) < 50 * depth
    # Each takes the kernel as long as the entry is deep.
    assert int(calls["renameat2"]) <= 1000


@pytest.mark.parametrize("folders", [1, 1000])
def test_memory_stays_small(mount, folders):
    """The bound is for a million files, which SYNC_FILES=1000000 runs."""
    root = mount("tmpfs")
    trees.empty_files(root / "source", FILES, folders)
    for created in (FILES + folders + 1, 0):
        words = ["offcopy", "sync", "--json", "--delete", root / "source", root / "copy"]
        report = json.loads(run("time", "-f%M", "-o", root / "peak", *words))
        peak = int((root / "peak").read_text()) / 1024
        print(f"{FILES} files in {folders} folders, {created} created: {peak:.0f} MiB")
        assert (report["files"], report["created"]) == (FILES, created)
        assert peak < 16 + 112 * FILES / 1_000_000


def test_cmp_reads_holes_pipes_and_procfs(mount):
    root = mount("tmpfs")
    with open(root / "sparse", "wb") as out:
        out.truncate(20 << 20)
    (root / "dense").write_bytes(bytes(20 << 20))
    report = json.loads(run("offcopy", "cmp", "--json", root / "sparse", root / "dense"))
    assert (report["bytes"]["streamed"], report["differences"]) == (20 << 20, [])
    with open("/proc/version") as version:
        text = version.read()
    (root / "version").write_text(text)
    assert offcopy("cmp", "/proc/version", root / "version").returncode == 0
    assert offcopy("cmp", "/dev/stdin", root / "version", input=text).returncode == 0
    done = offcopy("cmp", "/dev/stdin", root / "version", input=text[:9])
    assert (done.returncode, done.stdout) == (1, "content stdin (at offset 9)\n")
    assert offcopy("cmp", root / "none", root / "version").returncode == 2


def test_lists_saved_on_windows_work_and_bad_ones_change_nothing(scratch):
    source = make(scratch / "source", "a.o", "b", "c", "d")
    (scratch / "rules").write_bytes(b"\xef\xbb\xbf*.o\r\n\r\n# not d\r\nd\r\n")
    (scratch / "paths").write_bytes("a.o\r\n\r\nb\r\nd".encode("utf-16"))
    lists = [f"--exclude-from={scratch / 'rules'}", f"--files-from={scratch / 'paths'}"]
    for flags, why in [
        (["--exclude=[a"], "never closed"),
        (["--exclude-from=-"], "ends in white space"),
        (["--files-from=-"], "'..' could lead out"),
        ([f"--exclude-from={scratch / 'none'}"], "No such file"),
        (["--files-from=-", "--exclude-from=-"], "only one list"),
        (["--bwlimit=fast"], "a rate is"),
        (["--max-delete=1"], "--delete"),
    ]:
        done = offcopy("sync", *flags, source, scratch / "copy", input="b \n../b\n")
        assert (done.returncode, why in done.stderr) == (2, True), done
        assert not (scratch / "copy").exists()
    changes(*lists, source, scratch / "copy")
    assert os.listdir(scratch / "copy") == ["b"]
