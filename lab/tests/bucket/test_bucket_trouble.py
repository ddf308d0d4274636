"""A bucket behind a bad network, a server that lacks things or lies, and runs that are killed."""

import collections
import itertools
import os
import random
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path
from urllib.parse import quote

import pytest

from labkit import trees
from labkit.commands import differences
from labkit.gateway import until
from labkit.proxy import Answer, Exchange, refusal
from labkit.storage import run
from labkit.trees import write

MIB = 1 << 20


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] if data else data


def spoil(fault, exchange, proxy, rng):
    """Only objects are corrupted: nothing but TLS can protect a listing or a header."""
    if fault == "drop":
        return None
    if fault == "stall":
        return proxy.closing.wait(3) and None
    if fault == "throttle":
        return refusal(503, "SlowDown")
    if fault == "fail":
        return Answer(502, {}, b"<html>Bad Gateway")
    if fault == "error-in-200" and (
        exchange.method == "POST" or "x-amz-copy-source" in exchange.headers
    ):
        return Answer(200, {}, b'<?xml version="1.0"?>\n\n   \n' + refusal(0, "InternalError").body)
    if fault == "corrupt" and exchange.method == "PUT" and exchange.body:
        exchange.body = flipped(exchange.body, rng.randrange(len(exchange.body)))
    answer = exchange.forward()
    if fault == "corrupt" and exchange.method == "GET" and not exchange.query and answer.body:
        answer.body = flipped(answer.body, rng.randrange(len(answer.body)))
    if fault == "truncate" and answer.body:
        answer.cut_at = rng.randrange(len(answer.body))
    return None if fault == "lose-answer" else answer


FAULTS = ["drop", "stall", "throttle", "fail", "error-in-200", "corrupt", "truncate", "lose-answer"]


def small_tree():
    rng = random.Random(1)
    for name, size in [("a/small", 100), ("a/medium", 300_000), ("large", 17 * MIB)]:
        write(f"src/{name}", rng.randbytes(size))
    os.symlink("large", "src/link")


def steps(bucket):
    return [
        ("src", f"{bucket.url}/a"),
        (f"{bucket.url}/a", f"{bucket.url}/b"),
        (f"{bucket.url}/b", "dst"),
    ]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", ["minio", "gateway"])
def test_every_request_can_fail_once(bucket_at, kind, fault):
    small_tree()
    bucket, tries, rng = bucket_at(kind), collections.Counter(), random.Random(2)

    def rule(exchange):
        name = exchange.method, exchange.target, exchange.headers.get("range", "").partition("-")[2]
        tries[name] += 1
        # Each stall takes seconds.
        is_spared = tries[name] > 1 or fault == "stall" and not exchange.key.endswith("medium")
        return exchange.forward() if is_spared else spoil(fault, exchange, bucket.proxy, rng)

    bucket.proxy.rule = rule
    for operands in steps(bucket):
        bucket.sync("--timeout=2", *operands)
    assert differences("src", "dst") == [] and max(tries.values()) > 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 4))))
def test_random_faults_end_right_or_name_the_cause(minio, seed):
    small_tree()
    rng, faults = random.Random(seed), [it for it in FAULTS if it != "stall"]
    for operands in steps(minio):
        minio.proxy.rule = lambda it: spoil(rng.choice(faults + [None] * 14), it, minio.proxy, rng)
        done = minio.run("sync", "--delete", *operands)
        minio.proxy.rule = Exchange.forward
        if done.returncode:
            assert re.match(r"offcopy sync: cannot .*: .* \(.*\)\n", done.stderr)
            minio.sync(*operands)
    assert differences("src", "dst") == []


