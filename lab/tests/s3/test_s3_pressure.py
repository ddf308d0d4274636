"""The gateway while its directories are swapped for links, and when resources run out."""

import collections
import contextlib
import ctypes
import os
import random
import resource
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from labkit import gateway

ROUNDS = 150


def exchange(first, second):
    at_cwd, rename_exchange = -100, 2
    libc = ctypes.CDLL(None, use_errno=True)
    return libc.renameat2(at_cwd, bytes(first), at_cwd, bytes(second), rename_exchange) == 0


def state(directory):
    """Any write, new name or new attribute shows in a time of change."""
    paths = [directory, *directory.rglob("*")]
    return {path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in paths}


def test_directories_that_turn_into_links_lead_nowhere(serve, mount):
    base = mount("tmpfs")
    root, outside = base / "root", base / "outside"
    # Whichever directory the link stands for, the keys in use lead to files outside.
    for directory in outside, outside / "b", outside / "a", outside / "a/b":
        directory.mkdir(parents=True, exist_ok=True)
        for name in "key", "secret":
            (directory / name).write_text("secret")
    (root / "lab/a/b").mkdir(parents=True)
    # A file that no client deletes keeps the directories from being pruned.
    (root / "lab/a/b/kept").touch()
    (root / "link").symlink_to(outside)
    s3, before, done = serve(root), state(outside), threading.Event()
    s3.begin("/lab/other")

    def tamper():
        rng, swaps = random.Random(0), 0
        while not done.is_set():
            directory = root / rng.choice(["lab", "lab/a", "lab/a/b", "lab/.offcopy-s3"])
            assert exchange(directory, root / "link")
            done.wait(rng.choice([0, 0.001]))
            assert exchange(directory, root / "link")
            done.wait(rng.choice([0, 0.002]))
            swaps += 1
        return swaps

    def use(seed):
        client, rng, statuses = gateway.Client(s3.port), random.Random(seed), collections.Counter()

        def ask(method, target, body=b"", **headers):
            reply = client(method, target, body, **headers)
            assert b"secret" not in reply.body, (method, target)
            statuses[reply.status] += 1
            return reply

        for _ in range(ROUNDS):
            key = rng.choice(["/lab/key", "/lab/a/key", "/lab/a/b/key"])
            ask("GET", key)
            ask("PUT", "/lab/copy", x_amz_copy_source=key[1:])
            ask("GET", "/lab/copy")
            ask("DELETE", f"{key}?tagging")
            ask("DELETE", key)
            ask("PUT", key, b"mine")
            ask("GET", f"/lab?list-type=2&prefix={rng.choice(['', 'a/', 'a/b/'])}")
            for upload in ask("POST", f"{key}?uploads").all("UploadId"):
                part = ask("PUT", f"{key}?uploadId={upload}&partNumber=1", b"mine")
                client.complete(f"{key}?uploadId={upload}", {1: part.headers.get("etag", "none")})
            both = "".join(f"<Object><Key>{name}</Key></Object>" for name in ("a/key", "a/b/key"))
            ask("POST", "/lab?delete", f"<Delete>{both}</Delete>".encode())
        return statuses

    with ThreadPoolExecutor(4) as pool:
        swaps = pool.submit(tamper)
        try:
            statuses = sum(pool.map(use, range(3)), collections.Counter())
        finally:
            done.set()
        assert swaps.result() > 0
    print(swaps.result(), "swaps", statuses)
    assert state(outside) == before
    assert statuses[200] > 0 and "panicked" not in s3.log.read_text()
    s3("PUT", "/lab/a/b/key", b"last").ok()
    assert s3("GET", "/lab/a/b/key").body == b"last"


def status_of_put(s3, connection, key):
    # In one piece, since a gateway that refuses closes without reading.
    connection.sendall(s3.head_bytes("PUT", key, {"content-length": "4"}) + b"data")
    reply = b""
    while not reply.endswith(b"</Error>") and not (b" 200 " in reply and b"\r\n\r\n" in reply):
        piece = connection.recv(4096)
        assert piece, "closed without an answer"
        reply += piece
    assert b" 200 " in reply or b"SlowDown" in reply, reply
    return int(reply.split()[1])


def crowd(s3, clients):
    """Each client stays connected. Returns what each was told."""
    with contextlib.ExitStack() as connections:
        return [
            status_of_put(s3, connections.enter_context(s3.connect()), f"/lab/a/{number}")
            for number in range(clients)
        ]


