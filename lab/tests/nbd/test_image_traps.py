"""Servers and sizes that have made other copiers lose data, give up or hang."""

import os
import random
import signal
import socket
import struct
import subprocess
import threading

import pytest

from labkit.commands import offcopy, report
from labkit.nbd import GIB, KIB, MIB, dirty, starts_with, striped, wait_until

S = 4 * MIB
POLICY = "--filter=blocksize-policy blocksize-error-policy=error blocksize-"
BLOCKS_64K = f"{POLICY}minimum=64K blocksize-preferred=64K"

# name: (the source's size, the destination's, their servers' arguments)
COPIES = {
    "status-error": (S, S, "--filter=error error-extents-rate=1", ""),
    "destination-status-error": (S, S, "", "--filter=error error-extents-rate=1"),
    "hole-but-not-zero": (S, S, "--filter=extentlist extentlist={holes}", ""),
    "destination-hole-but-not-zero": (S, S, "", "--filter=extentlist extentlist={holes}"),
    "dirty-no-zero-command": (S, S, "", "--filter=nozero"),
    "empty-source": (0, S, "", ""),
    "odd-size": (S + 1, S + 1, "", ""),
    "larger": (S, 2 * S, "", ""),
    "odd-into-larger": (S + 1, 2 * S, "", ""),
    "min-block-64k": (S, S, "", BLOCKS_64K),
    "tail-into-4kn": (S + 512, 2 * S, "", f"{POLICY}minimum=4K"),
    "max-payload-64k": (S, S, f"{POLICY}maximum=64K", f"{POLICY}maximum=64K"),
    "payloads-smaller-than-blocks": (S + 512, 2 * S, f"{POLICY}maximum=12K", BLOCKS_64K),
    "oldstyle-source": (S, S, "-o", ""),
    "oldstyle-destination": (S, S, "", "-o"),
    "unfixed-newstyle": (S, S, "--mask-handshake=0", "--mask-handshake=0"),
    "simple-replies": (S, S, "--no-sr", "--no-sr"),
    "one-client-only": (S, S, "", "--filter=limit limit=1"),
}


@pytest.mark.parametrize("name", COPIES)
def test_the_source_arrives_and_the_rest_stays(name, scratch, nbdkit):
    size, room, *arguments = COPIES[name]
    holes = scratch / "holes"
    holes.write_text(f"0 {S} hole\n")
    source = striped(scratch / "source", size, 2 * MIB - 4 * KIB, 2 * MIB - 12 * KIB)
    target = dirty(scratch / "target", room)
    uris = [
        nbdkit("file", file, *words.format(holes=holes).split(), log=False).uri
        for file, words in zip((source, target), arguments, strict=True)
    ]
    done = offcopy("image", "--verify", *uris)
    assert done.returncode == 0, done.stderr
    assert target.read_bytes() == source.read_bytes() + b"\xa5" * (room - size)
    if "status-error" in name:
        assert "warning: cannot map" in done.stderr


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [("pread", "cannot read"), ("pwrite", "cannot write"), ("zero", "cannot write")],
)
def test_one_failed_request_fails_the_copy(fault, complaint, image, target, nbdkit):
    faulty = ["--filter=error", "error=ENOSPC", f"error-{fault}-rate=1"]
    source = nbdkit("file", image, *(faulty if fault == "pread" else []))
    done = offcopy(
        "image", source.uri, nbdkit("file", target, *faulty[: 3 * (fault != "pread")]).uri
    )
    assert done.returncode == 1
    assert complaint in done.stderr and "No space left on device" in done.stderr


def test_a_destination_that_is_too_small_is_refused_untouched(image, scratch, nbdkit):
    size = image.stat().st_size
    server = nbdkit("file", dirty(scratch / "small", size - 512))
    done = offcopy("image", image, server.uri)
    assert done.returncode == 1
    assert f"it has {size - 512} bytes, and the source {size}" in done.stderr
    assert server.requests("Write") + server.requests("Zero") == []


def test_a_read_only_export_and_an_unknown_name_are_explained(image, target, qemu_nbd):
    server = qemu_nbd("-r", "-f", "raw", "-x", "a b", target)
    assert "read-only" in offcopy("image", image, server.uri.replace("?", "a%20b?")).stderr
    assert "no such export" in offcopy("image", image, server.uri).stderr


def scripted(nbdkit, target, **methods):
    """A server for `target` whose methods are shell commands."""
    dd = "dd status=none bs=1M iflag=skip_bytes,count_bytes,fullblock oflag=seek_bytes"
    methods = {
        "get_size": f"stat -c %s {target}",
        "pread": f"{dd} if={target} skip=$4 count=$3",
        "pwrite": f"{dd} of={target} seek=$4 conv=notrunc",
        **methods,
    }
    return nbdkit("eval", *(f"{name}={command}" for name, command in methods.items()))


def test_a_failed_flush_fails_the_copy(scratch, target, nbdkit):
    source = striped(scratch / "source", MIB, MIB, 0)
    done = offcopy("image", source, scripted(nbdkit, target, flush="echo EIO >&2; exit 1").uri)
    assert (done.returncode, "cannot flush" in done.stderr) == (1, True)


def test_a_server_with_fua_and_no_flush_gets_fua(scratch, target, nbdkit):
    server = scripted(nbdkit, target, can_fua="echo native")
    report("image", striped(scratch / "source", MIB, MIB, 0), server.uri)
    assert server.requests("Write", "fua=1") == server.requests("Write") != []


