"""What a sync does with a bucket that behaves."""

import os
import random
import subprocess
import time
from pathlib import Path

import pytest

from labkit import buckets, gateway, storage, trees
from labkit.commands import differences, offcopy
from labkit.storage import run
from labkit.trees import write

MIB = 1 << 20
NAMES = ["a b+c", "50%25 & <x>", "ü日本", "q?x=1#y", "-dash", "tr.", 'it\'s "so"']


def plain_tree():
    rng = random.Random(1)
    trees.source_tree(Path("src"), rng, 6)
    for name in NAMES:
        write(f"src/{name}/{name}", name.encode())
    for size in (0, 65536, 65537, 3 * MIB, 20 * MIB + 1):
        write(f"src/sizes/{size}", rng.randbytes(size), 1_500_000_000_123_456_789)
    run("find", "src", "-type", "d", "-empty", "-delete")


def full_tree():
    plain_tree()
    os.makedirs("src/private/empty")
    write("src/private/old", time=-1_500_000_000)
    os.symlink("../sizes/0", "src/private/link")
    os.symlink(b"/no/\xff", b"src/dangling")
    os.chown("src/private/old", 1234, 5678)
    os.chown("src/private/link", 7, 8, follow_symlinks=False)
    os.chmod("src/private/old", 0o4710)
    os.chmod("src/private", 0o700)


def changes(report):
    return [report[name] for name in ("created", "replaced", "mended", "deleted")]


def is_idle(bucket, *operands):
    report = bucket.sync("--delete", *operands)
    return changes(report) == [0] * 4 and all(it.is_listing for it in bucket.proxy.take())


def test_a_tree_survives_the_round_trip_and_idle_syncs_only_list(bucket, request):
    full_tree()
    first, second = f"{bucket.url}/a b", f"{bucket.url}/copy"
    sent = bucket.sync("src", first)
    keeps_directories = "seaweedfs" not in request.node.name
    assert sent["bytes"]["streamed"] > 23 * MIB
    assert [it["kind"] for it in sent["notices"]] == ["directories"] * (not keeps_directories)
    copied = bucket.sync(first, second)
    assert copied["bytes_on_server"] > 23 * MIB and copied["bytes"]["streamed"] == 0
    # Another host knows nothing of these objects.
    bucket.sync(second, "back", XDG_CACHE_HOME=os.path.abspath("other"))
    assert [it for it in differences("src", "back") if keeps_directories or it[:2] != ".d"] == []
    pairs = [("src", first), (first, second), (second, "back"), ("back", first)]
    if not keeps_directories:
        again = bucket.sync(second, "back", XDG_CACHE_HOME=os.path.abspath("other"))
        assert changes(again) == [0] * 4 and is_idle(bucket, "src", first)
        return
    for operands in pairs:
        assert is_idle(bucket, *operands), operands
        done = bucket.run("cmp", "--metadata", *operands)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert changes(bucket.sync("src", first, XDG_CACHE_HOME=os.path.abspath("third"))) == [0] * 4


def test_rclone_and_the_aws_cli_read_what_we_wrote_and_the_reverse(bucket):
    plain_tree()
    bucket.sync("src", f"{bucket.url}/ours")
    bucket.peer("aws", "s3", "sync", f"{bucket.url}/ours", "by-aws")
    bucket.peer("rclone", "sync", f"far:{bucket.name}/ours", "by-rclone")
    bucket.peer("aws", "s3", "sync", "src", f"{bucket.url}/aws")
    bucket.peer("rclone", "sync", "--s3-upload-cutoff=6M", "src", f"far:{bucket.name}/rclone")
    for peer in ("aws", "rclone"):
        assert bucket.sync(f"{bucket.url}/{peer}", f"from-{peer}")["notices"] == []
        run("diff", "-r", "src", f"by-{peer}")
        run("diff", "-r", "src", f"from-{peer}")
        assert is_idle(bucket, f"{bucket.url}/{peer}", f"from-{peer}")
    # Objects that record the right time are not sent again, and a large one without is recognised.
    assert bucket.sync("src", f"{bucket.url}/rclone")["bytes"]["streamed"] == 0
    assert bucket.sync("src/sizes", f"{bucket.url}/aws/sizes")["bytes"]["skipped"] >= 3 * MIB