@pytest.mark.parametrize("writer", ["offcopy", "rclone", "aws"])
def test_data_that_always_arrives_damaged_never_gets_its_name(bucket, writer):
    small_tree()
    os.remove("src/link")
    if writer == "offcopy":
        bucket.sync("src", bucket.url)
    elif writer == "rclone":
        bucket.peer("rclone", "copy", "--s3-upload-cutoff=6M", "src", f"far:{bucket.name}")
    else:
        bucket.peer("aws", "s3", "sync", "src", bucket.url)

    def rule(exchange):
        answer = exchange.forward()
        if exchange.method == "GET" and not exchange.query:
            answer.body = flipped(answer.body, 0)
        return answer

    bucket.proxy.rule = rule
    done = bucket.run("sync", bucket.url, "dst")
    assert done.returncode == 1 and done.stderr.count("lacks the object's checksum") == 3
    assert run("find", "dst", "-type", "f") == ""


def test_a_server_that_says_slow_down_gets_fewer_requests_at_once(minio):
    trees.fill(Path("src"), 300, random.Random(1), 100)
    room = threading.Semaphore(4)

    def rule(exchange):
        if not room.acquire(blocking=False):
            return refusal(503, "SlowDown")
        time.sleep(0.01)
        answer = exchange.forward()
        room.release()
        return answer

    minio.proxy.rule = rule
    minio.sync("src", minio.url)
    # Without backing off, over a hundred workers are refused again and again.
    assert len(minio.listed()) == 300 and len(minio.proxy.take()) < 300 * 2


def without(*names):
    """A server that knows nothing of headers that hold one of these words."""

    def rule(exchange):
        if any(name in header for header in exchange.headers for name in names):
            return refusal(501, "NotImplemented")
        return exchange.forward()

    return rule


def test_a_server_without_checksum_headers_or_copies_still_works(minio):
    small_tree()
    minio.proxy.rule = without("crc64", "checksum-algorithm", "copy-source")
    for operands in steps(minio):
        minio.sync(*operands)
        stored = [it for it in minio.proxy.take() if it.method == "PUT" and it.status]
        assert all("content-md5" in it.headers for it in stored)
    assert differences("src", "dst") == []


def test_etags_that_are_no_md5_are_made_up_for_by_a_second_read(minio):
    minio("PUT", "file", b"some data").ok()

    def rule(exchange):
        answer = exchange.forward() if "if-match" not in exchange.headers else minio_range(exchange)
        answer.headers["etag"] = f'"{"0" * 32}"'
        return answer

    def minio_range(exchange):
        reply = minio("GET", exchange.key, range=exchange.headers["range"])
        return Answer(reply.status, {k.lower(): v for k, v in reply.headers.items()}, reply.body)

    minio.proxy.rule = rule
    [notice] = minio.sync(minio.url, "dst")["notices"]
    assert notice["kind"] == "checksums" and Path("dst/file").read_bytes() == b"some data"


def test_a_download_is_of_one_version(minio):
    old, new = bytes([1]) * 20 * MIB, bytes([2]) * 20 * MIB
    minio("PUT", "file", old).ok()

    def rule(exchange):
        if exchange.headers.get("range", "").startswith(f"bytes={16 * MIB}") and not replaced:
            replaced.append(minio("PUT", "file", new).ok())
        return exchange.forward()

    replaced, minio.proxy.rule = [], rule
    minio.sync(minio.url, "dst")
    assert replaced and Path("dst/file").read_bytes() == new and os.listdir("dst") == ["file"]


def test_a_file_that_changes_during_its_upload_is_not_stored(minio):
    write("src/file", bytes(40 * MIB))

    def rule(exchange):
        if exchange.query.get("partNumber") == "1":
            with open("src/file", "r+b") as file:
                file.write(b"new")
        return exchange.forward()

    minio.proxy.rule = rule
    done = minio.run("sync", "src", minio.url)
    assert done.returncode == 1 and "changed meanwhile" in done.stderr
    assert minio.listed() == [] and minio.uploads() == []


def listing(*keys, more=""):
    date = "<LastModified>2020-01-01T00:00:00Z</LastModified>"
    objects = "".join(
        f"<Contents><Key>{quote(key)}</Key><Size>4</Size>{date}</Contents>" for key in keys
    )
    truncated = f"<IsTruncated>{str(bool(more)).lower()}</IsTruncated>{more.strip()}"
    text = (
        f"<ListBucketResult><EncodingType>url</EncodingType>{truncated}{objects}</ListBucketResult>"
    )
    return Answer(200, {}, text.encode())


