"""The server, with real clients and with one that says exactly what a test wants."""

import contextlib
import fcntl
import json
import os
import random
import socket
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from labkit.commands import offcopy, report
from labkit.nbd import GIB, KIB, MIB, dirty, offcopy_nbd, starts_with, wait_until
from labkit.storage import mounted, power_cut, run

READ, WRITE, FLUSH, TRIM, CACHE, ZERO, STATUS = 0, 1, 3, 4, 5, 6, 7
FUA, NO_HOLE, FAST = 1, 2, 16
EPERM, EIO, EINVAL, ENOSPC, ENOTSUP, ESHUTDOWN = 1, 5, 22, 28, 95, 108


class Client:
    """Uses simple replies, as the kernel does."""

    def __init__(self, server, go=True):
        is_port = isinstance(server, int)
        self.socket = socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)
        self.socket.connect(("127.0.0.1", server) if is_port else str(server.socket))
        self.socket.settimeout(120)
        self.receive = self.socket.makefile("rb").read
        assert self.receive(18) == b"NBDMAGICIHAVEOPT\0\3"
        self.socket.sendall(b"\0\0\0\1")
        if go:
            self.socket.sendall(struct.pack(">8sII", b"IHAVEOPT", 1, 0))
            assert self.receive(134).endswith(bytes(124))

    def option(self, code, payload=b""):
        self.socket.sendall(struct.pack(">8sII", b"IHAVEOPT", code, len(payload)) + payload)
        kind, length = struct.unpack(">12xII", self.receive(20))
        self.receive(length)
        return kind

    def send(self, command, offset=0, length=0, flags=0, data=b""):
        header = struct.pack(">IHHQQI", 0x25609513, flags, command, 7, offset, length or len(data))
        self.socket.sendall(header + data)

    def call(self, *arguments, **options):
        self.send(*arguments, **options)
        magic, error, cookie = struct.unpack(">IIQ", self.receive(16))
        assert (magic, cookie) == (0x67446698, 7)
        return error

    def read(self, offset, length):
        assert self.call(READ, offset, length) == 0
        return self.receive(length)

    def is_dropped(self):
        with contextlib.suppress(ConnectionResetError):
            return self.receive(1) == b""
        return True


def test_nbdinfo_sees_the_offer_and_the_map(image, serve):
    uri = serve(image).uri
    (export,) = json.loads(run("nbdinfo", "--json", "--list", uri))["exports"]
    offers = ["cache", "fast_zero", "flush", "fua", "multi_conn", "trim", "zero"]
    assert all(export[f"can_{offer}"] for offer in offers) and not export["is_read_only"]
    assert (export["export-size"], export["contexts"]) == (16 * MIB + 512, ["base:allocation"])
    extents = json.loads(run("nbdinfo", "--json", "--map", uri))
    expected = [(192 * KIB, 0), (128 * KIB, 3)] * 51 + [(64 * KIB + 512, 0)]
    assert [(extent["length"], extent["type"]) for extent in extents] == expected


@pytest.mark.parametrize("tool", ["nbdcopy", "qemu-img convert -n -W -f raw -O raw"])
@pytest.mark.parametrize("on_device", [False, True])
def test_the_peers_copy_in_and_out(tool, on_device, image, target, scratch, serve, loop):
    server = serve(loop(target) if on_device else target)
    run(*tool.split(), image, server.uri)
    run(*tool.split(), server.uri, dirty(scratch / "back", 17 * MIB))
    assert (scratch / "back").read_bytes() == image.read_bytes().ljust(17 * MIB, b"\xa5")
    server.process.terminate()
    assert (server.process.wait(), server.complaints(), server.socket.exists()) == (0, "", False)
    assert starts_with(target, image)


def test_qemu_io_writes_zeroes_and_discards(target, serve):
    script = ["write -P 7 3 5M", "write -f -P 8 0 3", "write -z -u -n 1M 1M", "write -z 77 1000"]
    script += ["discard 8M 1M", "flush", "read -P 8 0 3", "read -P 0 1M 1M", "read -P 7 2M 3M"]
    script += ["read -P 0 77 1000", "read -P 165 9M 8M"]
    said = run("qemu-io", "-f", "raw", *(f"--cmd={line}" for line in script), serve(target).uri)
    assert "fail" not in said and target.stat().st_blocks * 512 < 16 * MIB