def test_rclone_understands_our_metadata_and_we_its(minio):
    write("src/file", time=1_500_000_000_123_456_789)
    os.symlink("file", "src/link")
    os.chown("src/file", 12, 34)
    os.chmod("src/file", 0o751)
    minio.sync("src", f"{minio.url}/ours")
    minio.peer("rclone", "sync", "-lM", f"far:{minio.name}/ours", "by-rclone")
    minio.peer("rclone", "sync", "-lM", "src", f"far:{minio.name}/theirs")
    minio.sync(f"{minio.url}/theirs", "from-rclone")
    for copy in ("by-rclone", "from-rclone"):
        assert run("rsync", "-naciO", "--delete", "--modify-window=-1", "src/", copy) == ""


def test_the_metadata_of_s3fs_and_fsx_is_read_and_what_is_missing_is_left_alone(minio):
    minio("PUT", "s3fs", b"1", x_amz_meta_mode="33216", x_amz_meta_uid="5", x_amz_meta_mtime="99")
    minio("PUT", "link", b"/etc", x_amz_meta_mode="41471")
    minio(
        "PUT",
        "fsx",
        b"2",
        x_amz_meta_file_permissions="0100604",
        x_amz_meta_file_mtime="7000000001ns",
    )
    minio("PUT", "bare", b"new")
    write("dst/bare")
    os.chmod("dst/bare", 0o600)
    minio.sync("--safe-links", minio.url, "safe")
    assert sorted(os.listdir("safe")) == ["bare", "fsx", "s3fs"]
    minio.sync(minio.url, "dst", XDG_CACHE_HOME=os.path.abspath("other"))
    s3fs, fsx, bare = (os.stat(f"dst/{name}") for name in ("s3fs", "fsx", "bare"))
    assert (s3fs.st_mode, s3fs.st_uid, s3fs.st_mtime) == (0o100700, 5, 99)
    assert (fsx.st_mode, fsx.st_mtime_ns) == (0o100604, 7_000_000_001)
    assert (bare.st_mode, bare.st_size, os.readlink("dst/link")) == (0o100600, 3, "/etc")


def test_a_change_that_keeps_the_size_is_seen_whatever_its_time(bucket):
    for number, moment in enumerate([2 * 10**18, 10**18, 5 * 10**17]):
        write("src/file", b"v%d" % number, moment)
        bucket.sync("src", bucket.url)
        bucket.sync(bucket.url, "dst", XDG_CACHE_HOME=os.path.abspath("other"))
        assert Path("dst/file").read_bytes() == b"v%d" % number
    for data in (b"x1", b"x2"):
        bucket("PUT", "file", data).ok()
        bucket.sync(bucket.url, "dst")
        assert Path("dst/file").read_bytes() == data
    assert changes(bucket.sync("src", bucket.url)) == [0, 1, 0, 0]


def test_new_attributes_send_no_data_and_keep_other_metadata(bucket):
    write("src/big", random.randbytes(2 * MIB), 10**18)
    bucket(
        "PUT", "big", Path("src/big").read_bytes(), x_amz_meta_note="kept", content_type="a/b"
    ).ok()
    assert bucket.sync("src", bucket.url)["bytes"]["streamed"] == 0
    os.chmod("src/big", 0o600)
    report = bucket.sync("src", bucket.url)
    assert changes(report) == [0, 0, 1, 0] and report["bytes"]["streamed"] == 0
    assert report["bytes"]["skipped"] == 2 * MIB
    headers = bucket("HEAD", "big").headers
    assert [headers[f"x-amz-meta-{it}"] for it in ("note", "mode")] == ["kept", "100600"]
    assert headers["content-type"] == "a/b"