def test_long_zeroing_is_split_when_refused_and_trim_never_stands_in(scratch, target, nbdkit):
    zero = (
        f"[ $3 -le {MIB} ] || {{ echo EOVERFLOW >&2; exit 1; }}; fallocate -p -o $4 -l $3 {target}"
    )
    server = scripted(nbdkit, target, zero=zero, trim="true")
    source = striped(scratch / "source", 16 * MIB, 4 * KIB, 16 * MIB)
    assert report("image", source, server.uri)["plan"] == "holes"
    assert starts_with(target, source) and server.requests("Trim") == []


def test_verify_finds_a_server_that_drops_zeroing(scratch, target, nbdkit):
    source = striped(scratch / "source", MIB, 8 * KIB, MIB)
    done = offcopy("image", "--verify", source, scripted(nbdkit, target, zero="true").uri)
    assert (done.returncode, "differs from its source (at offset 8192)" in done.stderr) == (1, True)


def test_a_map_that_lies_is_caught_by_verify_and_avoided_by_no_extents(image, scratch, nbdkit):
    (scratch / "extents").write_text("0 4096\n")
    liar = nbdkit("--filter=extentlist", "file", image, f"extentlist={scratch / 'extents'}").uri
    assert "differs" in offcopy("image", "--verify", liar, scratch / "copy").stderr
    assert report("image", "--verify", "--no-extents", liar, scratch / "copy")["verified"]
    assert starts_with(scratch / "copy", image)


def start(*arguments):
    words = [os.environ["OFFCOPY"], "image", *map(str, arguments)]
    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("blow", "complaint"), [(signal.SIGKILL, "closed"), (signal.SIGSTOP, "no answer for")]
)
@pytest.mark.parametrize("kind", ["Read", "Write"])
def test_a_server_that_dies_or_falls_silent_ends_the_copy(kind, blow, complaint, scratch, nbdkit):
    server = nbdkit("--filter=delay", "null", "1T", "delay-read=20ms", "delay-write=20ms")
    ends = [server.uri, "/dev/null"] if kind == "Read" else ["/dev/urandom", server.uri]
    copy = start("--no-extents", "--timeout=3s", *ends)
    wait_until(lambda: len(server.requests(kind)) > 2, "requests")
    server.process.send_signal(blow)
    said = copy.communicate(timeout=120)[1]
    server.process.kill()
    assert (copy.returncode, complaint in said) == (1, True), said


@pytest.mark.parametrize(
    ("greeting", "complaint"),
    [
        (b"", "no answer for 2 s"),
        (b"SSH-2.0-OpenSSH_9.2p1\r\n", "not an NBD server"),
        (b"NBDMAGIC" + struct.pack(">QQI124x", 0x420281861253, 1 << 63, 1), "8 EiB"),
    ],
)
def test_what_is_no_server_is_named(greeting, complaint, image):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        copy = start("--timeout=2s", image, f"nbd://127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as client:
            client.sendall(greeting)
            said = copy.communicate(timeout=120)[1]
    assert (copy.returncode, complaint in said) == (1, True), said


@pytest.mark.parametrize("refused", [8, 10, 7])
def test_a_server_that_is_shutting_down_is_left_in_good_order(refused, image):
    abort, done, shutdown, options = 2, 1, (1 << 31) + 7, []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        copy = start(image, f"nbd://127.0.0.1:{listener.getsockname()[1]}")
        with listener.accept()[0] as client, client.makefile("rb") as incoming:
            client.sendall(b"NBDMAGICIHAVEOPT\0\3")
            incoming.read(4)
            while header := incoming.read(16):
                code, length = struct.unpack(">8xII", header)
                incoming.read(length)
                options.append(code)
                if code != abort:
                    answer = shutdown if refused in options else done
                    client.sendall(struct.pack(">QIII", 0x3E889045565A9, code, answer, 0))
    assert "shutting down" in copy.communicate(timeout=120)[1]
    assert options[-2:] == [refused, abort]


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_download_never_has_its_final_size(blow, scratch, nbdkit):
    server = nbdkit("--filter=delay", "pattern", GIB, "delay-read=500ms")
    copy = start(server.uri, scratch / "copy")
    wait_until(lambda: len(server.requests("Read")) > 2, "reads")
    copy.send_signal(blow)
    said = copy.communicate(timeout=120)[1]
    assert said == ("offcopy image: interrupted\n" if blow == signal.SIGINT else "")
    assert copy.returncode == -blow
    if blow == signal.SIGKILL:
        assert (scratch / "copy").stat().st_size < GIB
    else:
        assert not (scratch / "copy").exists()


def test_a_pipe_that_dribbles_arrives_whole(scratch, target, nbdkit):
    data = random.Random(1).randbytes(300_001) + bytes(MIB) + b"end"
    os.mkfifo(scratch / "fifo")

    def dribble():
        with (scratch / "fifo").open("wb", buffering=0) as fifo:
            for offset in range(0, len(data), 4001):
                fifo.write(data[offset : offset + 4001])

    threading.Thread(target=dribble, daemon=True).start()
    report("image", scratch / "fifo", nbdkit("file", target, *BLOCKS_64K.split()).uri)
    assert target.read_bytes() == data.ljust(17 * MIB, b"\xa5")