def test_socket_activation_and_tcp(image, target, stack):
    run("nbdcopy", "--", image, "[", "offcopy", "serve", "nbd", target, "]")
    assert starts_with(target, image)
    words = ["offcopy", "serve", "nbd", "--read-only", "--listen=0", image]
    server = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE, text=True))
    stack.callback(server.terminate)
    uri = server.stdout.readline().strip()
    assert uri.startswith("nbd://127.0.0.1:")
    run("qemu-img", "compare", "-f", "raw", "-F", "raw", image, uri)


def test_only_a_dead_socket_is_replaced(image, target, serve, stack):
    first = serve(image)
    arguments = ["serve", "nbd", target, "--socket"]
    assert "already in use" in offcopy(*arguments, first.socket).stderr
    assert "not a socket" in offcopy(*arguments, image).stderr and image.stat().st_size
    first.process.kill()
    first.process.wait()
    second = stack.enter_context(subprocess.Popen(["offcopy", *arguments, first.socket]))
    stack.callback(second.terminate)
    size = ["nbdinfo", "--size", first.uri]
    wait_until(lambda: subprocess.run(size, capture_output=True).stdout == b"17825792\n", "server")


def test_qemu_keeps_off_an_image_that_is_served(target, serve):
    serve(target)
    done = subprocess.run(["qemu-io", "-f", "raw", "-c", "quit", target], capture_output=True)
    assert done.returncode and b"lock" in done.stderr


def test_bad_requests_get_errors_and_change_nothing(target, serve):
    client, end = Client(serve(target)), 17 * MIB
    assert client.call(WRITE, end - MIB, data=bytes(MIB + 1)) == ENOSPC
    assert client.call(ZERO, (1 << 64) - 1, 2) == ENOSPC
    assert client.call(WRITE, 0, flags=NO_HOLE, data=b"x") == EINVAL
    for request in (READ, end, 1), (TRIM, end, 1), (STATUS, 0, 1), (FLUSH, 1, 1), (99, 0, 0):
        assert client.call(*request) == EINVAL
    for request in (READ, end, 0), (WRITE, 5, 0), (ZERO, 5, 0), (CACHE, 0, MIB, FUA):
        assert client.call(*request) == 0
    assert client.read(0, end) == b"\xa5" * end


def test_a_read_only_export_refuses_changes(target, serve):
    client = Client(serve("--read-only", target))
    errors = [client.call(WRITE, data=b"x"), client.call(ZERO, 0, MIB), client.call(TRIM, 0, MIB)]
    assert errors == [EPERM] * 3 and client.call(FLUSH) == 0
    assert target.read_bytes() == b"\xa5" * (17 * MIB)


def test_bad_options_are_answered(target, serve):
    client = Client(serve(target), go=False)
    unsupported, policy, invalid = (1 << 31) + 1, (1 << 31) + 2, (1 << 31) + 3
    assert client.option(1234, bytes(70_000)) == unsupported and client.option(5) == policy
    long_name = struct.pack(">I4097sH", 4097, b"x" * 4097, 0)
    for code, payload in (3, b"x"), (7, b"\xff" * 6), (7, long_name), (10, bytes(8)):
        assert client.option(code, payload) == invalid
    assert client.option(2) == 1 and client.is_dropped()


def test_a_malformed_or_oversized_request_ends_only_its_connection(target, serve):
    server = serve(target)
    bystander = Client(server)
    offences = [
        (True, b"\0" * 28),
        (True, struct.pack(">IHHQQI", 0x25609513, 0, WRITE, 7, 0, 0xFFFFFFFF)),
        (True, struct.pack(">IHHQQI", 0x25609513, 0, READ, 7, 0, 32 * MIB + 1)),
        (False, struct.pack(">8sII", b"IHAVEOPT", 7, 0xFFFFFFFF)),
        (False, b"GET / HTTP/1.1\r\n"),
    ]
    for go, offence in offences:
        client = Client(server, go)
        client.socket.sendall(offence)
        assert client.is_dropped() and bystander.read(1, 2) == b"\xa5\xa5"
    wait_until(lambda: server.complaints().count("cannot serve") == len(offences), "the log")