def test_checksums_cmp_and_removal_look_at_the_contents(minio):
    def spoil():
        write("src/file", b"good", 10**18)
        minio.sync("src", minio.url)
        write("src/file", b"evil", 10**18)

    spoil()
    assert is_idle(minio, "src", minio.url)
    done = minio.run("cmp", "src", minio.url)
    assert (done.returncode, done.stdout) == (1, "content file (at offset 0)\n")
    assert changes(minio.sync("-c", "src", minio.url)) == [0, 1, 0, 0]
    minio("DELETE", "file")
    spoil()
    assert minio.sync("--remove-source-files", "--verify", "src", minio.url)["removed"] == 1
    assert os.listdir("src") == [] and minio("GET", "file").body == b"evil"
    assert minio.sync("--remove-source-files", "--verify", minio.url, "src")["removed"] == 1
    assert minio.listed() == [] and Path("src/file").read_bytes() == b"evil"


def test_deleting_obeys_its_guards_and_stays_within_the_prefix(bucket):
    for name in ("keep", "gone/deep/1", "gone/2", "x.log", "swap", "turn/3"):
        write(f"src/{name}")
    bucket.sync("src", f"{bucket.url}/a/b")
    bucket("PUT", "a/bc", b"neighbour").ok()
    run("rm", "-r", "src/gone", "src/x.log", "src/swap", "src/turn")
    write("src/swap/4")
    os.symlink("keep", "src/turn")
    words, before = ["--delete", "--exclude=*.log", "src", f"{bucket.url}/a/b"], bucket.listed()
    assert bucket.sync("-n", *words)["deleted"] == 6 and bucket.listed() == before
    assert all(it.method in ("GET", "HEAD") for it in bucket.proxy.take())
    limited = bucket.run("sync", "--max-delete=0", "--exclude=swap", *words)
    assert limited.returncode == 1 and bucket.listed() == before
    bucket.sync("--backup-dir=../old", *words)
    files = sorted(key for key in bucket.listed() if not key.endswith("/"))
    kept = [f"a/b/{name}" for name in ("keep", "swap/4", "turn.rclonelink", "x.log")]
    assert files == [
        *kept,
        "a/bc",
        *(f"a/old/{it}" for it in ("gone/2", "gone/deep/1", "swap", "turn/3")),
    ]
    assert bucket.sync("--delete", f"{bucket.url}/a/b", "dst") and not os.path.exists("dst/gone")
    missing = bucket.run("sync", "--delete", f"{bucket.url}/a/nothing", "dst")
    assert (
        missing.returncode == 1 and "No such file" in missing.stderr and os.path.exists("dst/keep")
    )


def test_filters_lists_and_records_work_as_they_do_locally(minio):
    for name in ("a/1", "a/2.tmp", "b/3", "c/4.tmp"):
        write(f"src/{name}", name.encode())
    write("src/b/.rsync-filter", b"- 3\n")
    write("list", b"a/1\r\n")
    minio.sync("src", f"{minio.url}/p")
    for number, flags in enumerate([["--exclude=*.tmp", "-m"], ["-F"], ["--files-from=list"]]):
        minio.sync(*flags, "src", f"local{number}")
        minio.sync(*flags, f"{minio.url}/p", f"down{number}", "--manifest=sums")
        minio.sync(*flags, "src", f"{minio.url}/up{number}", "--log-file=log")
        minio.sync(f"{minio.url}/up{number}", f"up{number}")
        for copy in (f"down{number}", f"up{number}"):
            assert differences(f"local{number}", copy) == []
        subprocess.run(["sha256sum", "-c", "--quiet", "../sums"], cwd=f"down{number}", check=True)
    assert '"a/1"' in Path("log").read_text()


