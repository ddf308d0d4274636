"""A signal ends a job that is stuck on its output, and the job says what became of it."""

import contextlib
import fcntl
import os
import re
import signal
import socket
import struct
import subprocess
import termios

import pytest

from labkit.contents import make
from labkit.gateway import until

# The promise is a second. This allows for a busy machine, and still tells an end from a hang.
PATIENCE = 10
PAGE = 4096


@pytest.fixture
def pipe(scratch, stack):
    """A named pipe of one page that nobody reads, and a function that says whether it is full."""
    os.mkfifo(scratch / "pipe")
    held = os.open(scratch / "pipe", os.O_RDWR)
    stack.callback(os.close, held)
    fcntl.fcntl(held, fcntl.F_SETPIPE_SZ, PAGE)

    def is_full():
        return struct.unpack("i", fcntl.ioctl(held, termios.FIONREAD, bytes(4)))[0] > PAGE - 300

    return scratch / "pipe", is_full


@contextlib.contextmanager
def started(*arguments, **how):
    with subprocess.Popen(["offcopy", *arguments], text=True, **how) as job:
        try:
            yield job
        finally:
            job.kill()


@pytest.mark.parametrize(
    "command",
    [
        "cp -rv tree copy",
        "rm -rv tree",
        "sync -v tree copy",
        "cmp tree empty",
        "cat big",
        "cat big -o ../pipe",
        "cp big ../pipe",
    ],
)
def test_a_signal_ends_a_job_whose_output_is_not_read(plain, pipe, command):
    path, is_full = pipe
    names = (f"tree/file-with-a-long-name-{number}" for number in range(3000))
    make(plain, dict.fromkeys(names, "") | {"big": "x" * (1 << 20), "empty": "/"})
    with open(path, "w") as output, started(*command.split(), cwd=plain, stdout=output) as job:
        until(lambda: is_full() or job.poll() is not None)
        job.terminate()
        assert job.wait(PATIENCE) in (-signal.SIGTERM, 128 + signal.SIGTERM)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
@pytest.mark.parametrize("command", ["sync", "cp -r"])
def test_an_interrupted_job_says_so(plain, command, stop):
    source = make(plain / "source", {"f": "x" * (9 << 20)})
    arguments = [*command.split(), "--stats", "--bwlimit=20K", source, plain / "copy"]
    with started(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        until(lambda: any((plain / "copy").glob("*")))
        job.send_signal(stop)
        assert "interrupt" in job.communicate(timeout=PATIENCE)[0].lower()
    assert job.returncode != 0


@pytest.mark.parametrize("command", ["cat f", "cp -v f g", "sync --json f g", "rm -v f"])
@pytest.mark.parametrize("output", [">&-", ">/dev/full"])
def test_output_that_cannot_be_written_is_an_error(plain, command, output):
    make(plain, {"f": "text"})
    done = subprocess.run(f"offcopy {command} {output}", shell=True, cwd=plain, capture_output=True)
    assert done.returncode == 1 and done.stderr


@pytest.mark.parametrize("server", ["nbd image", "s3 . --access me --secret change-me"])
@pytest.mark.parametrize("output", [">&-", ">/dev/full"])
def test_a_server_that_cannot_print_its_port_gives_it_in_a_warning(plain, server, output):
    make(plain, {"image": "text"})
    command = f"exec offcopy serve {server} --listen 0 {output}"
    with subprocess.Popen(command, shell=True, cwd=plain, stderr=subprocess.PIPE, text=True) as job:
        try:
            warning = job.stderr.readline()
            port = re.search(r"cannot print the address \w+://127.0.0.1:(\d+): ", warning)[1]
            socket.create_connection(("127.0.0.1", int(port))).close()
        finally:
            job.terminate()