def test_clients_that_never_read_hold_little_and_do_not_delay_the_end(scratch, serve):
    server = serve(dirty(scratch / "large", GIB, empty=GIB))
    clients = [Client(server) for _ in range(8)]
    for client in clients * 40:
        client.send(READ, 0, 32 * MIB, flags=FUA)
    assert Client(server).read(0, 4) == bytes(4)
    with open(f"/proc/{server.process.pid}/status") as status:
        peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    assert peak * KIB < 96 * MIB
    server.process.terminate()
    assert server.process.wait(60) == 0


def test_nothing_follows_a_reply_that_was_cut_short(target, serve):
    """The client would take it for the rest of the data."""
    server = serve(target)
    client, tasks = Client(server), Path(f"/proc/{server.process.pid}/task")

    def is_stuck(threads):
        states = [(task / "stat").read_text().split()[2] for task in tasks.iterdir()]
        return len(states) >= threads and set(states) == {"S"}

    client.send(READ, 0, 16 * MIB, flags=FUA)
    wait_until(lambda: any(fcntl.ioctl(client.socket, termios.FIONREAD, bytes(4))), "a reply")
    client.send(READ, 0, 4096, flags=FUA)
    wait_until(lambda: is_stuck(4), "a full socket")
    # This makes room for the second reply, but too little to wake the sender of the first.
    received = client.receive(128 * KIB)
    server.process.terminate()
    assert server.process.wait(60) == 0
    received += client.receive()
    assert len(received) < 16 * MIB and set(received[16:]) == {0xA5}


@pytest.mark.parametrize("over_tcp", [False, True])
def test_sigterm_lets_the_messages_under_way_finish(over_tcp, target, serve, stack):
    if over_tcp:
        words = ["offcopy", "serve", "nbd", "--listen=0", target]
        process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        server = int(process.stdout.readline().rsplit(b":")[-1])
    else:
        server = serve(target)
        process = server.process
    reader, writer, idle = (Client(server) for _ in range(3))
    assert reader.call(READ, 0, 16 * MIB) == 0
    reader.send(READ, 0, 512)
    writer.send(WRITE, 16 * MIB, MIB, data=b"x" * (MIB - 1))
    wait_until(lambda: target.read_bytes()[16 * MIB] == ord("x"), "the first piece")
    process.terminate()
    assert idle.is_dropped()
    writer.socket.sendall(b"x")
    assert writer.receive() == struct.pack(">IIQ", 0x67446698, 0, 7)
    assert reader.receive() == b"\xa5" * (16 * MIB) + struct.pack(">IIQ", 0x67446698, ESHUTDOWN, 7)
    assert process.wait(60) == 0 and target.read_bytes()[16 * MIB :] == b"x" * MIB


def test_a_simple_reply_that_fails_midway_ends_its_connection(target, serve):
    server = serve(target)
    client = Client(server)
    os.truncate(target, MIB)
    assert client.call(READ, 0, 2 * MIB) == 0 and client.receive() == b"\xa5" * MIB
    assert f"cannot read '{target}'" in server.complaints()


def test_before_tls_every_other_option_is_told_to_start_it(target, certificates, serve):
    server = serve(f"--tls-certificates={certificates()}", target)
    client, invalid, tls_required = Client(server, go=False), (1 << 31) + 3, (1 << 31) + 5
    for code, payload in (3, b""), (3, b"x"), (7, b"\xff" * 6), (1234, b""):
        assert client.option(code, payload) == tls_required
    assert client.option(5, b"x") == invalid