def test_one_file_is_one_object(bucket):
    write("page.html")
    os.mkdir("empty")
    bucket.sync("page.html", f"{bucket.url}/d/index.html")
    assert bucket("HEAD", "d/index.html").headers["content-type"] == "text/html"
    assert changes(bucket.sync("page.html", f"{bucket.url}/d/index.html")) == [0] * 4
    bucket.sync(f"{bucket.url}/d/index.html", "back")
    assert bucket.run("cmp", "-m", "back", f"{bucket.url}/d/index.html").returncode == 0
    for operands, why in [
        (("page.html", f"{bucket.url}/d"), "cannot replace a directory"),
        (("empty", f"{bucket.url}/d/index.html"), "cannot replace a non-directory"),
        ((f"{bucket.url}/d", f"{bucket.url}/d/e"), "inside the source"),
        (("--link-dest=x", "empty", bucket.url), "--link-dest cannot be used into a bucket"),
        (("-L", bucket.url, "x"), "--copy-links cannot be used from a bucket"),
        ((bucket.url, "me@far:x"), "a bucket and another host"),
    ]:
        done = bucket.run("sync", *operands)
        assert done.returncode and why in done.stderr, done.stderr


def test_what_a_bucket_cannot_keep_gets_one_notice_or_an_error(minio):
    for number in range(3):
        write(f"src/{number}")
        os.setxattr(f"src/{number}", "user.a", b"1")
        os.link(f"src/{number}", f"src/link{number}")
        os.mkfifo(f"src/pipe{number}")
    kinds = [notice["kind"] for notice in minio.sync("src", minio.url)["notices"]]
    assert sorted(kinds) == ["hard-links", "special-files", "xattrs"] and len(minio.listed()) == 6
    assert is_idle(minio, "src", minio.url)
    for name in ("\udcff", "x.rclonelink", "/".join(["n" * 250] * 4 + ["n" * 30])):
        write(f"src/{name}")
    done = minio.run("sync", "src", minio.url)
    assert done.returncode == 1
    assert all(why in done.stderr for why in ("UTF-8", "taken for a symbolic link", "1,024 bytes"))


def test_a_download_gets_its_holes_back(bucket):
    os.mkdir("src")
    for name, size in (("small", 60_000), ("large", 70 * MIB)):
        with open(f"src/{name}", "wb") as file:
            file.truncate(size)
            os.pwrite(file.fileno(), b"x", size // 2)
    bucket.sync("src", bucket.url)
    bucket.sync(bucket.url, "dst")
    run("diff", "-r", "src", "dst")
    assert [os.stat(f"dst/{name}").st_blocks for name in ("small", "large")] == [8, 8]


def test_the_gateway_shares_the_blocks_of_a_copy(mount, room):
    disk = mount("xfs")
    trees.numbered_blocks(Path("big"), random.Random(1), 300)
    with gateway.offcopy(disk) as server:
        server("PUT", "/bucket").ok()
        env = buckets.environment(server.url, room)
        assert offcopy("sync", "big", "s3://bucket/a", env=env).returncode == 0
        used = storage.used_bytes(disk)
        assert offcopy("sync", "s3://bucket/a", "s3://bucket/b", env=env).returncode == 0
        assert storage.used_bytes(disk) - used < 3 * MIB
    run("cmp", "big", disk / "bucket/b")


@pytest.mark.parametrize("uploads", [True, False])
def test_the_rate_can_be_limited(minio, uploads):
    write("src/file", bytes(MIB))
    minio.sync("src", f"{minio.url}/old")
    start = time.monotonic()
    minio.sync(
        "--bwlimit=1M", *(("src", f"{minio.url}/new") if uploads else (f"{minio.url}/old", "dst"))
    )
    assert time.monotonic() - start > 0.85


def test_files_that_the_gateway_did_not_write_are_read_once_and_with_a_notice(bucket_at):
    bucket = bucket_at("gateway")
    trees.fill(bucket.server.root / bucket.name, 20, random.Random(1), 50_000)
    # An object of this very second is read again, in case it is replaced within that second.
    run("find", bucket.server.root / bucket.name, "-exec", "touch", "--date=@5", "{}", "+")
    [notice] = bucket.sync(bucket.url, "dst")["notices"]
    assert "no checksum" in notice["message"]
    assert sum(it.method == "GET" and not it.is_listing for it in bucket.proxy.take()) == 20
    run("diff", "-r", bucket.server.root / bucket.name, "dst")
