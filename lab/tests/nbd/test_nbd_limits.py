"""Both commands under a container's limits on descriptors, threads and memory."""

import contextlib
import os
import shutil
import socket
import struct
import subprocess

import pytest

from labkit.commands import report
from labkit.nbd import GIB, MIB, dirty, is_listening, starts_with, wait_until
from labkit.storage import mounted, run

# Root is exempt from the limit on threads, which counts all those of a user.
USER = 54327
# Unlike --as, --data leaves out the address space that malloc reserves for each thread.
LIMITS = ["--nofile=12", "--nproc=2", "--nproc=3", f"--data={96 * MIB}"]


@pytest.fixture
def limited(scratch, stack):
    """limited(limit, argument, ...) starts offcopy as the owner of the scratch directory."""
    program = shutil.copy(os.environ["OFFCOPY"], scratch)

    def limited(limit, *arguments):
        run("chown", "-R", f"{USER}:{USER}", scratch)
        words = ["prlimit", limit, program, *arguments]
        process = subprocess.Popen(words, user=USER, group=USER, stderr=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    return limited


def outcome(process):
    said = process.communicate(timeout=120)[1]
    return process.returncode, said


@pytest.mark.parametrize("limit", ["--nproc=1", *LIMITS])
def test_a_tight_limit_changes_only_the_speed_of_a_copy(
    limit, image, target, scratch, nbdkit, limited
):
    uri = nbdkit("file", target, log=False).uri
    for ends in (image, uri), (uri, scratch / "back"), (image, scratch / "copy"):
        assert outcome(limited(limit, "image", "--verify", *ends)) == (0, "")
    assert all(starts_with(copy, image) for copy in (target, scratch / "back", scratch / "copy"))


@pytest.mark.parametrize("kind", ["raw", "qcow2"])
def test_too_few_descriptors_are_named_and_leave_nothing(kind, image, scratch, nbdkit, limited):
    uri, copy = nbdkit("file", image, log=False).uri, scratch / "copy"
    for most in range(4, 64):
        status, said = outcome(
            limited(f"--nofile={most}", "image", f"--to-format={kind}", uri, copy)
        )
        if status == 0:
            break
        assert (status, said.count("\n"), "offcopy image: cannot" in said) == (1, 1, True), said
        assert not copy.exists() and list(scratch.glob(".offcopy*")) == []
    assert most > 4
    run("qemu-img", "compare", "-f", "raw", "-F", kind, image, copy)


def test_replies_that_outgrow_the_memory_fail_the_copy(limited):
    """The server answers every read but the one that the copy needs next."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        uri = f"nbd://127.0.0.1:{listener.getsockname()[1]}"
        copy = limited(f"--data={32 * MIB}", "image", "--window=0", uri, os.devnull)
        with listener.accept()[0] as client, contextlib.suppress(ConnectionError):
            client.sendall(b"NBDMAGIC" + struct.pack(">QQI124x", 0x420281861253, GIB, 1))
            while request := client.recv(28, socket.MSG_WAITALL):
                cookie, offset, length = struct.unpack(">8xQQI", request)
                if offset or length == 512:
                    client.sendall(struct.pack(">IIQ", 0x67446698, 0, cookie) + bytes(length))
    status, said = outcome(copy)
    assert (status, "Cannot allocate memory" in said) == (1, True), said


def test_a_format_needs_a_process_and_says_so(image, scratch, limited):
    status, said = outcome(limited("--nproc=1", "image", "--to-format=qcow2", image, scratch / "c"))
    assert (status, "cannot start qemu" in said) == (1, True), said
    assert list(scratch.glob(".offcopy*")) == []


def test_no_lack_of_descriptors_hides_a_mount(image, target, scratch, loop, stack):
    run("mkfs.ext4", "-q", "-F", target)
    stack.enter_context(mounted(scratch / "m", "mount", "-r", loop(target), scratch / "m"))
    before = target.read_bytes()
    for most in range(4, 12):
        words = ["prlimit", f"--nofile={most}", "offcopy", "image", image, target]
        assert subprocess.run(words, capture_output=True, timeout=120).returncode == 1
    assert target.read_bytes() == before


def serving(limited, limit, file, path):
    server = limited(limit, "serve", "nbd", file, "--socket", path)
    wait_until(lambda: is_listening(path) or server.poll() is not None, "the server")
    return server


@pytest.mark.parametrize("limit", LIMITS)
def test_a_tight_limit_changes_only_the_speed_of_the_server(limit, image, scratch, mount, limited):
    (scratch / "backing").mkdir()
    file = dirty(scratch / "backing/file", 17 * MIB)
    # Slow storage makes the server want all its threads.
    view, path = mount("lagfs", scratch / "backing"), scratch / "socket"
    server = serving(limited, limit, view / "file", path)
    assert report("image", "--verify", image, f"nbd+unix://?socket={path}")["verified"]
    server.terminate()
    status, said = outcome(server)
    assert status == 0 and all("cannot serve" in line for line in said.splitlines()), said
    assert starts_with(file, image)


@pytest.mark.parametrize(
    ("limit", "complaint"), [("--nofile=8", "Too many open files"), ("--nproc=1", "no thread")]
)
def test_a_server_says_why_it_cannot_take_a_client(limit, complaint, target, limited, stack):
    path = target.with_name("socket")
    server = serving(limited, limit, target, path)
    for _ in range(8):
        stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(path))
    os.set_blocking(server.stderr.fileno(), False)
    wait_until(lambda: complaint.encode() in (server.stderr.buffer.read() or b""), "a complaint")
    server.terminate()
    assert server.wait(120) == 0