def test_clients_past_the_limit_are_turned_away_until_one_leaves(target, serve):
    server = serve(target)
    clients = [Client(server) for _ in range(128)]
    assert offcopy("image", server.uri, "/dev/null").returncode == 1
    clients.pop().socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: offcopy("image", server.uri, "/dev/null").returncode == 0, "a free place")


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("kind", ["ramfs", "tmpfs", "ext4"])
def test_fast_zero_zeroes_or_changes_nothing(kind, on_device, scratch, stack, mount, loop, serve):
    point = scratch / "ramfs"
    if kind == "ramfs":
        stack.enter_context(mounted(point, "mount", "-t", "ramfs", "ramfs", point))
    file = dirty((point if kind == "ramfs" else mount(kind)) / "file", 4 * MIB)
    client = Client(serve(loop(file) if on_device else file))
    punches = kind != "ramfs"
    for offset, length, flags, works in [
        (512, MIB, FAST, punches),
        (4096, MIB, FAST, punches),
        (7, 5000, FAST, punches and not on_device),
        (4096, MIB, FAST | NO_HOLE, kind == "ext4" and not on_device),
        (7, MIB + 5, 0, True),
        (7, MIB + 5, NO_HOLE, True),
    ]:
        expected = bytearray(random.Random(offset).randbytes(2 * MIB))
        assert client.call(WRITE, data=expected) == 0
        assert client.call(ZERO, offset, length, flags) == (0 if works else ENOTSUP)
        if works:
            expected[offset : offset + length] = bytes(length)
        assert client.read(0, 2 * MIB) == expected, (offset, flags)


@pytest.mark.parametrize("kind", ["xfs", "ext4"])
@pytest.mark.parametrize("how", ["flush", "flush elsewhere", "fua", "zero with fua", "nothing"])
def test_what_was_acknowledged_as_durable_survives_a_power_cut(how, kind, scratch, mount):
    store, data = mount(kind, "512M"), random.Random(1).randbytes(3 * MIB)
    file = dirty(store / "image", 8 * MIB, empty=2 * MIB)
    run("sync", "--file-system", store)
    with offcopy_nbd(scratch, file) as server:
        client = Client(server)
        if how == "zero with fua":
            data = bytes(3 * MIB)
            assert client.call(ZERO, 0, len(data), FUA) == 0
        else:
            assert client.call(WRITE, flags=FUA * (how == "fua"), data=data) == 0
        if "flush" in how:
            assert (client if how == "flush" else Client(server)).call(FLUSH) == 0
        # Killed, it cannot flush on its way out.
        server.process.kill()
    power_cut(store)
    # The last case shows that the cut does lose what nobody asked to keep.
    assert file.read_bytes().startswith(data) == (how != "nothing")


def test_a_full_disk_is_reported_and_the_server_goes_on(mount, serve):
    server = serve(dirty(mount("tmpfs", "1M") / "image", 4 * MIB, empty=4 * MIB))
    client = Client(server)
    assert client.call(WRITE, data=b"x" * (2 * MIB)) == ENOSPC and client.read(0, 1) == b"x"
    assert "No space left" in server.complaints()


def test_after_a_failed_flush_no_flush_succeeds(mount, loop, serve):
    store = mount("tmpfs", "1M")
    server = serve(loop(dirty(store / "thin", 4 * MIB, empty=4 * MIB)))
    client = Client(server)
    assert client.call(WRITE, data=b"x" * (2 * MIB)) == 0
    errors = [client.call(FLUSH), client.call(FLUSH), Client(server).call(FLUSH)]
    assert set(errors) <= {EIO, ENOSPC}
    server.process.terminate()
    assert server.process.wait() == 1


def test_a_file_that_shrinks_gives_errors_and_not_zeros(target, scratch, serve):
    server = serve("--read-only", target)
    os.truncate(target, MIB)
    assert Client(server).call(READ, 2 * MIB, 64 * KIB) == EIO
    assert offcopy("image", server.uri, scratch / "copy").returncode == 1


def test_slow_storage_gets_the_same_bytes(image, scratch, mount, serve):
    (scratch / "backing").mkdir()
    dirty(scratch / "backing/file", 17 * MIB)
    uri = serve(mount("lagfs", scratch / "backing") / "file").uri
    assert report("image", "--verify", image, uri)["verified"]
    assert starts_with(scratch / "backing/file", image)