def check_recovery(s3, statuses):
    assert statuses[0] == 200 and statuses[-1] == 503 and set(statuses) == {200, 503}
    gateway.until(lambda: len(os.listdir(f"/proc/{s3.process.pid}/task")) == 1)
    # Large enough to want a thread for its digest.
    body = os.urandom(1 << 20)
    s3("PUT", "/lab/after", body).ok()
    assert s3("GET", "/lab/after").body == body
    stored = {int(path.name) for path in (s3.root / "lab/a").iterdir()}
    assert stored == {number for number, status in enumerate(statuses) if status == 200}
    s3.process.terminate()
    assert s3.process.wait(gateway.PATIENCE) == 0 and "panicked" not in s3.log.read_text()


# A connection takes four, so these run out at each step of setting one up.
@pytest.mark.parametrize("limit", range(28, 32))
def test_without_descriptors_clients_are_told_to_slow_down(serve, mount, limit):
    s3 = serve(mount("tmpfs"), "--idle-timeout", "1h")
    resource.prlimit(s3.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    check_recovery(s3, crowd(s3, 16))
    assert "Too many open files" in s3.log.read_text()


@pytest.fixture
def with_threads(scratch, mount, stack):
    """Serves a new root as a user who has no other processes, since root knows no limit."""

    def with_threads(threads, *flags):
        root, user = mount("tmpfs"), 54329
        (root / "lab").mkdir()
        for directory in root, root / "lab":
            os.chown(directory, user, user)
        program = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        program += ["prlimit", f"--nproc={threads}", shutil.copy(os.environ["OFFCOPY"], scratch)]
        return stack.enter_context(gateway.offcopy(root, *flags, program=program))

    return with_threads


def test_without_threads_clients_are_told_to_slow_down(with_threads):
    s3 = with_threads(4, "--idle-timeout", "1h")
    check_recovery(s3, crowd(s3, 8))
    assert "cannot take a connection" in s3.log.read_text()


def test_without_a_thread_for_expiry_it_ends_and_says_why(with_threads):
    try:
        s3 = with_threads(1, "--expire-uploads", "1h")
    except RuntimeError as ended:
        said = str(ended)
    else:
        said = f"ended with {s3.process.wait(gateway.PATIENCE)}: {s3.log.read_text()}"
    assert "ended with 1:" in said and "cannot start the thread" in said


@pytest.mark.parametrize("log", ["-", "fifo"])
def test_output_that_nobody_reads_holds_up_no_request_and_no_exit(mount, scratch, stack, log):
    root = mount("tmpfs", "1M")
    (root / "lab").mkdir()
    os.mkfifo(scratch / "fifo")
    keys = ["--access", gateway.ACCESS, "--secret", gateway.SECRET]
    command = ["offcopy", "serve", "s3", root, "--listen", "0", "--access-log", log, *keys]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = stack.enter_context(subprocess.Popen(command, cwd=scratch, **pipes))
    stack.callback(process.kill)
    s3 = gateway.Client(int(process.stdout.readline().rsplit(b":")[-1]))
    with contextlib.suppress(OSError):
        (root / "full").write_bytes(bytes(2 << 20))
    # More than the backlog of the access log, and than the pipe of standard error.
    for _ in range(320):
        assert s3("GET", "/lab/" + "x" * 15_000).status == 400
    for _ in range(100):
        assert s3("PUT", "/lab/" + "/".join(["x" * 200] * 5), b"1").status == 507
    process.terminate()
    assert process.wait(gateway.PATIENCE) == 0
    assert process.stderr.read().count(b"cannot write the access log: it is not being read") == 1


def test_xml_bodies_are_bounded_in_total(serve, mount):
    s3, size = serve(mount("tmpfs"), "--idle-timeout", "1h"), 4 << 20
    fields = {"content-length": str(size), "expect": "100-continue"}
    with contextlib.ExitStack() as open_connections:
        connections = [open_connections.enter_context(s3.connect()) for _ in range(60)]
        for connection in connections:
            connection.sendall(s3.head_bytes("POST", "/lab?delete", fields))
        statuses = [int(connection.recv(1000).split()[1]) for connection in connections]
        assert collections.Counter(statuses) == {100: 8, 503: 52}
        for connection in (c for c, s in zip(connections, statuses, strict=True) if s == 100):
            connection.sendall(bytes(size - 1))
        s3("POST", "/lab?delete", b"<Delete><Object><Key>a</Key></Object></Delete>").ok()
    large = b"<Delete><Object><Key>a</Key></Object></Delete>".ljust(size)
    gateway.until(lambda: s3.metric("connections") == 1)
    s3("POST", "/lab?delete", large).ok()
    assert s3.peak_memory() < 128 << 20