def test_keys_that_cannot_be_paths_are_reported_and_never_leave_the_destination(minio):
    bad = [
        "../out",
        "a/../../out",
        "/abs",
        "a//b",
        "./dot",
        "n" * 256,
        "nul\0",
        "both",
        "dir/",
        "l.rclonelink",
    ]
    keys = sorted(f"p/{key}" for key in [*bad, "both/file", "good", "l", "...rclonelink"])
    minio.proxy.rule = lambda it: listing(*keys) if it.is_listing else Answer(200, {}, b"data")
    os.mkdir("jail")
    done = minio.run("sync", f"{minio.url}/p", "jail/dst")
    assert done.returncode == 1 and done.stderr.count("cannot read") == len(bad)
    found = run("find", "jail", "!", "-type", "d").split()
    assert sorted(found) == [
        f"jail/dst/{name}" for name in ("...rclonelink", "both/file", "good", "l")
    ]


TOKEN = "<NextContinuationToken>same</NextContinuationToken>"
BAD_LISTINGS = {
    "denied": lambda it: refusal(403, "AccessDenied"),
    "no-token": lambda it: listing("p/a", more=" "),
    "second-page-denied": lambda it: refusal(403, "AccessDenied")
    if {"continuation-token", "start-after"} & set(it.query)
    else listing("p/a", more=TOKEN),
    "not-a-listing": lambda it: Answer(200, {}, b"<html></html>"),
    "outside-the-prefix": lambda it: listing("q/a"),
    "key-left-out": lambda it: listing("p/a") if it.query["prefix"] == "p/" else it.forward(),
}


@pytest.mark.parametrize("kind", BAD_LISTINGS)
def test_a_listing_that_failed_or_was_cut_short_deletes_nothing(minio, kind):
    for name in ("a", "b", "c/d"):
        write(f"dst/{name}")
    minio.sync("dst", f"{minio.url}/p")
    minio.proxy.rule = lambda it: BAD_LISTINGS[kind](it) if it.is_listing else it.forward()
    done = minio.run("sync", "--delete", f"{minio.url}/p", "dst")
    assert done.returncode == (kind != "key-left-out") and len(done.stderr.splitlines()) <= 1
    assert len(run("find", "dst", "-type", "f").split()) == 3


def start(bucket, *words):
    return subprocess.Popen([os.environ["OFFCOPY"], "sync", *words], env=bucket.env)


def interrupt_upload(bucket, how=signal.SIGKILL):
    """Stops an upload of src when two parts are stored and the others are in flight."""

    def rule(exchange):
        is_held = int(exchange.query.get("partNumber", 0)) > 2
        return bucket.proxy.closing.wait() and None if is_held else exchange.forward()

    bucket.proxy.take()
    bucket.proxy.rule = rule
    with start(bucket, "src", bucket.url) as process:
        until(
            lambda: sum(it.status == 200 for it in bucket.proxy.seen if "partNumber" in it.query)
            == 2
        )
        process.send_signal(how)
        process.wait(20)
    bucket.proxy.rule = Exchange.forward


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_upload_resumes(bucket, how):
    write("src/file", random.randbytes(33 * MIB))
    interrupt_upload(bucket, how)
    assert bucket.sync("src", bucket.url)["bytes"]["skipped"] == 16 * MIB
    assert bucket("GET", "file").body == Path("src/file").read_bytes() and bucket.uploads() == []


@pytest.mark.parametrize("change", ["rewritten", "shrunk", "removed"])
def test_our_abandoned_uploads_are_aborted_and_never_another_clients(bucket_at, change):
    bucket = bucket_at("gateway")
    write("src/file", bytes(33 * MIB))
    other = bucket.server.begin(f"/{bucket.name}/file").partition("uploadId=")[2]
    interrupt_upload(bucket)
    assert len(bucket.uploads()) == 2
    os.remove("src/file")
    if change != "removed":
        write("src/file", b"x" * (33 * MIB if change == "rewritten" else 1))
    assert bucket.sync("src", bucket.url)["bytes"]["skipped"] == 0
    assert bucket.uploads() == [other] and bucket.run("cmp", "src", bucket.url).returncode == 0


