"""Sources, names and locks that change under a copy, and two ends that are secretly one."""

import contextlib
import fcntl
import os
import signal
import subprocess

import pytest

from labkit.commands import offcopy
from labkit.nbd import KIB, MIB, dirty, starts_with, striped, wait_until
from labkit.storage import run


def start(stack, *words, **options):
    process = stack.enter_context(subprocess.Popen(list(map(str, words)), **options))
    stack.callback(process.kill)
    return process


@contextlib.contextmanager
def leased(file):
    """Keeps whoever opens `file` to write waiting. Gives a function that says if anyone is."""
    with file.open("rb") as holder:
        # The default signal for a broken lease would end this process.
        fcntl.fcntl(holder, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(holder, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        yield lambda: fcntl.fcntl(holder, fcntl.F_GETLEASE) == fcntl.F_UNLCK


def test_a_lease_is_waited_for(image, target, stack):
    """Samba and the NFS server hold one for each file that a client caches."""
    with leased(target) as is_wanted:
        copy = start(stack, "offcopy", "image", image, target)
        wait_until(is_wanted, "the open")
    assert copy.wait(120) == 0 and starts_with(target, image)


CHANGES = {
    "grows": "truncate -s 32M {0}",
    "shrinks": "truncate -s 6M {0}",
    "shrinks and grows back": "truncate -s 6M {0}; truncate -s 16777728 {0}",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("destination", ["file", "pipe", "export"])
def test_a_source_that_changes_fails_the_copy(destination, change, image, target, nbdkit, stack):
    os.utime(image, (0, 0))
    script = CHANGES[change].format(image)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if destination == "file":
        with leased(target) as is_wanted:
            copy = start(stack, "offcopy", "image", image, target, **pipes)
            wait_until(is_wanted, "the open")
            run("sh", "-c", script)
    elif destination == "pipe":
        copy = start(stack, "offcopy", "image", image, "-", **pipes)
        assert copy.stdout.read(1)
        run("sh", "-c", script)
    else:
        write = f"pwrite=cat >/dev/null; [ $4 != 0 ] || {{ {script}; }}"
        server = nbdkit("eval", "get_size=echo 32M", "pread=exit 1", "zero=true", write)
        copy = start(stack, "offcopy", "image", "--window=1", image, server.uri, **pipes)
    said = copy.communicate(timeout=120)[1].decode()
    expected = f"offcopy image: cannot read '{image}': it changed meanwhile\n"
    if destination != "pipe":
        expected += "offcopy image: the destination is now partly overwritten; "
        expected += "--update finishes the copy\n"
    assert (copy.returncode, said) == (1, expected)


def test_every_connection_goes_to_the_first_ones_address(scratch, stack):
    """A name may stand for several hosts, whose exports are alike but not the same."""
    first, second = (dirty(scratch / name, 24 * MIB) for name in ("first", "second"))
    serve = ["offcopy", "serve", "nbd", "--listen"]
    server = start(stack, *serve, "127.0.0.2:0", first, stdout=subprocess.PIPE, text=True)
    port = server.stdout.readline().strip().rsplit(":")[-1]
    start(stack, *serve, f"127.0.0.3:{port}", second)
    wait_until(lambda: not offcopy("image", f"nbd://127.0.0.3:{port}", os.devnull).returncode, "it")
    hosts, data = scratch / "hosts", b"x" * (24 * MIB)
    hosts.write_text("127.0.0.2 localhost\n")
    script = f"mount --bind {hosts} /etc/hosts && exec offcopy image - nbd://localhost:{port}"
    copy = start(stack, "unshare", "--mount", "sh", "-c", script, stdin=subprocess.PIPE)
    # More than a pipe holds, and less than it takes for further connections.
    copy.stdin.write(data[: 3 * MIB])
    hosts.write_text("127.0.0.3 localhost\n")
    copy.communicate(data[3 * MIB :], timeout=120)
    assert copy.returncode == 0
    assert first.read_bytes() == data and second.read_bytes() == b"\xa5" * len(data)


def test_a_loop_device_and_its_file_are_the_same(scratch, loop):
    file = striped(scratch / "file", 4 * MIB, 16 * KIB, 16 * KIB)
    before, device = file.read_bytes(), loop(file)
    for ends in (file, device), (device, file):
        assert "same file" in offcopy("image", *ends).stderr
    assert file.read_bytes() == before


def test_an_export_is_the_same_however_its_address_is_spelt(scratch, serve, stack):
    file = striped(scratch / "file", 4 * MIB, 16 * KIB, 16 * KIB)
    before, server = file.read_bytes(), serve(file)
    (scratch / "link").symlink_to(server.socket)
    assert "same file" in offcopy("image", server.uri, f"nbd+unix://?socket={scratch}/link").stderr
    assert file.read_bytes() == before
    words = ["offcopy", "serve", "nbd", "--listen=0", dirty(scratch / "other", MIB)]
    uri = start(stack, *words, stdout=subprocess.PIPE, text=True).stdout.readline().strip()
    assert "same file" in offcopy("image", uri, uri.replace("127.0.0.1", "localhost")).stderr


def test_a_lock_by_flock_counts(image, target, scratch):
    with image.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_SH)
        assert offcopy("image", image, scratch / "copy").returncode == 0
        assert "locked" in offcopy("image", target, image).stderr
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "locked" in offcopy("image", image, target).stderr