def test_an_interrupted_download_resumes(minio):
    write("src/file", random.randbytes(70 * MIB))
    minio.sync("src", minio.url)
    late = f"bytes={64 * MIB}-{70 * MIB - 1}"
    minio.proxy.rule = (
        lambda it: minio.proxy.closing.wait() and None
        if it.headers.get("range") == late
        else it.forward()
    )
    with start(minio, minio.url, "dst") as process:
        until(
            lambda: any(f"{64 * MIB}\n" in it.read_text() for it in Path("dst").glob(".*.record"))
        )
        process.kill()
    minio.proxy.rule = Exchange.forward
    assert minio.sync(minio.url, "dst")["bytes"]["streamed"] == 6 * MIB
    run("diff", "-r", "src", "dst")


@pytest.mark.parametrize("uploads", [True, False])
def test_after_random_kills_one_more_run_ends_equal(minio, uploads):
    rng, kills = random.Random(3), int(os.environ.get("KILLS", 50 if uploads else 10))
    trees.source_tree(Path("src"), rng, 30)
    for number in range(3):
        trees.numbered_blocks(Path(f"src/big{number}"), rng, 65)
    operands = ("src", minio.url + "/p") if uploads else (minio.url + "/p", "dst")
    if not uploads:
        minio.sync("src", minio.url + "/p")
    stored, killed = set(), 0
    for number in range(kills + 1):
        minio.proxy.take()
        with start(minio, "-j4", *operands) as process:
            # By requests, so that the kills are spread over the work on any machine.
            count = rng.randint(1, 12)
            while number < kills and process.poll() is None and len(minio.proxy.seen) < count:
                time.sleep(0.001)
            if number < kills:
                time.sleep(rng.random() / 100)
                process.kill()
        killed += process.returncode == -signal.SIGKILL
        parts = [it for it in minio.proxy.seen if it.method == "PUT" and "partNumber" in it.query]
        assert not stored & {(it.key, it.query["partNumber"]) for it in parts}
        stored |= {(it.key, it.query["partNumber"]) for it in parts if it.status == 200}
    assert process.returncode == 0 and killed > kills / 2
    if uploads:
        minio.sync(minio.url + "/p", "dst")
    assert differences("src", "dst") == []


@pytest.mark.parametrize("mishap", ["refused", "killed"])
@pytest.mark.parametrize("way", ["up", "across", "down"])
def test_a_sync_that_ends_at_any_request_loses_nothing_and_is_finished(bucket_at, way, mishap):
    bucket = bucket_at("gateway")
    small_tree()
    write("old/a/small", b"old")
    write("old/extra")
    for step in itertools.count():
        near, far = f"dst{step}", f"{bucket.url}/dst{step}"
        source, copy = f"{bucket.url}/src{step}", near if way == "down" else far
        bucket.proxy.rule = Exchange.forward
        bucket.sync("old", copy)
        if way == "up":
            source = "src"
        else:
            bucket.sync("src", source)
        requests, started = itertools.count(), threading.Event()

        def rule(exchange, step=step, requests=requests, started=started):
            if next(requests) != step:
                return exchange.forward()
            if mishap == "refused":
                return refusal(403, "AccessDenied")
            exchange.forward()
            return started.wait() and process.kill()  # noqa: B023

        bucket.proxy.rule = rule
        with start(bucket, "--delete", "-j1", source, copy) as process:
            started.set()
        bucket.proxy.rule = Exchange.forward
        if process.returncode:
            bucket.sync("--delete", source, copy)
        done = bucket.run("cmp", "-m", "src", copy)
        assert (done.returncode, done.stdout) == (0, ""), step
        shutil.rmtree(near, ignore_errors=True)
        for name in (f"src{step}", near):
            shutil.rmtree(bucket.server.root / bucket.name / name, ignore_errors=True)
        if next(requests) <= step:
            break
    assert step > 5
